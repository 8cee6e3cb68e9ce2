//! Turns statements into fused groups. Nothing here touches a device or talks to a rank.

mod access;
mod fuse;
mod key;
mod liveness;
mod lower;
mod scratch;
mod statement;
mod summary;
mod trips;

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use rustc_hash::FxHashSet;

pub(crate) use access::Access;
pub(crate) use key::{Key, Object, are_alike};
pub(crate) use lower::{Lowered, Source, lower};
pub(crate) use scratch::with_zeros;
pub(crate) use statement::*;
pub use summary::Plan;
pub(crate) use trips::TripFinder;

use crate::engine::store::{FieldCell, Slot};
use crate::error::Site;

/// What the executor does in one go.
pub(crate) enum Step {
    Group(Group),
    Loop(Loop<Step>),
    Transfer(Transfer),
    Watch(Watch),
}

/// Passes that run as one, and what follows them without another launch.
pub(crate) struct Group {
    /// All have the same domain.
    pub passes: Vec<Pass>,
    pub tail: Vec<After>,
    /// The line of its first pass, or else of its first statement.
    pub site: Site,
    /// The fields that it writes and that nothing reads afterwards.
    pub dead: FxHashSet<u64>,
    pub lowered: OnceCell<Lowered>,
    /// What reports call it.
    pub name: OnceCell<&'static str>,
}

/// A part of a group's tail.
pub(crate) enum After {
    /// The group's next reduction is rounded into this scalar.
    Finish(Slot),
    /// A pass without a domain.
    Scalars(Pass),
    Swap([Rc<FieldCell>; 2]),
    Stop(Stop),
}

impl Group {
    pub fn new(site: Site) -> Self {
        let (passes, tail, dead, lowered, name) = Default::default();
        Self { passes, tail, site, dead, lowered, name }
    }

    pub fn domain(&self) -> Option<&Domain> {
        self.passes.first()?.domain.as_ref()
    }
}

/// Plans statements, after which the program goes on with the fields that are not dead.
pub(crate) fn plan(
    statements: Vec<Statement>,
    fuse: bool,
    is_dead: impl Fn(&FieldCell) -> bool,
) -> Vec<Step> {
    let mut steps = fuse::steps(statements, fuse);
    if fuse {
        liveness::mark_dead_stores(&mut steps, &is_dead);
    }
    steps
}

impl Loop<Statement> {
    fn planned(self, body: impl FnOnce(Vec<Statement>) -> Vec<Step>) -> Loop<Step> {
        let Self { count, site, has_stops, ending, .. } = self;
        let body = body(self.body);
        // The host waits for an inner loop's end anyway. One more look after the first trip saves
        // queueing a whole inner loop behind a closed gate, as it would for most solves.
        let waits = body.iter().any(|step| matches!(step, Step::Loop(it) if it.has_stops));
        Loop { count, site, has_stops, ending, body, last_trips: Cell::new(waits.into()) }
    }
}
