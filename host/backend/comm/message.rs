//! Messages between two ranks: those of a halo exchange, and the user's own.

use std::mem::ManuallyDrop;

use super::call::{mix, mix_text};
use super::probe::Lane;
use super::state::{Cause, Need};
use super::wait::Awaited;
use super::wire::{PIECE, Ticket};
use super::{Call, Comm};
use crate::error::{Error, Result};

/// The callers' tags lie below this. A multiple of it that stands for the layout is added, so
/// that ranks with different layouts cannot take each other's halos. Multiple 0 holds our own tags.
const TAGS: u32 = 4096;
const OFFER: u32 = 0;
const EXPECTATION: u32 = 1;
const DATA: u32 = 2;
pub(super) const FRAME: u32 = 3;
const PARCEL: u32 = 4;

/// A send or a receive in flight.
#[must_use = "a message is complete only after `Comm::wait`"]
pub(crate) struct Request {
    ticket: Ticket,
    lane: Lane,
    /// The length that a receive expects, or `None` for a send.
    expects: Option<usize>,
}

/// The requests of one wait that have not ended yet.
struct Pending<'a> {
    comm: &'a Comm,
    call: &'a Call,
    requests: &'a mut Vec<Request>,
    note: &'a dyn Fn() -> String,
}

impl Awaited for Pending<'_> {
    #[inline]
    fn is_done(&mut self) -> Result<bool> {
        let Comm { job, group, .. } = self.comm;
        let mut next = 0;
        while let Some(request) = self.requests.get_mut(next) {
            let Some(outcome) = group.wire.test(&mut request.ticket).transpose() else {
                next += 1;
                continue;
            };
            let Request { lane, expects, .. } = self.requests.swap_remove(next);
            let cause = match (outcome, expects) {
                (Ok(_), None) => continue,
                (Ok(bytes), Some(expected)) if bytes == expected => {
                    if self.comm.is_watched() {
                        job.ledger.borrow_mut().of(lane).received += 1;
                    }
                    continue;
                }
                (Ok(bytes), _) => format!("it sent {bytes}"),
                (Err(cause), _) => cause,
            };
            let (call, rank, peer) = (self.call, job.rank, lane.peer);
            return Err(job.fail(Error::Ranks(match expects {
                Some(n) => {
                    format!("{call}: rank {rank} expects {n} bytes from rank {peer}: {cause}")
                }
                None => format!("{call}: rank {rank} cannot send to rank {peer}: {cause}"),
            })));
        }
        Ok(self.requests.is_empty())
    }

    fn need(&self) -> (Need, String) {
        let peers = self.requests.iter().map(|request| request.lane.peer).collect();
        (Need::Messages { peers }, (self.note)())
    }

    fn receives(&self) -> Vec<Lane> {
        self.requests.iter().filter(|r| r.expects.is_some()).map(|r| r.lane).collect()
    }
}

impl Comm {
    /// Opens the exchange that the following sends and receives belong to.
    ///
    /// A message is delivered only if both ends last began an exchange with the same layout.
    #[inline]
    pub fn begin(&self, call: Call) {
        self.note(call);
        self.group.layout.set(call.detail.layout);
    }

    /// Starts to send. Messages of one peer and tag stay in order.
    ///
    /// # Safety
    ///
    /// The memory must stay valid and unchanged until [`wait`](Self::wait) has succeeded, and for
    /// good if it fails. It may be a GPU's if the MPI is CUDA-aware.
    pub unsafe fn send(&self, peer: usize, tag: u32, data: *const u8, bytes: usize) -> Request {
        // SAFETY: the caller keeps the memory.
        unsafe { self.post_send(peer, self.tag_in_layout(tag), data, bytes) }
    }

    /// Starts to receive a message of exactly `bytes`.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send), and nothing else may read the memory meanwhile.
    pub unsafe fn receive(&self, peer: usize, tag: u32, data: *mut u8, bytes: usize) -> Request {
        // SAFETY: the caller keeps the memory.
        unsafe { self.post_receive(peer, self.tag_in_layout(tag), data, bytes) }
    }

    /// Waits for all `requests` and removes them.
    pub fn wait(&self, call: Call, requests: &mut Vec<Request>) -> Result<()> {
        self.drain(&call, requests, &String::new)
    }

    /// Sends `data` to rank `to` and fills `into` from rank `from`.
    ///
    /// Both partners first confirm the length and the element type, so a call never ends before
    /// they have reached theirs.
    pub fn send_receive(
        &self,
        call: Call,
        data: &[u8],
        to: usize,
        into: &mut [u8],
        from: usize,
    ) -> Result<()> {
        self.note(call);
        self.check_peer(call, to).and(self.check_peer(call, from))?;
        let (sent, expected) = (data.len(), into.len());
        let note = || {
            let (to, from) = (self.group.members[to], self.group.members[from]);
            format!("sending {sent} bytes to rank {to}, expecting {expected} from rank {from}")
        };
        let terms = |bytes| mix(mix_text(0, call.detail.element), bytes as u64).to_le_bytes();
        let (offer, expectation) = (terms(sent), terms(expected));
        let (mut offered, mut wanted) = ([0; 8], [0; 8]);
        self.trade(
            &call,
            &note,
            [(to, OFFER, &offer), (from, EXPECTATION, &expectation)],
            [(from, OFFER, &mut offered), (to, EXPECTATION, &mut wanted)],
        )?;
        let objectors = [(from, offered != expectation), (to, wanted != offer)];
        let objectors = objectors.iter().filter(|(_, objects)| *objects);
        let peers: Vec<usize> = objectors.map(|&(peer, _)| self.group.members[peer]).collect();
        if !peers.is_empty() {
            let need = (Need::Messages { peers }, note());
            return Err(self.job.raise(Cause::Disagreement, &call, need));
        }
        let (mut outgoing, mut incoming) = (data.chunks(PIECE), into.chunks_mut(PIECE));
        loop {
            match (outgoing.next(), incoming.next()) {
                (Some(a), Some(b)) => self.trade(&call, &note, [(to, DATA, a)], [(from, DATA, b)]),
                (Some(a), None) => self.trade(&call, &note, [(to, DATA, a)], []),
                (None, Some(b)) => self.trade(&call, &note, [], [(from, DATA, b)]),
                (None, None) => return Ok(()),
            }?;
        }
    }

