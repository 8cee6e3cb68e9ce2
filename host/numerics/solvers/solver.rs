//! A method with its fields and settings, kept for any number of solves.

use std::panic::Location;

use bytemuck::Zeroable;

use super::cycle::{Coefficients, Control};
use super::observers::Observers;
use super::refusal::{require_finite, require_layout};
use super::scaling::Factors;
use super::walls::correction_for;
use super::{Attempt, Method, Operator, Report, Status};
use crate::api::field::{Doing, fail_if};
use crate::error::{Site, line_of};
use crate::gpu_kernels::solvers::{Dip, Limits};
use crate::gpu_kernels::verdict::{Goal, Rows, Standing};
use crate::{Error, Field, Float, Plan, Result, Scalar, State, World};

/// Solves `A x = b` by an iterative [`Method`], for one system after another.
///
/// ```
/// # use kernweave::{Cg, Field, Solver, World};
/// # let world = World::builder().devices("cpu").build()?;
/// let layout = world.layout(100)?;
/// let (weights, b) = (layout.field(|i| 1.0 + i as f64)?, layout.field(|_| 1.0)?);
/// let a = |y: &mut Field<f64>, x: &Field<f64>| y.set(&weights * x);
/// let mut x = layout.zeros()?;
/// let mut solver = Solver::new(Cg, &x)?;
/// solver.rtol(1e-12).solve(&mut x, &a, &b, None)?;
/// assert!((x.at([3]).get()? - 0.25).abs() < 1e-10);
/// println!("{}", solver.report()?);
/// # Ok::<(), kernweave::Error>(())
/// ```
pub struct Solver<T> {
    pub(super) world: World,
    pub(super) method: Box<dyn Method<T>>,
    pub(super) goal: Goal,
    pub(super) has_null_space: bool,
    keeps_history: bool,
    pub(super) r: Field<T>,
    pub(super) correction: Field<T>,
    /// The x of a method that does more than add to it.
    pub(super) from_zero: Option<Field<T>>,
    pub(super) work: Vec<Field<T>>,
    pub(super) factors: Factors<T>,
    pub(super) control: Control,
    pub(super) coefficients: Coefficients<T>,
    pub(super) rows: Scalar<Rows>,
    pub(super) size_of_a: Scalar<T>,
    pub(super) standing: Scalar<Standing>,
    pub(super) status: Scalar<u32>,
}

impl<T> State for Solver<T> {}

impl<T: Float> Solver<T> {
    /// The fields that a solver with this method holds, besides x, b and the preconditioner's.
    /// Rows that differ much in scale take up to three more.
    pub fn fields(method: &dyn Method<T>, preconditioned: bool) -> usize {
        2 + usize::from(!method.only_adds()) + method.fields(preconditioned)
    }

    /// A solver for fields with the layout and the kinds of boundary of `like`.
    ///
    /// The values on the walls are those of each solve's x. A
    /// [`Boundary::kernel`](crate::Boundary::kernel) of `like` must be linear.
    #[track_caller]
    pub fn new(mut method: impl Method<T> + 'static, like: &Field<T>) -> Result<Self> {
        let world = like.layout().world();
        if like.layout().points() == 0 {
            return Err(Error::Input("a system needs at least one unknown".into()));
        }
        method.prepare(&world)?;
        let r = correction_for(like)?.named("the solver's residual");
        let correction = r.zeros_like()?.named("the solver's correction");
        let from_zero = (!method.only_adds()).then(|| r.zeros_like()).transpose()?;
        let mut work = Vec::new();
        for number in 0..method.fields(true) {
            let field =
                if number < method.fields(false) { r.zeros_like()? } else { r.scratch_like() };
            work.push(field.named(&format!("the solver's field {number}")));
        }
        let goal = Goal {
            rtol: 1e-8,
            atol: 0.0,
            divergence: 1.0 / T::EPSILON.to_f64(),
            max_iterations: 20_000,
            root_points: (like.layout().points() as f64).sqrt(),
            ..Goal::zeroed()
        };
        let control = Control {
            iterations: world.scalar(0),
            limits: world.scalar(Limits::zeroed()),
            dip: world.scalar(Dip::zeroed()),
            reason: world.scalar(0),
            observers: Observers::new(&world),
        };
        Ok(Self {
            method: Box::new(method),
            goal,
            has_null_space: false,
            keeps_history: false,
            factors: Factors::new(&r),
            r,
            correction,
            from_zero,
            work,
            control,
            coefficients: Coefficients::new(&world)?,
            rows: world.scalar(Rows::zeroed()),
            size_of_a: world.scalar(T::ONE),
            standing: world.scalar(Standing::zeroed()),
            status: world.scalar(0),
            world,
        })
    }

