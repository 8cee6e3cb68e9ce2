//! The non-blocking operations that a back end provides, and the choice of one.

#[cfg(feature = "mpi")]
mod mpi;
mod solo;

use std::rc::Rc;

#[cfg(feature = "mpi")]
pub(super) use mpi::{abort, denies_cuda, finalize, is_running};
#[cfg(not(feature = "mpi"))]
pub(super) use solo::{abort, denies_cuda, finalize, is_running};

use super::Host;
use super::frame::Combine;
use super::launcher::Launch;
use crate::error::Result;

/// Long data travels in pieces of this many bytes, which bounds the copies made of it.
pub(super) const PIECE: usize = 16 << 20;

/// An operation in flight.
pub(super) enum Ticket {
    /// The back end's handle, and whether the operation is a receive.
    #[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "only MPI asks which it is"))]
    Open { handle: u64, receives: bool },
    /// It ended when it began.
    Done,
    /// It could not begin.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI can refuse"))]
    Failed(Box<str>),
}

/// The lengths and offsets of each rank's part of a buffer, in the form that MPI takes.
pub(super) struct Parts {
    pub lengths: Vec<i32>,
    pub offsets: Vec<i32>,
    pub total: usize,
}

impl Parts {
    /// `None` if the parts are too long for MPI.
    pub fn new(lengths: &[u64]) -> Option<Self> {
        let lengths: Vec<i32> =
            lengths.iter().map(|&n| n.try_into().ok()).collect::<Option<_>>()?;
        let (mut offsets, mut total) = (Vec::new(), 0i32);
        for &length in &lengths {
            offsets.push(total);
            total = total.checked_add(length)?;
        }
        Some(Self { lengths, offsets, total: total as usize })
    }
}

/// A communicator.
///
/// Each unsafe method needs all the memory that it is given, by pointer or by reference, to stay
/// valid and otherwise unused until [`test`](Self::test) has seen its end.
pub(super) trait Wire {
    unsafe fn send(&self, peer: usize, tag: u32, data: *const u8, bytes: usize) -> Ticket;

    unsafe fn receive(&self, peer: usize, tag: u32, data: *mut u8, bytes: usize) -> Ticket;

    /// An all-reduce of `count` items of `width` bytes, which `combine` must suit.
    unsafe fn reduce(
        &self,
        from: *const u8,
        into: *mut u8,
        width: usize,
        count: usize,
        combine: Combine,
    ) -> Ticket;

    unsafe fn broadcast(&self, root: usize, data: *mut u8, bytes: usize) -> Ticket;

    unsafe fn gather(&self, mine: &[u8], into: *mut u8, parts: &Parts) -> Ticket;

    unsafe fn exchange(&self, data: &[u64], sent: &Parts, into: *mut u64, got: &Parts) -> Ticket;

    /// `Some` once the operation has ended, with the length of the message if it was a receive.
    fn test(&self, ticket: &mut Ticket) -> Result<Option<usize>, String>;

    /// Gives up on a send or a receive. It may still touch its memory.
    fn abandon(&self, ticket: Ticket);

    /// Blocks until all ranks have called it.
    fn split(&self, colour: usize, key: usize) -> Result<Box<dyn Wire>, String>;

    /// The highest tag, at least 32767.
    fn last_tag(&self) -> u32;

    fn fortran_handle(&self) -> Option<i32>;

    /// The last call, made only if nothing is in flight.
    fn free(&self);
}

/// The channel for notices, which no other message can be mistaken for or hold up.
pub(super) trait Control {
    fn post(&self, rank: usize, notice: &Rc<[u8]>);

    /// The next notice that has arrived.
    fn collect(&self) -> Option<Vec<u8>>;

    /// Whether every notice posted here has been collected.
    fn is_flushed(&self) -> bool;

    /// The last call, made only if nothing is in flight.
    fn free(&self);
}

/// A back end that has been started.
pub(super) struct Link {
    pub wire: Box<dyn Wire>,
    pub control: Box<dyn Control>,
    pub rank: usize,
    pub size: usize,
    /// Among all processes of the launcher, of which an application may have given only some.
    pub world_rank: usize,
    pub version: String,
    /// Whether this call initialised MPI.
    pub must_finalize: bool,
}

/// A communicator of this rank alone.
pub(super) fn alone() -> Box<dyn Wire> {
    solo::open().wire
}

/// Starts the back end for `host`. It calls `pause` while it waits, and gives up if that fails.
#[cfg(feature = "mpi")]
pub(super) fn open(
    host: Host,
    launch: Option<Launch>,
    pause: &mut dyn FnMut() -> Result<()>,
) -> Result<Link> {
    match (host, launch) {
        (Host::Launcher, None) | (Host::Alone, _) => Ok(solo::open()),
        (Host::Launcher, Some(launch)) => mpi::launch(launch, pause),
        (Host::Fortran(handle), _) => mpi::visit(handle, pause),
    }
}

/// Starts the only back end of this build, unless other ranks are expected.
#[cfg(not(feature = "mpi"))]
pub(super) fn open(
    host: Host,
    launch: Option<Launch>,
    _pause: &mut dyn FnMut() -> Result<()>,
) -> Result<Link> {
    let problem = match (host, launch.filter(|launch| launch.least_size() > 1)) {
        (Host::Launcher, None) | (Host::Alone, _) => return Ok(solo::open()),
        (Host::Launcher, Some(Launch { variable, .. })) => {
            format!("it was started as one of several ranks ({variable} is set)")
        }
        (Host::Fortran(_), _) => "it was given a communicator".into(),
    };
    Err(crate::error::Error::Input(format!(
        "this program was built without MPI, but {problem}; build it with `--features mpi`, or \
         set KERNWEAVE_ALONE=1 to run each process by itself"
    )))
}
