//! Cuts a copy between two partitions into boxes that each join one pair of shards.
//!
//! Both ends of a message derive it from the same partitions, so they agree by construction.

use std::ops::Range;

use crate::engine::plan::{AxisMap, Beyond};
use crate::engine::store::{Cuboid, Partition};

/// A box of the target and where it comes from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// The source's shard and the target's.
    pub shards: [usize; 2],
    pub to: Cuboid,
    /// The source of the box's first point.
    pub from: [i64; 3],
    /// For each axis of the target, how the source's position moves along its own: 1, −1 or 0.
    pub steps: [i64; 3],
}

/// Consecutive positions along one axis whose sources lie evenly within one block.
struct Run {
    to: Range<i64>,
    from: i64,
    step: i64,
    block: usize,
}

/// The source of a position, its step, and for how many positions that step holds.
fn source(
    position: i64,
    extent: i64,
    on_faces: bool,
    beyond: [Beyond; 2],
) -> Result<[i64; 3], i64> {
    if (0..extent).contains(&position) {
        return Ok([position, 1, extent - position]);
    }
    let before_grid = if position < 0 { -position } else { i64::MAX };
    // Faces lie on the walls, so the last repeats the first, and a mirror does not repeat the edge.
    let cells = extent - i64::from(on_faces);
    let [from, step, length] = match beyond[usize::from(position >= 0)] {
        Beyond::Nowhere => return Err(before_grid),
        _ if extent == 0 => return Err(before_grid),
        _ if extent == 1 => [0, 0, i64::MAX],
        Beyond::Wrap => [position.rem_euclid(cells), 1, cells - position.rem_euclid(cells)],
        Beyond::Mirror => match position.rem_euclid(2 * cells) {
            phase if phase < cells => [phase, 1, cells - phase],
            phase => [2 * cells - phase - i64::from(!on_faces), -1, 2 * cells - phase],
        },
    };
    Ok([from, step, length.min(before_grid)])
}

fn runs(from: &Partition, map: AxisMap, wanted: Range<i64>) -> Vec<Run> {
    let (axis, mut runs, mut at) = (map.axis, Vec::new(), wanted.start);
    while at < wanted.end {
        let found = source(at + map.shift, from.whole().hi[axis], from.faces[axis], map.beyond);
        let length = match found {
            Err(skipped) => skipped.min(wanted.end - at),
            Ok([first, step, length]) => {
                let block = from.block_at(axis, first);
                let within = match step {
                    1 => from.cuts[axis][block + 1] - first,
                    -1 => first + 1 - from.cuts[axis][block],
                    _ => i64::MAX,
                };
                let length = length.min(within).min(wanted.end - at);
                runs.push(Run { to: at..at + length, from: first, step, block });
                length
            }
        };
        at += length;
    }
    runs
}

/// The pieces that fill each shard of `to` and its halo of `width`, by the target's shard.
pub(super) fn pieces(
    from: &Partition,
    to: &Partition,
    maps: [AxisMap; 3],
    width: i64,
) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for shard in (0..to.shards()).filter(|&shard| to.holds(shard)) {
        let Cuboid { lo, hi } = to.box_of(shard).grown(to.halo(width));
        let [planes, rows, row] = [0, 1, 2].map(|axis| runs(from, maps[axis], lo[axis]..hi[axis]));
        for (a, b) in planes.iter().flat_map(|a| rows.iter().map(move |b| (a, b))) {
            pieces.extend(row.iter().map(|c| {
                let (runs, mut block, mut first) = ([a, b, c], [0; 3], [0; 3]);
                for (run, map) in runs.iter().zip(maps) {
                    (block[map.axis], first[map.axis]) = (run.block, run.from);
                }
                let to =
                    Cuboid { lo: runs.map(|run| run.to.start), hi: runs.map(|run| run.to.end) };
                Piece {
                    shards: [from.owner(block), shard],
                    to,
                    from: first,
                    steps: runs.map(|run| run.step),
                }
            }));
        }
    }
    pieces
}
