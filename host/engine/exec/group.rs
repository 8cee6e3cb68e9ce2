//! Runs one group: its exchanges, its pass on every shard, and its tail.

use super::exchange::Exchange;
use super::pace::Entry;
use super::words::Target;
use super::{End, Executor, Exit, Flow, Stopped, scalars};
use crate::backend::comm::{Call, Detail, Merge};
use crate::backend::device::{Launch, Routine, Shape, Total};
use crate::engine::check::call_of;
use crate::engine::plan::{After, Domain, Group, Lowered, Stop, lower};
use crate::engine::store::Cuboid;
use crate::error::Result;

/// On fewer points than this, splitting off the interior costs more than the overlap saves.
const WORTH_SPLITTING: u64 = 1 << 16;

impl Merge for Total {
    fn merge(&mut self, other: &Self) {
        self.add(other);
    }
}

impl Executor {
    pub(super) fn group(&self, group: &Group) -> Flow {
        let machine = &self.machine;
        let lowered = group.lowered.get_or_init(|| lower(group, machine.is_resident()));
        // A kernel on the CPU cannot be polled, so the watch thread keeps the deadline for it.
        let _watched = machine.comm.is_watched().then(|| machine.comm.run(call_of(group)));
        let mut totals = Vec::new();
        match group.domain() {
            Some(domain) => totals = self.pass(group, lowered, domain)?,
            None if lowered.routine.tail.is_empty() => {}
            None => self.launch(lowered, &Target::new(0, Cuboid::default()), 0)?,
        }
        lowered.cells_written.iter().for_each(|cells| cells.touch());
        let mut totals = totals.iter();
        for after in &group.tail {
            match after {
                After::Swap(pair) => {
                    pair[0].storage.swap(&pair[1].storage);
                    self.pace.borrow_mut().note(Entry::Swap(pair.clone()));
                }
                After::Stop(stop) => self.stop(stop)?,
                _ if machine.is_resident() => {}
                After::Finish(slot) => scalars::finish(slot, totals.next().expect("one for each")),
                After::Scalars(pass) => scalars::run(pass, &mut self.words.borrow_mut())?,
            }
        }
        Ok(())
    }

    fn stop(&self, stop: &Stop) -> Flow {
        let iterations = self.iterations.borrow();
        let depth = iterations.len() - 1 - stop.outward;
        let (trips, done) = (iterations[depth] + 1, iterations[depth] + u64::from(stop.completes));
        let stopped = Stopped { depth, trips, end: End { done, code: stop.code } };
        if self.machine.is_resident() {
            self.pace.borrow_mut().note(Entry::Stop(stopped));
        } else if scalars::holds(&stop.condition) {
            return Err(Exit::Stopped(stopped));
        }
        Ok(())
    }

    /// Returns the reductions over the whole job, unless they stay on the GPU.
    fn pass(&self, group: &Group, lowered: &Lowered, domain: &Domain) -> Flow<Vec<Total>> {
        let machine = &self.machine;
        if group.passes[0].raw.as_ref().is_some_and(|raw| raw.foreign.is_some()) {
            // Foreign code does not look at the gate.
            self.settle_stops(call_of(group))?;
        }
        let span = self.exchange_span(lowered, group.site);
        let exchange = self.begin_exchange(lowered, group.site)?;

        // Each shard's interior, if it runs while the messages travel.
        let interior = |local: usize| {
            let points = domain.on(machine.local.start + local);
            let inner = exchange.interior(machine, local)?.intersect(&points);
            (inner.points() >= WORTH_SPLITTING).then_some(inner)
        };
        let early = |on_gpu: bool| -> Result<()> {
            for (local, device) in machine.devices.iter().enumerate() {
                if let Some(inner) = interior(local).filter(|_| device.gpu().is_some() == on_gpu) {
                    self.launch(lowered, &Target::new(local, inner), 0)?;
                    device.mark()?;
                }
            }
            Ok(())
        };
        early(true)?;
        exchange.post(machine)?;
        early(false)?;
        exchange.finish(self)?;
        drop(span);

        let mut parts = vec![0; machine.devices.len()];
        for on_gpu in [true, false] {
            let devices = machine.devices.iter().enumerate();
            for (local, device) in devices.filter(|(_, device)| device.gpu().is_some() == on_gpu) {
                parts[local] = self.rest(group, lowered, &exchange, local, interior(local))?;
                if on_gpu && machine.devices.len() > 1 {
                    device.mark()?;
                }
            }
        }
        let stored = lowered.written.iter().filter_map(|field| field.storage.borrow().clone());
        stored.for_each(|storage| storage.touch());
        if machine.is_resident() || lowered.routine.reductions().next().is_none() {
            return Ok(Vec::new());
        }
        Ok(self.reduce(group, &lowered.routine, domain, &parts)?)
    }

