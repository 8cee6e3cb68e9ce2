//! The messages and collectives of one communicator, as non-blocking MPI calls.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::{transmute, zeroed};

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Op, MPI_Request};

use super::check;
use crate::backend::comm::frame::Combine;
use crate::backend::comm::wire::{Parts, Ticket, Wire};

const _: () =
    assert!(size_of::<MPI_Request>() <= 8 && align_of::<MPI_Request>() <= align_of::<u64>());

pub(super) struct Data {
    comm: MPI_Comm,
    /// The same ranks for the application, whose messages then cannot meet ours.
    theirs: MPI_Comm,
    last_tag: u32,
    reductions: RefCell<Vec<Reduction>>,
}

/// An operation with its own datatype, so that MPI never cuts an item in two.
#[derive(Clone, Copy)]
struct Reduction {
    key: (usize, usize),
    op: MPI_Op,
    item: MPI_Datatype,
}

impl Data {
    /// # Safety
    ///
    /// Both must be communicators of the same ranks that nothing else uses.
    pub unsafe fn new(comm: MPI_Comm, theirs: MPI_Comm) -> Self {
        // SAFETY: the caller vouches for `comm`.
        unsafe { ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN) };
        Self { comm, theirs, last_tag: super::last_tag(), reductions: RefCell::default() }
    }

    #[inline]
    fn reduction(&self, width: usize, combine: Combine) -> Result<Reduction, String> {
        let key = (width, combine as usize);
        let mut reductions = self.reductions.borrow_mut();
        if let Some(known) = reductions.iter().find(|known| known.key == key) {
            return Ok(*known);
        }
        // SAFETY: MPI overwrites the zeroed handles. `Combine` differs from its function type only
        // in what the unused last pointer points to.
        let new = unsafe {
            let (mut op, mut item) = (zeroed(), zeroed());
            let function = transmute::<Combine, ffi::MPI_User_function>(combine);
            check(ffi::MPI_Op_create(function, 1, &mut op))?;
            check(ffi::MPI_Type_contiguous(width as c_int, ffi::RSMPI_UINT8_T, &mut item))?;
            check(ffi::MPI_Type_commit(&mut item))?;
            Reduction { key, op, item }
        };
        reductions.push(new);
        Ok(new)
    }
}

/// Has `call` start an operation on `count` items, and keeps its request in a ticket.
#[inline]
fn start(
    count: usize,
    receives: bool,
    call: impl FnOnce(c_int, *mut MPI_Request) -> c_int,
) -> Ticket {
    let Ok(count) = count.try_into() else {
        return Ticket::Failed("MPI takes at most 2 GiB in one message; use more ranks".into());
    };
    let mut handle = 0u64;
    match check(call(count, (&raw mut handle).cast())) {
        Ok(()) => Ticket::Open { handle, receives },
        Err(cause) => Ticket::Failed(cause.into()),
    }
}

impl Wire for Data {
    unsafe fn send(&self, peer: usize, tag: u32, data: *const u8, bytes: usize) -> Ticket {
        let (peer, tag) = (peer as c_int, tag as c_int);
        // SAFETY: the caller keeps the memory.
        start(bytes, false, |bytes, request| unsafe {
            ffi::MPI_Isend(data.cast(), bytes, ffi::RSMPI_UINT8_T, peer, tag, self.comm, request)
        })
    }

    unsafe fn receive(&self, peer: usize, tag: u32, data: *mut u8, bytes: usize) -> Ticket {
        let (peer, tag) = (peer as c_int, tag as c_int);
        // SAFETY: the caller keeps the memory.
        start(bytes, true, |bytes, request| unsafe {
            ffi::MPI_Irecv(data.cast(), bytes, ffi::RSMPI_UINT8_T, peer, tag, self.comm, request)
        })
    }

    unsafe fn reduce(
        &self,
        from: *const u8,
        into: *mut u8,
        width: usize,
        count: usize,
        combine: Combine,
    ) -> Ticket {
        match self.reduction(width, combine) {
            // SAFETY: the caller keeps the memory, and vouches that `combine` suits it.
            Ok(Reduction { op, item, .. }) => start(count, false, |count, request| unsafe {
                ffi::MPI_Iallreduce(from.cast(), into.cast(), count, item, op, self.comm, request)
            }),
            Err(cause) => Ticket::Failed(cause.into()),
        }
    }

