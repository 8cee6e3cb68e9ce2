//! Notices between ranks, on a communicator of their own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::{ManuallyDrop, zeroed};
use std::rc::Rc;

use mpi::ffi::{self, MPI_Comm, MPI_Request};

use crate::backend::comm::wire::Control;

/// Buffers that MPI may still be using are leaked if this is dropped. Errors are ignored: a rank
/// that cannot be reached is silent.
pub(super) struct Notices {
    comm: MPI_Comm,
    outgoing: RefCell<Vec<InFlight<Rc<[u8]>>>>,
    incoming: RefCell<VecDeque<InFlight<Vec<u8>>>>,
}

struct InFlight<B> {
    request: MPI_Request,
    buffer: ManuallyDrop<B>,
}

impl<B> InFlight<B> {
    fn has_ended(&mut self) -> bool {
        let mut is_done = 0;
        // SAFETY: the request is one of MPI's, or null, which counts as ended.
        unsafe { ffi::MPI_Test(&mut self.request, &mut is_done, ffi::RSMPI_STATUS_IGNORE) };
        is_done != 0
    }
}

impl Notices {
    /// # Safety
    ///
    /// `comm` must be a communicator that nothing else uses.
    pub unsafe fn new(comm: MPI_Comm) -> Self {
        // SAFETY: the caller vouches for `comm`.
        unsafe { ffi::MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN) };
        Self { comm, outgoing: RefCell::default(), incoming: RefCell::default() }
    }

    /// Starts to receive a notice, if one has been announced.
    fn accept(&self) -> Option<InFlight<Vec<u8>>> {
        // SAFETY: zeros are a valid status; the buffer has the length of the message that was
        // matched, and is leaked unless the receive ends.
        unsafe {
            let (mut message, mut status) = (ffi::RSMPI_MESSAGE_NULL, zeroed());
            let (mut is_there, mut bytes, byte) = (0, 0, ffi::RSMPI_UINT8_T);
            let anyone = ffi::RSMPI_ANY_SOURCE;
            ffi::MPI_Improbe(anyone, 0, self.comm, &mut is_there, &mut message, &mut status);
            if is_there == 0 {
                return None;
            }
            ffi::MPI_Get_count(&status, byte, &mut bytes);
            let mut buffer = ManuallyDrop::new(vec![0u8; bytes as usize]);
            let mut request = ffi::RSMPI_REQUEST_NULL;
            ffi::MPI_Imrecv(buffer.as_mut_ptr().cast(), bytes, byte, &mut message, &mut request);
            Some(InFlight { request, buffer })
        }
    }
}

impl Control for Notices {
    fn post(&self, rank: usize, notice: &Rc<[u8]>) {
        let buffer = ManuallyDrop::new(notice.clone());
        let (data, bytes) = (buffer.as_ptr().cast(), buffer.len() as i32);
        // SAFETY: the buffer is leaked unless the send ends.
        let request = unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            // A synchronous send ends only once it has been matched, which `is_flushed` relies on.
            ffi::MPI_Issend(
                data,
                bytes,
                ffi::RSMPI_UINT8_T,
                rank as i32,
                0,
                self.comm,
                &mut request,
            );
            request
        };
        self.outgoing.borrow_mut().push(InFlight { request, buffer });
    }

    fn collect(&self) -> Option<Vec<u8>> {
        let mut incoming = self.incoming.borrow_mut();
        incoming.extend(std::iter::from_fn(|| self.accept()));
        // A sender that was stopped in the middle of a notice must not hold up the others.
        let ended = incoming.iter_mut().position(InFlight::has_ended)?;
        incoming.remove(ended).map(|notice| ManuallyDrop::into_inner(notice.buffer))
    }

    fn is_flushed(&self) -> bool {
        let mut outgoing = self.outgoing.borrow_mut();
        for notice in outgoing.extract_if(.., InFlight::has_ended) {
            ManuallyDrop::into_inner(notice.buffer);
        }
        outgoing.is_empty()
    }

    fn free(&self) {
        // SAFETY: this is the last call.
        unsafe { super::free(self.comm) };
    }
}
