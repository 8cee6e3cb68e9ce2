//! The targets of a map or a matrix that a shard reads from others, and the messages that bring them.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;

use super::Places;
use crate::backend::comm::Call;
use crate::engine::store::{Machine, Message, Partition};
use crate::error::Result;

/// What a panic says when a second pass over a source does not find what the first found.
pub(crate) const CHANGED: &str =
    "the rows of a matrix must be the same each time they are asked for";

/// A shard's numbers for the places of targets: its own points first, then its ghosts in ascending order.
#[derive(Clone)]
pub(crate) struct Numbering {
    own: Range<u64>,
    /// Runs of ghosts that do not touch, each with the number of its first.
    runs: Vec<(Range<u64>, u64)>,
}

impl Numbering {
    /// `ghosts` ascend by their starts, and may overlap.
    pub fn new(own: Range<u64>, ghosts: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut numbering = Self { own, runs: Vec::new() };
        for range in ghosts {
            let next = numbering.len();
            match numbering.runs.last_mut() {
                Some((run, _)) if range.start <= run.end => run.end = run.end.max(range.end),
                _ => numbering.runs.push((range, next)),
            }
        }
        numbering
    }

    /// The `ghosts` come in any order, and may repeat. It runs on the current thread pool.
    pub fn of_points(own: Range<u64>, mut ghosts: Vec<u64>) -> Self {
        ghosts.par_sort_unstable();
        Self::new(own, ghosts.into_iter().map(|ghost| ghost..ghost + 1))
    }

    /// The own points and the ghosts.
    fn len(&self) -> u64 {
        let after = |(run, first): &(Range<u64>, u64)| first + run.end - run.start;
        self.runs.last().map_or(self.own.end - self.own.start, after)
    }

    fn ghosts(&self) -> u64 {
        self.len() - (self.own.end - self.own.start)
    }

    /// # Panics
    /// If the target is neither the shard's own nor a ghost.
    #[inline]
    pub fn local(&self, target: u64) -> u32 {
        if self.own.contains(&target) {
            return (target - self.own.start) as u32;
        }
        let run = self.runs.get(self.runs.partition_point(|it| it.0.end <= target));
        let (run, first) = run.filter(|it| it.0.start <= target).expect(CHANGED);
        (first + target - run.start) as u32
    }

    #[inline]
    pub fn global(&self, target: u32) -> u64 {
        let target = u64::from(target);
        match self.runs.partition_point(|it| it.1 <= target).checked_sub(1) {
            Some(run) => self.runs[run].0.start + target - self.runs[run].1,
            None => self.own.start + target,
        }
    }
}

/// Who sends what to whom, as far as this rank takes part.
pub(crate) struct Traffic {
    pub messages: Vec<Message>,
    /// For each of this rank's shards, the points that it sends, in the order of its messages.
    pub exported: Vec<Vec<u32>>,
    /// For each shard of the job, its ghosts and the points that it sends.
    pub counts: Vec<[u64; 2]>,
}

impl Traffic {
    /// Tells each owner which of its points this rank's shards read. All ranks call it together.
    pub fn agree(
        machine: &Machine,
        call: Call,
        partition: &Partition,
        numberings: &[Numbering],
    ) -> Result<Self> {
        let places = Places::of(partition);
        let owner_of = |place| (places.shard_of(place), places.on(places.shard_of(place)));
        let mut points = BTreeMap::<_, u64>::new();
        let mut wishes = vec![Vec::new(); machine.comm.size()];
        for (to, numbering) in machine.local.clone().zip(numberings) {
            for Range { mut start, end } in numbering.runs.iter().map(|it| it.0.clone()) {
                while start < end {
                    let (from, rows) = owner_of(start);
                    let len = end.min(rows.end) - start;
                    wishes[machine.shards[from].rank].extend([to as u64, start, len]);
                    *points.entry((from, to)).or_default() += len;
                    start += len;
                }
            }
        }
        let mut exported = vec![Vec::new(); numberings.len()];
        // Ranks hold the shards in order, so the wishes arrive sorted by their receiver.
        for wishes in machine.comm.all_to_all(call, wishes)? {
            for &[to, start, len] in wishes.as_chunks().0 {
                let (from, rows) = owner_of(start);
                let wanted = (start..start + len).map(|point| (point - rows.start) as u32);
                exported[from - machine.local.start].extend(wanted);
                if !machine.local.contains(&(to as usize)) {
                    *points.entry((from, to as usize)).or_default() += len;
                }
            }
        }
        let message = |((from, to), points)| Message { from, to, points: points as usize };
        let counts =
            numberings.iter().zip(&exported).map(|(of, sent)| [of.ghosts(), sent.len() as u64]);
        let counts = of_all_shards(machine, call, counts.collect())?;
        Ok(Self { messages: points.into_iter().map(message).collect(), exported, counts })
    }
}

/// Each shard's value, from those of this rank's shards.
pub(crate) fn of_all_shards<V>(machine: &Machine, call: Call, mine: Vec<V>) -> Result<Vec<V>>
where
    V: serde::Serialize + serde::de::DeserializeOwned,
{
    Ok(machine.comm.all_gather(call, &mine)?.into_iter().flatten().collect())
}
