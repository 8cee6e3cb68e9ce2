//! Copies between plain arrays and this rank's part of a field or a matrix.

use std::panic::Location;

use bytemuck::Pod;

use crate::engine::store::Cuboid;
use crate::{Error, Field, Float, Matrix, Result};

/// Where the rows of `piece` start in an array that holds `all` in C order.
fn row_starts(all: Cuboid, piece: Cuboid) -> impl Iterator<Item = usize> {
    let ([_, rows, row], lo) = (all.extents(), all.lo);
    piece.rows().map(move |[i, j, k]| (((i - lo[0]) * rows + j - lo[1]) * row + k - lo[2]) as usize)
}

impl<T: Pod> Field<T> {
    /// Takes the values of all points, or of [this rank's block](crate::Grid::own_block) alone, in C
    /// order. All ranks call it together.
    #[track_caller]
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        let (call, layout) =
            (self.call("copy_from_slice", Location::caller()), self.layout().clone());
        let all = match values.len() == layout.points() {
            true => Ok(layout.partition.whole()),
            false => self.block_of_len(values.len()),
        };
        self.rewrite(call, |storage| {
            let machine = layout.runtime.machine();
            let all = machine.comm.agree(call, all)?;
            storage.write(machine, &layout.partition, |piece, bytes| {
                let rows = bytemuck::cast_slice_mut(bytes).chunks_mut(piece.extents()[2] as usize);
                for (row, start) in rows.zip(row_starts(all, piece)) {
                    row.copy_from_slice(&values[start..][..row.len()]);
                }
                Ok(())
            })
        })
    }

    /// Gives the values of [this rank's block](crate::Grid::own_block) in C order, where
    /// [`to_vec`](Self::to_vec) gathers all. All ranks call it together.
    #[track_caller]
    pub fn copy_to_slice(&self, values: &mut [T]) -> Result<()> {
        let (call, layout) = (self.call("copy_to_slice", Location::caller()), self.layout());
        let (storage, machine) = (self.settled(call)?, layout.runtime.machine());
        let own = machine.comm.agree(call, self.block_of_len(values.len()))?;
        storage.read(machine, &layout.partition, &own, |piece, bytes| {
            let rows = bytemuck::cast_slice(bytes).chunks(piece.extents()[2] as usize);
            for (row, start) in rows.zip(row_starts(own, piece)) {
                values[start..][..row.len()].copy_from_slice(row);
            }
            Ok(())
        })
    }

    fn block_of_len(&self, len: usize) -> Result<Cuboid> {
        let (own, layout) = (self.layout().own_box()?, self.layout());
        if own.points() == len as u64 {
            return Ok(own);
        }
        let (rank, points, all) = (layout.world().rank(), own.points(), layout.points());
        let cause = format!("rank {rank} holds {points} of {all} points, and its slice has {len}");
        Err(Error::Input(cause))
    }
}

/// A rank's rows of a matrix as compressed sparse rows, counted from 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Csr<T> {
    /// Where each row starts in the other two, and then their length.
    pub starts: Vec<usize>,
    /// The global column of each entry, ascending within a row.
    pub columns: Vec<usize>,
    /// The value of each entry.
    pub values: Vec<T>,
}

impl<T: Float> Matrix<T> {
    /// [This rank's rows](crate::Layout::own_range). All ranks call it together.
    #[track_caller]
    pub fn to_csr(&self) -> Result<Csr<T>> {
        let own = self.layout().own_range();
        let (mut starts, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        self.for_each_entry(|row, column, value| {
            starts.resize(row - own.start + 1, columns.len());
            columns.push(column);
            values.push(value);
        })?;
        starts.resize(own.len() + 1, columns.len());
        Ok(Csr { starts, columns, values })
    }
}
