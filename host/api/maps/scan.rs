//! Running sums of integers, by sums of tiles, sums of those, and so on.

use std::panic::Location;

use super::Places;
use crate::api::field::{Field, Layout};
use crate::api::raw::{PerShard, RawKernel, ShardBox, Threads};
use crate::engine::store::Partition;
use crate::error::{Error, Result, Site};
use crate::gpu_kernels::sorting::{
    ScanTiles, ScanTilesPlainly, SumTiles, SumTilesPlainly, TILE, WARPS,
};

/// Replaces each value on a layout of one dimension by the sum of those before it, and returns the
/// sum of all. Sums wrap round at 2⁶⁴. All ranks call it together.
///
/// ```
/// let mut counts = kernweave::World::from_env()?.layout(4)?.field(|i| 1 + i as u64)?;
/// assert_eq!(kernweave::scan(&mut counts)?, 10);
/// assert_eq!(counts.to_vec()?, [0, 1, 3, 6]);
/// # Ok::<(), kernweave::Error>(())
/// ```
#[track_caller]
pub fn scan(values: &mut Field<u64>) -> Result<u64> {
    require_one_axis("a scan", values.layout(), Location::caller())?;
    Ok(scan_by_shards(values)?.into_iter().fold(0, u64::wrapping_add))
}

/// The same, with the sum on each shard.
#[track_caller]
pub(crate) fn scan_by_shards(values: &mut Field<u64>) -> Result<Vec<u64>> {
    let mut scanner = Scanner::new(values.layout())?;
    scanner.sum_up(values);
    let (sums, mut bases, mut total) = (scanner.totals()?, Vec::new(), 0_u64);
    for (&sum, points) in sums.iter().zip(values.layout().partition.points()) {
        bases.extend((points > 0).then_some(total));
        total = total.wrapping_add(sum);
    }
    scanner.top().copy_from_slice(&bases)?;
    scanner.scan_down(values);
    Ok(sums)
}

pub(super) fn require_one_axis(what: &str, layout: &Layout, site: Site) -> Result<()> {
    layout.runtime.outside_bodies(what, site)?;
    if Places::of(&layout.partition).is_plain() {
        return Ok(());
    }
    let shape = layout.partition.shape();
    Err(Error::Input(format!(
        "{what} needs a layout of one dimension, not a grid of shape {shape:?}"
    )))
}

/// A layout with this many points for each tile of another.
pub(super) fn for_each_tile(layout: &Layout, count: u64) -> Layout {
    let counts = layout.partition.points().map(|points| count * points.div_ceil(TILE.into()));
    Layout::new(&layout.runtime, Partition::of_counts(counts))
}

pub(super) fn a_warp_a_tile(part: &ShardBox) -> Threads {
    Threads::new([part.points().div_ceil(WARPS * TILE as usize)], [32 * WARPS])
}

pub(super) fn lengths(layout: &Layout) -> PerShard<u32> {
    layout.per_shard(|part| part.points() as u32)
}

/// The room for scans on one layout.
pub(super) struct Scanner {
    /// Each has a sum for each tile of the one before. The last has at most one a shard.
    levels: Vec<Field<u64>>,
}

impl Scanner {
    #[track_caller]
    pub fn new(layout: &Layout) -> Result<Self> {
        let (mut levels, mut layout) = (Vec::new(), layout.clone());
        while levels.is_empty() || layout.partition.points().any(|points| points > 1) {
            layout = for_each_tile(&layout, 1);
            levels.push(layout.zeros()?);
        }
        Ok(Self { levels })
    }

    fn top(&mut self) -> &mut Field<u64> {
        self.levels.last_mut().expect("there is a level")
    }

    #[track_caller]
    pub fn sum_up(&mut self, values: &Field<u64>) {
        let (kernel, mut values) = (RawKernel::new(SumTiles).twin(SumTilesPlainly), values);
        for sums in &mut self.levels {
            let layout = values.layout();
            // SAFETY: each level has a point for each tile of the one before.
            unsafe { kernel.launch(layout, a_warp_a_tile, (&mut *sums, values, &lengths(layout))) };
            values = sums;
        }
    }

    /// The sum on each shard of the job, after [`sum_up`](Self::sum_up).
    #[track_caller]
    pub fn totals(&mut self) -> Result<Vec<u64>> {
        let top = self.top();
        let mut sums = top.to_vec()?.into_iter();
        let of_shard = |points| sums.by_ref().take(points as usize).sum();
        Ok(top.layout().partition.points().map(of_shard).collect())
    }

    /// Ends a scan that starts at 0 on each shard.
    #[track_caller]
    pub fn scan_within_shards(&mut self, values: &mut Field<u64>) {
        self.top().fill(0);
        self.scan_down(values);
    }

    /// Ends a scan that starts at what the top level holds.
    #[track_caller]
    fn scan_down(&mut self, values: &mut Field<u64>) {
        let kernel = RawKernel::new(ScanTiles).twin(ScanTilesPlainly);
        let (top, lower) = self.levels.split_last_mut().expect("there is a level");
        let mut bases = &*top;
        for values in lower.iter_mut().rev().chain([values]) {
            let layout = values.layout().clone();
            // SAFETY: each level has a point for each tile of the one before.
            unsafe {
                kernel.launch(&layout, a_warp_a_tile, (&mut *values, bases, &lengths(&layout)))
            };
            bases = values;
        }
    }
}
