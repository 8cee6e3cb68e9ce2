//! Ranks and the messages between them, with a deadline on every wait.
//!
//! [`Comm`] builds checked collectives and messages on a [`wire`], which is MPI or one rank alone.
//! Every wait runs through `wait`. One that cannot end, by the deadline or by a proof from `probe`,
//! starts a `roll_call`, whose answers become one `report`. Code that cannot poll is covered by
//! the thread in `watch`, which calls MPI only to abort.

mod call;
mod collective;
mod cores;
mod files;
mod frame;
mod launcher;
mod leave;
mod lockstep;
mod message;
mod neighbours;
mod probe;
mod release;
mod report;
mod roll_call;
mod start;
mod state;
#[cfg(test)]
mod tests;
mod wait;
mod watch;
mod wire;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use call::{Call, Detail};
pub(crate) use collective::Most;
pub(crate) use frame::Merge;
pub(crate) use launcher::Seat;
#[cfg(feature = "cli")]
pub(crate) use leave::has_failed;
pub(crate) use leave::leave_before_the_driver;
pub(crate) use message::Request;
pub(crate) use neighbours::Neighbours;
pub(crate) use release::Release;
pub(crate) use wait::Waited;
pub(crate) use watch::{Region, lock, note_progress, say};

use crate::error::{Error, Result, Site, line_of};
use state::Place;
use watch::{Running, Watch, Watchdog};
use wire::{Control, Wire};

/// Who owns MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    /// The library: the ranks are those that `mpirun` or `srun` started, or this process alone.
    Launcher,
    /// Nobody: this process is a job of its own, whatever started it.
    Alone,
    /// The application, whose communicator has this Fortran handle.
    Fortran(i32),
}

/// How to join the other ranks.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// How long one wait may last.
    pub deadline: Option<Duration>,
    /// A folder for one log a rank.
    pub log: Option<PathBuf>,
    pub host: Host,
    /// Whether the library may end the process and take signals.
    pub take_over: bool,
}

impl Options {
    /// The defaults under `host`.
    pub fn new(host: Host) -> Self {
        let deadline = Some(Duration::from_secs(600));
        Self { deadline, log: None, host, take_over: !matches!(host, Host::Fortran(_)) }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new(Host::Launcher)
    }
}

/// A set of ranks that talk to each other.
pub(crate) struct Comm {
    job: Rc<Job>,
    group: Rc<Group>,
    /// Where the program started the job, in the one handle whose drop shuts it down.
    started_at: Option<Site>,
}

/// What a communicator shares with those split from it. Its ranks are those of the whole job.
struct Job {
    rank: usize,
    size: usize,
    control: Box<dyn Control>,
    watch: Arc<Watch>,
    _watchdog: Watchdog,
    /// For each communicator's id, how many collectives this rank has entered.
    entered: RefCell<Vec<(u64, u64)>>,
    ledger: RefCell<probe::Ledger>,
    neighbours: RefCell<Weak<Neighbours>>,
    observer: OnceCell<Box<dyn Fn(Waited)>>,
    cores: Cell<cores::Share>,
    /// The name and version of the MPI.
    library: String,
    /// Among all processes of the launcher. It names the log.
    world_rank: usize,
    /// False only while the cost of the watch is measured.
    is_watched: Cell<bool>,
    /// Set by the shutdown, after which nobody collects notices.
    closed: Cell<bool>,
}

/// One communicator.
struct Group {
    /// The same on all members, and different from that of the job's other communicators.
    id: u64,
    wire: Box<dyn Wire>,
    rank: usize,
    /// Each member's rank in the job.
    members: Vec<usize>,
    places: Vec<Place>,
    /// The layout of the current exchange, which becomes part of its messages' tags.
    layout: Cell<u64>,
    /// The frames that the latest collective sent and received, kept for the next.
    spare: Cell<Option<Box<[frame::Frame; 2]>>>,
}

impl Comm {
    pub fn rank(&self) -> usize {
        self.group.rank
    }

    pub fn size(&self) -> usize {
        self.group.members.len()
    }

    /// This rank's number in the whole job, if that has several.
    pub fn rank_in_job(&self) -> Option<usize> {
        (self.job.size > 1).then_some(self.job.rank)
    }

    /// This rank's position among the ranks of its node.
    pub fn node_rank(&self) -> usize {
        (0..self.rank()).filter(|&rank| self.same_node(rank)).count()
    }

