//! Finds the trips of a plain `for` in a long run of statements, so that they can share a schedule.
//!
//! Any cut is correct. A good one parts no scalar or scratch field from its uses, and no statements
//! that would have fused.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::{FxBuildHasher, FxHasher};

use super::{Apply, Key, Object, Statement, fuse};

/// Fewer statements are cheap to plan as they are.
const FEWEST: usize = 64;

/// `count` trips of `len` statements each, after `start` others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trips {
    pub start: usize,
    pub len: usize,
    pub count: usize,
}

/// Remembers the last loop, since the search for its cut takes longer than finding it again.
#[derive(Default)]
pub(crate) struct TripFinder {
    /// A hash of a trip from where its run began, and the cut's distance from there.
    last: Option<(u64, Option<usize>)>,
}

impl TripFinder {
    pub fn find(&mut self, statements: &[Statement]) -> Option<Trips> {
        if statements.len() < FEWEST {
            return None;
        }
        let marks: Vec<_> = statements.iter().map(mark).collect();
        let (run, len) = (1..=marks.len() / 3).find_map(|len| Some((run_of(&marks, len)?, len)))?;
        let hash = FxBuildHasher.hash_one(&marks[run.start..][..len]);
        let known = self.last.filter(|last| last.0 == hash).map(|last| last.1);
        let cut = known.unwrap_or_else(|| cut_in(&statements[run.start..][..3 * len]));
        self.last = Some((hash, cut));
        let start = run.start + cut?;
        Some(Trips { start, len, count: (run.end - start) / len })
    }
}

/// What a statement has in common with that of the next trip.
fn mark(statement: &Statement) -> u64 {
    let mut hasher = FxHasher::default();
    std::ptr::hash(statement.site(), &mut hasher);
    if let Statement::Pass(pass) = statement {
        pass.calls.last().and_then(|call| call.code).hash(&mut hasher);
        let fields = pass.calls.iter().flat_map(Apply::operands).filter_map(|(arg, _)| arg.field());
        let stored = fields.filter(|field| field.storage.borrow().is_some());
        stored.for_each(|field| field.id.hash(&mut hasher));
    }
    hasher.finish()
}

/// The marks around the middle that repeat with this period, if they are at least half of all.
fn run_of(marks: &[u64], period: usize) -> Option<std::ops::Range<usize>> {
    let middle = (marks.len() - period) / 2;
    let repeats = |place: &usize| marks[*place] == marks[place + period];
    let after = (middle..marks.len() - period).take_while(repeats).count();
    let before = (0..middle).rev().take_while(repeats).count();
    let run = middle - before..middle + after + period;
    (after > 0 && run.len() >= (3 * period).max(marks.len() / 2)).then_some(run)
}

/// Where the middle one of three trips is best begun.
fn cut_in(three: &[Statement]) -> Option<usize> {
    let len = three.len() / 3;
    let mut key = Key::default();
    key.spell(three, Object::is_private);
    let private: Vec<_> = key.objects.iter().filter(|object| object.is_private()).collect();
    let parts = |cut: usize| private.iter().any(|own| own.span[0] < cut && cut <= own.span[1]);
    let joins = fuse::joins(three);
    let fuses = |cut: usize| joins[cut..].iter().find_map(|joins| *joins).unwrap_or(false);
    (0..len).find(|offset| !parts(len + offset) && !fuses(len + offset))
}
