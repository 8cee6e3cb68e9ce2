//! Checks that all ranks have recorded the same statements, with the same constants.
//!
//! The ranks' calls are compared as they meet, but most statements need no meeting. So each rank
//! keeps a hash of those, which travels with the meeting before the host reads a value.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use serde::{Deserialize, Serialize};

use crate::backend::comm::{Call, Comm};
use crate::engine::plan::{Apply, Operand, Statement};
use crate::error::{Error, Result, Site, line_of};

/// What one line of the program has recorded.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    /// Its place among the lines, by their first statements.
    order: usize,
    statements: u64,
    hash: u64,
}

/// What has been recorded since the ranks last agreed.
pub(super) struct Agreement {
    /// False on one rank alone, and for statements that need not be the same on all.
    pub is_on: Cell<bool>,
    hash: Cell<u64>,
    /// By the address of the line, which is cheap to look up.
    lines: RefCell<FxHashMap<usize, (Site, Tally)>>,
}

/// Unlike that of `FxHasher`, a difference in the sign bit is not lost in the next round.
fn chain(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_add(1)
}

/// Of what is the same on all ranks, which addresses and ids are not.
pub(super) fn hash_of_call(call: &Apply) -> u64 {
    let kernel = call.code.map_or(0, |code| u64::from(code.source.line) + 1);
    let kernel = call.slices.iter().map(|(_, slice)| slice.first as u64).fold(kernel, chain);
    call.args.iter().fold(kernel, |hash, operand| match operand {
        Operand::Const(_, words) => words.iter().copied().fold(hash, chain),
        Operand::Scalar(slot) => chain(hash, slot.index as u64),
        _ => hash,
    })
}

impl Agreement {
    pub fn new(comm: &Comm) -> Self {
        Self { is_on: Cell::new(comm.size() > 1), hash: Cell::new(0), lines: RefCell::default() }
    }

    pub fn note(&self, statement: &Statement) {
        if !self.is_on.get() {
            return;
        }
        let mut shape = FxHasher::default();
        let calls = match statement {
            Statement::Pass(pass) => {
                // Layouts that differ are named by the first exchange on them.
                let part =
                    pass.domain.as_ref().filter(|part| part.cuboid != part.partition.whole());
                part.map(|part| part.cuboid).hash(&mut shape);
                &pass.calls[..]
            }
            Statement::Loop(inner) => {
                inner.count.hash(&mut shape);
                &[]
            }
            Statement::Transfer(transfer) => {
                transfer.maps.hash(&mut shape);
                &[]
            }
            Statement::Swap(..) | Statement::Stop(_) => &[],
            // One rank may look on alone.
            Statement::Watch(_) => return,
        };
        self.add(statement.site(), || calls.iter().map(hash_of_call).fold(shape.finish(), chain));
    }

    /// Notes values that all ranks must give at `site`.
    pub fn add(&self, site: Site, hash: impl FnOnce() -> u64) {
        if !self.is_on.get() {
            return;
        }
        let hash = hash();
        self.hash.set(chain(self.hash.get(), hash));
        let mut lines = self.lines.borrow_mut();
        let first = (site, Tally { order: lines.len(), ..Tally::default() });
        let (_, tally) = lines.entry(std::ptr::from_ref(site) as usize).or_insert(first);
        tally.statements += 1;
        tally.hash = chain(tally.hash, hash);
    }

    /// Waits until all ranks are in `call`.
    pub fn meet(&self, comm: &Comm, call: Call) -> Result<()> {
        let agrees = comm.meet_with(call, self.hash.take())?;
        let mut lines = self.lines.borrow_mut();
        if agrees {
            lines.clear();
            return Ok(());
        }
        let mut lines =
            Vec::from_iter(lines.drain().map(|(_, (site, tally))| (line_of(site), tally)));
        lines.sort_by_key(|(_, tally)| tally.order);
        let all = comm.all_gather(call, &lines)?;
        let found = (1..all.len()).find_map(|rank| difference(&all[0], &all[rank], rank));
        let cause =
            found.unwrap_or_else(|| "they record their statements in different orders".into());
        Err(Error::Ranks(format!(
            "the ranks disagree before {call}: {cause}. All ranks record the same statements; keep \
             what differs in a field, or in `world.local()`"
        )))
    }
}

/// The first line that `rank` has not recorded as rank 0 has.
fn difference(first: &[(String, Tally)], other: &[(String, Tally)], rank: usize) -> Option<String> {
    let of = |lines: &[(String, Tally)], line: &str| {
        let tallies = lines.iter().filter(|(known, _)| known == line).map(|(_, tally)| tally);
        tallies.fold((0, 0), |(count, hash), tally| {
            (count + tally.statements, chain(hash, tally.hash))
        })
    };
    first.iter().chain(other).find_map(|(line, _)| match [first, other].map(|all| of(all, line)) {
        [ours, theirs] if ours == theirs => None,
        [(ours, _), (theirs, _)] if ours == theirs => Some(format!(
            "at {line}, ranks 0 and {rank} give different constants, parts or loop counts"
        )),
        [(ours, _), (theirs, _)] => Some(format!(
            "at {line}, rank 0 has recorded {ours} statements and rank {rank} {theirs}"
        )),
    })
}
