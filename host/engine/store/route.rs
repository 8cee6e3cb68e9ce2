//! Carries packed messages from each shard's outbox to the inboxes of others.
//!
//! An exchange has three phases, so that work can be put between them: [`Route::start`] after the
//! packing is queued, [`Route::post`] once the GPUs have other work, and [`Route::finish`] before
//! the unpacking.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::backend::comm::{Call, Comm, Request};
use crate::backend::device::{Buffer, Device, Mark, Space, Span};
use crate::error::{Error, Result};

/// How messages travel between GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Transport {
    /// The best that each pair has: a device or peer copy within a process, CUDA IPC within a node,
    /// CUDA-aware MPI if the MPI says that it is, and staging otherwise.
    #[default]
    Auto,
    /// CUDA IPC within a node, with an error if that fails.
    Ipc,
    /// CUDA-aware MPI between all ranks.
    CudaAware,
    /// Pinned host memory for everything, also within a process.
    Staging,
}

impl Transport {
    pub(crate) const ALL: [Self; 4] = [Self::Auto, Self::Ipc, Self::CudaAware, Self::Staging];

    pub(super) fn check(self, comm: &Comm) -> Result<()> {
        if self == Self::CudaAware && !comm.is_cuda_aware() {
            let cause = "the transport cuda-aware was asked for, but this MPI is not CUDA-aware";
            return Err(Error::Input(cause.into()));
        }
        Ok(())
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["auto", "ipc", "cuda-aware", "staging"][*self as usize])
    }
}

/// The points that one shard sends to another. A route takes its messages sorted, which is also
/// their order in each outbox and inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Message {
    pub from: usize,
    pub to: usize,
    pub points: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// Between two GPU shards of this process.
    Direct,
    /// Through host memory, by MPI or by a plain copy.
    Host,
    /// By MPI, from and to device memory.
    Aware,
    /// The receiver copies from the sender's outbox, which it has mapped at this address.
    Ipc(u64),
}

/// A message, with the local shard and the offset at each end that is on this rank.
struct Leg {
    from: Option<(usize, u64)>,
    to: Option<(usize, u64)>,
    peer: usize,
    bytes: usize,
    way: Way,
}

/// An outbox or an inbox. On a GPU it has a twin in pinned memory if any message needs that.
struct Mailbox {
    own: Buffer,
    staged: Option<Buffer>,
}

impl Mailbox {
    fn address(&self, way: Way, offset: u64) -> u64 {
        self.staged.as_ref().filter(|_| way == Way::Host).unwrap_or(&self.own).address() + offset
    }
}

#[derive(Default)]
struct Flight {
    packed: Vec<Mark>,
    /// Copies between GPUs, and a local shard that must wait for each.
    copies: Vec<(usize, Mark)>,
    requests: Vec<Request>,
}

pub(crate) struct Route {
    legs: Vec<Leg>,
    outboxes: Vec<Mailbox>,
    inboxes: Vec<Mailbox>,
    flight: RefCell<Flight>,
    imports: Vec<(Rc<dyn Device>, u64)>,
    retired: Rc<RefCell<Vec<Buffer>>>,
}

const DATA: u32 = 0;
const TAKEN: u32 = 1;

impl Route {
    /// A collective call. `messages` are those with an end on this rank, sorted.
    pub fn new(machine: &Machine, call: Call, messages: &[Message], size: usize) -> Result<Self> {
        let mut ends = vec![[0_u64; 2]; machine.devices.len()];
        let legs = messages.iter().map(|message| {
            let bytes = message.points * size;
            let mut end = |shard: usize, side: usize| {
                let local = machine.local.contains(&shard).then(|| shard - machine.local.start)?;
                ends[local][side] += bytes as u64;
                Some((local, ends[local][side] - bytes as u64))
            };
            let (from, to) = (end(message.from, 0), end(message.to, 1));
            let peer = machine.shards[if from.is_some() { message.to } else { message.from }].rank;
            Leg { from, to, peer, bytes, way: way(machine, message, peer) }
        });
        let legs = legs.collect();
        let boxes = |side: usize| {
            let sizes = machine.devices.iter().zip(&ends);
            let own =
                sizes.map(|(device, end)| Buffer::zeros(device, Space::Own, end[side] as usize));
            own.map(|own| Ok(Mailbox { own: own?, staged: None })).collect::<Result<Vec<_>>>()
        };
        let (outboxes, inboxes, retired) = (boxes(0)?, boxes(1)?, machine.retired.clone());
        let (flight, imports) = Default::default();
        let mut route = Self { legs, outboxes, inboxes, flight, imports, retired };
        if machine.comm.size() > 1 && machine.shards.iter().any(|shard| shard.is_gpu()) {
            route.map_outboxes(machine, call)?;
        }
        route.stage(machine)?;
        let mut ways: Vec<_> = route.legs.iter().map(|leg| leg.way.name()).collect();
        ways.sort_unstable();
        ways.dedup();
        if !ways.is_empty() {
            machine.comm.log(&format!("{call} travels by {}", ways.join(", ")));
        }
        Ok(route)
    }

