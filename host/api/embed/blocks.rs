//! Grids that are cut as the application cuts its own.

use std::array::from_fn;
use std::iter::repeat_n;
use std::ops::Range;
use std::panic::Location;

use crate::backend::comm::Call;
use crate::engine::store::{Cuboid, Partition, axes_of, cut_by_weights};
use crate::{Error, Grid, Layout, Result, World};

impl World {
    /// A grid on which this rank has the points in `own`. All ranks call it together.
    ///
    /// The blocks must tile a box that starts at 0, with cuts that run through all of it, as those
    /// of `MPI_Cart_create` do. They may be uneven or empty, and lie on the ranks in any order
    /// unless `D` is 1. The last axis is the contiguous one, so Fortran's `u(nx, ny, nz)` is a block
    /// `[z, y, x]`.
    #[track_caller]
    pub fn grid_by_rank<const D: usize>(&self, own: [Range<usize>; D]) -> Result<Grid<D>> {
        const { assert!(D >= 1 && D <= 3, "a grid has 1, 2 or 3 dimensions") };
        let (call, machine) = (Call::new("a grid by rank", Location::caller()), self.0.machine());
        self.0.outside_bodies(call.name, call.site)?;
        let all = machine.comm.all_gather(call, &(own.to_vec(), machine.local.clone()))?;
        let mut blocks = Vec::new();
        for (rank, (ranges, shards)) in all.into_iter().enumerate() {
            if ranges.len() != D || ranges.iter().any(|it| it.start > it.end || it.end >= 1 << 60) {
                let cause = format!("rank {rank} gives {ranges:?}, which is no block of {D} axes");
                return Err(Error::Input(cause));
            }
            if !ranges.iter().any(Range::is_empty) {
                blocks.push(Block { rank, ranges, shards });
            }
        }
        let partition = tile(D, &blocks, machine.shards.len()).map_err(Error::Input)?;
        // The rows of a matrix need a block for every shard, in order.
        match D {
            1 if blocks.is_sorted_by_key(|block| block.ranges[0].start) => {
                self.layout_by_rank(own[0].len()).map(Grid)
            }
            1 => Err(Error::Input("on one axis, the blocks must ascend with the ranks".into())),
            _ => Ok(Grid(Layout::new(&self.0, partition))),
        }
    }
}

/// A rank's points, of which there is at least one.
struct Block {
    rank: usize,
    ranges: Vec<Range<usize>>,
    shards: Range<usize>,
}

/// Cuts each block along the first axis for as many shards as every rank has.
fn tile(dims: usize, blocks: &[Block], shards: usize) -> Result<Partition, String> {
    let each = blocks.iter().map(|block| block.shards.len()).min().ok_or("no rank has a point")?;
    let (axes, mut cuts) = (axes_of(dims), [0; 3].map(|_| vec![0, 1]));
    for (given, &axis) in axes.iter().enumerate() {
        let ends = blocks.iter().flat_map(|it| [it.ranges[given].start, it.ranges[given].end]);
        cuts[axis] = ends.map(|end| end as i64).collect();
        cuts[axis].sort_unstable();
        cuts[axis].dedup();
        if let first @ 1.. = cuts[axis][0] {
            return Err(format!("axis {given} starts at {first}; positions count from 0"));
        }
    }
    let mut places = Vec::new();
    for Block { rank, ranges, shards } in blocks {
        let mut place = [0; 3];
        for (given, (&axis, range)) in axes.iter().zip(ranges).enumerate() {
            place[axis] = cuts[axis].partition_point(|&cut| cut < range.start as i64);
            let cut = cuts[axis][place[axis] + 1];
            if cut != range.end as i64 {
                return Err(format!(
                    "the block {ranges:?} of rank {rank} lies across another's edge at {cut} on \
                     axis {given}; blocks exclude their ghosts, and cuts run through the whole grid"
                ));
            }
        }
        for (part, shard) in shards.clone().take(each).enumerate() {
            let mut place = place;
            place[axes[0]] = place[axes[0]] * each + part;
            places.push((place, *rank, shard));
        }
    }
    places.sort_unstable();
    if let Some(pair) = places.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(format!("ranks {} and {} give the same block", pair[0].1, pair[1].1));
    }
    let shape = Vec::from_iter(axes.iter().map(|&axis| cuts[axis][cuts[axis].len() - 1]));
    if cuts.iter().map(|cuts| cuts.len() - 1).product::<usize>() != blocks.len() {
        return Err(format!("the ranks' blocks leave a gap in a grid of shape {shape:?}"));
    }
    if shape.iter().fold(1, |all: i64, &extent| all.saturating_mul(extent)) >= 1 << 60 {
        return Err(format!("a shape has between 1 and 2^60 points; {shape:?} has not"));
    }
    let finer = cuts[axes[0]].windows(2).flat_map(|ends| {
        let within = cut_by_weights(ends[1] - ends[0], repeat_n(1, each));
        within.into_iter().skip(1).map(|cut| ends[0] + cut)
    });
    cuts[axes[0]] = [0].into_iter().chain(finer).collect();
    Ok(Partition::new(dims, cuts, places.into_iter().map(|it| it.2).collect(), shards))
}

impl Layout {
    /// The points of this rank's shards, if they form a box.
    pub(crate) fn own_box(&self) -> Result<Cuboid> {
        let shards = self.runtime.machine().local.clone();
        let boxes = shards.map(|shard| self.partition.box_of(shard)).filter(|it| !it.is_empty());
        let around = boxes.clone().reduce(|a, b| Cuboid {
            lo: from_fn(|axis| a.lo[axis].min(b.lo[axis])),
            hi: from_fn(|axis| a.hi[axis].max(b.hi[axis])),
        });
        let around = around.unwrap_or_default();
        if around.points() == boxes.map(|it| it.points()).sum::<u64>() {
            return Ok(around);
        }
        let cause = "this rank's shards do not form one block; make the grid with `grid_by_rank`";
        Err(Error::Input(cause.into()))
    }
}

impl<const D: usize> Grid<D> {
    /// The points that this rank holds. It is an error if its shards do not form one block.
    pub fn own_block(&self) -> Result<[Range<usize>; D]> {
        let Cuboid { lo, hi } = self.own_box()?;
        Ok(from_fn(|axis| lo[axes_of(D)[axis]] as usize..hi[axes_of(D)[axis]] as usize))
    }
}
