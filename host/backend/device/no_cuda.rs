//! Stands in for the CUDA back end in a build without it.

use std::path::Path;
use std::rc::Rc;

use super::{Device, Span};
use crate::error::{Error, Result};

const HOW: &str = "this build has no GPU support; rebuild with `--features cuda`";

pub(crate) fn gpu_count() -> usize {
    0
}

/// What to tell a user whose machine has a GPU that the program cannot use.
pub(crate) fn missing_gpu_hint() -> Option<String> {
    Path::new("/dev/nvidiactl").exists().then(|| format!("this machine has a GPU, but {HOW}"))
}

pub(crate) fn open_gpu(ordinal: usize) -> Result<Rc<dyn Device>> {
    Err(Error::Input(format!("cannot use gpu{ordinal}: {HOW}")))
}

pub(crate) fn gpu_holding(_address: u64) -> Option<usize> {
    None
}

pub(crate) unsafe fn is_stream_idle(ordinal: usize, _stream: usize) -> Result<bool> {
    open_gpu(ordinal).map(|_| true)
}

pub(crate) unsafe fn copy_foreign(ordinal: usize, _: Span) -> Result<()> {
    open_gpu(ordinal).map(drop)
}
