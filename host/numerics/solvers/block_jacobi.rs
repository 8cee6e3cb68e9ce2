//! The inverses of the blocks on a matrix's diagonal.

use std::ops::Range;
use std::panic::Location;

use rayon::prelude::*;

use super::Operator;
use super::refusal::warn;
use crate::backend::comm::Call;
use crate::{Digest, Entries, Error, Field, Float, Layout, Matrix, Result};

const LARGEST_BLOCK: usize = 64;

/// The preconditioner that solves with the blocks on the diagonal.
///
/// Block k has the rows from k·size on, wherever the layout is cut. One that is singular is replaced
/// by its diagonal, with 1 for a zero, and with a warning on standard error.
pub struct BlockJacobi<T> {
    inverse: Matrix<T>,
    size: usize,
}

impl<T: Float> BlockJacobi<T> {
    /// At most the memory of this many fields is held for blocks of `size` rows.
    pub fn fields(size: usize) -> usize {
        2 * size.min(LARGEST_BLOCK) + 1
    }

    /// With blocks of 1 to 64 rows, for the values that the matrix has now.
    #[track_caller]
    pub fn new(a: &Matrix<T>, size: usize) -> Result<Self> {
        if !(1..=LARGEST_BLOCK).contains(&size) {
            return Err(Error::Input(format!("a block has 1 to {LARGEST_BLOCK} rows, not {size}")));
        }
        Ok(Self { inverse: Matrix::new(a.layout(), Blocks::inverses(a, size)?.entries())?, size })
    }

    /// Takes the new values of a matrix, in the device memory that it has.
    #[track_caller]
    pub fn update(&mut self, a: &Matrix<T>) -> Result<()> {
        if a.layout() != self.inverse.layout() {
            return Err(Error::Input("the matrix is not on the preconditioner's layout".into()));
        }
        self.inverse.update(Blocks::inverses(a, self.size)?.entries())
    }
}

impl<T: Float> Operator<T> for BlockJacobi<T> {
    fn row_layout(&self) -> Option<&Layout> {
        Some(self.inverse.layout())
    }

    fn apply(&self, z: &mut Field<T>, r: &Field<T>) {
        self.inverse.apply(z, r);
    }
}

/// The blocks that hold a row of this rank.
struct Blocks {
    size: usize,
    /// The matrix's rows, which may end within the last block.
    rows: usize,
    numbers: Range<usize>,
    /// Block by block and row by row, each `size` by `size`.
    values: Vec<f64>,
}

impl Blocks {
    #[track_caller]
    fn inverses<T: Float>(a: &Matrix<T>, size: usize) -> Result<Self> {
        a.require_square("block Jacobi")?;
        let (layout, own) = (a.layout(), a.layout().own_range());
        let (machine, call) =
            (layout.runtime.machine(), Call::new("block Jacobi", Location::caller()));
        let numbers = own.start / size..own.end.div_ceil(size);
        let (first, mut values) = (numbers.start * size, vec![0.0; numbers.len() * size * size]);
        a.for_each_entry(|i, j, value| {
            if i / size == j / size {
                values[(i - first) * size + j % size] = value.to_f64();
            }
        })?;
        let mut blocks = Self { size, rows: layout.points(), numbers, values };
        blocks.complete(layout, call)?;

        let (rows, all) = (blocks.rows, blocks.values.par_chunks_mut(size * size).enumerate());
        let singular = all.map(|(k, block)| {
            let start = first + k * size;
            u64::from(!invert::<T>(block, size, size.min(rows - start)) && own.contains(&start))
        });
        let singular: u64 = machine.cpu.pool().install(|| singular.sum());
        let mut count: [Digest; 1] = [bytemuck::cast(singular)];
        machine.comm.all_reduce(call, &mut count)?;
        if let (singular @ 1.., 0) = (bytemuck::cast::<_, u64>(count), machine.comm.rank()) {
            let all = rows.div_ceil(size);
            warn(format!(
                "{singular} of {all} diagonal blocks are singular; block Jacobi takes their \
                 diagonals, with 1 for a zero"
            ));
        }
        Ok(blocks)
    }

