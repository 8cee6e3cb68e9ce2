//! The memory in which the shards hand each other their shares of a pass's reductions.
//!
//! If all shards of the job reach each other, each writes its share into all inboxes, and adds up
//! its own. Otherwise the host adds up those of its rank, and then those of all ranks.

use kernweave_device::abi::{Accumulator, Codec};

use super::{Machine, Message, Route};
use crate::backend::comm::Call;
use crate::backend::device::{Buffer, Space};
use crate::error::Result;
use crate::gpu_kernels::total::{Share, Total};

pub(crate) struct Shares {
    route: Route,
    /// For each local shard and turn, the addresses at which it publishes. Its own comes first.
    targets: Vec<[Buffer; 2]>,
    /// For each local shard, its share and then the results, if the host passes them on.
    relayed: Option<Vec<Buffer>>,
}

impl Shares {
    /// A collective call if the job [uses IPC](Machine::uses_ipc).
    pub(super) fn new(machine: &Machine, call: Call) -> Result<Self> {
        let (comm, all) = (&machine.comm, machine.shards.len());
        let mut messages = Vec::new();
        for own in machine.local.clone() {
            for other in (0..all).filter(|&other| !machine.way(own, other).is_relayed()) {
                messages.push(Message { from: own, to: other, points: 1 });
                messages.push(Message { from: other, to: own, points: 1 });
            }
        }
        messages.sort_unstable();
        messages.dedup();
        let route = Route::new(machine, call, &messages, size_of::<Share>())?;
        let mut reach_all = machine.local.clone().all(|own| route.landings(own, 0).count() == all);
        if machine.uses_ipc() {
            reach_all = !comm.all_gather(call, &reach_all)?.contains(&false);
        }

        let desk = |device| Buffer::zeros(device, Space::Staging, 2 * size_of::<Share>());
        let relayed = (!reach_all).then(|| machine.devices.iter().map(desk).collect());
        let relayed: Option<Vec<Buffer>> = Option::<Result<_>>::transpose(relayed)?;
        let table = |local: usize, turn| {
            let shard = machine.local.start + local;
            let mut landings = Vec::from_iter(route.landings(shard, turn));
            landings.sort_by_key(|(message, _)| message.to != shard);
            let mut targets = Vec::from_iter(landings.into_iter().map(|(_, address)| address));
            if let Some(desks) = &relayed {
                targets.splice(1.., [desks[local].address()]);
            }
            Buffer::holding(&machine.devices[local], &targets)
        };
        let targets = (0..machine.devices.len()).map(|own| Ok([table(own, 0)?, table(own, 1)?]));
        Ok(Self { targets: targets.collect::<Result<_>>()?, route, relayed })
    }

    pub fn are_relayed(&self) -> bool {
        self.relayed.is_some()
    }

    /// The last words of `publish`, for the nth of the launches that a shard's pass is cut into.
    /// Only the last may write to others, who can still be at the meeting before until then.
    pub fn to_publish(&self, local: usize, turn: usize, part: usize, parts: usize) -> [u64; 3] {
        let table = &self.targets[local][turn];
        let targets = if part + 1 == parts { table.bytes() / size_of::<u64>() } else { 1 };
        [table.address(), targets as u64, u64::from(part > 0)]
    }

    /// The first words of `gather`.
    pub fn to_gather(&self, local: usize, turn: usize) -> [u64; 2] {
        let shards = self.targets[local][turn].bytes() / size_of::<u64>();
        match &self.relayed {
            Some(desks) => [desks[local].address() + size_of::<Share>() as u64, 0],
            None => [self.route.inbox(local, turn), shards as u64],
        }
    }

    /// Adds up the shares of all ranks in one message, once this rank's have been published.
    pub fn relay(&self, machine: &Machine, call: Call, codecs: &[Codec]) -> Result<()> {
        let desks = self.relayed.iter().flatten().map(|desk| desk.address() as *mut Accumulator);
        let total = |(slot, &codec): (usize, &Codec)| {
            let mut total = Total::new(codec, &Accumulator::default());
            for desk in desks.clone() {
                // SAFETY: the desk starts with a share, and its shard waits for the host.
                total.add(&Total::new(codec, &unsafe { desk.add(slot).read_volatile() }));
            }
            total
        };
        let mut totals = Vec::from_iter(codecs.iter().enumerate().map(total));
        machine.comm.all_reduce(call, &mut totals)?;
        for (slot, bits) in totals.iter().map(Total::finish).enumerate() {
            for desk in desks.clone() {
                // SAFETY: room for a second share follows the first.
                unsafe { desk.byte_add(size_of::<Share>()).add(slot).cast::<u64>().write(bits) };
            }
        }
        Ok(())
    }
}
