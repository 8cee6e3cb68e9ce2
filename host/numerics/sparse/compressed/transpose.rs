//! The transpose of compressed rows. Each shard sorts its entries by their columns, once the hosts have
//! passed on those that belong to others.

use std::panic::Location;

use kernweave_device::Float;

use super::ghosts::layout_of;
use super::{Compressed, Skeleton, firsts, ranges};
use crate::api::field::{Field, Layout, Whole, launch};
use crate::api::maps::{Post, sort_within_shards};
use crate::engine::store::Partition;
use crate::error::Result;
use crate::gpu_kernels::compressed::{
    CountKeys, KeepNumber, KeepValue, KeyOfEntry, NameRows, TakeEntry,
};

/// The entries that other shards have in each shard's columns, in the order of their rows.
struct Received<T> {
    rows: Field<u32>,
    columns: Field<u32>,
    values: Field<T>,
    /// For each of this rank's shards, how many lie in rows before its own.
    earlier: Vec<u32>,
}

impl<T: Float> Compressed<T> {
    #[track_caller]
    pub fn transposed(&self) -> Result<Self> {
        let Skeleton { fan, indices, columns, .. } = &*self.skeleton;
        let mut rows = fan.links().zeros()?;
        launch(NameRows, (), fan.on_links_mut(&mut rows));
        let received = self.exchange(&rows)?;
        let first_local = columns.runtime.machine().local.start;
        let earlier = columns.per_shard(|part| received.earlier[part.shard() - first_local]);

        let counts = fan.links().partition.points().zip(received.rows.layout().partition.points());
        let all = Layout::new(
            &columns.runtime,
            Partition::of_counts(counts.map(|(own, more)| own + more)),
        );
        let (mut keys, own) = (all.zeros()?, ranges(columns));
        launch(
            KeyOfEntry,
            &mut keys,
            (&firsts(&all), &earlier, &own, Whole(indices), Whole(&received.columns)),
        );
        let [keys, origins] = sort_within_shards(keys)?;
        let mut counts = columns.zeros()?;
        launch(CountKeys, &mut counts, (&own, Whole(&keys)));

        let mut values = None;
        let skeleton = Skeleton::new(&counts, fan.points(), |fan, indices| {
            let firsts = all.per_shard(|part| {
                [fan.links(), &all].map(|of| of.partition.range_of(part.shard()).start)
            });
            let [rows, more_rows] = [&rows, &received.rows].map(Whole);
            let [own_values, more_values] = [&self.values, &received.values].map(Whole);
            let inputs =
                (&firsts, &earlier, Whole(&origins), rows, more_rows, own_values, more_values);
            launch::<_, T>(TakeEntry, (indices, values.insert(fan.links().zeros()?)), inputs);
            Ok(())
        })?;
        Ok(Self { skeleton, values: values.expect("they came with the columns") })
    }

    /// `rows` has the row of each entry. All ranks call it together.
    #[track_caller]
    fn exchange(&self, rows: &Field<u32>) -> Result<Received<T>> {
        let Skeleton { fan, indices, columns, .. } = &*self.skeleton;
        let (machine, mut entries) = (columns.runtime.machine(), Vec::new());
        if let Some(leaving) = self.skeleton.leaving()? {
            let kept = |numbers: &Field<u32>| {
                let mut kept = leaving.links().zeros()?;
                launch(KeepNumber, (), (leaving.on_links_mut(&mut kept), numbers));
                kept.own_values()
            };
            let (places, mut values) =
                (kept(rows)?.into_iter().zip(kept(indices)?), leaving.links().zeros()?);
            launch::<_, T>(KeepValue, (), (leaving.on_links_mut(&mut values), &self.values));
            let mut post = Post::new(machine);
            for ((row, column), value) in places.zip(values.own_values()?) {
                let words = [row.into(), column.into(), value.to_f64().to_bits()];
                post.for_shard(columns.partition.shard_at(column.into())).extend(words);
            }
            entries = post
                .deliver(fan.call("a transpose", Location::caller()))?
                .as_chunks::<3>()
                .0
                .into();
        }
        let shard_of = |&[_, column, _]: &[u64; 3]| columns.partition.shard_at(column);
        entries.sort_by_key(shard_of);
        let of_shard = |shard| {
            let [first, end] = [shard, shard + 1]
                .map(|shard| entries.partition_point(|entry| shard_of(entry) < shard));
            &entries[first..end]
        };
        let layout = layout_of(columns, machine.local.clone().map(|shard| of_shard(shard).len()))?;
        let earlier = |shard| {
            of_shard(shard)
                .partition_point(|entry| entry[0] < fan.points().partition.range_of(shard).start)
        };
        let numbers = |word: usize| {
            layout.holding(&Vec::from_iter(entries.iter().map(|entry| entry[word] as u32)))
        };
        Ok(Received {
            rows: numbers(0)?,
            columns: numbers(1)?,
            values: layout.holding(&Vec::from_iter(
                entries.iter().map(|entry| T::of(f64::from_bits(entry[2]))),
            ))?,
            earlier: machine.local.clone().map(|shard| earlier(shard) as u32).collect(),
        })
    }
}
