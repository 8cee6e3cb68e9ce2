//! Times work to its completion, with the same number of runs on all ranks.

use std::panic::Location;
use std::time::Instant;

use crate::backend::comm::Call;
use crate::{Result, World};

/// The seconds that the slowest rank takes from an idle device to an idle device.
pub(super) fn seconds(world: &World, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    world.sync()?;
    let start = Instant::now();
    work().and_then(|()| world.sync())?;
    let (own, call) = (start.elapsed().as_secs_f64(), Call::new("timing", Location::caller()));
    Ok(world.0.machine().comm.all_gather(call, &own)?.into_iter().fold(0.0, f64::max))
}

/// The median of at least five samples, and of more while `budget` seconds last. Two samples before
/// them compile the code and capture the graphs.
pub(super) fn median(budget: f64, mut sample: impl FnMut() -> Result<f64>) -> Result<f64> {
    sample().and_then(|_| sample())?;
    let mut samples = Vec::new();
    while samples.len() < 5 || samples.iter().sum::<f64>() < budget {
        samples.push(sample()?);
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[samples.len() / 2])
}

/// The seconds of one turn, from runs of enough turns to take about 20 ms.
pub(super) fn per_turn(
    world: &World,
    budget: f64,
    mut run: impl FnMut(u64) -> Result<()>,
) -> Result<f64> {
    run(2)?;
    let turns = 2 * (0.02 / seconds(world, || run(2))?).ceil() as u64;
    Ok(median(budget, || seconds(world, || run(turns)))? / turns as f64)
}
