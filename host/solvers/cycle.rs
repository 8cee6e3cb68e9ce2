//! What a Krylov method is, and what it is given so that it need hold only its maths.

use super::observers::Observers;
use super::{Operator, Status};
use crate::gpu_kernels::solvers::{CheckedQuotient, Classify, Dip, Limits, ReasonIf};
use crate::store::Slot;
use crate::{Field, Float, Plan, Result, Scalar, World, launch, stop_if};

/// The maths of an iterative method. A [`Solver`](super::Solver) adds scaling, stopping, restarts,
/// the history and the monitor.
pub trait Method<T> {
    /// The fields that [`cycle`](Self::cycle) works in. It always gets `fields(true)` of them, but
    /// those that it never writes take no memory.
    fn fields(&self, preconditioned: bool) -> usize;

    /// Whether it serves symmetric systems only. If not, the solver may weight the rows.
    fn needs_symmetry(&self) -> bool {
        false
    }

    /// Allocates what it needs besides fields and scalars. It is called once, before any cycle.
    fn prepare(&mut self, _world: &World) -> Result<()> {
        Ok(())
    }

    /// Records the method for `A d = r` from `d = 0`, and adds `d` to `x`. The largest entry of `r`
    /// is near 1, and `r` may be overwritten. `work` holds leftovers.
    fn cycle(
        &mut self,
        k: &mut Cycle<T>,
        x: &mut Field<T>,
        r: &mut Field<T>,
        work: &mut [Field<T>],
    ) -> Result<()>;
}

impl<T> Method<T> for Box<dyn Method<T>> {
    fn fields(&self, preconditioned: bool) -> usize {
        (**self).fields(preconditioned)
    }

    fn needs_symmetry(&self) -> bool {
        (**self).needs_symmetry()
    }

    fn prepare(&mut self, world: &World) -> Result<()> {
        (**self).prepare(world)
    }

    fn cycle(
        &mut self,
        k: &mut Cycle<T>,
        x: &mut Field<T>,
        r: &mut Field<T>,
        work: &mut [Field<T>],
    ) -> Result<()> {
        (**self).cycle(k, x, r, work)
    }
}

/// The scalars that a cycle shares with its solver.
pub(super) struct Control {
    pub iterations: Scalar<u64>,
    pub limits: Scalar<Limits>,
    pub dip: Scalar<Dip>,
    /// Why the cycle ended, or 0.
    pub reason: Scalar<u32>,
    pub observers: Observers,
    /// What the method has passed to [`Cycle::show`].
    pub shown: Vec<(&'static str, Slot, i32)>,
}

/// One run of a [`Method`], from a true residual up to the next.
///
/// [`check`](Self::check), [`divide`](Self::divide) and [`stop_if`](Self::stop_if) stand in an
/// iteration, and can end it there. Each also ends a fused pass, so it is best placed after the
/// last reduction of one.
pub struct Cycle<'a, T> {
    pub(super) world: &'a World,
    pub(super) a: &'a dyn Operator<T>,
    pub(super) m: Option<&'a dyn Operator<T>>,
    pub(super) control: &'a mut Control,
    pub(super) max_iterations: u64,
    /// If it is given, the iterations are planned and not recorded.
    pub(super) plan: Option<&'a mut Plan>,
}

impl<'a, T: Float> Cycle<'a, T> {
    /// Records `y = A x`.
    #[track_caller]
    pub fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        self.a.apply(y, x);
    }

    /// Records `z = M r` and returns `z`. Without a preconditioner it returns `r`, at no cost.
    #[track_caller]
    pub fn precondition<'f>(&self, z: &'f mut Field<T>, r: &'f Field<T>) -> &'f Field<T> {
        let Some(m) = self.m else { return r };
        m.apply(z, r);
        z
    }

    /// The preconditioner, if there is one.
    pub fn preconditioner(&self) -> Option<&'a dyn Operator<T>> {
        self.m
    }

    /// A scalar that starts each cycle with this value.
    #[track_caller]
    pub fn scalar(&self, value: f64) -> Scalar<T> {
        self.world.scalar(T::of(value))
    }

    /// Repeats one iteration until it ends the cycle. It must call [`check`](Self::check) once.
    #[track_caller]
    pub fn iterate(&mut self, mut iteration: impl FnMut(&mut Self)) -> Result<()> {
        self.repeat(self.max_iterations.max(1), &mut |k| {
            iteration(k);
            k.control.observers.watch(k.world, k.control.observers.every());
        })
    }

    /// Like [`iterate`](Self::iterate), for at most `count` iterations that differ by their number.
    #[track_caller]
    pub fn unroll(
        &mut self,
        count: usize,
        mut iteration: impl FnMut(&mut Self, usize),
    ) -> Result<()> {
        let count = self.max_iterations.min(count as u64) as usize;
        self.repeat(1, &mut |k| {
            for j in 0..count {
                iteration(k, j);
                if j + 1 < count && (j as u64 + 1).is_multiple_of(k.control.observers.every()) {
                    k.control.observers.watch(k.world, 1);
                }
            }
        })
    }

    #[track_caller]
    fn repeat(&mut self, count: u64, body: &mut dyn FnMut(&mut Self)) -> Result<()> {
        let world = self.world;
        match self.plan.take() {
            Some(plan) => *plan = world.plan(|| world.repeat(count, || body(self)).map(drop))?,
            None => drop(
                world.replay_at(count, std::panic::Location::caller(), &mut || Ok(body(self)))?,
            ),
        }
        Ok(())
    }

    /// Counts an iteration whose residual has this squared norm. The cycle ends if that is small
    /// enough, has diverged or is not finite, or if no iterations are left.
    #[track_caller]
    pub fn check(&mut self, squared_residual: &Scalar<T>) {
        let Control { iterations, limits, dip, reason, observers, .. } = &mut *self.control;
        launch(Classify, &mut *reason, (&mut *iterations, dip, squared_residual, &*limits));
        observers.note_estimate(iterations, squared_residual, limits);
        stop_if(&*reason, 1);
    }

    /// `a / b`. If that is no finite number the cycle ends with a breakdown, and the solver
    /// restarts for as long as that makes progress.
    #[track_caller]
    #[must_use]
    pub fn divide(&mut self, a: &Scalar<T>, b: &Scalar<T>) -> Scalar<T> {
        let mut quotient = Scalar::unset(a.runtime());
        launch(CheckedQuotient, (&mut quotient, &mut self.control.reason), (a, b));
        stop_if(&self.control.reason, 1);
        quotient
    }

    /// Ends the cycle if `condition` is not 0. Whatever the status, the true residual decides
    /// whether the solve has converged.
    #[track_caller]
    pub fn stop_if(&mut self, condition: &Scalar<u32>, status: Status) {
        launch(ReasonIf, &mut self.control.reason, (condition, status.as_reason()));
        stop_if(&self.control.reason, 1);
    }

    /// Lists the value that a scalar has at the end in [`Report::coefficients`](super::Report), at no
    /// cost. It is proportional to this `power` of the residual, whose scaling the report undoes.
    pub fn show(&mut self, name: &'static str, value: &Scalar<T>, power: i32) {
        self.control.shown.retain(|(known, ..)| *known != name);
        self.control.shown.push((name, value.slot.clone(), power));
    }

    /// Ends the cycle if `statement` writes a reason other than 0.
    #[track_caller]
    pub(super) fn decide(&mut self, statement: impl FnOnce(&mut Scalar<u32>)) {
        statement(&mut self.control.reason);
        stop_if(&self.control.reason, 1);
    }
}
