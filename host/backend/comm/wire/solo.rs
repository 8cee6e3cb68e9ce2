//! The back end of one rank without MPI, whose only peer is itself.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ptr::copy_nonoverlapping;
use std::rc::Rc;

use super::{Control, Link, Parts, Ticket, Wire};
use crate::backend::comm::frame::Combine;

pub(super) fn open() -> Link {
    let (wire, control) = (Box::<Solo>::default(), Box::new(Nobody));
    Link {
        wire,
        control,
        rank: 0,
        size: 1,
        world_rank: 0,
        version: "MPI is not in use".into(),
        must_finalize: false,
    }
}

#[cfg(not(feature = "mpi"))]
pub(in crate::backend::comm) fn denies_cuda(_library: &str) -> bool {
    false
}

/// MPI never runs in a build without it.
#[cfg(not(feature = "mpi"))]
pub(in crate::backend::comm) fn is_running() -> bool {
    false
}

#[cfg(not(feature = "mpi"))]
pub(in crate::backend::comm) fn finalize() {}

#[cfg(not(feature = "mpi"))]
pub(in crate::backend::comm) fn abort(_: u8) {}

#[derive(Default)]
struct Solo(RefCell<Mailbox>);

#[derive(Default)]
struct Mailbox {
    tags: BTreeMap<u32, Queues>,
    /// The lengths of the messages that have been delivered, by the handle of their receive.
    delivered: BTreeMap<u64, usize>,
    handles: u64,
}

/// The messages and receives of one tag that have not met yet.
#[derive(Default)]
struct Queues {
    messages: VecDeque<Vec<u8>>,
    receives: VecDeque<(u64, *mut u8, usize)>,
}

impl Mailbox {
    fn deliver(&mut self, tag: u32) {
        let Queues { messages, receives } = self.tags.entry(tag).or_default();
        let pairs = messages.len().min(receives.len());
        for (message, (handle, data, room)) in messages.drain(..pairs).zip(receives.drain(..pairs))
        {
            if (1..=room).contains(&message.len()) {
                // SAFETY: the receive's memory is valid until it has been tested or abandoned.
                unsafe { copy_nonoverlapping(message.as_ptr(), data, message.len()) };
            }
            self.delivered.insert(handle, message.len());
        }
    }
}

impl Wire for Solo {
    unsafe fn send(&self, _: usize, tag: u32, data: *const u8, bytes: usize) -> Ticket {
        let mut message = Vec::new();
        if bytes > 0 {
            // SAFETY: the caller vouches for `bytes` at `data`.
            message.extend_from_slice(unsafe { std::slice::from_raw_parts(data, bytes) });
        }
        let mut mailbox = self.0.borrow_mut();
        mailbox.tags.entry(tag).or_default().messages.push_back(message);
        mailbox.deliver(tag);
        Ticket::Done
    }

    unsafe fn receive(&self, _: usize, tag: u32, data: *mut u8, bytes: usize) -> Ticket {
        let mut mailbox = self.0.borrow_mut();
        mailbox.handles += 1;
        let handle = mailbox.handles;
        mailbox.tags.entry(tag).or_default().receives.push_back((handle, data, bytes));
        mailbox.deliver(tag);
        Ticket::Open { handle, receives: true }
    }

    unsafe fn reduce(
        &self,
        from: *const u8,
        into: *mut u8,
        width: usize,
        count: usize,
        _: Combine,
    ) -> Ticket {
        // SAFETY: the caller vouches for `count` items in both buffers.
        unsafe { copy_nonoverlapping(from, into, width * count) };
        Ticket::Done
    }

    unsafe fn broadcast(&self, _: usize, _: *mut u8, _: usize) -> Ticket {
        Ticket::Done
    }

    unsafe fn gather(&self, mine: &[u8], into: *mut u8, parts: &Parts) -> Ticket {
        let (offset, length) = (parts.offsets[0] as usize, parts.lengths[0] as usize);
        // SAFETY: the caller vouches that `into` holds the parts.
        unsafe { copy_nonoverlapping(mine[..length].as_ptr(), into.add(offset), length) };
        Ticket::Done
    }

    unsafe fn exchange(&self, data: &[u64], _: &Parts, into: *mut u64, got: &Parts) -> Ticket {
        // SAFETY: the caller vouches that `into` holds the parts.
        unsafe { copy_nonoverlapping(data[..got.total].as_ptr(), into, got.total) };
        Ticket::Done
    }

    fn test(&self, ticket: &mut Ticket) -> Result<Option<usize>, String> {
        match ticket {
            Ticket::Open { handle, .. } => Ok(self.0.borrow_mut().delivered.remove(handle)),
            Ticket::Done => Ok(Some(0)),
            Ticket::Failed(cause) => Err(cause.to_string()),
        }
    }

    fn abandon(&self, ticket: Ticket) {
        if let Ticket::Open { handle, .. } = ticket {
            for queues in self.0.borrow_mut().tags.values_mut() {
                queues.receives.retain(|receive| receive.0 != handle);
            }
        }
    }

    fn split(&self, _: usize, _: usize) -> Result<Box<dyn Wire>, String> {
        Ok(Box::<Solo>::default())
    }

    fn last_tag(&self) -> u32 {
        i32::MAX as u32
    }

    fn fortran_handle(&self) -> Option<i32> {
        None
    }

    fn free(&self) {}
}

/// A lone rank has nobody to notify.
struct Nobody;

impl Control for Nobody {
    fn post(&self, _: usize, _: &Rc<[u8]>) {}

    fn collect(&self) -> Option<Vec<u8>> {
        None
    }

    fn is_flushed(&self) -> bool {
        true
    }

    fn free(&self) {}
}
