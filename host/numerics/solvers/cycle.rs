//! What a Krylov method is, and what it is given so that it need hold only its maths.

use std::panic::{Location, RefUnwindSafe};

use super::observers::Observers;
use super::{Operator, Status};
use crate::api::field::Lend;
use crate::engine::store::{Slot, fresh_id};
use crate::gpu_kernels::solvers::{CheckedQuotient, Classify, Dip, Limits, ReasonIf};
use crate::{Field, Float, Plan, Result, Scalar, Table, World, launch, stop_if};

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

    /// Whether [`cycle`](Self::cycle) records the same statements whenever it is called, and changes
    /// nothing on the host. The solver then replays it, from solve to solve and in closed loops.
    /// Otherwise it is called for every cycle.
    fn is_closed(&self) -> bool {
        false
    }

    /// Whether [`cycle`](Self::cycle) does nothing with `x` but add to it. The solver can then hand
    /// it an earlier correction to go on from, and holds one field less.
    fn only_adds(&self) -> bool {
        false
    }

    /// Allocates what it needs besides fields and scalars. It is called once, before any cycle.
    fn prepare(&mut self, _world: &World) -> Result<()> {
        Ok(())
    }

    /// Records the method for `A x = r`, from `x = 0`. The largest entry of `r` is near 1, and `r`
    /// may be overwritten. `work` holds leftovers.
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

    fn is_closed(&self) -> bool {
        (**self).is_closed()
    }

    fn only_adds(&self) -> bool {
        (**self).only_adds()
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
}

/// The scalars that a method shows in the report.
pub(super) struct Coefficients<T> {
    /// With the power of the residual that each is proportional to.
    pub names: Vec<(&'static str, i32)>,
    pub values: Table<T>,
}

impl<T: Float> Coefficients<T> {
    #[track_caller]
    pub fn new(world: &World) -> Result<Self> {
        Ok(Self { names: Vec::new(), values: world.table(&[T::ZERO; 16])? })
    }

    fn place_of(&mut self, name: &'static str, power: i32) -> usize {
        self.names.iter().position(|known| known.0 == name).unwrap_or_else(|| {
            self.names.push((name, power));
            self.names.len() - 1
        })
    }
}

#[derive(Clone, Copy)]
enum Form {
    Open,
    Closed,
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
    pub(super) coefficients: &'a mut Coefficients<T>,
    /// What the method has passed to [`show`](Self::show), by its place among the coefficients.
    pub(super) shown: Vec<(usize, Slot)>,
    /// While the host is in an iteration, an id from its start.
    pub(super) trip_start: Option<u64>,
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
    ///
    /// As in a [`repeat`](World::repeat) with a stop, the host waits for the devices each time.
    #[track_caller]
    pub fn iterate(&mut self, mut iteration: impl FnMut(&mut Self)) -> Result<()> {
        self.repeat(self.max_iterations.max(1), Form::Open, &mut |k| {
            iteration(k);
            k.watch();
        })
    }

    /// The closed form of [`iterate`](Self::iterate), which does not wait. See [`World::replay`].
    #[track_caller]
    pub fn replay<S: for<'s> Lend<'s>>(
        &mut self,
        mut state: S,
        iteration: impl Fn(&mut Self, <S as Lend>::Lent) + RefUnwindSafe,
    ) -> Result<()> {
        self.repeat(self.max_iterations.max(1), Form::Closed, &mut |k| {
            iteration(k, state.lend());
            k.watch();
        })
    }

    /// Like [`iterate`](Self::iterate), for at most `count` iterations that differ by their number.
    /// In a [closed](Method::is_closed) method they are all recorded, and the host does not wait.
    #[track_caller]
    pub fn unroll(
        &mut self,
        count: usize,
        mut iteration: impl FnMut(&mut Self, usize),
    ) -> Result<()> {
        let count = self.max_iterations.min(count as u64) as usize;
        let mut numbered = |k: &mut Self, j: usize| {
            iteration(k, j);
            if j + 1 < count && (j as u64 + 1).is_multiple_of(k.control.observers.every()) {
                k.control.observers.watch(k.world, 1);
            }
        };
        if self.world.0.is_recording() {
            return self.repeat(1, Form::Closed, &mut |k| (0..count).for_each(|j| numbered(k, j)));
        }
        let mut begun = 0;
        self.repeat(count as u64, Form::Open, &mut |k| {
            numbered(k, begun);
            begun += 1;
        })
    }

    fn watch(&self) {
        self.control.observers.watch(self.world, self.control.observers.every());
    }

    #[track_caller]
    fn repeat(&mut self, count: u64, form: Form, body: &mut dyn FnMut(&mut Self)) -> Result<()> {
        let (world, site, plan) = (self.world, Location::caller(), self.plan.take());
        let mut trip = || {
            self.trip_start = (!world.0.is_recording()).then(fresh_id);
            body(self);
            self.trip_start = None;
            Ok(())
        };
        match (plan, form) {
            (Some(plan), _) => *plan = world.plan(|| world.repeat(count, &mut trip).map(drop))?,
            (None, Form::Open) => drop(world.repeat(count, trip)?),
            (None, Form::Closed) => drop(world.replay_at(count, site, &mut trip)?),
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

    /// Lists the value that a scalar has at the end in [`Report::coefficients`](super::Report), for
    /// up to 16 names. It is proportional to this `power` of the residual, whose scaling the report
    /// undoes.
    #[track_caller]
    pub fn show(&mut self, name: &'static str, value: &Scalar<T>, power: i32) {
        let place = self.coefficients.place_of(name, power);
        self.shown.retain(|(known, _)| *known != place);
        if self.trip_start.is_some_and(|start| value.slot.cells.id > start) {
            // The next iteration has another scalar, whose statement it may never get to.
            self.coefficients.values.at(place).set(value);
        } else {
            self.shown.push((place, value.slot.clone()));
        }
    }

    /// Records what follows the method's last statement.
    pub(super) fn finish(self) {
        for (place, slot) in self.shown {
            self.coefficients.values.at(place).set(Scalar::in_slot(&self.world.0, slot));
        }
    }

    /// Ends the cycle if `statement` writes a reason other than 0.
    #[track_caller]
    pub(super) fn decide(&mut self, statement: impl FnOnce(&mut Scalar<u32>)) {
        statement(&mut self.control.reason);
        stop_if(&self.control.reason, 1);
    }
}