    /// A solve converges once ‖b − Ax‖ ≤ max(`rtol`·‖b‖, `atol`), and the residual is small at each
    /// [row's own scale](super::RowScales) too. `rtol` is less than 1, and 1e-8 by default.
    pub fn rtol(&mut self, rtol: f64) -> &mut Self {
        self.goal.rtol = rtol;
        self
    }

    /// The absolute tolerance, 0 by default. See [`rtol`](Self::rtol).
    pub fn atol(&mut self, atol: f64) -> &mut Self {
        self.goal.atol = atol;
        self
    }

    /// The most iterations of one solve, over all restarts. The default is 20000.
    pub fn max_iterations(&mut self, count: u64) -> &mut Self {
        self.goal.max_iterations = count;
        self
    }

    /// A solve has diverged once its residual has grown by this factor. The default is 1/ε, past
    /// which no digit of x is left. Infinity turns the test off.
    pub fn divergence(&mut self, factor: f64) -> &mut Self {
        self.goal.divergence = factor;
        self
    }

    /// Says whether A maps constants to 0, as with periodic or Neumann walls on all sides.
    ///
    /// The solver then takes out of b the constant that makes the system solvable, reports its size
    /// as [`Report::inconsistency`], and gives each x that it computes a mean of 0. A solve
    /// refuses an operator that is known to have no such null space.
    pub fn constant_null_space(&mut self, has: bool) -> &mut Self {
        self.has_null_space = has;
        self
    }

    /// Keeps the residual of each iteration on the device, for [`Report::history`]. Call it after
    /// [`max_iterations`](Self::max_iterations) if the solves stand in a closed loop.
    #[track_caller]
    pub fn keep_history(&mut self) -> Result<&mut Self> {
        self.keeps_history = true;
        self.control.observers.keep_history(&self.world, self.goal.max_iterations)?;
        Ok(self)
    }

    /// Shows `look` the iteration and its relative residual: at the start, every `every` iterations
    /// of a cycle, and at each cycle's end. The host waits there, and must not use the world. One rank
    /// may have a monitor alone.
    pub fn monitor(&mut self, every: u64, look: impl FnMut(u64, f64) + 'static) -> &mut Self {
        self.control.observers.set_monitor(every, Box::new(look));
        self
    }

    /// Solves `A x = b`, starting from the `x` given, with a preconditioner `m` ≈ A⁻¹ if there is one.
    ///
    /// A solve that does not converge is an [`Error::Unconverged`], and leaves a finite `x`: the
    /// last iterate if the iterations ran out, and otherwise the best. In the body of a
    /// [`replay`](World::replay) it ends all loops around it, and the outermost returns the error.
    #[track_caller]
    pub fn solve(
        &mut self,
        x: &mut Field<T>,
        a: &dyn Operator<T>,
        b: &Field<T>,
        m: Option<&dyn Operator<T>>,
    ) -> Result<()> {
        let (site, runtime) = (Location::caller(), self.world.0.clone());
        let (world, slot) = (self.world.clone(), self.standing.slot.clone());
        let failure = move |trip: Option<&str>| {
            let report = Report::of(&Scalar::in_slot(&world.0, slot.clone()).get()?);
            let trip = trip.map(|trip| format!(" {trip}")).unwrap_or_default();
            Ok(Error::Unconverged(format!("{}: the solve{trip} failed: {report}", line_of(site))))
        };
        if runtime.is_recording() {
            fail_if(self.attempt(x, a, b, m)?.status, move |trip| failure(Some(trip)));
            return Ok(());
        }
        runtime.unless_skipped(site, || match self.solve_now(x, a, b, m, site)? {
            true => Ok(()),
            false => Err(failure(runtime.in_which_trip().as_deref())?),
        })
    }

