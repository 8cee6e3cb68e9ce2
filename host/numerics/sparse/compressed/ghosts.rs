//! The columns of compressed rows that lie on other shards.

use std::panic::Location;

use super::{Skeleton, ranges};
use crate::api::field::{Field, Layout, Whole, launch};
use crate::api::maps::Map;
use crate::api::maps::ghosts::{Numbering, of_all_shards};
use crate::backend::comm::Call;
use crate::engine::store::Partition;
use crate::error::Result;
use crate::gpu_kernels::compressed::{IsOutside, KeepNumber, NumberColumn};

pub(super) struct Ghosts {
    /// Each shard's, in ascending order.
    pub list: Field<u32>,
    /// The same for this rank's shards, one after another.
    pub own: Vec<u32>,
    /// One for each of this rank's shards.
    pub numberings: Vec<Numbering>,
}

/// A layout on which this rank's shards have these numbers of points. All ranks call it together.
#[track_caller]
pub(super) fn layout_of(like: &Layout, counts: impl Iterator<Item = usize>) -> Result<Layout> {
    let call = Call::new("counting entries", Location::caller());
    let counts =
        of_all_shards(like.runtime.machine(), call, counts.map(|count| count as u64).collect())?;
    Ok(Layout::new(&like.runtime, Partition::of_counts(counts)))
}

impl Skeleton {
    /// The map that gives a point to each entry in another shard's column, if there is any.
    #[track_caller]
    pub(super) fn leaving(&self) -> Result<Option<Map>> {
        let [rows, columns] = [self.rows(), &self.columns].map(|layout| layout.partition.points());
        if rows
            .zip(columns)
            .all(|(rows, columns)| rows == 0 || columns == self.columns.points() as u64)
        {
            return Ok(None);
        }
        let (mut flags, mut count) = (self.fan.links().zeros()?, self.columns.world().scalar(0));
        launch(IsOutside, (&mut flags, &mut count), (&self.indices, &ranges(&self.columns)));
        (count.get()? > 0).then(|| Map::with_counts(&flags)).transpose()
    }

    #[track_caller]
    pub(super) fn ghosts(&self) -> Result<&Ghosts> {
        if let Some(ghosts) = self.ghosts.get() {
            return Ok(ghosts);
        }
        let local = self.columns.runtime.machine().local.clone();
        let mut lists = vec![Vec::new(); local.len()];
        if let Some(leaving) = self.leaving()? {
            let mut outside = leaving.links().zeros()?;
            launch(KeepNumber, (), (leaving.on_links_mut(&mut outside), &self.indices));
            let mut outside = outside.own_values()?.into_iter();
            for (list, shard) in lists.iter_mut().zip(local.clone()) {
                list.extend(
                    outside
                        .by_ref()
                        .take(leaving.links().partition.box_of(shard).points() as usize),
                );
                list.sort_unstable();
                list.dedup();
            }
        }
        let numberings = lists.iter().zip(local).map(|(list, shard)| {
            let ghosts = list.iter().map(|&ghost| u64::from(ghost)..u64::from(ghost) + 1);
            Numbering::new(self.columns.partition.range_of(shard), ghosts)
        });
        let (numberings, own) = (numberings.collect(), lists.concat());
        let list = layout_of(&self.columns, lists.iter().map(Vec::len))?.holding(&own)?;
        Ok(self.ghosts.get_or_init(|| Ghosts { list, own, numberings }))
    }

    /// For each entry, the shard's number of a column that it has, or owns.
    #[track_caller]
    pub(super) fn numbered(&self, indices: &Field<u32>) -> Result<Field<u32>> {
        let (ghosts, mut numbers) = (self.ghosts()?, self.fan.links().zeros()?);
        launch(NumberColumn, &mut numbers, (indices, &ranges(&self.columns), Whole(&ghosts.list)));
        Ok(numbers)
    }

    /// The map from each row to its columns.
    #[track_caller]
    pub fn to_map(&self) -> Result<Map> {
        self.to_map_of(&self.indices)
    }

    /// The same with other `indices`, each of which is its entry's column or lies on its shard.
    #[track_caller]
    pub fn to_map_of(&self, indices: &Field<u32>) -> Result<Map> {
        let call = self.fan.call("a new map", Location::caller());
        self.fan.numbered(
            call,
            &self.columns,
            self.ghosts()?.numberings.clone(),
            &self.numbered(indices)?,
        )
    }
}
