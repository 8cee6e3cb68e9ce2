//! Calls that all ranks make together, each checked for lockstep before data is used.
//!
//! MPI cannot cancel a collective. It therefore works only on buffers that are owned here, and
//! that are leaked if the wait fails.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{mix, mix_text};
use super::frame::{Merge, PAYLOAD, combine_records};
use super::state::Need;
use super::wait::Awaited;
use super::wire::{self, PIECE, Parts, Ticket, Wire};
use super::{Call, Comm, Group};
use crate::error::{Error, Result};

/// The largest of the ranks' values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Most(pub u64);

impl Merge for Most {
    fn merge(&mut self, other: &Self) {
        self.0 = self.0.max(other.0);
    }
}

/// What kind of collective a call is. It is part of the signature.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Reduce {
        records: usize,
        width: usize,
    },
    Broadcast {
        root: usize,
        bytes: usize,
    },
    Meet,
    Gather,
    AllToAll,
    Agree,
    Start,
    /// The meeting before the statements that a program has left queued at its end.
    Leave,
    Shutdown,
}

impl Kind {
    /// A root often broadcasts from a branch of its own, and different programs may share a job,
    /// so those calls may stand on different lines.
    #[inline]
    pub fn signature(self, call: &Call) -> u64 {
        let (base, a, b) = match self {
            Self::Reduce { records, width } => (call.signature_here(), records, width << 3),
            Self::Broadcast { root, bytes } => (call.signature(), root, bytes << 3 | 1),
            Self::Gather => (call.signature_here(), 0, 2),
            Self::AllToAll => (call.signature_here(), 0, 3),
            Self::Agree => (call.signature_here(), 0, 4),
            Self::Start => (mix_text(0, env!("CARGO_PKG_VERSION")), 0, 5),
            Self::Shutdown => (0, 0, 6),
            Self::Leave => (0, 0, 7),
            Self::Meet => (call.signature_here(), 1, 7),
        };
        mix(mix(base, a as u64), b as u64)
    }

    fn describe(self) -> String {
        match self {
            Self::Reduce { records, width } => format!("reducing {records} × {width} bytes"),
            Self::Broadcast { root, bytes } => format!("{bytes} bytes from rank {root}"),
            Self::Gather => "gathering".into(),
            Self::AllToAll => "all to all".into(),
            Self::Agree => "checking for errors".into(),
            Self::Start => concat!("version ", env!("CARGO_PKG_VERSION")).into(),
            Self::Meet | Self::Leave | Self::Shutdown => String::new(),
        }
    }
}

/// One MPI collective in flight.
struct Round<'a> {
    comm: &'a Comm,
    kind: Kind,
    ticket: Ticket,
}

impl Awaited for Round<'_> {
    #[inline]
    fn is_done(&mut self) -> Result<bool> {
        let done = self.comm.group.wire.test(&mut self.ticket);
        done.map(|bytes| bytes.is_some()).map_err(|cause| self.comm.job.fail(Error::Ranks(cause)))
    }

    fn need(&self) -> (Need, String) {
        self.comm.need(self.kind)
    }
}

impl Comm {
    /// Merges `values` over all ranks, record by record.
    pub fn all_reduce<R: Merge>(&self, call: Call, values: &mut [R]) -> Result<()> {
        let width = size_of::<R>();
        let kind = Kind::Reduce { records: values.len(), width };
        if size_of_val(values) <= PAYLOAD || self.size() == 1 {
            return self.lockstep(call, kind, values);
        }
        self.lockstep::<Most>(call, kind, &mut [])?;
        for piece in values.chunks_mut((PIECE / width).max(1)) {
            let (mine, mut merged) = (piece.to_vec(), piece.to_vec());
            let (from, into) = (mine.as_ptr().cast(), merged.as_mut_ptr().cast());
            // SAFETY: `finish` keeps both buffers, which hold that many records of type `R`.
            let ticket = unsafe {
                self.group.wire.reduce(from, into, width, piece.len(), combine_records::<R>)
            };
            piece.copy_from_slice(&self.finish(call, kind, ticket, (merged, mine))?.0);
        }
        Ok(())
    }

