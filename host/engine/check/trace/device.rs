//! Times each launch and copy of a device: on the host's clock for the CPU, on its own for a GPU.

use std::rc::Rc;

use kernweave_device::Kernel;

use super::{Event, Kind, Label, Timeline, now};
use crate::backend::comm::Call;
use crate::backend::device::{Device, Gate, Gpu, Identity, Launch, Space, Stamp};
use crate::engine::store::Machine;
use crate::error::Result;
use crate::gpu_kernels::transfer::{CopyBoxes, CopyListed, CopyRun};

/// The GPUs' times are read once this much work has been queued.
const BATCH: usize = 1024;

/// Work on a GPU between two stamps.
pub(super) struct Queued {
    event: Event,
    stamps: [Stamp; 2],
    group: Option<Rc<Label>>,
}

impl Timeline {
    /// Times the work that `queue` gives to this rank's `local`th shard.
    pub fn work(
        &self,
        local: usize,
        (kind, name, bytes): (Kind, &str, usize),
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (gpu, group) = (self.devices[local].gpu(), self.group.borrow().clone());
        let label = self.label(kind, name, group.as_ref().and_then(|group| group.site));
        let (before, start) = (gpu.map(Gpu::stamp).transpose()?, now());
        queue()?;
        let event =
            Event { label, shard: Some(local), during: [start, now()], bytes: bytes as u64 };
        match gpu.zip(before) {
            Some((gpu, before)) => {
                self.queued.borrow_mut().push(Queued {
                    event,
                    stamps: [before, gpu.stamp()?],
                    group,
                });
            }
            None => self.add_work(event, group),
        }
        Ok(())
    }

    fn add_work(&self, event: Event, group: Option<Rc<Label>>) {
        if let Some(group) = group {
            let time = event.during[1] - event.during[0];
            self.figures(&group, |it| {
                it.seconds[usize::from(event.label.kind == Kind::Copy)] += time
            });
        }
        self.add(event);
    }

    /// Keeps the number of stamps bounded.
    pub fn catch_up(&self, machine: &Machine, call: Call) -> Result<()> {
        self.file.begin(&machine.comm, call)?;
        let is_due = self.queued.borrow().len() >= BATCH;
        if is_due { self.read_stamps(machine, call) } else { Ok(()) }
    }

    /// Waits for the GPUs, and sets each one's clock against the host's anew, since they drift.
    pub(super) fn read_stamps(&self, machine: &Machine, call: Call) -> Result<()> {
        machine.drain(call)?;
        let gpus = || self.devices.iter().map(|device| device.gpu());
        let stamps =
            gpus().map(|gpu| gpu.map(Gpu::stamp).transpose()).collect::<Result<Vec<_>>>()?;
        machine.drain(call)?;
        let time = now();
        let anchors = Vec::from_iter(gpus().zip(stamps).map(|(gpu, stamp)| gpu.zip(stamp)));
        for Queued { mut event, stamps: [before, after], group } in self.queued.take() {
            let anchor = event.shard.and_then(|local| anchors[local].as_ref());
            let (gpu, anchor) = anchor.expect("only a GPU has stamps");
            let end = time - gpu.seconds(&after, anchor)?;
            event.during = [end - gpu.seconds(&before, &after)?, end];
            self.add_work(event, group);
        }
        Ok(())
    }
}

/// Stands for one of the timeline's devices.
pub(super) struct Traced {
    pub timeline: Rc<Timeline>,
    pub local: usize,
}

impl Traced {
    fn inner(&self) -> &dyn Device {
        &*self.timeline.devices[self.local]
    }

    fn copying(&self, name: &str, bytes: usize, copy: impl FnOnce() -> Result<()>) -> Result<()> {
        self.timeline.work(self.local, (Kind::Copy, name, bytes), copy)
    }
}

impl Device for Traced {
    fn identity(&self) -> &Identity {
        self.inner().identity()
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        self.inner().gpu()
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        self.inner().allocate(space, bytes)
    }

    unsafe fn free(&self, space: Space, address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.inner().free(space, address, bytes) }
    }

    unsafe fn upload(&self, to: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.copying("upload", bytes.len(), || unsafe { self.inner().upload(to, bytes) })
    }

    unsafe fn download(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.copying("download", bytes.len(), || unsafe { self.inner().download(from, bytes) })
    }

    fn compile(&self, launch: &Launch) -> Result<()> {
        self.inner().compile(launch)
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let name = launch.routine.name();
        let is_copy = [CopyBoxes::SOURCE.name, CopyListed::SOURCE.name, CopyRun::SOURCE.name]
            .contains(&&*name);
        let kind = if is_copy { Kind::Copy } else { Kind::Kernel };
        // SAFETY: the caller's promise.
        self.timeline.work(self.local, (kind, &name, 0), || unsafe { self.inner().launch(launch) })
    }

    unsafe fn open(&self, gate: Gate) {
        // SAFETY: the caller's promise.
        unsafe { self.inner().open(gate) }
    }
}