    unsafe fn broadcast(&self, root: usize, data: *mut u8, bytes: usize) -> Ticket {
        // SAFETY: the caller keeps the memory.
        start(bytes, false, |bytes, request| unsafe {
            ffi::MPI_Ibcast(
                data.cast(),
                bytes,
                ffi::RSMPI_UINT8_T,
                root as c_int,
                self.comm,
                request,
            )
        })
    }

    unsafe fn gather(&self, mine: &[u8], into: *mut u8, parts: &Parts) -> Ticket {
        let (from, into) = (mine.as_ptr().cast(), into.cast());
        let (lengths, offsets) = (parts.lengths.as_ptr(), parts.offsets.as_ptr());
        // SAFETY: the caller keeps the memory and the parts.
        start(mine.len(), false, |bytes, request| unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            ffi::MPI_Iallgatherv(
                from, bytes, byte, into, lengths, offsets, byte, self.comm, request,
            )
        })
    }

    unsafe fn exchange(&self, data: &[u64], sent: &Parts, into: *mut u64, got: &Parts) -> Ticket {
        // SAFETY: the caller keeps the memory and the parts.
        start(0, false, |_, request| unsafe {
            ffi::MPI_Ialltoallv(
                data.as_ptr().cast(),
                sent.lengths.as_ptr(),
                sent.offsets.as_ptr(),
                ffi::RSMPI_UINT64_T,
                into.cast(),
                got.lengths.as_ptr(),
                got.offsets.as_ptr(),
                ffi::RSMPI_UINT64_T,
                self.comm,
                request,
            )
        })
    }

    fn test(&self, ticket: &mut Ticket) -> Result<Option<usize>, String> {
        let (request, receives) = match ticket {
            Ticket::Open { handle, receives } => (std::ptr::from_mut(handle).cast(), *receives),
            Ticket::Done => return Ok(Some(0)),
            Ticket::Failed(cause) => return Err(cause.to_string()),
        };
        let (mut is_done, mut bytes) = (0, 0);
        // SAFETY: `start` put a request into the handle, and zeros are a valid status.
        unsafe {
            let mut status = zeroed();
            check(ffi::MPI_Test(request, &mut is_done, &mut status))?;
            if is_done != 0 && receives {
                check(ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut bytes))?;
            }
        }
        Ok((is_done != 0).then_some(bytes as usize))
    }

    fn abandon(&self, ticket: Ticket) {
        let Ticket::Open { mut handle, receives } = ticket else { return };
        let request = (&raw mut handle).cast();
        // SAFETY: the handle holds the request of a send or a receive that has not ended.
        unsafe {
            // Cancelling a send is deprecated, and most libraries ignore it.
            if receives {
                ffi::MPI_Cancel(request);
            }
            ffi::MPI_Request_free(request);
        }
    }

    fn split(&self, colour: usize, key: usize) -> Result<Box<dyn Wire>, String> {
        // SAFETY: the parent is a communicator, and MPI makes two new ones of the same ranks.
        unsafe {
            let (mut ours, mut theirs) = (ffi::RSMPI_COMM_NULL, ffi::RSMPI_COMM_NULL);
            check(ffi::MPI_Comm_split(self.comm, colour as c_int, key as c_int, &mut ours))?;
            check(ffi::MPI_Comm_dup(ours, &mut theirs))?;
            ffi::MPI_Comm_set_errhandler(theirs, ffi::RSMPI_ERRORS_ARE_FATAL);
            Ok(Box::new(Self::new(ours, theirs)))
        }
    }

    fn last_tag(&self) -> u32 {
        self.last_tag
    }

    fn fortran_handle(&self) -> Option<i32> {
        // SAFETY: `theirs` is a communicator until `free`.
        Some(unsafe { ffi::RSMPI_Comm_c2f(self.theirs) })
    }

    fn free(&self) {
        if !super::is_running() {
            return;
        }
        // SAFETY: this is the last call, and nothing is in flight.
        unsafe {
            for Reduction { mut op, mut item, .. } in self.reductions.take() {
                ffi::MPI_Op_free(&mut op);
                ffi::MPI_Type_free(&mut item);
            }
            super::free(self.comm);
            super::free(self.theirs);
        }
    }
}
