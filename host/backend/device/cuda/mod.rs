//! NVIDIA GPUs through the CUDA driver.

mod card;
mod driver;
mod foreign;
mod queue;
mod shard;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::rc::Rc;

use driver::{Outcome, cu, get};
pub(crate) use foreign::{copy_foreign, gpu_holding, is_stream_idle};

use super::Device;
use crate::error::{Error, Result};

/// The GPUs that `CUDA_VISIBLE_DEVICES` leaves.
fn visible() -> Outcome<usize> {
    // SAFETY: the calls only write their results.
    unsafe { cu!(cuInit(0)).and_then(|()| get!(cuDeviceGetCount())).map(|count| count as usize) }
}

pub(crate) fn gpu_count() -> usize {
    visible().unwrap_or(0)
}

/// What to tell a user whose machine has a GPU that the program cannot use.
pub(crate) fn missing_gpu_hint() -> Option<String> {
    let failure = visible().err().filter(|_| Path::new("/dev/nvidiactl").exists())?;
    Some(format!("this machine has a GPU, but its driver says: {failure}"))
}

pub(crate) fn open_gpu(ordinal: usize) -> Result<Rc<dyn Device>> {
    #[cfg(test)]
    if ordinal == tests::ORDINAL {
        return tests::open();
    }
    let cause = match visible() {
        Ok(count) if ordinal < count => return Ok(Rc::new(shard::Shard::open(ordinal)?)),
        Ok(count) => format!("this process sees {count} GPU(s), numbered from 0"),
        Err(failure) => format!("there is no working NVIDIA driver and GPU: {failure}"),
    };
    Err(Error::Input(format!("cannot use gpu{ordinal}: {cause}; `--devices cpu` needs none")))
}
