//! NVIDIA GPUs through the CUDA driver.

mod batch;
mod card;
mod compiled;
mod driver;
mod foreign;
mod pool;
mod queue;
mod shard;
mod sys;
#[cfg(all(test, feature = "cli"))]
mod tests;

use std::rc::Rc;

use driver::{Outcome, get};
pub(crate) use foreign::{copy_foreign, gpu_holding, is_stream_idle};

use super::Device;
pub(super) use super::ptx::forecast;
use crate::error::{Error, Result};

/// The GPUs that `CUDA_VISIBLE_DEVICES` leaves.
fn visible() -> Outcome<usize> {
    // SAFETY: the calls only write their results.
    unsafe { sys::cuInit(0).and_then(|()| get!(cuDeviceGetCount())).map(|count| count as usize) }
}

/// The UUIDs of those. It is an error if there are none, though the job was given some.
pub(crate) fn visible_gpus() -> Result<Vec<String>> {
    // SAFETY: the call only writes its result.
    let uuid = |ordinal| unsafe { get!(cuDeviceGet(ordinal as i32)) }.and_then(card::uuid_of);
    let cause = match visible().and_then(|count| (0..count).map(uuid).collect::<Outcome<Vec<_>>>())
    {
        Ok(uuids) if !uuids.is_empty() => return Ok(uuids),
        Ok(_) => "the driver shows none".into(),
        Err(failure) => failure.to_string(),
    };
    // Schedulers set it to the job's GPUs: numbers or UUIDs. Any other value hides them all.
    let given = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    if given.starts_with(|first: char| first.is_ascii_digit())
        || given.starts_with("GPU-")
        || given.starts_with("MIG-")
    {
        return Err(Error::Input(format!(
            "this job was given GPUs (CUDA_VISIBLE_DEVICES={given}), but cannot open any: {cause}; set \
             KERNWEAVE_DEVICES=cpu to run without them"
        )));
    }
    Ok(Vec::new())
}

#[cfg(feature = "cli")]
pub(crate) fn describe_driver() -> String {
    // SAFETY: the call only writes its result.
    match visible().and_then(|_| unsafe { get!(cuDriverGetVersion()) }) {
        Ok(version) => format!("for CUDA {}.{}", version / 1000, version % 1000 / 10),
        Err(failure) => format!("none that works, so the CPU is used: {failure}"),
    }
}

#[cfg(feature = "cli")]
pub(crate) fn gpu_count() -> usize {
    visible().unwrap_or(0)
}

/// What to tell a user whose machine has a GPU that the program cannot use.
#[cfg(feature = "cli")]
pub(crate) fn missing_gpu_hint() -> Option<String> {
    let failure = visible().err().filter(|_| std::path::Path::new("/dev/nvidiactl").exists())?;
    Some(format!("this machine has a GPU, but its driver says: {failure}"))
}

/// One shard on each of these GPUs, with one queue for all.
pub(crate) fn open_gpus(ordinals: &[usize]) -> Result<Vec<Rc<dyn Device>>> {
    #[cfg(all(test, feature = "cli"))]
    if ordinals.contains(&tests::ORDINAL) {
        return ordinals.iter().map(|_| tests::open()).collect();
    }
    if ordinals.is_empty() {
        return Ok(Vec::new());
    }
    let cards = ordinals.iter().map(|&ordinal| card(ordinal)).collect::<Result<_>>()?;
    let queue = Rc::new(queue::Streams::open(cards)?);
    (0..ordinals.len()).map(|lane| Ok(Rc::new(shard::Shard::open(&queue, lane)?) as _)).collect()
}

fn card(ordinal: usize) -> Result<Rc<card::Card>> {
    let cause = match visible() {
        Ok(count) if ordinal < count => return card::Card::get(ordinal),
        Ok(count) => format!("this process sees {count} GPU(s), numbered from 0"),
        Err(failure) => format!("there is no working NVIDIA driver and GPU: {failure}"),
    };
    Err(Error::Input(format!("cannot use gpu{ordinal}: {cause}; `--devices cpu` needs none")))
}
