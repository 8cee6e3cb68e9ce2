//! Sends records to the ranks that own their points, and sorts them by point there.

use std::ops::Range;

use crate::backend::comm::{Call, note_progress};
use crate::engine::store::Machine;
use crate::error::Result;

/// Words that wait to be sent.
pub(crate) struct Post<'a> {
    machine: &'a Machine,
    /// One for each rank.
    piles: Vec<Vec<u64>>,
}

impl<'a> Post<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, piles: vec![Vec::new(); machine.comm.size()] }
    }

    #[inline]
    pub fn for_rank(&mut self, rank: usize) -> &mut Vec<u64> {
        &mut self.piles[rank]
    }

    #[inline]
    pub fn for_shard(&mut self, shard: usize) -> &mut Vec<u64> {
        self.for_rank(self.machine.shards[shard].rank)
    }

    /// The words for this rank, in the order of their senders. All ranks call it together.
    pub fn deliver(mut self, call: Call) -> Result<Vec<u64>> {
        let comm = &self.machine.comm;
        let mut own = std::mem::take(&mut self.piles[comm.rank()]);
        if comm.size() > 1 {
            let piles = comm.all_to_all(call, self.piles)?;
            own.reserve_exact(piles.iter().map(Vec::len).sum());
            own.splice(..0, piles[..comm.rank()].concat());
            piles[comm.rank()..].iter().for_each(|pile| own.extend(pile));
        }
        note_progress();
        Ok(own)
    }
}

/// Items by their points, and for each point in the order in which they came.
pub(crate) struct Grouped<V> {
    first: u64,
    starts: Vec<usize>,
    items: Vec<V>,
}

impl<V: Copy + Default> Grouped<V> {
    /// Each item belongs to one of the `points`.
    pub fn new(points: Range<u64>, items: impl Iterator<Item = (u64, V)> + Clone) -> Self {
        let index = |point: u64| (point - points.start) as usize;
        let mut starts = vec![0; index(points.end) + 1];
        items.clone().for_each(|(point, _)| starts[index(point) + 1] += 1);
        // Each start stands one place late, and moves up to the next as its items come in.
        let total =
            starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        let mut sorted = vec![V::default(); total];
        items.for_each(|(point, item)| {
            let next = &mut starts[index(point) + 1];
            sorted[*next] = item;
            *next += 1;
        });
        note_progress();
        Self { first: points.start, starts, items: sorted }
    }

    #[inline]
    pub fn of(&self, point: u64) -> &[V] {
        let index = (point - self.first) as usize;
        &self.items[self.starts[index]..self.starts[index + 1]]
    }
}