    /// Runs a shard's points outside its `interior`, and returns the number of its launches.
    fn rest(
        &self,
        group: &Group,
        lowered: &Lowered,
        exchange: &Exchange,
        local: usize,
        interior: Option<Cuboid>,
    ) -> Result<usize> {
        let points = group.domain().expect("a pass").on(self.machine.local.start + local);
        let target = |points| Target { ghosts: Some(exchange), ..Target::new(local, points) };
        if points.is_empty() && lowered.routine.tail.is_empty() {
            // Allocation is on every rank's account, so it cannot wait for a launch.
            return Target::allocate(&self.machine, lowered).map(|()| 0);
        }
        if let Some(raw) = &group.passes[0].raw {
            return self.launch_raw(&group.passes[0], raw, lowered, &target(points)).map(|()| 1);
        }
        let Some(interior) = interior else {
            return self.launch(lowered, &target(points), 0).map(|()| 1);
        };
        let edges = points.without(&interior);
        for (part, &edge) in (1..).zip(&edges) {
            self.launch(lowered, &target(edge), part)?;
        }
        Ok(1 + edges.len())
    }

    pub(super) fn launch(&self, lowered: &Lowered, target: &Target, part: usize) -> Result<()> {
        self.sum_long_rows(lowered, target)?;
        let mut words = self.words.borrow_mut();
        target.words(&self.machine, lowered, &mut words)?;
        let shape = Shape::Points(target.points.extents().map(|extent| extent as u32));
        // SAFETY: the words are those that the routine was lowered with, for points of this shard.
        unsafe {
            self.submit(
                target.local,
                &Launch { routine: &lowered.routine, words: &words, shape, part },
            )
        }
    }

    /// The launch's words must be valid for its routine and shape.
    pub(super) unsafe fn submit(&self, local: usize, launch: &Launch) -> Result<()> {
        self.pace.borrow_mut().count_launch();
        // SAFETY: the caller's promise.
        unsafe { self.machine.devices[local].launch(launch) }
    }

    /// Merges what each shard's launches left, and then all ranks' in one message.
    fn reduce(
        &self,
        group: &Group,
        routine: &Routine,
        domain: &Domain,
        parts: &[usize],
    ) -> Result<Vec<Total>> {
        let empty = |(_, codec)| Total::new(codec, &Default::default());
        let mut totals: Vec<_> = routine.reductions().map(empty).collect();
        let site =
            group.passes.iter().find(|pass| pass.reduces()).map_or(group.site, |pass| pass.site);
        let (layout, count) = (domain.partition.hash(), totals.len() as u64);
        let element = routine.reductions().next().map_or("", |(_, codec)| type_name(codec.1));
        let call = Call::new("reduction", site).with(Detail { layout, count, element });
        self.machine.drain(call)?;
        for (device, &parts) in self.machine.devices.iter().zip(parts) {
            for sums in (0..parts).map(|part| device.collect(part)) {
                for ((total, (_, codec)), sum) in
                    totals.iter_mut().zip(routine.reductions()).zip(&sums)
                {
                    total.add(&Total::new(codec, sum));
                }
            }
        }
        self.machine.comm.all_reduce(call, &mut totals)?;
        Ok(totals)
    }
}

fn type_name(of: kernweave_device::abi::Type) -> &'static str {
    ["f32", "f64", "i32", "i64", "u32", "u64"][of as usize]
}
