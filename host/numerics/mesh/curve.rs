//! Hilbert's curve, along which consecutive points form compact parts.

/// The box around some points.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Bounds {
    lo: [f64; 3],
    hi: [f64; 3],
}

impl Bounds {
    pub fn around(points: impl Iterator<Item = [f64; 3]>) -> Self {
        Self::union(points.map(|point| Self { lo: point, hi: point }))
    }

    pub fn union(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self { lo: [f64::MAX; 3], hi: [f64::MIN; 3] }, |a, b| Self {
            lo: [0, 1, 2].map(|axis| a.lo[axis].min(b.lo[axis])),
            hi: [0, 1, 2].map(|axis| a.hi[axis].max(b.hi[axis])),
        })
    }

    /// How far along the curve a point of the box lies. The curve fills a cube around the box, or a
    /// square if that is flat.
    pub fn curve(self) -> impl Fn([f64; 3]) -> u64 + Sync {
        let extents = [0, 1, 2].map(|axis| 0.5 * self.hi[axis] - 0.5 * self.lo[axis]);
        let axes = Vec::from_iter((0..3).filter(|&axis| extents[axis] > 0.0));
        let (side, bits) = (extents.into_iter().fold(0.0, f64::max), 63 / axes.len().max(2) as u32);
        move |point| {
            let mut cell = [0; 3];
            for (cell, &axis) in cell.iter_mut().zip(&axes) {
                let share = (0.5 * point[axis] - 0.5 * self.lo[axis]) / side;
                *cell = ((share * (1_u64 << bits) as f64) as u64).min((1 << bits) - 1);
            }
            distance(&cell[..axes.len().max(1)], bits)
        }
    }
}

/// The number of a cell along the curve through a cube of 2^`bits` cells a side.
///
/// The curve visits the parts of a cube in the order of the Gray code, and runs through each part
/// mirrored by the corner at which it enters and turned to the axis along which it leaves.
fn distance(cell: &[u64], bits: u32) -> u64 {
    let dims = cell.len() as u32;
    let turned = |corner: u64, by: u32| (corner << by | corner >> (dims - by)) & ((1 << dims) - 1);
    let (mut distance, mut entry, mut turn) = (0, 0, 1 % dims);
    for level in (0..bits).rev() {
        let corner = cell.iter().rev().fold(0, |corner, along| corner << 1 | along >> level & 1);
        let code = turned(corner ^ entry, (dims - turn) % dims);
        let part = code ^ code >> 1 ^ code >> 2;
        let (even, odd) = (part.saturating_sub(1) & !1, part.saturating_sub(1) | 1);
        let axis = if part == 0 { 0 } else { odd.trailing_ones() % dims };
        entry ^= turned(even ^ even >> 1, turn);
        turn = (turn + axis + 1) % dims;
        distance = distance << dims | part;
    }
    distance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_visits_each_cell_once_and_steps_to_a_neighbour() {
        for (dims, bits) in [(1, 5), (2, 5), (3, 4)] {
            let cell = |n: u64| {
                Vec::from_iter((0..dims).map(|axis| n >> (axis * bits) & ((1 << bits) - 1)))
            };
            let mut cells = Vec::from_iter((0..1 << (dims * bits)).map(cell));
            cells.sort_by_key(|cell| distance(cell, bits));
            assert!(cells.iter().map(|cell| distance(cell, bits)).eq(0..1 << (dims * bits)));
            for pair in cells.windows(2) {
                assert_eq!(
                    pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<u64>(),
                    1
                );
            }
        }
    }
}