    /// That of every rank.
    pub fn node_ranks(&self) -> Vec<usize> {
        let mut counts = BTreeMap::new();
        let next =
            |place: &Place| *counts.entry(place.node).and_modify(|last| *last += 1).or_insert(0);
        self.group.places.iter().map(next).collect()
    }

    pub fn node_size(&self) -> usize {
        (0..self.size()).filter(|&rank| self.same_node(rank)).count()
    }

    pub fn host_of(&self, rank: usize) -> &str {
        &self.group.places[rank].host
    }

    pub fn same_node(&self, rank: usize) -> bool {
        self.group.places[rank].node == self.group.places[self.rank()].node
    }

    /// This rank's share of the cores that it may use.
    pub fn threads(&self) -> usize {
        self.job.cores.get().threads
    }

    /// The name and version of the MPI.
    #[cfg(feature = "cli")]
    pub fn library(&self) -> &str {
        &self.job.library
    }

    /// Whether the MPI says that it takes no GPU's memory. It may be wrong either way.
    pub fn denies_cuda(&self) -> bool {
        wire::denies_cuda(&self.job.library)
    }

    /// A communicator of the same ranks for the application's own messages, if MPI is in use.
    /// It is valid until `self` is dropped.
    pub fn fortran_handle(&self) -> Option<i32> {
        self.group.wire.fortran_handle()
    }

    /// Tells all ranks which devices this one has, and writes them and `more` to its log.
    pub fn describe(&self, call: Call, devices: &str, more: &str) -> Result<()> {
        self.log(&format!("devices {devices}; {more}"));
        let all = self.all_gather(call, &devices.to_owned())?;
        let mut roster = self.job.watch.roster();
        for (&rank, devices) in self.group.members.iter().zip(all) {
            roster.places[rank].devices = devices;
        }
        Ok(())
    }

    /// Adds an operation to the ring of latest operations.
    #[inline]
    pub fn note(&self, call: Call) {
        if self.is_watched() {
            self.job.watch.ring.push(call);
        }
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.job.is_watched.get()
    }

    /// Turns off, or on again, all that only serves to catch a hang or a disagreement, so that its
    /// cost can be measured. All ranks do it at the same point, with no message under way.
    #[cfg(feature = "cli")]
    pub fn set_watched(&self, is_watched: bool) {
        self.job.is_watched.set(is_watched);
    }

    /// Puts the user's own code under the deadline until the guard is dropped.
    pub fn enter(&self, name: &str, site: Site) -> Region {
        let text = format!("region \"{name}\" at {}", line_of(site));
        Region::enter(&self.job.watch, Call::new("region", site), Some(text))
    }

    /// Puts a blocking call under the deadline until the guard is dropped.
    pub fn enter_call(&self, call: Call) -> Region {
        Region::enter(&self.job.watch, call, None)
    }

    /// The same for a group of statements, which is too frequent for a lock.
    #[inline]
    pub fn run(&self, call: Call) -> Running<'_> {
        Running::start(&self.job.watch, call)
    }

    /// Writes a line to this rank's log at once, if it has one.
    pub fn log(&self, line: &str) {
        self.job.watch.log(line);
    }

    /// Shows `look` every wait from now on, as it ends. A job has one such observer.
    pub fn after_waits(&self, look: impl Fn(Waited) + 'static) {
        self.job.observer.get_or_init(|| Box::new(look));
    }

    /// Whether the job has failed, so that every call that waits returns the same error.
    pub fn is_broken(&self) -> bool {
        self.job.watch.check().is_err()
    }

    /// Ends the job because this rank alone has failed.
    ///
    /// A guest returns, and the other ranks get the error from their calls. So does a job of one
    /// rank, which has nobody to tell and stays usable. Either way the caller passes the error on.
    pub fn fail(&self, error: &Error) {
        if self.job.size == 1 {
            self.log(&error.to_string());
        } else {
            self.job.fail(error.clone());
        }
    }

    /// Prints an error that no call is left to return, once for the job. Unless the library is a
    /// guest, the job ends with it.
    pub fn abandon(&self, error: &Error) {
        let watch = &self.job.watch;
        self.fail(error);
        let author = watch.board().verdict.as_ref().map(|verdict| verdict.author);
        if self.job.size == 1 || !watch.take_over && author == Some(self.job.rank) {
            say(&error.to_string());
        }
        if watch.take_over {
            std::process::exit(error.exit_code().into());
        }
    }
}
