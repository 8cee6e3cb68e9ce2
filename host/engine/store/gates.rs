//! The gate of each shard on this rank, and the flags by which a GPU and the host wait for each other.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::Machine;
use crate::backend::comm::Release;
use crate::backend::device::{Buffer, Gate, Space};
use crate::error::Result;

/// Host memory that a shard reaches too. Each flag has a signal and a waiver.
#[repr(C)]
struct Desk {
    report: AtomicU64,
    /// The shard has packed what the host passes on.
    ready: [AtomicU32; 2],
    /// The host has received what the shard needs.
    served: [AtomicU32; 2],
}

pub(crate) struct Gates {
    release: Release,
    controls: Vec<Buffer>,
    desks: Vec<Buffer>,
}

impl Gates {
    pub(super) fn new(machine: &Machine) -> Result<Self> {
        let each = |space, bytes| -> Result<Vec<_>> {
            machine.devices.iter().map(|device| Buffer::zeros(device, space, bytes)).collect()
        };
        let desks = each(Space::Staging, size_of::<Desk>())?;
        let controls = each(Space::Own, Gate::CONTROL_BYTES)?;
        let waivers = desks.iter().map(|desk| desk_in(desk).served[1].as_ptr() as u64).collect();
        // SAFETY: the release is dropped before the desks.
        Ok(Self { release: unsafe { machine.comm.release_at_the_end(waivers) }, controls, desks })
    }

    fn desk(&self, local: usize) -> &Desk {
        desk_in(&self.desks[local])
    }

    pub fn of(&self, local: usize) -> Gate {
        let report = self.desk(local).report.as_ptr() as u64;
        Gate { control: self.controls[local].address(), report }
    }

    /// If a shard's gate is closed, how many stops had run by then, modulo 2^32.
    pub fn closed_at(&self, local: usize) -> Option<u32> {
        let report = self.desk(local).report.load(SeqCst);
        (report >= Gate::CLOSED).then_some(report as u32)
    }

    /// Whether all shards have reported the awaited stop with this count, or one that has fired.
    pub fn have_decided(&self, count: u32) -> bool {
        let mut reports = self.desks.iter().map(|desk| desk_in(desk).report.load(SeqCst));
        reports.all(|report| report >= Gate::CLOSED || report == u64::from(count))
    }

    /// Once all shards have reported a stop, forgets that they have.
    pub fn clear_reports(&self) {
        self.desks.iter().for_each(|desk| desk_in(desk).report.store(0, SeqCst));
    }

    /// The flag that a GPU sets for the host, and the one that it then waits for.
    pub fn flags_of(&self, local: usize) -> [u64; 2] {
        let Desk { ready, served, .. } = self.desk(local);
        [ready, served].map(|flag| flag.as_ptr() as u64)
    }

    pub fn is_ready(&self, local: usize) -> bool {
        self.desk(local).ready[0].load(SeqCst) != 0
    }

    /// Lets a GPU that was ready go on.
    pub fn serve(&self, local: usize) {
        self.desk(local).ready[0].store(0, SeqCst);
        self.desk(local).served[0].store(1, SeqCst);
    }

    /// Lets all go on for good.
    pub fn release(&self) {
        self.release.now();
    }
}

fn desk_in(buffer: &Buffer) -> &Desk {
    // SAFETY: the buffer is zeroed host memory of this size.
    unsafe { &*(buffer.address() as *const Desk) }
}
