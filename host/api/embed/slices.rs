//! Copies between plain arrays and this rank's part of a field.

use std::panic::Location;

use bytemuck::Pod;

use crate::engine::store::Cuboid;
use crate::{Error, Field, Layout, Result};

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

    /// Those values in a new array.
    #[track_caller]
    pub(crate) fn own_values(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.layout().own_box()?.points() as usize];
        self.copy_to_slice(&mut values).map(|()| values)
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

impl Layout {
    /// A new field with these values on this rank's block.
    #[track_caller]
    pub(crate) fn holding<T: Pod>(&self, own: &[T]) -> Result<Field<T>> {
        let mut field = self.zeros()?;
        if self.points() > 0 {
            field.copy_from_slice(own)?;
        }
        Ok(field)
    }
}