    /// Trades IPC handles. If any rank cannot open one, all fall back.
    fn map_outboxes(&mut self, machine: &Machine, call: Call) -> Result<()> {
        let (comm, is_ipc) = (&machine.comm, |leg: &&mut Leg| matches!(leg.way, Way::Ipc(_)));
        let gpu = |local: usize| machine.devices[local].gpu().expect("IPC joins GPUs");
        let mut offers = vec![Vec::new(); comm.size()];
        let exported = self.legs.iter_mut().filter(is_ipc).try_for_each(|leg| {
            let Some((local, offset)) = leg.from else { return Ok(()) };
            let handle = gpu(local).export(self.outboxes[local].own.address())?;
            offers[leg.peer].extend(handle.into_iter().chain([offset]));
            Ok(())
        });
        let mapped = match comm.agree(call, exported) {
            Ok(()) => {
                let offers = comm.all_to_all(call, offers)?;
                let mut offers: Vec<_> = offers.iter().map(|words| words.chunks(9)).collect();
                let imported = self.legs.iter_mut().filter(is_ipc).try_for_each(|leg| {
                    let Some((local, _)) = leg.to else { return Ok(()) };
                    let offer = offers[leg.peer].next().expect("both ends list the same messages");
                    let address = gpu(local).import(&offer[..8])?;
                    self.imports.push((machine.devices[local].clone(), address));
                    leg.way = Way::Ipc(address + offer[8]);
                    Ok(())
                });
                comm.agree(call, imported)
            }
            failed => failed,
        };
        machine.retired.borrow_mut().clear();
        match mapped {
            Err(error) if machine.transport == Transport::Auto && !comm.is_broken() => {
                comm.log(&format!("CUDA IPC is not used: {error}"));
                let way = if comm.is_cuda_aware() { Way::Aware } else { Way::Host };
                self.legs.iter_mut().filter(is_ipc).for_each(|leg| leg.way = way);
                Ok(())
            }
            mapped => mapped,
        }
    }

    fn stage(&mut self, machine: &Machine) -> Result<()> {
        for leg in self.legs.iter().filter(|leg| leg.way == Way::Host) {
            for (end, boxes) in [(leg.from, &mut self.outboxes), (leg.to, &mut self.inboxes)] {
                let Some((local, _)) = end else { continue };
                let (device, Mailbox { own, staged }) =
                    (&machine.devices[local], &mut boxes[local]);
                if device.gpu().is_some() && staged.is_none() {
                    *staged = Some(Buffer::zeros(device, Space::Staging, own.bytes())?);
                }
            }
        }
        Ok(())
    }

    pub fn outbox(&self, local: usize) -> u64 {
        self.outboxes[local].own.address()
    }

    pub fn inbox(&self, local: usize) -> u64 {
        self.inboxes[local].own.address()
    }

    /// Whether this rank has no messages.
    pub fn is_idle(&self) -> bool {
        self.legs.is_empty()
    }

    /// Queues the copies of one side's staged messages, into pinned memory or out of it.
    fn copy_staged(&self, machine: &Machine, outgoing: bool) -> Result<()> {
        for leg in self.legs.iter().filter(|leg| leg.way == Way::Host) {
            let (end, boxes) =
                if outgoing { (leg.from, &self.outboxes) } else { (leg.to, &self.inboxes) };
            let Some((local, offset)) = end else { continue };
            if let Mailbox { own, staged: Some(staged) } = &boxes[local] {
                let (own, staged) = (own.address() + offset, staged.address() + offset);
                let (from, to) = if outgoing { (own, staged) } else { (staged, own) };
                // SAFETY: the message lies within both buffers.
                unsafe { machine.devices[local].copy(Span { from, to, bytes: leg.bytes })? };
            }
        }
        Ok(())
    }

    fn span(&self, leg: &Leg) -> Option<([usize; 2], Span)> {
        let ((source, from), (target, to)) = leg.from.zip(leg.to)?;
        let from = self.outboxes[source].address(leg.way, from);
        let to = self.inboxes[target].address(leg.way, to);
        Some(([source, target], Span { from, to, bytes: leg.bytes }))
    }

