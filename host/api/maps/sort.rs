//! A stable sort. Each shard sorts its own keys by digits, takes its stretch from all, and sorts again.

use std::panic::Location;

use bytemuck::{Pod, Zeroable};

use super::scan::{Scanner, a_warp_a_tile, for_each_tile, lengths, require_one_axis};
use super::{Draft, Map, Places, link};
use crate::api::field::{Field, launch};
use crate::api::raw::RawKernel;
use crate::backend::comm::{Call, Merge};
use crate::error::Result;
use crate::gpu_kernels::maps::Follow;
use crate::gpu_kernels::sorting::{
    CountDigits, CountDigitsPlainly, DIGIT_BITS, DIGITS, DealDigits, DealDigitsPlainly,
    NumberPoints,
};

/// Sorts the keys on a layout of one dimension, and returns the map from each point to where its
/// key was. Equal keys keep their order. All ranks call it together.
///
/// ```
/// let layout = kernweave::World::from_env()?.layout(4)?;
/// let (mut keys, x) = (layout.field(|i| [7_u64, 3, 7, 1][i])?, layout.field(|i| i as f64)?);
/// let mut sorted = layout.zeros()?;
/// kernweave::sort(&mut keys)?.of(&x).sum_into(&mut sorted);
/// assert_eq!((keys.to_vec()?, sorted.to_vec()?), (vec![1, 3, 7, 7], vec![3.0, 1.0, 0.0, 2.0]));
/// # Ok::<(), kernweave::Error>(())
/// ```
#[track_caller]
pub fn sort(keys: &mut Field<u64>) -> Result<Map> {
    let (call, layout) = (keys.call("a sort", Location::caller()), keys.layout().clone());
    require_one_axis(call.name, &layout, call.site)?;
    let mut copy = layout.zeros()?;
    copy.set(&*keys);
    let mut sorter = Sorter::new(copy)?;
    sorter.sort_within_shards();
    if layout.partition.points().filter(|&points| points > 0).count() > 1 {
        let stretches = stretches(call, &sorter.now[0])?;
        for (next, now) in sorter.next.iter_mut().zip(&mut sorter.now) {
            launch(Follow, &mut *next, stretches.of(now));
            now.swap(next);
        }
        sorter.sort_within_shards();
    }
    let [sorted, origins] = &sorter.now;
    keys.set(sorted);
    Map::with_length(&layout, 1)?.redirected(&layout, origins)
}

/// Sorts each shard's keys by themselves, and returns them with where each was.
#[track_caller]
pub(crate) fn sort_within_shards(keys: Field<u64>) -> Result<[Field<u64>; 2]> {
    let mut sorter = Sorter::new(keys)?;
    sorter.sort_within_shards();
    Ok(sorter.now)
}

struct Sorter {
    /// The keys, and where each came from.
    now: [Field<u64>; 2],
    next: [Field<u64>; 2],
    counts: Field<u64>,
    scanner: Scanner,
    /// The low bits in which the keys differ.
    bits: u32,
}

impl Sorter {
    #[track_caller]
    fn new(keys: Field<u64>) -> Result<Self> {
        let (layout, world) = (&keys.layout().clone(), keys.layout().world());
        let (mut origins, mut least, mut most) =
            (layout.zeros()?, world.scalar(0), world.scalar(0));
        launch(NumberPoints, (&mut origins, &mut least, &mut most), &keys);
        let now = [keys, origins];
        let counts = for_each_tile(layout, DIGITS as u64).zeros()?;
        Ok(Self {
            now,
            next: [layout.zeros()?, layout.zeros()?],
            scanner: Scanner::new(counts.layout())?,
            counts,
            bits: u64::BITS - (least.get()? ^ most.get()?).leading_zeros(),
        })
    }

    #[track_caller]
    fn sort_within_shards(&mut self) {
        let count = RawKernel::new(CountDigits).twin(CountDigitsPlainly);
        let deal = RawKernel::new(DealDigits).twin(DealDigitsPlainly);
        let Self { now: [keys, origins], next: [keys_to, origins_to], counts, scanner, bits } =
            self;
        let layout = keys.layout().clone();
        let len = lengths(&layout);
        for shift in (0..*bits).step_by(DIGIT_BITS as usize) {
            // SAFETY: the fields have the layout's points, and `counts` has the digits of its tiles.
            unsafe {
                count.launch(&layout, a_warp_a_tile, (&mut *counts, &*keys, &len, shift));
                scanner.sum_up(counts);
                scanner.scan_within_shards(counts);
                let args =
                    (&mut *keys_to, &mut *origins_to, &*keys, &*origins, &*counts, &len, shift);
                deal.launch(&layout, a_warp_a_tile, args);
            }
            keys.swap(keys_to);
            origins.swap(origins_to);
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Count(u64);

impl Merge for Count {
    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

/// For keys that are sorted on each shard, the map that brings each shard those that belong there,
/// shard after shard. The host finds the cuts, bit by bit.
fn stretches(call: Call, keys: &Field<u64>) -> Result<Map> {
    let (layout, machine) = (keys.layout(), keys.runtime().machine());
    let (places, own) = (Places::of(&layout.partition), keys.own_values()?);
    let first = places.on(machine.local.start).start;
    let sorted = Vec::from_iter(machine.local.clone().map(|shard| {
        &own[(places.on(shard).start - first) as usize..(places.on(shard).end - first) as usize]
    }));
    let below = |keys: &[u64], limit: u64| keys.partition_point(|&key| key < limit) as u64;
    let ends = Vec::from_iter((0..machine.shards.len()).map(|shard| places.on(shard).end));

    // For each shard, the largest key below which there are no more than end with that shard.
    let mut limits = vec![0_u64; ends.len()];
    for bit in (0..u64::BITS).rev().map(|bit| 1 << bit) {
        let count = |limit: &u64| Count(sorted.iter().map(|keys| below(keys, limit | bit)).sum());
        let mut counts = Vec::from_iter(limits.iter().map(count));
        machine.comm.all_reduce(call, &mut counts)?;
        for ((limit, count), &end) in limits.iter_mut().zip(counts).zip(&ends) {
            *limit |= if count.0 <= end { bit } else { 0 };
        }
    }
    let around = |keys: &&[u64]| {
        let up_to = |limit| keys.partition_point(|&key| key <= limit) as u64;
        Vec::from_iter(limits.iter().map(|&limit| [below(keys, limit), up_to(limit)]))
    };
    let around = super::ghosts::of_all_shards(machine, call, sorted.iter().map(around).collect())?;

    // Where each shard's keys are cut at the end of one. Those at the limit go from the first shards.
    let cuts_at = |shard: usize| {
        let mut ties = ends[shard] - around.iter().map(|of| of[shard][0]).sum::<u64>();
        Vec::from_iter(around.iter().map(|of| {
            let [below, up_to] = of[shard];
            let taken = ties.min(up_to - below);
            ties -= taken;
            below + taken
        }))
    };
    // Each run is where it starts on this rank, and where among the sorted keys.
    let (mut runs, mut next) = (Vec::new(), first);
    for shard in machine.local.clone() {
        let from = shard.checked_sub(1).map_or_else(|| vec![0; ends.len()], cuts_at);
        for (source, (from, to)) in from.into_iter().zip(cuts_at(shard)).enumerate() {
            runs.push([next, places.on(source).start + from]);
            next += to - from;
        }
    }
    Draft::new(call, layout, layout)?.listed(|place, links| {
        let [start, source] = runs[runs.partition_point(|run| run[0] <= place) - 1];
        links.push(link(source + place - start, 0));
        Ok(())
    })
}