    /// Gives every rank the bytes of `root`.
    pub fn broadcast(&self, call: Call, root: usize, bytes: &mut [u8]) -> Result<()> {
        let kind = Kind::Broadcast { root, bytes: bytes.len() };
        self.lockstep::<Most>(call, kind, &mut [])?;
        self.check_peer(call, root)?;
        if self.size() == 1 {
            return Ok(());
        }
        for piece in bytes.chunks_mut(PIECE) {
            let mut buffer = piece.to_vec();
            // SAFETY: `finish` keeps the buffer.
            let ticket =
                unsafe { self.group.wire.broadcast(root, buffer.as_mut_ptr(), buffer.len()) };
            piece.copy_from_slice(&self.finish(call, kind, ticket, buffer)?);
        }
        Ok(())
    }

    /// Every rank's value, in the order of the ranks.
    pub fn all_gather<T: Serialize + DeserializeOwned>(
        &self,
        call: Call,
        mine: &T,
    ) -> Result<Vec<T>> {
        self.gather(call, Kind::Gather, mine)
    }

    /// Sends `to_each[r]` to rank r, and returns what each rank sent to this one.
    pub fn all_to_all(&self, call: Call, to_each: Vec<Vec<u64>>) -> Result<Vec<Vec<u64>>> {
        assert_eq!(to_each.len(), self.size(), "one list for each rank");
        let kind = Kind::AllToAll;
        self.lockstep::<Most>(call, kind, &mut [])?;
        let lengths: Vec<u64> = to_each.iter().map(|list| list.len() as u64).collect();
        let ones = vec![1; self.size()];
        let incoming = self.exchange(call, kind, lengths.clone(), &ones, &ones)?;
        let words = to_each.into_iter().flatten().collect();
        let mut words = self.exchange(call, kind, words, &lengths, &incoming)?.into_iter();
        Ok(incoming.iter().map(|&length| words.by_ref().take(length as usize).collect()).collect())
    }

    /// If any rank has an error, all get that of the lowest such rank.
    pub fn agree<T>(&self, call: Call, mine: Result<T>) -> Result<T> {
        let mut failed = [Most(if mine.is_err() { (self.size() - self.rank()) as u64 } else { 0 })];
        self.lockstep(call, Kind::Agree, &mut failed)?;
        if failed[0].0 == 0 || self.size() == 1 {
            return mine;
        }
        let lowest = self.size() - failed[0].0 as usize;
        if let Err(error) = &mine {
            self.log(&error.to_string());
        }
        let error = mine.err().filter(|_| self.rank() == lowest).map(portable);
        let mut errors = self.gather(call, Kind::Agree, &error)?;
        Err(errors.swap_remove(lowest).expect("the rank that failed sends its error"))
    }

    /// The ranks that give the same `colour`, ordered by `key` and then by rank.
    pub fn split(&self, call: Call, colour: usize, key: usize) -> Result<Comm> {
        let all = self.all_gather(call, &(colour, key))?;
        let mut ranks: Vec<usize> = (0..self.size()).filter(|&r| all[r].0 == colour).collect();
        ranks.sort_by_key(|&r| all[r].1);
        let rank = ranks.iter().position(|&r| r == self.rank()).expect("a rank has its own colour");
        // MPI has no split that can be polled, but all ranks have just been seen to arrive.
        let wire = {
            let _region = self.enter_call(call);
            self.group.wire.split(ranks[0], rank)
        };
        let wire = wire.map_err(|cause| self.job.fail(Error::Ranks(cause)))?;
        let id = mix(mix(mix(1, self.group.id), self.job.count(self.group.id)), colour as u64);
        Ok(self.subset(id, wire, &ranks, rank))
    }

    /// This rank alone, under the same deadline and log. No other rank takes part in the call.
    pub fn alone(&self) -> Comm {
        let taken = self.job.entered.borrow().iter().fold(2, |hash, &(id, _)| mix(hash, id));
        self.subset(mix(taken, self.job.rank as u64), wire::alone(), &[self.rank()], 0)
    }

    /// Another handle to the same communicator. It must not outlive this one.
    pub fn again(&self) -> Comm {
        Comm { job: self.job.clone(), group: self.group.clone(), started_at: None }
    }

    /// Waits until all ranks are about to leave. If some are not, this one still returns, so that
    /// its program can say why it leaves.
    pub fn meet_to_leave(&self, call: Call) -> Result<()> {
        self.lockstep::<Most>(call, Kind::Leave, &mut [])
    }

