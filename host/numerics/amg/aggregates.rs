//! Aggregates around roots that lie at least three strong links apart.

use crate::api::maps::scan_by_shards;
use crate::engine::store::Partition;
use crate::gpu_kernels::amg::{
    CountStrong, Decide, FirstState, IsRoot, Join, ListStrong, NameRoot, SpreadState,
};
use crate::numerics::sparse::compressed::{Compressed, Skeleton};
use crate::{Field, Float, Layout, Result, launch, stop_if};

/// Shards give their coarse points to an earlier one until that has this many.
const LEAST_POINTS: u64 = 1 << 14;

/// A Jacobi step I − ω D⁻¹ F, where F has a matrix's strong entries, and D its diagonal with the others
/// added.
pub(super) struct Strong<T> {
    pub step: Compressed<T>,
    pub pivots: Field<T>,
    /// For each entry of the step, its column if it joins aggregates, and else its row.
    ties: Field<u32>,
}

impl<T: Float> Strong<T> {
    /// An entry is strong if it has the first share of its row's strongest, and joins aggregates with the
    /// second, which is no less.
    #[track_caller]
    pub fn of(a: &Compressed<T>, thresholds: [f64; 2], omega: f64) -> Result<Self> {
        let (rows, thresholds) = (a.skeleton.rows(), thresholds.map(T::of));
        let (mut strongest, mut counts, mut pivots) = (rows.zeros()?, rows.zeros()?, rows.zeros()?);
        let inputs = (a.skeleton.indices(), a.entries(), thresholds[0]);
        launch::<_, T>(CountStrong, (&mut strongest, &mut counts, &mut pivots), inputs);
        let mut entries = None;
        let skeleton = Skeleton::new(&counts, rows, |fan, indices| {
            let (values, ties) = entries.insert((fan.links().zeros()?, fan.links().zeros()?));
            let inputs = (
                a.skeleton.indices(),
                a.entries(),
                &strongest,
                thresholds[0],
                thresholds[1],
                T::of(omega),
                &pivots,
                fan.on_links_mut(indices),
                fan.on_links_mut(values),
                fan.on_links_mut(ties),
            );
            launch::<_, T>(ListStrong, (), inputs);
            Ok(())
        })?;
        let (values, ties) = entries.expect("they came with the columns");
        Ok(Self { step: Compressed { skeleton, values }, pivots, ties })
    }
}

pub(super) struct Aggregates {
    /// A point for each, in the order of their roots.
    pub layout: Layout,
    /// That of each node, if it has one.
    pub of_nodes: Field<u32>,
}

impl Aggregates {
    #[track_caller]
    pub fn of<T: Float>(Strong { step: strong, ties, .. }: &Strong<T>) -> Result<Self> {
        let (nodes, links) = (strong.skeleton.rows(), strong.skeleton.to_map_of(ties)?);
        let (world, mut states, mut highest) = (nodes.world(), nodes.zeros()?, nodes.zeros()?);
        launch(FirstState, &mut states, strong.skeleton.indices());
        highest.fill(1);
        // Each round decides at least the highest priority, and about half of the others.
        world.replay(u64::MAX, (&mut states, &mut highest), |(states, highest)| {
            let mut undecided = world.scalar(0);
            launch(SpreadState, (), (&mut *highest, links.of(states)));
            launch(Decide, &mut undecided, (states, links.of(highest)));
            stop_if(!undecided.greater(0), 1);
        })?;

        let (mut roots, mut of_nodes) = (nodes.zeros()?, nodes.zeros()?);
        launch(IsRoot, &mut roots, &states);
        let counts = scan_by_shards(&mut roots)?;
        launch(NameRoot, &mut of_nodes, (&states, &roots));
        for _ in 0..2 {
            launch::<_, T>(Join, &mut highest, (&of_nodes, links.of(&of_nodes), strong.entries()));
            of_nodes.swap(&mut highest);
        }
        Ok(Self {
            layout: Layout::new(&nodes.runtime, Partition::of_counts(gathered(counts))),
            of_nodes,
        })
    }
}

/// The counts of the shards, once those with few have given them away.
fn gathered(mut counts: Vec<u64>) -> Vec<u64> {
    let mut taker = None;
    for shard in 0..counts.len() {
        match taker {
            Some(taker) if counts[taker] < LEAST_POINTS => {
                counts[taker] += std::mem::take(&mut counts[shard])
            }
            _ if counts[shard] > 0 => taker = Some(shard),
            _ => {}
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_parts_go_to_an_earlier_shard_that_has_points() {
        assert_eq!(
            gathered(vec![0, 9000, 9000, 5, 20_000, 20_000, 7]),
            [0, 18_000, 0, 20_005, 0, 20_000, 7]
        );
    }
}
