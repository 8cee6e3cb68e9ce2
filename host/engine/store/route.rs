//! Carries packed messages into the inboxes of other shards.
//!
//! A kernel packs each message where it [lands](Route::landings): in the receiver's inbox if it can
//! reach that, and otherwise in an outbox from which the host passes it on. An inbox has two halves,
//! which the [meetings](super::meetings) use in turn.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::{Machine, Way, fresh_id};
use crate::backend::comm::{Call, Request};
use crate::backend::device::{Buffer, Space, Span};
use crate::error::Result;
use crate::gpu_kernels::total::{SHARES_AT_ONCE, Share};

/// Each half of an inbox is padded with zeros to a multiple of this.
const PADDING: u64 = (SHARES_AT_ONCE * size_of::<Share>()) as u64;
const DATA: u32 = 0;

/// The points that one shard sends to another. A route takes its messages sorted, which is also
/// their order in each inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Message {
    pub from: usize,
    pub to: usize,
    pub points: usize,
}

/// A message with an end on this rank.
struct Leg {
    message: Message,
    way: Way,
    /// The rank at the other end.
    peer: usize,
    bytes: usize,
    /// Where the sender packs it in each turn, if it is on this rank.
    landing: Option<[u64; 2]>,
    /// The local shard that receives it, and its place in that one's inbox.
    arrival: Option<(usize, u64)>,
    outbox: Option<Buffer>,
    /// Host memory from which a GPU fetches it.
    staged: Option<Buffer>,
}

pub(crate) struct Route {
    pub id: u64,
    legs: Vec<Leg>,
    /// For each local shard that receives anything.
    inboxes: Vec<Option<Buffer>>,
    /// What the sender of listed points has made of the landings, for each local shard and turn.
    pub runs: OnceCell<Vec<[Option<Buffer>; 2]>>,
    imports: Vec<Box<dyn Any>>,
    /// Set from a post until its messages have ended.
    requests: RefCell<Option<Vec<Request>>>,
    retired: Rc<RefCell<Vec<Buffer>>>,
}

impl Route {
    /// `messages` are those with an end on this rank, sorted. A collective call if the job
    /// [uses IPC](Machine::uses_ipc).
    pub fn new(machine: &Machine, call: Call, messages: &[Message], size: usize) -> Result<Self> {
        let mut filled = vec![0; machine.devices.len()];
        let mut legs = Vec::new();
        for &message in messages.iter().filter(|message| message.points > 0) {
            let [source, target] = [message.from, message.to].map(|shard| machine.local_of(shard));
            let (way, bytes) = (machine.way(message.from, message.to), message.points * size);
            let buffer = |local: usize, space| Buffer::zeros(&machine.devices[local], space, bytes);
            let space = if way == Way::Host { Space::Staging } else { Space::Exported };
            let outbox = source.filter(|_| way.is_relayed()).map(|local| buffer(local, space));
            let outbox = outbox.transpose()?;
            let staged =
                target.filter(|&to| way == Way::Host && machine.devices[to].gpu().is_some());
            let arrival = target.map(|local| (local, filled[local]));
            target.into_iter().for_each(|local| filled[local] += bytes as u64);
            legs.push(Leg {
                message,
                way,
                peer: machine.shards[if source.is_some() { message.to } else { message.from }].rank,
                bytes,
                landing: outbox.as_ref().map(|outbox| [outbox.address(); 2]),
                arrival,
                outbox,
                staged: staged.map(|local| buffer(local, Space::Staging)).transpose()?,
            });
        }
        let space = if machine.comm.size() > 1 { Space::Exported } else { Space::Own };
        let inboxes = machine.devices.iter().zip(filled).map(|(device, bytes)| {
            let bytes = 2 * bytes.next_multiple_of(PADDING) as usize;
            (bytes > 0).then(|| Buffer::zeros(device, space, bytes)).transpose()
        });
        let mut route = Self {
            id: fresh_id(),
            legs,
            inboxes: inboxes.collect::<Result<_>>()?,
            runs: OnceCell::new(),
            imports: Vec::new(),
            requests: RefCell::default(),
            retired: machine.meetings.retired.clone(),
        };
        for leg in 0..route.legs.len() {
            if route.legs[leg].way == Way::Direct {
                route.legs[leg].landing =
                    Some([0, 1].map(|turn| route.place(&route.legs[leg], turn)));
            }
        }
        if machine.uses_ipc() {
            route.map_inboxes(machine, call)?;
        }
        Ok(route)
    }

    /// Writes to the log how some messages travel.
    pub fn describe(machine: &Machine, call: Call, messages: &[Message]) {
        let name =
            |&Message { from, to, .. }| machine.way(from, to).name(machine.shards[to].is_gpu());
        let ways = std::collections::BTreeSet::from_iter(messages.iter().map(name));
        if !ways.is_empty() {
            machine.comm.log(&format!("{call} travels by {}", Vec::from_iter(ways).join(", ")));
        }
    }