    /// Sends bytes to a rank that knows their length, and calls [`take_from`](Self::take_from).
    pub fn hand_to(&self, call: Call, to: usize, bytes: Vec<u8>) -> Result<()> {
        self.job.watch.check()?;
        let bytes = ManuallyDrop::new(bytes);
        // SAFETY: the bytes are leaked unless the wait succeeds.
        let request = unsafe { self.post_send(to, PARCEL, bytes.as_ptr(), bytes.len()) };
        self.wait(call, &mut vec![request])?;
        drop(ManuallyDrop::into_inner(bytes));
        Ok(())
    }

    /// Receives `lengths[r]` bytes from each rank r. One whose length is 0 sends nothing.
    pub fn take_from(&self, call: Call, lengths: &[usize]) -> Result<Vec<Vec<u8>>> {
        self.job.watch.check()?;
        let mut parcels =
            ManuallyDrop::new(Vec::from_iter(lengths.iter().map(|&len| vec![0; len])));
        let mut requests = Vec::new();
        for (from, parcel) in
            parcels.iter_mut().enumerate().filter(|(_, parcel)| !parcel.is_empty())
        {
            // SAFETY: the parcels are leaked unless the wait succeeds.
            requests.push(unsafe {
                self.post_receive(from, PARCEL, parcel.as_mut_ptr(), parcel.len())
            });
        }
        self.wait(call, &mut requests)?;
        Ok(ManuallyDrop::into_inner(parcels))
    }

    pub(super) fn check_peer(&self, call: Call, peer: usize) -> Result<()> {
        let (name, last) = (call.name, self.size() - 1);
        if peer <= last {
            return Ok(());
        }
        let cause = format!("{name} names rank {peer}, but the last rank is {last}");
        Err(Error::statement(call.site, cause))
    }

    /// Sends and receives through copies, since MPI may hold on to them after a failure.
    fn trade<const S: usize, const R: usize>(
        &self,
        call: &Call,
        note: &dyn Fn() -> String,
        sends: [(usize, u32, &[u8]); S],
        receives: [(usize, u32, &mut [u8]); R],
    ) -> Result<()> {
        self.job.watch.check()?;
        let outgoing = sends.map(|(_, _, data)| data.to_vec());
        let incoming = receives.each_ref().map(|(_, _, into)| vec![0; into.len()]);
        let mut copies = ManuallyDrop::new((outgoing, incoming));
        let mut requests = Vec::with_capacity(S + R);
        for (&(peer, tag, _), copy) in receives.iter().zip(&mut copies.1) {
            // SAFETY: the copy is leaked unless the wait succeeds.
            requests.push(unsafe { self.post_receive(peer, tag, copy.as_mut_ptr(), copy.len()) });
        }
        for (&(peer, tag, _), copy) in sends.iter().zip(&copies.0) {
            // SAFETY: as above.
            requests.push(unsafe { self.post_send(peer, tag, copy.as_ptr(), copy.len()) });
        }
        self.drain(call, &mut requests, note)?;
        for ((_, _, into), copy) in receives.into_iter().zip(ManuallyDrop::into_inner(copies).1) {
            into.copy_from_slice(&copy);
        }
        Ok(())
    }

    fn drain(
        &self,
        call: &Call,
        requests: &mut Vec<Request>,
        note: &dyn Fn() -> String,
    ) -> Result<()> {
        let outcome = self.job.watch.check().and_then(|()| {
            self.job.wait_for_ranks(call, &mut Pending { comm: self, call, requests, note })
        });
        for request in requests.drain(..) {
            self.group.wire.abandon(request.ticket);
        }
        outcome
    }

    #[inline]
    fn tag_in_layout(&self, tag: u32) -> u32 {
        assert!(tag < TAGS, "tag {tag} is too large");
        let multiples = u64::from(self.group.wire.last_tag() / TAGS - 1);
        let multiple = (u64::from(mix(0, self.group.layout.get()) as u32) * multiples) >> 32;
        (1 + multiple as u32) * TAGS + tag
    }

    #[inline]
    fn lane(&self, peer: usize, tag: u32) -> Lane {
        Lane { peer: self.group.members[peer], key: self.group.id ^ u64::from(tag) }
    }

    /// # Safety
    ///
    /// As for [`send`](Self::send).
    unsafe fn post_send(&self, peer: usize, tag: u32, data: *const u8, bytes: usize) -> Request {
        let lane = self.lane(peer, tag);
        // SAFETY: the caller keeps the memory.
        let ticket = unsafe { self.group.wire.send(peer, tag, data, bytes) };
        if self.is_watched() {
            self.job.ledger.borrow_mut().of(lane).sent += 1;
        }
        Request { ticket, lane, expects: None }
    }

    /// # Safety
    ///
    /// As for [`receive`](Self::receive).
    unsafe fn post_receive(&self, peer: usize, tag: u32, data: *mut u8, bytes: usize) -> Request {
        let lane = self.lane(peer, tag);
        // SAFETY: the caller keeps the memory.
        let ticket = unsafe { self.group.wire.receive(peer, tag, data, bytes) };
        Request { ticket, lane, expects: Some(bytes) }
    }
}
