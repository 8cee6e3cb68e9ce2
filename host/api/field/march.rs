//! Time loops that end on a condition, or hand the state to the host now and then.

use std::panic::Location;

use kernweave_device::Float;

use super::scalar::Single;
use crate::api::field::{Ending, Outcome, Scalar, World, stop_if};
use crate::error::{Error, Result, Site, line_of};

impl World {
    /// Like [`repeat`](Self::repeat), again and again for as long as the condition that `body`
    /// returns holds. The body runs at least once, and the [`Ending`] has the code 1.
    ///
    /// A comparison with a NaN does not hold, so `t.less(t_end)` also ends a run that has blown up.
    #[track_caller]
    pub fn repeat_while(&self, mut body: impl FnMut() -> Result<Scalar<u32>>) -> Result<Ending> {
        self.repeat(u64::MAX, || body().map(|holds| stop_if(!holds, 1)))
    }

    /// [`repeat`](Self::repeat)s `step` up to `steps` times, or until a [`stop_if`] with a code
    /// other than 0 fires, and returns the steps done.
    ///
    /// After every `every`th step, and after the last, `output` gets the state and the steps done so
    /// far. It is ordinary host code, which may read, save and change anything.
    #[track_caller]
    pub fn march<S, O: Outcome>(
        &self,
        steps: u64,
        every: u64,
        state: &mut S,
        mut step: impl FnMut(&mut S) -> O,
        mut output: impl FnMut(&mut S, u64) -> Result<()>,
    ) -> Result<u64> {
        let site = Location::caller();
        self.0.outside_bodies("`march`", site)?;
        if every == 0 {
            return Err(Error::statement(site, "`every` must be at least 1"));
        }
        let mut done = 0;
        while done < steps {
            let count = every.min(steps - done);
            let end = self.0.repeat(count, site, &mut || step(state).into_result())?;
            if end.done == 0 {
                break;
            }
            done += end.done;
            output(state, done)?;
            if end.code != 0 {
                break;
            }
        }
        Ok(done)
    }

    /// Takes steps of varying length from the time `t` to exactly `end`, and lands on each multiple
    /// of `interval` on the way. There and at the end, but not at the start, `output` gets the state
    /// and the time. It is ordinary host code. An infinite `interval` leaves only the end.
    ///
    /// Each `step` gives the length that it wants to [`Clock::clip`], and advances the state by the
    /// length that it gets back. The march then sets `t`, whatever an
    /// [`Integrator`](crate::Integrator) has left there. The steps depend only on `t` and the wanted
    /// lengths, so a run that is resumed at an output has the bits of the unbroken one.
    ///
    /// A wanted length that is NaN, not above 0, or too short to change `t` is an [`Error::Check`].
    /// A [`stop_if`] in `step` ends the march there, before it sets `t` and without an output, and
    /// the [`Ending`] has its code.
    #[track_caller]
    pub fn march_to<T: Float, S, O: Outcome>(
        &self,
        end: f64,
        interval: f64,
        t: &mut Scalar<T>,
        state: &mut S,
        mut step: impl FnMut(&mut S, &mut Clock<'_, T>) -> O,
        mut output: impl FnMut(&mut S, f64) -> Result<()>,
    ) -> Result<Ending> {
        let site = Location::caller();
        self.0.outside_bodies("`march_to`", site)?;
        let mut now = t.get()?;
        let times = OutputTimes::new(now, T::of(end), interval);
        let times = times.map_err(|cause| Error::statement(site, cause))?;
        let mut clock = Clock::new(self, t);
        let mut steps = 0;
        while let Some(target) = times.after(now) {
            clock.target.fill(target);
            clock.has_halted.fill(0);
            let leg = self.0.repeat(u64::MAX, site, &mut || {
                clock.tick(site, |clock| step(state, clock).into_result())
            })?;
            steps += leg.done;
            if clock.has_halted.get()? == 0 {
                return Ok(Ending { iterations: self.scalar(steps), code: self.scalar(leg.code) });
            }
            now = clock.t.get()?;
            if now != target {
                return Err(Error::Check(format!(
                    "{}: the march cannot go on from t = {now} with dt = {:e}, in step {steps}; dt \
                     must be above 0 and large enough to change t, so the run may have blown up",
                    line_of(site),
                    clock.wanted.get()?
                )));
            }
            output(state, now.to_f64())?;
        }
        // A march that starts within rounding of its end takes no step.
        if now < times.end {
            clock.t.fill(times.end);
        }
        Ok(Ending { iterations: self.scalar(steps), code: self.scalar(0) })
    }
}

/// The multiples of an interval, and an end. Times that differ only by rounding count as one, as
/// 3 × 0.1 and 0.3 do, so that no step is spent between them.
struct OutputTimes<T> {
    end: T,
    interval: f64,
}

impl<T: Float> OutputTimes<T> {
    fn new(start: T, end: T, interval: f64) -> Result<Self, String> {
        let least = 4.0 * Self::rounding(start).max(Self::rounding(end));
        if !start.is_finite() || !end.is_finite() {
            Err(format!("a march needs a finite start and end, not {start} and {end}"))
        } else if interval > least {
            Ok(Self { end, interval })
        } else {
            Err(format!(
                "the interval must be above {least:e} to tell times apart, not {interval:e}"
            ))
        }
    }

