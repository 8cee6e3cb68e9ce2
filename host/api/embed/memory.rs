//! Reaches the application's memory, on the host or on a GPU.

use std::ffi::c_void;
use std::panic::Location;

use crate::backend::comm::Call;
use crate::backend::device::{Span, copy_foreign, gpu_holding, is_stream_idle};
use crate::engine::store::Machine;
use crate::error::Site;
use crate::{Result, World};

/// The number of a GPU, or `None` for the host.
pub(crate) type Place = Option<usize>;

/// Where this rank's `local`th shard works.
pub(crate) fn place_of_shard(machine: &Machine, local: usize) -> Place {
    machine.devices[local].identity().name.strip_prefix("gpu")?.parse().ok()
}

/// Where an array lies. On a GPU, this waits for the default stream, which may be filling it.
pub(crate) fn locate(machine: &Machine, address: u64, site: Site) -> Result<Place> {
    let Some(gpu) = gpu_holding(address) else { return Ok(None) };
    // SAFETY: the default stream always exists.
    unsafe { wait(machine, gpu, 0, site).map(|()| Some(gpu)) }
}

/// `stream` must be 0 or a live `CUstream`.
unsafe fn wait(machine: &Machine, gpu: usize, stream: usize, site: Site) -> Result<()> {
    let what = || format!("the application's own work on gpu{gpu}");
    // SAFETY: the caller's promise.
    let is_idle = &mut || unsafe { is_stream_idle(gpu, stream) };
    machine.comm.poll(Call::new("waiting for a stream", site), &what, is_idle)
}

/// Copies at once. `gpu` is the place of either end that is not on the host.
///
/// # Safety
///
/// Both ends must be valid and apart, and no queued work may use them.
pub(crate) unsafe fn copy(gpu: Place, span: Span) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match gpu {
            _ if span.bytes == 0 => {}
            Some(gpu) => copy_foreign(gpu, span)?,
            None => (span.to as *mut u8).copy_from_nonoverlapping(span.from as _, span.bytes),
        }
        Ok(())
    }
}

impl World {
    /// Waits, under the deadline, for the work on one of the application's CUDA streams. Call it
    /// before borrowing an array that a non-blocking stream fills. Without a GPU shard on this rank
    /// the stream counts as that of `gpu0`.
    ///
    /// # Safety
    ///
    /// `stream` must be a live `cudaStream_t` or `CUstream`.
    #[track_caller]
    pub unsafe fn wait_for_raw_stream(&self, stream: *mut c_void) -> Result<()> {
        let machine = self.0.machine();
        let gpu = (0..machine.devices.len()).find_map(|local| place_of_shard(machine, local));
        // SAFETY: the caller's promise.
        unsafe { wait(machine, gpu.unwrap_or(0), stream as usize, Location::caller()) }
    }
}
