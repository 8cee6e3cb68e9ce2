//! Layouts of one dimension, of which each rank has one range.

use std::ops::Range;
use std::panic::Location;

use crate::backend::comm::Call;
use crate::engine::store::{Partition, cut_by_weights};
use crate::{Error, Layout, Result, World};

impl World {
    /// A layout in which this rank has `own` points, which follow those of the ranks before it.
    /// They are cut evenly over its shards. All ranks call it together.
    #[track_caller]
    pub fn layout_by_rank(&self, own: usize) -> Result<Layout> {
        self.cut_by_rank(Call::new("a layout by rank", Location::caller()), own as u64, 1)
    }

    /// The same, with at `least` this many points on all ranks.
    pub(crate) fn cut_by_rank(&self, call: Call, own: u64, least: u64) -> Result<Layout> {
        let machine = self.0.machine();
        self.0.outside_bodies(call.name, call.site)?;
        let counts = machine.comm.all_gather(call, &(own, machine.devices.len()))?;
        let points = counts.iter().fold(0_u64, |sum, &(own, _)| sum.saturating_add(own));
        if !(least..1 << 60).contains(&points) {
            let cause = format!("a layout has between {least} and 2^60 points, not {points}");
            return Err(Error::Input(cause));
        }
        let of_shards = counts.into_iter().flat_map(|(own, shards)| {
            let cuts = cut_by_weights(own as i64, std::iter::repeat_n(1, shards));
            (0..shards).map(move |shard| (cuts[shard + 1] - cuts[shard]) as u64)
        });
        Ok(Layout::new(&self.0, Partition::of_counts(of_shards)))
    }
}

impl Layout {
    /// The points of a layout of one dimension that this rank's shards hold.
    ///
    /// # Panics
    /// On a grid of more dimensions.
    #[track_caller]
    pub fn own_range(&self) -> Range<usize> {
        let Range { start, end } = self.own_rows();
        start as usize..end as usize
    }

    #[track_caller]
    pub(crate) fn own_rows(&self) -> Range<u64> {
        assert_eq!(self.partition.dims, 1, "only a layout of one dimension gives a rank one range");
        let (cuts, local) = (&self.partition.cuts[2], &self.runtime.machine().local);
        cuts[local.start] as u64..cuts[local.end] as u64
    }
}
