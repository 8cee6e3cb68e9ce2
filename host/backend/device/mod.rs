//! The CPU and CUDA behind one trait.

mod buffer;
pub(crate) mod chain;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(not(feature = "cuda"))]
#[path = "no_cuda.rs"]
mod cuda;
#[cfg(feature = "cuda")]
mod ptx;
mod routine;

use std::any::Any;
use std::rc::Rc;

pub(crate) use buffer::Buffer;
pub(crate) use cpu::Cpu;
pub(crate) use cuda::{copy_foreign, gpu_holding, is_stream_idle};
#[cfg(feature = "cli")]
pub(crate) use cuda::{describe_driver, gpu_count, missing_gpu_hint};
pub(crate) use cuda::{open_gpus, visible_gpus};
pub use routine::Usage;
pub(crate) use routine::*;

use crate::error::Result;

/// A point in the GPUs' queue. It stays meaningful until many later marks have been set.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU has a queue"))]
pub(crate) struct Mark(pub usize);

/// A time on a GPU's clock, which only that GPU can read.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU has a clock"))]
pub(crate) struct Stamp(Rc<dyn Any>);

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
    /// The same, where other processes and MPI reach it too.
    Exported,
    /// Host memory that its kernels and copies reach too.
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
    /// The most shared memory that a block can have, which is 0 on the CPU.
    pub shared_bytes: u32,
}

/// What a GPU or the CPU would take for a chain on a box, unless it cannot run that chain.
pub(crate) fn forecast(
    chain: &chain::Chain,
    extents: [u32; 3],
    is_gpu: bool,
) -> Option<chain::Forecast> {
    if is_gpu { cuda::forecast(chain, extents) } else { Some(cpu::forecast(chain, extents)) }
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

    /// Makes the code of a launch, so that running it need not.
    fn compile(&self, _: &Launch) -> Result<()> {
        Ok(())
    }
    /// The CPU runs it now. A GPU adds it to its [`Queue`].
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;
    /// Opens a gate for the launches from here on.
    unsafe fn open(&self, gate: Gate);
}

/// The parts of a [`Device`] that have no meaning on the CPU.
///
/// A flag is a word of host memory. Its low half is a signal. While its high half is not 0, nothing
/// waits for it.
pub(crate) trait Gpu {
    fn queue(&self) -> &dyn Queue;
    /// Whether its kernels can write the memory of a GPU with this name.
    fn reaches(&self, name: &str) -> bool;

    /// Whether it has met a launch of this routine.
    fn knows(&self, routine: &Routine) -> bool;
    /// Compiles launches side by side. Their failures show when each is compiled by itself.
    fn compile_ahead(&self, launches: &[Launch], pool: &rayon::ThreadPool);
    /// Compiles a launch, and tells what each of its threads needs.
    fn usage(&self, launch: &Launch) -> Result<Usage>;

    /// Starts a copy by the driver, after all queued work.
    unsafe fn copy(&self, span: Span) -> Result<()>;
    /// Queues the setting of flags, which follows all that the work before it has written.
    unsafe fn signal(&self, flags: &[u64]);
    /// Makes later work wait for all of these flags, and then clears them.
    unsafe fn wait_for(&self, flags: &[u64]);
    /// Lets flags lie in `bytes` of host memory. The result keeps `owner` for as long as they may.
    unsafe fn register(
        &self,
        address: u64,
        bytes: usize,
        owner: Rc<dyn Any>,
    ) -> Result<Box<dyn Any>>;

    /// Queues a look at the clock.
    fn stamp(&self) -> Result<Stamp>;
    /// The time between two stamps that have been reached.
    fn seconds(&self, from: &Stamp, to: &Stamp) -> Result<f64>;

    /// A handle by which another process on this node can reach an allocation.
    fn export(&self, address: u64) -> Result<[u64; 8]>;
    /// The address of another process's allocation, and what keeps it mapped.
    fn import(&self, handle: [u64; 8]) -> Result<(u64, Box<dyn Any>)>;

    fn compile_foreign(&self, entry: &Foreign) -> Result<()>;
    /// Starts an entry of a PTX module from elsewhere, after all queued work.
    unsafe fn launch_foreign(&self, entry: &Foreign, args: &[Vec<u64>], shape: Shape)
    -> Result<()>;
}

/// The work for all GPU shards of a rank that has not been started yet. What is started together
/// follows all that was started before, on all shards.
pub(crate) trait Queue {
    /// Notes how far each shard's work has come.
    fn arrive(&self);
    /// Makes each shard's later work wait until all have come that far.
    fn join(&self);

    fn start(&self) -> Result<()>;
    /// Starts work that waits for flags, while `host` sets them. That must set or release them all.
    /// There must be such work.
    fn start_beside(&self, host: &mut dyn FnMut() -> Result<()>) -> Result<()>;
    /// Makes a graph of the work for the next time that it comes, and drops the work.
    fn rehearse(&self) -> Result<()>;

    /// Starts the work, and marks its end.
    fn mark(&self) -> Result<Mark>;
    fn reached(&self, mark: Mark) -> Result<bool>;
    /// Fails if some work has.
    fn check(&self) -> Result<()>;
    /// Words for the kernels that may still be running.
    fn unfinished(&self) -> String;
}

/// An entry in PTX that another compiler made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Foreign {
    pub ptx: Rc<str>,
    pub entry: String,
}
