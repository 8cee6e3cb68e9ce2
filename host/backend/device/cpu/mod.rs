//! The CPU as a device. Its work is done by the time a call returns.

mod chain;
mod memory;
mod panic;
mod pass;
mod recipe;
mod tail;
mod terms;

use std::alloc::Layout;
use std::ptr::copy_nonoverlapping;
use std::rc::Rc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, Pid, Process, RefreshKind, System};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate};

pub(super) use chain::forecast;
use panic::catch_panic;

use super::{Device, Gate, Identity, Launch, Shape, Space};
use crate::error::{Error, Result};

const ALIGN: usize = 128;
/// Allocations from this size on are mapped, which brings zeroed pages when they are first touched.
const MAPPED: usize = 1 << 18;

pub(crate) struct Cpu {
    identity: Identity,
    pool: Rc<ThreadPool>,
}

impl Cpu {
    pub fn new(threads: usize) -> Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(threads).thread_name(|i| format!("cpu-{i}"));
        // A kernel whose helpers are inlined but not optimised has a large frame.
        let pool = pool
            .stack_size(16 << 20)
            .build()
            .map_err(|e| Error::Device(format!("cannot start threads: {e}")))?;
        let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted.with_cpu(CpuRefreshKind::nothing()));
        let mut system =
            system.map_err(|e| Error::Device(format!("cannot read this machine's memory: {e}")))?;
        // A scheduler limits the job's own cgroup, or one above it.
        let own = Pid::from_u32(std::process::id());
        let refreshed = ProcessesToUpdate::Some(&[own]);
        system.refresh_processes_specifics(refreshed, false, ProcessRefreshKind::nothing());
        let limits = system.process(own).and_then(Process::cgroup_limits);
        let allowed = limits.map(|group| group.total_memory.saturating_sub(group.rss));
        let brand = system.cpus().first().map_or("", |cpu| cpu.brand()).trim();
        let identity = Identity {
            name: "cpu".into(),
            model: format!("{brand}, {threads} thread{}", if threads == 1 { "" } else { "s" }),
            hardware: "cpu".into(),
            free_bytes: system.available_memory().min(allowed.unwrap_or(u64::MAX)),
            shared_bytes: 0,
        };
        Ok(Self { identity, pool: Rc::new(pool) })
    }

    pub fn pool(&self) -> &ThreadPool {
        &self.pool
    }
}

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGN).expect("a small size")
}

/// Where a mapped allocation starts within its first page. Fields that all began on a page boundary
/// would compete for the same cache sets.
fn stagger() -> usize {
    static COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    COUNT.fetch_add(5, std::sync::atomic::Ordering::Relaxed) % 32 * ALIGN
}

const PAGE: usize = 4096;

impl Device for Cpu {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn allocate(&self, _: Space, bytes: usize) -> Result<u64> {
        // SAFETY: the size is not 0, and a new anonymous mapping overlaps nothing.
        let address = unsafe {
            if bytes < MAPPED {
                std::alloc::alloc_zeroed(layout(bytes)) as usize
            } else {
                let access = libc::PROT_READ | libc::PROT_WRITE;
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                let map = libc::mmap(std::ptr::null_mut(), bytes + PAGE, access, flags, -1, 0);
                #[cfg(target_os = "linux")]
                libc::madvise(map, bytes + PAGE, libc::MADV_HUGEPAGE);
                if map == libc::MAP_FAILED { 0 } else { map as usize + stagger() }
            }
        };
        match address {
            0 => Err(Error::Memory(format!("cpu cannot allocate {bytes} bytes"))),
            _ => Ok(address as u64),
        }
    }

    unsafe fn free(&self, _: Space, address: u64, bytes: usize) {
        // SAFETY: this undoes `allocate` for the same size.
        unsafe {
            if bytes < MAPPED {
                std::alloc::dealloc(address as *mut u8, layout(bytes));
            } else {
                libc::munmap((address as usize / PAGE * PAGE) as *mut _, bytes + PAGE);
            }
        }
    }

    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), to as *mut u8, bytes.len()) };
        Ok(())
    }

    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(from as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let Shape::Points(extents) = launch.shape else {
            return Err(Error::Device("a raw kernel cannot run on the CPU".into()));
        };
        // SAFETY: the caller's promise.
        unsafe {
            if *(launch.gate.control as *const u32) != 0 {
                return Ok(());
            }
            if let Some(chain) = &launch.routine.chain {
                return chain::run(&self.pool, chain, launch, extents);
            }
            let sums = pass::run(&self.pool, &launch.routine, &launch.words, extents)?;
            tail::run(launch, &sums)
        }
    }

    unsafe fn open(&self, gate: Gate) {
        // SAFETY: the caller's promise.
        unsafe { *(gate.control as *mut u32) = 0 };
    }
}
