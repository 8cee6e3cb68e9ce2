//! Time loops that end on a condition, or hand the state to the host now and then.

use std::panic::Location;

use crate::api::field::{Ending, Outcome, Scalar, World, stop_if};
use crate::error::{Error, Result};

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
}
