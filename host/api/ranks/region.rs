//! The program's own code under the deadline, and its own lines in the rank's log.

use std::panic::Location;

use crate::api::field::World;
use crate::backend::comm;
use crate::engine::check::{Kind, Range, Span};

/// Keeps the program's own code under the deadline until it is dropped.
#[must_use = "the region ends when this guard is dropped"]
pub struct Region {
    _watched: comm::Region,
    _span: Option<Span>,
    _range: Option<Range>,
}

impl World {
    /// Watches the code from here to the end of the guard, MPI calls included. If it stands still
    /// for longer than the deadline, the job ends with a report that names it. Regions nest.
    ///
    /// A region also shows in a trace and in Nsight.
    #[track_caller]
    pub fn region(&self, name: &str) -> Region {
        let site = Location::caller();
        Region {
            _watched: self.0.machine().comm.enter(name, site),
            _span: self.0.exec.timeline().map(|timeline| timeline.span(Kind::Region, name, site)),
            _range: Range::open(name),
        }
    }

    /// Writes to this rank's log at once, if there is one (`KERNWEAVE_LOG`).
    pub fn log(&self, text: &str) {
        self.0.machine().comm.log(text);
    }
}
