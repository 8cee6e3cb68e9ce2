//! Merges the frames of all ranks by recursive doubling.
//!
//! `MPI_Iallreduce` builds a schedule at every call and needs one length on all ranks. Plain
//! messages take a third of its time, and carry only the bytes in use.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::collective::{Kind, Most};
use super::frame::{Frame, Merge};
use super::message::FRAME;
use super::state::{Cause, Need};
use super::wait::Awaited;
use super::wire::Ticket;
use super::{Call, Comm};
use crate::error::{Error, Result};

/// What a rank does with one peer.
#[derive(Clone, Copy, PartialEq)]
enum Move {
    Give,
    Merge,
    /// Both of the above.
    Trade,
    /// Gives its frame, and gets the result of all ranks back.
    Delegate,
}

/// The peer and the move of `rank` at `stage`, unless it sits that one out.
///
/// The ranks below the largest power of two, `core`, trade once for each bit of their number.
/// In a stage before and one after, they stand in for the ranks above it.
#[inline]
fn plan(rank: usize, size: usize, stage: u32) -> Option<(usize, Move)> {
    let bits = size.ilog2();
    let core = 1 << bits;
    match stage {
        0 if rank >= core => Some((rank - core, Move::Delegate)),
        _ if rank >= core => None,
        0 => (rank + core < size).then_some((rank + core, Move::Merge)),
        _ if stage <= bits => Some((rank ^ 1 << (stage - 1), Move::Trade)),
        _ => (rank + core < size).then_some((rank + core, Move::Give)),
    }
}

/// One rank's way through the stages.
struct Doubling<'a, R> {
    comm: &'a Comm,
    kind: Kind,
    /// This rank's frame and the peer's, which are leaked unless all stages end.
    frames: ManuallyDrop<Box<[Frame; 2]>>,
    next_stage: u32,
    current: Move,
    send: Option<Ticket>,
    receive: Option<Ticket>,
    /// The length of the peer's frame.
    received: usize,
    record: PhantomData<R>,
}

impl<R: Merge> Doubling<'_, R> {
    /// Starts the next move, if there is one.
    #[inline]
    fn advance(&mut self) -> bool {
        let (rank, size, wire) = (self.comm.rank(), self.comm.size(), &self.comm.group.wire);
        let mut stages = self.next_stage..size.ilog2() + 2;
        let Some((peer, next)) = stages.find_map(|stage| plan(rank, size, stage)) else {
            return false;
        };
        (self.next_stage, self.current) = (stages.start, next);
        let [mine, theirs] = &mut **self.frames;
        let (mine, room) = (mine.message(), theirs.room());
        // SAFETY: neither frame is touched or freed before both messages have ended.
        unsafe {
            if next != Move::Merge {
                self.send = Some(wire.send(peer, FRAME, mine.as_ptr(), mine.len()));
            }
            if next != Move::Give {
                self.receive = Some(wire.receive(peer, FRAME, room.as_mut_ptr(), room.len()));
            }
        }
        true
    }

    /// Whether the messages of the current move have ended.
    #[inline]
    fn has_moved(&mut self) -> Result<bool, String> {
        let wire = &self.comm.group.wire;
        if let Some(ticket) = &mut self.send {
            let outcome = wire.test(ticket);
            self.send.take_if(|_| outcome != Ok(None));
            outcome?;
        }
        if let Some(ticket) = &mut self.receive {
            let outcome = wire.test(ticket);
            self.receive.take_if(|_| outcome != Ok(None));
            self.received = outcome?.unwrap_or_default();
        }
        Ok(self.send.is_none() && self.receive.is_none())
    }
}

impl<R: Merge> Awaited for Doubling<'_, R> {
    #[inline]
    fn is_done(&mut self) -> Result<bool> {
        while self.has_moved().map_err(|cause| self.comm.job.fail(Error::Ranks(cause)))? {
            let [mine, theirs] = &mut **self.frames;
            match self.current {
                Move::Merge | Move::Trade => mine.merge::<R>(theirs, self.received),
                Move::Delegate => mine.adopt(theirs, self.received),
                Move::Give => {}
            }
            if !self.advance() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn need(&self) -> (Need, String) {
        self.comm.need(self.kind)
    }
}

impl Comm {
    /// Waits until all ranks are in this call, and returns whether all have given the same word.
    pub fn meet_with(&self, call: Call, word: u64) -> Result<bool> {
        let mut extremes = [Most(word), Most(!word)];
        if self.is_watched() {
            self.lockstep(call, Kind::Meet, &mut extremes)?;
        }
        Ok(extremes[0].0 == !extremes[1].0)
    }

    /// Checks that all ranks are in the same call, and merges `values`, which must fit a frame.
    #[inline]
    pub(super) fn lockstep<R: Merge>(
        &self,
        call: Call,
        kind: Kind,
        values: &mut [R],
    ) -> Result<()> {
        if self.is_watched() {
            self.note(call);
            self.job.watch.check()?;
            let count = self.job.count(self.group.id);
            // A reduction may be relayed in the middle of a batch, whose end differs by rank.
            if let Some(neighbours) = self.job.neighbours.borrow().upgrade()
                && !matches!(kind, Kind::Reduce { .. })
            {
                neighbours.note_collective(self.group.id, count);
            }
        }
        if self.size() == 1 {
            return Ok(());
        }
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        let mut frames = self.group.spare.take().unwrap_or_else(bytemuck::zeroed_box);
        frames[0].fill(if self.is_watched() { kind.signature(&call) } else { 0 }, bytes);
        let mut doubling = Doubling::<R> {
            comm: self,
            kind,
            frames: ManuallyDrop::new(frames),
            next_stage: 0,
            current: Move::Give,
            send: None,
            receive: None,
            received: 0,
            record: PhantomData,
        };
        doubling.advance();
        if let Err(error) = self.job.wait_for_ranks(&call, &mut doubling) {
            let unfinished = doubling.send.into_iter().chain(doubling.receive);
            unfinished.for_each(|ticket| self.group.wire.abandon(ticket));
            return Err(error);
        }
        let frames = ManuallyDrop::into_inner(doubling.frames);
        match frames[0].payload() {
            Some(merged) => bytes.copy_from_slice(merged),
            None => return Err(self.job.raise(Cause::Disagreement, &call, self.need(kind))),
        }
        self.group.spare.set(Some(frames));
        Ok(())
    }
}