    /// Fetches the other ranks' rows of the blocks that a cut runs through.
    fn complete(&mut self, layout: &Layout, call: Call) -> Result<()> {
        let (mut cut, mut row) = (Vec::new(), 0);
        for pair in layout.shards().windows(2) {
            row += pair[0].points as usize;
            if pair[0].rank != pair[1].rank && !row.is_multiple_of(self.size) {
                cut.push(row / self.size);
            }
        }
        cut.dedup();
        // Each row is 0 on all ranks but its owner, so adding up the bits gathers.
        let area = self.size * self.size;
        let mut shared = vec![Digest::default(); cut.len() * area];
        let own = || {
            let own = cut.iter().enumerate().filter(|(_, number)| self.numbers.contains(number));
            own.map(|(k, number)| (k * area, (number - self.numbers.start) * area))
        };
        for (there, here) in own() {
            shared[there..][..area]
                .copy_from_slice(bytemuck::cast_slice(&self.values[here..][..area]));
        }
        layout.runtime.machine().comm.all_reduce(call, &mut shared)?;
        for (there, here) in own() {
            self.values[here..][..area]
                .copy_from_slice(bytemuck::cast_slice(&shared[there..][..area]));
        }
        Ok(())
    }

    fn entries<T: Float>(&self) -> Entries<'_, T> {
        Entries::rows(|i, add| {
            let (start, place) = (i - i % self.size, i - self.numbers.start * self.size);
            let row = &self.values[place * self.size..][..self.size];
            (start..self.rows).zip(row).for_each(|(j, &value)| add(j, T::of(value)));
        })
    }
}

/// Inverts the first `n` rows and columns of a block whose rows are `stride` apart, by Gauss–Jordan
/// elimination with scaled pivoting. Returns false if only the diagonal could be inverted.
fn invert<T: Float>(block: &mut [f64], stride: usize, n: usize) -> bool {
    // Each row is that of the block and then that of the identity, scaled to a largest entry of 1.
    let mut rows = vec![0.0; 2 * n * n];
    for (i, row) in rows.chunks_mut(2 * n).enumerate() {
        let given = &block[i * stride..][..n];
        let largest = given.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        row.iter_mut().zip(given).for_each(|(to, value)| *to = value / largest);
        row[n + i] = 1.0 / largest;
    }
    let at = |i: usize, j: usize| 2 * n * i + j;
    let columns: Vec<_> =
        (0..n).map(|j| (0..n).fold(0.0, |most: f64, i| most.max(rows[at(i, j)].abs()))).collect();
    let mut is_regular = true;
    for j in 0..n {
        let size = |i: &usize| rows[at(*i, j)].abs();
        let best = (j..n).max_by(|a, b| size(a).total_cmp(&size(b))).expect("a row is left");
        (0..2 * n).for_each(|k| rows.swap(at(j, k), at(best, k)));
        let pivot = rows[at(j, j)];
        is_regular &= pivot.abs() > n as f64 * T::EPSILON.to_f64() * columns[j];
        (0..2 * n).for_each(|k| rows[at(j, k)] /= pivot);
        for i in (0..n).filter(|&i| i != j) {
            let factor = rows[at(i, j)];
            (0..2 * n).for_each(|k| rows[at(i, k)] -= factor * rows[at(j, k)]);
        }
    }
    is_regular &= rows.iter().all(|&value| T::of(value).is_finite());
    for (i, j) in (0..n).flat_map(|i| (0..n).map(move |j| (i, j))) {
        let entry = &mut block[i * stride + j];
        *entry = match 1.0 / *entry {
            _ if is_regular => rows[at(i, n + j)],
            _ if i != j => 0.0,
            inverse if T::of(inverse).is_finite() => inverse,
            _ => 1.0,
        };
    }
    is_regular
}
