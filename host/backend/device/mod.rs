//! The CPU and CUDA behind one trait.

mod buffer;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(not(feature = "cuda"))]
#[path = "no_cuda.rs"]
mod cuda;
#[cfg(feature = "cuda")]
mod ptx;
mod routine;
mod total;

use kernweave_device::abi::Accumulator;

pub(crate) use buffer::Buffer;
pub(crate) use cpu::{Cpu, catch_panic};
pub(crate) use cuda::{copy_foreign, gpu_holding, is_stream_idle};
pub(crate) use cuda::{gpu_count, missing_gpu_hint, open_gpu};
pub(crate) use routine::*;
pub(crate) use total::Total;

use crate::error::Result;

/// A point in a device's queue. It stays meaningful until many later marks have been set.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU has a queue"))]
pub(crate) struct Mark(pub usize);

/// A time on a GPU's clock, which only that GPU can read.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU has a clock"))]
pub(crate) struct Stamp(Box<dyn std::any::Any>);

/// A copy between two addresses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub from: u64,
    pub to: u64,
    pub bytes: usize,
}

/// Which memory of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    /// Where its kernels work.
    Own,
    /// Host memory that it can copy to and from while it works.
    Staging,
}

/// What identifies a device to a person and to other ranks.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Identity {
    /// `cpu` or `gpu0`.
    pub name: String,
    pub model: String,
    /// The same for all shards on this hardware within a node.
    pub hardware: String,
    pub free_bytes: u64,
}

/// One shard's queue of work on some hardware. Work runs in the order of the calls.
///
/// # Safety
///
/// Every method that takes addresses needs them to be valid for that use until the work is done.
pub(crate) trait Device {
    fn identity(&self) -> &Identity;

    /// What only a GPU can do.
    fn gpu(&self) -> Option<&dyn Gpu> {
        None
    }

    /// Zeroed memory, aligned to 128 bytes.
    fn allocate(&self, space: Space, bytes: usize) -> Result<u64>;
    unsafe fn free(&self, space: Space, address: u64, bytes: usize);

    /// Copies from host memory, which may be reused on return.
    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()>;
    /// Copies to host memory. The caller has waited for the queue, so this ends soon.
    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()>;
    /// Queues a copy between this device's own or staging memory.
    unsafe fn copy(&self, span: Span) -> Result<()>;

    unsafe fn launch(&self, launch: &Launch) -> Result<()>;
    /// The reductions that a finished launch left for the host.
    fn collect(&self, part: usize) -> [Accumulator; MAX_REDUCTIONS];

    /// Starts all queued work, and marks its end.
    fn mark(&self) -> Result<Mark>;
    fn reached(&self, mark: Mark) -> Result<bool>;
}

/// The parts of a [`Device`] that have no meaning on the CPU.
pub(crate) trait Gpu {
    /// Makes later work wait for a mark of any GPU in this process.
    fn wait(&self, mark: Mark) -> Result<()>;
    /// Copies between GPUs beside the queue, once the marks are reached.
    unsafe fn copy_beside(&self, after: &[Mark], span: Span) -> Result<Mark>;
    /// The names of the kernels that may still be running.
    fn unfinished(&self) -> String;

    /// Starts all queued work, and notes the time at which it ends.
    fn stamp(&self) -> Result<Stamp>;
    /// The time between two stamps that have been reached.
    fn seconds(&self, from: &Stamp, to: &Stamp) -> Result<f64>;

    /// A handle by which another process on this node can reach an allocation.
    fn export(&self, address: u64) -> Result<[u64; 8]>;
    fn import(&self, handle: &[u64]) -> Result<u64>;
    unsafe fn close_import(&self, address: u64);

    /// If the gate is closed, how many stops had run by then, modulo 2^32.
    fn closed_at(&self) -> Option<u32>;
    /// Opens the gate for the work queued from now on.
    fn open_gate(&self) -> Result<()>;

    /// Queues an entry of a PTX module from elsewhere.
    unsafe fn launch_foreign(&self, entry: &Foreign, args: &[Vec<u64>], shape: Shape)
    -> Result<()>;
}

/// An entry in PTX that another compiler made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Foreign {
    pub ptx: std::rc::Rc<str>,
    pub entry: String,
}
