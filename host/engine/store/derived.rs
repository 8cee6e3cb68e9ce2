//! Machines that are made from another: one rank's part of it, and its likeness on the CPU.

use std::rc::Rc;

use super::ledger::{Ledger, Pool};
use super::machine::Shard;
use super::{Machine, MapPart, MapStore, Need, fresh_id};
use crate::backend::device::{Buffer, Device};
use crate::error::Result;

impl Machine {
    /// This rank's shards as a job of their own, on the same devices and the same account.
    pub fn alone(&self) -> Self {
        let own = &self.shards[self.local.clone()];
        Self {
            shards: own.iter().map(|it| Shard { rank: 0, identity: it.identity.clone() }).collect(),
            local: 0..own.len(),
            devices: self.devices.clone(),
            cpu: self.cpu.clone(),
            ledger: Rc::new(self.ledger.part(self.local.clone())),
            transport: self.transport,
            arena: Rc::default(),
            meetings: Default::default(),
            unmarked: Default::default(),
            comm: self.comm.alone(),
        }
    }

    /// The same shards and ranks with the CPU for every device. Its memory is on no account.
    pub fn on_cpus(&self) -> Self {
        let on_cpu = |it: &Shard| Shard { rank: it.rank, identity: self.cpu.identity().clone() };
        let pool = Pool { label: "cpu".into(), gpu: None, capacity: u64::MAX };
        Self {
            shards: self.shards.iter().map(on_cpu).collect(),
            local: self.local.clone(),
            devices: self.devices.iter().map(|_| self.cpu.clone() as _).collect(),
            cpu: self.cpu.clone(),
            ledger: Rc::new(Ledger::new(vec![pool], vec![0; self.shards.len()])),
            transport: self.transport,
            arena: Rc::default(),
            meetings: Default::default(),
            unmarked: Default::default(),
            comm: self.comm.again(),
        }
    }
}

impl MapStore {
    /// A copy on `cpus`, which is the [`on_cpus`](Machine::on_cpus) of the map's machine. The
    /// queued work must be done.
    pub fn copied(&self, cpus: &Machine) -> Result<Self> {
        let copy_part = |(local, part): (usize, &MapPart)| {
            let copy =
                |buffer: &Buffer| Buffer::holding(&cpus.devices[local], &buffer.read_all::<u32>()?);
            Ok(MapPart {
                order: part.order.clone(),
                starts: copy(&part.starts)?,
                links: copy(&part.links)?,
                long_rows: None,
                interior: part.interior.clone(),
                exported: copy(&part.exported)?,
                ..*part
            })
        };
        let nothing = Need { name: "a map".into(), bytes: vec![0; cpus.shards.len()] };
        Ok(Self {
            id: fresh_id(),
            points: self.points.clone(),
            targets: self.targets.clone(),
            links: self.links.clone(),
            parts: self.parts.iter().enumerate().map(copy_part).collect::<Result<_>>()?,
            messages: self.messages.clone(),
            routes: Default::default(),
            _reservation: cpus.ledger.reserve(nothing)?,
            ..*self
        })
    }
}