    /// Has each sender by IPC map its receiver's inbox.
    fn map_inboxes(&mut self, machine: &Machine, call: Call) -> Result<()> {
        let comm = &machine.comm;
        let gpu = |local: usize| machine.devices[local].gpu().expect("IPC joins GPUs");
        // The new inboxes are then cleared, and the mappings of dropped routes are closed.
        machine.drain(call)?;
        let mut offers = vec![Vec::new(); comm.size()];
        let exported = self.legs.iter().filter(|leg| leg.way == Way::Ipc).try_for_each(|leg| {
            let Some((local, _)) = leg.arrival else { return Ok(()) };
            let inbox = self.inbox(local, 0);
            offers[leg.peer].extend(gpu(local).export(inbox)?);
            offers[leg.peer].extend([0, 1].map(|turn| self.place(leg, turn) - inbox));
            Ok(())
        });
        comm.agree(call, exported)?;
        let offers = comm.all_to_all(call, offers)?;
        let mut offers =
            Vec::from_iter(offers.iter().map(|words| words.as_chunks::<10>().0.iter()));
        let imported = self.legs.iter_mut().filter(|leg| leg.way == Way::Ipc).try_for_each(|leg| {
            let Some(local) = machine.local_of(leg.message.from) else { return Ok(()) };
            let offer = offers[leg.peer].next().expect("both ends list the same messages");
            let [handle @ .., even, odd] = *offer;
            let (inbox, mapping) = gpu(local).import(handle)?;
            self.imports.push(mapping);
            leg.landing = Some([inbox + even, inbox + odd]);
            Ok(())
        });
        self.retired.borrow_mut().clear();
        comm.agree(call, imported)
    }

    /// The messages of a shard on this rank, each with the address at which it is packed.
    pub fn landings(&self, shard: usize, turn: usize) -> impl Iterator<Item = (Message, u64)> {
        let first = self.legs.partition_point(|leg| leg.message.from < shard);
        let own = self.legs[first..].iter().take_while(move |leg| leg.message.from == shard);
        own.map(move |leg| (leg.message, leg.landing.expect("the sender is here")[turn]))
    }

    /// Where a local shard finds its messages, one after another.
    pub fn inbox(&self, local: usize, turn: usize) -> u64 {
        let half = |inbox: &Buffer| inbox.address() + (turn * inbox.bytes() / 2) as u64;
        self.inboxes[local].as_ref().map_or(0, half)
    }

    fn place(&self, leg: &Leg, turn: usize) -> u64 {
        let (local, offset) = leg.arrival.expect("the receiver is here");
        self.inbox(local, turn) + offset
    }

    /// Whether any message of this rank takes this way.
    pub fn takes(&self, way: Way) -> bool {
        self.legs.iter().any(|leg| leg.way == way)
    }

    /// The copies by which local GPUs fetch what the host has received for them.
    pub fn fetches(&self, turn: usize) -> impl Iterator<Item = (usize, Span)> {
        self.legs.iter().filter_map(move |leg| {
            let (from, (local, _)) = (leg.staged.as_ref()?.address(), leg.arrival?);
            Some((local, Span { from, to: self.place(leg, turn), bytes: leg.bytes }))
        })
    }

    /// Starts to pass the messages on, once they are packed and no work uses the inboxes' halves.
    pub fn post(&self, machine: &Machine, call: Call, turn: usize) {
        let comm = &machine.comm;
        let mut requests = Vec::new();
        comm.begin(call);
        for leg in self.legs.iter().filter(|leg| leg.way.is_relayed()) {
            let from = leg.outbox.as_ref().map(|outbox| outbox.address() as *const u8);
            let own = || leg.arrival.map(|_| self.place(leg, turn));
            let to = leg.staged.as_ref().map(Buffer::address).or_else(own).map(|to| to as *mut u8);
            // SAFETY: nothing touches either end before `deliver` has waited, and both are leaked
            // if that fails. Within a rank both are in host memory.
            unsafe {
                match (from, to) {
                    (Some(from), Some(to)) => to.copy_from_nonoverlapping(from, leg.bytes),
                    (Some(from), None) => requests.push(comm.send(leg.peer, DATA, from, leg.bytes)),
                    (None, Some(to)) => requests.push(comm.receive(leg.peer, DATA, to, leg.bytes)),
                    (None, None) => unreachable!("a message has an end here"),
                }
            }
        }
        self.requests.replace(Some(requests));
    }

    /// Waits for what has been posted.
    pub fn deliver(&self, machine: &Machine, call: Call) -> Result<()> {
        let mut requests = self.requests.borrow_mut();
        if let Some(requests) = requests.as_mut().filter(|requests| !requests.is_empty()) {
            machine.comm.wait(call, requests)?;
        }
        *requests = None;
        Ok(())
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        if self.requests.get_mut().is_some() {
            // The exchange failed halfway, and MPI may still use the boxes.
            std::mem::forget((std::mem::take(&mut self.legs), std::mem::take(&mut self.inboxes)));
        } else if self.takes(Way::Ipc) {
            self.retired.borrow_mut().extend(self.inboxes.drain(..).flatten());
        }
    }
}
