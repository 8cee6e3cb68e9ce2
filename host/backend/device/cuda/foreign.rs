//! The application's own device memory and streams, in a GPU's primary context.

use std::ptr::null_mut;

use super::card::Card;
use super::driver::{NOT_READY, Outcome};
use super::sys;
use crate::backend::device::Span;
use crate::error::Result;

/// The kind of memory at an address, which is 0 for ordinary host memory, and the number of its GPU.
/// The driver refuses if nobody has started it.
fn ask(address: u64) -> Outcome<[u32; 2]> {
    let mut questions =
        [sys::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, sys::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
    let mut answers = [0_u32; 2];
    let mut places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast());
    // SAFETY: both attributes are 32 bits wide, and the driver does not follow the address.
    unsafe {
        sys::cuPointerGetAttributes(2, questions.as_mut_ptr(), places.as_mut_ptr(), address)?
    };
    Ok(answers)
}

/// Whether an address is in device memory or in pinned host memory.
pub(super) fn is_known_to_the_driver(address: u64) -> bool {
    ask(address).is_ok_and(|[kind, _]| kind != 0)
}

/// The GPU whose memory holds an address, unless it is the host's.
pub(crate) fn gpu_holding(address: u64) -> Option<usize> {
    let [kind, ordinal] = ask(address).ok()?;
    (kind == sys::CU_MEMORYTYPE_DEVICE).then_some(ordinal as usize)
}

/// Whether all work on a `CUstream` is done. The stream 0 is the default one of this GPU.
///
/// # Safety
///
/// Any other number must be a live stream.
pub(crate) unsafe fn is_stream_idle(ordinal: usize, stream: usize) -> Result<bool> {
    let card = Card::get(ordinal)?;
    let _current = card.enter();
    // SAFETY: the caller's promise.
    match unsafe { sys::cuStreamQuery(stream as sys::CUstream) } {
        Err(NOT_READY) => Ok(false),
        outcome => outcome.map(|()| true).map_err(|failure| card.explain(failure)),
    }
}

/// Copies between this GPU and any memory, and waits for the copy.
///
/// # Safety
///
/// Both ends must be valid, and no queued work may use them.
pub(crate) unsafe fn copy_foreign(ordinal: usize, Span { from, to, bytes }: Span) -> Result<()> {
    let card = Card::get(ordinal)?;
    let _current = card.enter();
    // SAFETY: the caller's promise. A copy between GPUs may return before it has ended.
    unsafe { sys::cuMemcpy(to, from, bytes).and_then(|()| sys::cuStreamSynchronize(null_mut())) }
        .map_err(|failure| card.explain(failure))
}