    fn subset(&self, id: u64, wire: Box<dyn Wire>, ranks: &[usize], rank: usize) -> Comm {
        self.job.entered.borrow_mut().push((id, 0));
        let group = Group {
            id,
            wire,
            rank,
            members: ranks.iter().map(|&r| self.group.members[r]).collect(),
            places: ranks.iter().map(|&r| self.group.places[r].clone()).collect(),
            layout: Cell::new(0),
            spare: Cell::new(None),
        };
        Comm { job: self.job.clone(), group: Rc::new(group), started_at: None }
    }

    /// What a rank in a collective of this kind waits for.
    pub(super) fn need(&self, kind: Kind) -> (Need, String) {
        let Comm { job, group, .. } = self;
        let need = Need::Collective {
            group: group.id,
            members: (group.members.len() < job.size).then(|| group.members.clone()),
            leaving: matches!(kind, Kind::Leave | Kind::Shutdown),
        };
        (need, kind.describe())
    }

    pub(super) fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: Call,
        kind: Kind,
        mine: &T,
    ) -> Result<Vec<T>> {
        let garbled = |cause| self.job.fail(Error::Ranks(format!("{call}: {cause}")));
        let mine = rmp_serde::to_vec_named(mine).map_err(|cause| garbled(cause.to_string()))?;
        self.lockstep::<Most>(call, kind, &mut [])?;
        let length = (mine.len() as u64).to_le_bytes().to_vec();
        let lengths = self.gather_bytes(call, kind, length, &vec![8; self.size()])?;
        let lengths: Vec<u64> = bytemuck::pod_collect_to_vec(&lengths);
        let all = self.gather_bytes(call, kind, mine, &lengths)?;
        let mut rest = &all[..];
        let decode = |&length: &u64| {
            let bytes = rest.split_off(..length as usize).expect("the lengths add up");
            rmp_serde::from_slice(bytes).map_err(|cause| garbled(cause.to_string()))
        };
        lengths.iter().map(decode).collect()
    }

    fn gather_bytes(&self, call: Call, kind: Kind, mine: Vec<u8>, all: &[u64]) -> Result<Vec<u8>> {
        let parts = self.parts(call, all)?;
        let mut into = vec![0; parts.total];
        // SAFETY: `finish` keeps both buffers and the parts, which were made from their lengths.
        let ticket = unsafe { self.group.wire.gather(&mine, into.as_mut_ptr(), &parts) };
        Ok(self.finish(call, kind, ticket, (into, mine, parts))?.0)
    }

    fn exchange(
        &self,
        call: Call,
        kind: Kind,
        words: Vec<u64>,
        outgoing: &[u64],
        incoming: &[u64],
    ) -> Result<Vec<u64>> {
        let (sent, received) = (self.parts(call, outgoing)?, self.parts(call, incoming)?);
        // Two empty vectors have one address. Open MPI takes that for an exchange in place, and
        // skips it on this rank alone, after which no collective matches.
        let mut into = Vec::with_capacity(received.total.max(1));
        into.resize(received.total, 0);
        // SAFETY: `finish` keeps both buffers and the parts, which were made from their lengths.
        let ticket =
            unsafe { self.group.wire.exchange(&words, &sent, into.as_mut_ptr(), &received) };
        Ok(self.finish(call, kind, ticket, (into, words, sent, received))?.0)
    }

    fn parts(&self, call: Call, lengths: &[u64]) -> Result<Parts> {
        Parts::new(lengths).ok_or_else(|| {
            let cause = "one rank would handle more than MPI's 2^31 items at once; use more ranks";
            self.job.fail(Error::statement(call.site, cause))
        })
    }

    /// Waits for a collective and gives its heap buffers back, or leaks them.
    fn finish<B>(&self, call: Call, kind: Kind, ticket: Ticket, buffers: B) -> Result<B> {
        let buffers = ManuallyDrop::new(buffers);
        self.job.wait_for_ranks(&call, &mut Round { comm: self, kind, ticket })?;
        Ok(ManuallyDrop::into_inner(buffers))
    }
}

/// `error` in a form that can be sent: a path that is not UTF-8 cannot be serialised.
pub(super) fn portable(mut error: Error) -> Error {
    if let Error::Read { path, .. } | Error::Write { path, .. } = &mut error {
        *path = path.to_string_lossy().into_owned().into();
    }
    error
}