    fn rounding(time: T) -> f64 {
        4.0 * T::EPSILON.to_f64() * time.to_f64().abs()
    }

    /// The first that is later than `now`.
    fn after(&self, now: T) -> Option<T> {
        let is_before = |a: T, b: T| b.to_f64() - a.to_f64() > Self::rounding(a);
        let passed = (now.to_f64() / self.interval).floor();
        let multiples = [1.0, 2.0].map(|more| T::of((passed + more) * self.interval));
        let next = multiples.into_iter().find(|&time| is_before(now, time));
        let next = next.filter(|&time| is_before(time, self.end)).unwrap_or(self.end);
        is_before(now, self.end).then_some(next)
    }
}

/// What a step of [`World::march_to`] knows of the time.
pub struct Clock<'a, T> {
    /// The time, for the step to read or to hand to an [`Integrator`](crate::Integrator).
    pub t: &'a mut Scalar<T>,
    /// The time of the next output.
    target: Scalar<T>,
    /// The times before and after this step.
    start: Scalar<T>,
    finish: Scalar<T>,
    wanted: Scalar<T>,
    /// Whether a whole step has reached the target, or has failed to advance.
    has_halted: Scalar<u32>,
    is_clipped: bool,
}

impl<'a, T: Float> Clock<'a, T> {
    #[track_caller]
    fn new(world: &World, t: &'a mut Scalar<T>) -> Self {
        let [target, start, finish, wanted] = [T::ZERO; 4].map(|zero| world.scalar(zero));
        Self { t, target, start, finish, wanted, has_halted: world.scalar(0), is_clipped: false }
    }

    /// The length of this step: `dt`, unless the next output is less than two such steps away.
    ///
    /// Then what is left is taken in one step or in two halves, so none is a sliver. To absorb
    /// rounding, the last may exceed `dt` by the fraction √ε, which is 1.5·10⁻⁸ in `f64`. If a step
    /// calls this more than once, the last call counts.
    #[track_caller]
    #[must_use = "the step must advance by this length"]
    pub fn clip(&mut self, dt: impl Single<T>) -> Scalar<T> {
        self.is_clipped = true;
        self.wanted.set(dt);
        let left = &self.target - &self.start;
        let lands = left.at_most(&self.wanted * (1.0 + T::EPSILON.to_f64().sqrt()));
        let dt = lands.select(&left, self.wanted.min(0.5 * &left));
        self.finish.set(lands.select(&self.target, &self.start + &dt));
        dt
    }

    /// One trip of the loop: the step, the new time, and the stop.
    fn tick(&mut self, site: Site, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.is_clipped = false;
        self.start.set(&*self.t);
        step(self)?;
        if !self.is_clipped {
            return Err(Error::statement(site, "each step must get its dt from `Clock::clip`"));
        }
        // No comparison holds for a NaN.
        let advances = self.finish.greater(&self.start);
        self.t.set(advances.select(&self.finish, &self.start));
        self.has_halted.set(!(advances & self.finish.less(&self.target)));
        stop_if(&self.has_halted, 0);
        Ok(())
    }
}