    /// Like [`solve`](Self::solve), except that an ending without convergence is no error and
    /// stops no loop.
    #[track_caller]
    pub fn attempt(
        &mut self,
        x: &mut Field<T>,
        a: &dyn Operator<T>,
        b: &Field<T>,
        m: Option<&dyn Operator<T>>,
    ) -> Result<Attempt<'_>> {
        if self.world.0.is_recording() {
            self.admit(x, a, b, m)?;
            self.record(x, a, b, m)?;
        } else {
            let (site, runtime) = (Location::caller(), self.world.0.clone());
            runtime.unless_skipped(site, || self.solve_now(x, a, b, m, site).map(drop))?;
        }
        Ok(Attempt { status: &self.status, iterations: &self.control.iterations })
    }

    /// Does all for a solve with these arguments and settings but run it, as [`World::prepare`]
    /// does. It changes no value.
    #[track_caller]
    pub fn prepare(
        &mut self,
        x: &mut Field<T>,
        a: &dyn Operator<T>,
        b: &Field<T>,
        m: Option<&dyn Operator<T>>,
    ) -> Result<()> {
        /// The iterations of a method that is not closed have no new kernels after this many.
        const TELLING: u64 = 64;
        let (site, world) = (Location::caller(), self.world.clone());
        world.0.outside_bodies("`prepare`", site)?;
        self.admit(x, a, b, m)?;
        if self.run_closed(x, a, b, m, site, Doing::Rehearse)?.is_some() {
            return Ok(());
        }
        let most = self.goal.max_iterations;
        self.goal.max_iterations = most.min(TELLING);
        let prepared = world.prepare(|| self.record(x, a, b, m));
        self.goal.max_iterations = most;
        prepared
    }

    /// The figures of the last solve that ran. All ranks call it together.
    #[track_caller]
    pub fn report(&self) -> Result<Report> {
        let standing = self.standing.get()?;
        if standing.measured == 0 {
            return Err(Error::statement(Location::caller(), "this solver has not solved yet"));
        }
        let history = self.control.observers.history(standing.iterations)?;
        let values = self.coefficients.values.to_vec()?;
        let shown = self.coefficients.names.iter().zip(values).filter(|_| standing.iterations > 0);
        let unscaled = |(&(name, power), value): (&(&'static str, i32), T)| {
            (name, value.to_f64() * standing.scales[0].powi(power))
        };
        let coefficients = shown.map(unscaled).collect();
        Ok(Report { history, coefficients, ..Report::of(&standing) })
    }

    /// How one iteration would run. For GMRES it is all iterations up to a restart.
    #[track_caller]
    pub fn plan(&mut self, a: &dyn Operator<T>, m: Option<&dyn Operator<T>>) -> Result<Plan> {
        let mut iteration = Plan::default();
        let planned = self.world.clone().plan(|| self.cycle(a, m, Some(&mut iteration)));
        planned.map(|_| iteration)
    }

    /// Refuses settings and fields that make no sense, while the world is still sound.
    #[track_caller]
    fn admit(
        &mut self,
        x: &Field<T>,
        a: &dyn Operator<T>,
        b: &Field<T>,
        m: Option<&dyn Operator<T>>,
    ) -> Result<()> {
        let Goal { rtol, atol, divergence, .. } = self.goal;
        check_tolerances(rtol, atol)?;
        for (name, layout) in [
            ("x", Some(x.layout())),
            ("b", Some(b.layout())),
            ("A", a.row_layout()),
            ("the preconditioner", m.and_then(Operator::row_layout)),
        ] {
            layout.map_or(Ok(()), |layout| require_layout(name, layout, self.r.layout()))?;
        }
        if self.has_null_space {
            let refusal = || {
                let cause = "a constant null space was asked for, but the rows of A do not add up \
                             to 0, so x would not solve the system; solve without it";
                Error::Input(cause.into())
            };
            match (a.maps_constants_to_zero(), a.test_constants()) {
                (Some(false), _) => return Err(refusal()),
                (_, Some(does)) if self.world.0.is_recording() => {
                    fail_if(&!does, move |_| Ok(refusal()))
                }
                (_, Some(does)) if does.get()? == 0 => return Err(refusal()),
                _ => {}
            }
        }
        if divergence.is_nan() || divergence < 1.0 {
            return Err(Error::Input(format!("divergence must be at least 1, not {divergence}")));
        }
        if self.keeps_history {
            self.keep_history()?;
        }
        Ok(())
    }

    /// Returns whether it has converged, and refuses input that is not finite.
    fn solve_now(
        &mut self,
        x: &mut Field<T>,
        a: &dyn Operator<T>,
        b: &Field<T>,
        m: Option<&dyn Operator<T>>,
        site: Site,
    ) -> Result<bool> {
        self.admit(x, a, b, m)?;
        if self.run(x, a, b, m, site)? {
            return Ok(true);
        }
        let mut standing = self.standing.get()?;
        let status = Report::of(&standing).status;
        if let Some(is_singular) = a.test_constants().filter(|_| !self.has_null_space) {
            standing.misses_null_space = is_singular.get()?;
            self.standing.fill(standing);
        }
        if status == Status::NotFinite && standing.measured == 1 {
            require_finite("the right-hand side", b)?;
            require_finite("the starting guess", x)?;
            require_finite("the operator applied to the starting guess", &self.r)?;
        }
        Ok(status == Status::Converged)
    }
}

pub(crate) fn check_tolerances(rtol: f64, atol: f64) -> Result<()> {
    for (name, value) in [("rtol", rtol), ("atol", atol)] {
        if !(value >= 0.0 && value.is_finite()) {
            return Err(Error::Input(format!("{name} must be finite and at least 0, not {value}")));
        }
    }
    if rtol >= 1.0 {
        let cause = format!("rtol must be less than 1, such as 1e-8; x = 0 would meet {rtol:e}");
        return Err(Error::Input(cause));
    }
    Ok(())
}
