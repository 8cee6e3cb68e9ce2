//! Keeps the schedules of statements that have come before, so that a loop's trips share one.
//!
//! A kept one runs with the scalars and scratch fields of the trip that it was made from. They are
//! private to it, so no program can tell.

use std::hash::Hasher;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use crate::engine::plan::Key;
use crate::engine::schedule::Schedule;

const MOST_KEPT: usize = 32;
const MOST_SEEN: usize = 4096;

struct Kept {
    words: Vec<u64>,
    schedule: Rc<Schedule>,
    /// The program's fields, tables and matrices that it keeps in memory.
    holds: Vec<u64>,
    has_scratch: bool,
}

/// What has been taken out. Dropping it can drop a user's closure, so no borrow may be held then.
#[must_use]
pub(super) struct Evicted(#[expect(dead_code, reason = "it is only dropped")] Vec<Kept>);

#[derive(Default)]
pub(super) struct Schedules {
    /// The one used last comes last.
    kept: Vec<Kept>,
    /// The hashes of keys that have come once. Most never come again.
    seen: FxHashSet<u64>,
    /// At least all that the kept ones hold.
    held: FxHashSet<u64>,
}

impl Schedules {
    pub fn find(&mut self, words: &[u64]) -> Option<Rc<Schedule>> {
        let place = self.kept.iter().rposition(|kept| kept.words == words)?;
        self.kept[place..].rotate_left(1);
        self.kept.last().map(|kept| kept.schedule.clone())
    }

    /// Notes a key that has no schedule, and returns whether it has come before.
    pub fn recurs(&mut self, key: &Key) -> bool {
        if self.seen.len() == MOST_SEEN {
            self.seen.clear();
        }
        !key.has_host_code && !self.seen.insert(key.finish())
    }

    /// Keeps the `schedule` of the statements that are spelt in `of`, for whoever brings `words`.
    pub fn keep(&mut self, words: Vec<u64>, of: &Key, schedule: Rc<Schedule>) -> Evicted {
        let held = of.objects.iter().filter(|object| object.is_large && !object.is_private());
        let holds = Vec::from_iter(held.map(|object| object.id));
        // One that never leaves its pass takes no memory.
        let has_scratch = schedule.rooms.iter().any(|room| of.is_private(room.field.id));
        self.held.extend(&holds);
        self.kept.push(Kept { words, schedule, holds, has_scratch });
        let surplus = self.kept.len().saturating_sub(MOST_KEPT);
        Evicted(self.kept.drain(..surplus).collect())
    }

    /// Lets go of an object that the program has dropped.
    pub fn forget(&mut self, id: u64) -> Evicted {
        if !self.held.remove(&id) {
            return Evicted(Vec::new());
        }
        Evicted(self.kept.extract_if(.., |kept| kept.holds.contains(&id)).collect())
    }

    /// Frees the memory of scratch fields.
    pub fn shed(&mut self) -> Evicted {
        Evicted(self.kept.extract_if(.., |kept| kept.has_scratch).collect())
    }
}
