//! Stands in for the CUDA back end in a build without it.

use std::rc::Rc;

use super::chain::{Chain, Forecast};
use super::{Device, Span};
use crate::error::{Error, Result};

const HOW: &str = "this build has no GPU support; rebuild with `--features cuda`";

pub(crate) fn visible_gpus() -> Result<Vec<String>> {
    Ok(Vec::new())
}

#[cfg(feature = "cli")]
pub(crate) fn describe_driver() -> String {
    HOW.into()
}

#[cfg(feature = "cli")]
pub(crate) fn gpu_count() -> usize {
    0
}

/// What to tell a user whose machine has a GPU that the program cannot use.
#[cfg(feature = "cli")]
pub(crate) fn missing_gpu_hint() -> Option<String> {
    std::path::Path::new("/dev/nvidiactl")
        .exists()
        .then(|| format!("this machine has a GPU, but {HOW}"))
}

fn refusal(ordinal: usize) -> Error {
    Error::Input(format!("cannot use gpu{ordinal}: {HOW}"))
}

pub(crate) fn open_gpus(ordinals: &[usize]) -> Result<Vec<Rc<dyn Device>>> {
    ordinals.iter().map(|&ordinal| Err(refusal(ordinal))).collect()
}

pub(super) fn forecast(_: &Chain, _: [u32; 3]) -> Option<Forecast> {
    None
}

pub(crate) fn gpu_holding(_address: u64) -> Option<usize> {
    None
}

pub(crate) unsafe fn is_stream_idle(ordinal: usize, _stream: usize) -> Result<bool> {
    Err(refusal(ordinal))
}

pub(crate) unsafe fn copy_foreign(ordinal: usize, _: Span) -> Result<()> {
    Err(refusal(ordinal))
}
