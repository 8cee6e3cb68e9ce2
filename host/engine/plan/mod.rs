//! Turns statements into fused groups. Nothing here touches a device or talks to a rank.

mod access;
mod apply;
mod fuse;
mod key;
mod liveness;
mod scratch;
mod statement;
mod trips;
mod walls;

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashSet;

pub(crate) use access::{Access, MOST_WORDS, Use};
pub(crate) use apply::*;
pub(crate) use key::{Key, Object, are_alike};
pub(crate) use scratch::with_zeros;
pub(crate) use statement::*;
pub(crate) use trips::TripFinder;
pub(crate) use walls::*;

use crate::engine::store::{FieldCell, Slot};
use crate::error::Site;

/// How statements are grouped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fusion {
    Off,
    On,
    /// They run one by one, and fused on copies for comparison.
    Checked,
}

/// A part of a plan.
pub(crate) enum Step {
    Group(Group),
    Loop(Loop<Step>),
    Transfer(Transfer),
    Watch(Watch),
    /// The same statements in two ways. Both lists hold only groups.
    Checked {
        fused: Vec<Step>,
        singles: Vec<Step>,
    },
}

/// Passes that run as one, and what follows them without another launch.
#[derive(Clone)]
pub(crate) struct Group {
    /// All have the same domain.
    pub passes: Vec<Pass>,
    pub tail: Vec<After>,
    /// The line of its first pass, or else of its first statement.
    pub site: Site,
    /// The fields that it writes and that nothing reads afterwards.
    pub dead: FxHashSet<u64>,
    /// The scratch fields that it reads for the last time.
    pub spent: Vec<u64>,
}

/// A part of a group's tail.
#[derive(Clone)]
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
        Self {
            passes: Vec::new(),
            tail: Vec::new(),
            site,
            dead: FxHashSet::default(),
            spent: Vec::new(),
        }
    }

    pub fn domain(&self) -> Option<&Domain> {
        self.passes.first()?.domain.as_ref()
    }
}

/// Plans statements, after which the program goes on with the fields that are not dead.
pub(crate) fn plan(
    statements: Vec<Statement>,
    fusion: Fusion,
    is_dead: impl Fn(&FieldCell) -> bool,
) -> Vec<Step> {
    let mut steps = fuse::steps(statements, fusion);
    if fusion != Fusion::Off {
        liveness::mark_dead_stores(&mut steps, &is_dead);
    }
    steps
}

impl Loop<Statement> {
    fn planned(self, body: impl FnOnce(Vec<Statement>) -> Vec<Step>) -> Loop<Step> {
        let planned = self.with_body(body);
        // The host waits for an inner loop's end anyway. One more look after the first trip saves
        // queueing a whole inner loop behind a closed gate, as it would for most solves.
        let waits = planned.body.iter().any(|step| matches!(step, Step::Loop(it) if it.has_stops));
        Loop { last_trips: Cell::new(waits.into()), ..planned }
    }
}