    /// The marks set here also follow the unpacking of the exchange before, which frees the inboxes.
    pub fn start(&self, machine: &Machine) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        self.copy_staged(machine, true)?;
        let Flight { packed, copies, .. } = &mut *self.flight.borrow_mut();
        *packed = machine.mark()?;
        for leg in self.legs.iter().filter(|leg| leg.way == Way::Direct) {
            let (ends, span) = self.span(leg).expect("a direct copy has both ends here");
            let gpu = machine.devices[ends[1]].gpu().expect("a direct copy joins GPUs");
            // SAFETY: the message lies within both boxes, and both shards wait for it in `finish`.
            let done = unsafe { gpu.copy_beside(&ends.map(|local| packed[local]), span)? };
            copies.extend(ends.map(|local| (local, done)));
        }
        Ok(())
    }

    pub fn post(&self, machine: &Machine, call: Call) -> Result<()> {
        let mut legs = self.legs.iter().filter(|leg| leg.way != Way::Direct).peekable();
        if legs.peek().is_none() {
            return Ok(());
        }
        let (comm, Flight { packed, requests, .. }) =
            (&machine.comm, &mut *self.flight.borrow_mut());
        machine.wait_for_all(call, packed)?;
        comm.begin(call);
        for leg in legs {
            // An empty message says that the outbox is ready.
            let bytes = if matches!(leg.way, Way::Ipc(_)) { 0 } else { leg.bytes };
            // SAFETY: the message lies within its boxes, which nothing touches before `finish` has
            // waited, and which are leaked if that fails.
            unsafe {
                match (self.span(leg), leg.from, leg.to) {
                    (Some((_, span)), ..) => machine.cpu.copy(span)?,
                    (None, Some((local, offset)), _) => {
                        let data = self.outboxes[local].address(leg.way, offset);
                        requests.push(comm.send(leg.peer, DATA, data as *const u8, bytes));
                    }
                    (None, None, to) => {
                        let (local, offset) = to.expect("a message has an end here");
                        let data = self.inboxes[local].address(leg.way, offset);
                        requests.push(comm.receive(leg.peer, DATA, data as *mut u8, bytes));
                    }
                }
            }
        }
        Ok(())
    }

    pub fn finish(&self, machine: &Machine, call: Call) -> Result<()> {
        let Flight { packed, copies, requests } = &mut *self.flight.borrow_mut();
        if !requests.is_empty() {
            machine.comm.wait(call, requests)?;
            self.pull(machine, call, requests)?;
        }
        packed.clear();
        for (local, done) in copies.drain(..) {
            machine.devices[local].gpu().expect("a direct copy joins GPUs").wait(done)?;
        }
        self.copy_staged(machine, false)
    }

    /// Copies from the mapped outboxes, and waits until the others have copied from this rank's.
    fn pull(&self, machine: &Machine, call: Call, requests: &mut Vec<Request>) -> Result<()> {
        let (comm, nothing) = (&machine.comm, std::ptr::dangling_mut());
        for leg in &self.legs {
            let Way::Ipc(from) = leg.way else { continue };
            // SAFETY: the sender has said that its outbox is ready, and the messages are empty.
            unsafe {
                let Some((local, offset)) = leg.to else {
                    requests.push(comm.receive(leg.peer, TAKEN, nothing, 0));
                    continue;
                };
                let span = Span { from, to: self.inbox(local) + offset, bytes: leg.bytes };
                let gpu = machine.devices[local].gpu().expect("IPC joins GPUs");
                machine.wait(call, local, gpu.copy_beside(&[], span)?)?;
                requests.push(comm.send(leg.peer, TAKEN, nothing, 0));
            }
        }
        if requests.is_empty() { Ok(()) } else { comm.wait(call, requests) }
    }
}

fn way(machine: &Machine, message: &Message, peer: usize) -> Way {
    let (comm, transport) = (&machine.comm, machine.transport);
    let gpus = [message.from, message.to].iter().all(|&shard| machine.shards[shard].is_gpu());
    match transport {
        _ if !gpus => Way::Host,
        Transport::Staging => Way::Host,
        _ if peer == comm.rank() => Way::Direct,
        Transport::Auto | Transport::Ipc if comm.same_node(peer) => Way::Ipc(0),
        _ if comm.is_cuda_aware() => Way::Aware,
        _ => Way::Host,
    }
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::Direct => "device or peer copy",
            Self::Host => "host memory",
            Self::Aware => "CUDA-aware MPI",
            Self::Ipc(_) => "CUDA IPC",
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        for (device, address) in &self.imports {
            // SAFETY: every copy from the mapping was waited for.
            unsafe { device.gpu().expect("IPC joins GPUs").close_import(*address) };
        }
        if !self.flight.borrow().packed.is_empty() {
            // The exchange failed halfway, and MPI may still use the boxes.
            std::mem::forget((
                std::mem::take(&mut self.outboxes),
                std::mem::take(&mut self.inboxes),
            ));
        } else if self.legs.iter().any(|leg| matches!(leg.way, Way::Ipc(_))) {
            self.retired.borrow_mut().extend(self.outboxes.drain(..).map(|outbox| outbox.own));
        }
    }
}
