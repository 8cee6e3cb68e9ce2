//! The cells along one axis, and which of them the next coarser level joins.

use bytemuck::Pod;

use crate::{Result, Table, World};

/// The condition on one side of an [`Elliptic`](super::Elliptic) operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wall {
    /// The value is 0 on the wall, half a cell beyond the last point.
    Dirichlet,
    /// The value is 0 a whole cell beyond the last point, as when the points are the inner nodes of
    /// a mesh. This is what a field's default boundary gives.
    ZeroBeyond,
    /// Nothing flows through the wall.
    Neumann,
    /// The axis wraps around. Both of its sides must say so.
    Periodic,
}

#[derive(Clone)]
pub(super) struct Axis {
    pub widths: Vec<f64>,
    pub walls: [Wall; 2],
    /// How far beyond each wall the value is given. Coarser levels keep that place.
    gaps: [f64; 2],
    /// The mean width on the finest level, in which volumes are counted.
    unit: f64,
}

/// The first fine cell of each coarse one, and then the number of fine cells.
pub(super) type Joins = Vec<u32>;

impl Axis {
    pub fn new(widths: Vec<f64>, walls: [Wall; 2]) -> Self {
        let ends = [widths[0], widths[widths.len() - 1]];
        let gaps =
            [0, 1].map(|side| if walls[side] == Wall::ZeroBeyond { ends[side] / 2.0 } else { 0.0 });
        let mut axis = Self { widths, walls, gaps, unit: ends[0] };
        if !axis.is_uniform() {
            axis.unit = axis.widths.iter().sum::<f64>() / axis.cells() as f64;
        }
        axis
    }

    pub fn cells(&self) -> usize {
        self.widths.len()
    }

    pub fn is_uniform(&self) -> bool {
        self.widths.iter().all(|&width| width == self.widths[0])
    }

    pub fn is_periodic(&self) -> bool {
        self.walls[0] == Wall::Periodic
    }

    /// This axis's factor of each cell's volume.
    pub fn sizes(&self) -> Vec<f64> {
        self.widths.iter().map(|width| width / self.unit).collect()
    }

    /// The distances from a face to the values below and above it.
    fn halves(&self, face: usize) -> [f64; 2] {
        let half = |cell: usize| self.widths[cell % self.cells()] / 2.0;
        match face {
            _ if self.is_periodic() => [half(face + self.cells() - 1), half(face)],
            0 => [self.gaps[0], half(0)],
            _ if face == self.cells() => [half(face - 1), self.gaps[1]],
            _ => [half(face - 1), half(face)],
        }
    }

    /// For each face, the lower cell's share of the way across it.
    pub fn shares(&self) -> Vec<f64> {
        let halves = (0..=self.cells()).map(|face| self.halves(face));
        halves.map(|[below, above]| below / (below + above)).collect()
    }

    /// This axis's factor of the conductance of a face across it.
    pub fn conductance(&self, face: usize) -> f64 {
        let is_closed =
            |side: usize| face == side * self.cells() && self.walls[side] == Wall::Neumann;
        if is_closed(0) || is_closed(1) || self.is_periodic() && self.cells() == 1 {
            return 0.0;
        }
        1.0 / (self.halves(face).iter().sum::<f64>() * self.unit)
    }

    /// Joins neighbours, from the lower end, whose widths add up to at most `widest`.
    pub fn joins(&self, widest: f64) -> Joins {
        let (mut joins, mut cell) = (vec![0], 0);
        while cell < self.cells() {
            let pair = self.widths.get(cell..cell + 2);
            cell += if pair.is_some_and(|pair| pair[0] + pair[1] <= widest) { 2 } else { 1 };
            joins.push(cell as u32);
        }
        joins
    }

    pub fn joined(&self, joins: &Joins) -> Self {
        let width = |pair: &[u32]| self.widths[pair[0] as usize..pair[1] as usize].iter().sum();
        Self { widths: joins.windows(2).map(width).collect(), ..*self }
    }
}

/// The cells that the next level joins along each axis, unless one cell is all that is left.
///
/// A point smoother smooths only along the directions in which cells are narrowest, so only cells
/// near the narrowest are joined. That makes stretched and flat cells rounder from level to level.
/// `widest` is the limit on the level before, at first 0.
pub(super) fn next_joins(axes: &[Axis], widest: &mut f64) -> Option<Vec<Joins>> {
    let pairs = axes.iter().flat_map(|axis| axis.widths.windows(2));
    let narrowest = pairs.map(|pair| pair[0] + pair[1]).reduce(f64::min)?;
    if *widest == 0.0 {
        *widest = narrowest / std::f64::consts::SQRT_2;
    }
    *widest = narrowest.max(2.0 * *widest);
    Some(axes.iter().map(|axis| axis.joins(*widest)).collect())
}

/// One table for all axes.
pub(super) struct ByAxis<E> {
    pub table: Table<E>,
    pub starts: [u32; 3],
}

impl<E: Pod> ByAxis<E> {
    #[track_caller]
    pub fn new(world: &World, axes: impl Iterator<Item = Vec<E>>) -> Result<Self> {
        let (mut all, mut starts) = (Vec::new(), [0; 3]);
        for (start, entries) in starts.iter_mut().zip(axes) {
            *start = all.len() as u32;
            all.extend(entries);
        }
        Ok(Self { table: world.table(&all)?, starts })
    }
}
