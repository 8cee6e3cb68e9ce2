//! The transpose of a matrix, as a second matrix that follows its values.

use std::panic::Location;

use kernweave_device::Float;

use super::assemble::Structure;
use super::matrix::begin;
use super::source::Zeros;
use super::supply::Supply;
use super::{Format, Matrix};
use crate::api::field::Bound;
use crate::api::maps::{Grouped, Post, link};
use crate::engine::plan::Pass;
use crate::error::Result;

pub(super) struct Transposed<T> {
    pub matrix: Matrix<T>,
    /// From the slots of the original.
    supply: Supply,
}

impl<T: Float> Matrix<T> {
    /// Aᵀ, which is made by the first call and from then on follows every change of the values. So
    /// its products are as fast as A's, and it takes as much memory again, and 4 bytes an entry. All
    /// ranks call it together.
    #[track_caller]
    pub fn transposed(&self) -> Result<&Self> {
        if self.transposed.get().is_none() {
            let transposed = self.transpose()?;
            self.transposed.get_or_init(|| Box::new(transposed));
            self.refresh_transposed();
        }
        Ok(&self.transposed.get().expect("it has been made").matrix)
    }

    #[track_caller]
    fn transpose(&self) -> Result<Transposed<T>> {
        let (shape, call) = begin::<T>([self.column_layout(), self.layout()], Location::caller())?;
        let (machine, slots) = (self.layout().runtime.machine(), &self.structure.slots);
        let mut post = Post::new(machine);
        self.for_each_piece(
            call,
            |fetched| (fetched.local, fetched.entries),
            |(local, entries)| {
                let first = slots.partition.range_of(machine.local.start + local).start;
                for entry in entries {
                    let words = [entry.column, entry.row, link(first + entry.number, 0)];
                    post.for_shard(shape.rows.partition.shard_at(entry.column)).extend(words);
                }
            },
        )?;
        let terms = {
            let words = post.deliver(call)?;
            let terms =
                words.as_chunks().0.iter().map(|&[row, column, link]| (row, [column, link]));
            Grouped::new(shape.rows.own_rows(), terms)
        };
        let zeros = Zeros::new(machine, shape.rows.own_rows(), |row, columns| {
            columns.extend(terms.of(row).iter().map(|[column, _]| column));
        });
        let matrix = Self::holding(Structure::new(shape, call, (&zeros, 0), Format::Auto, &[])?);
        drop(zeros);
        let supply = matrix.supply_from(slots, |row, _, to| to.extend(terms.of(row)))?;
        Ok(Transposed { matrix, supply })
    }

    /// What gives its transpose, and the transpose of that, the values that it has then.
    #[track_caller]
    pub(super) fn statements_of_refresh(&self) -> Vec<Pass> {
        let Some(Transposed { matrix, supply }) = self.transposed.get().map(Box::as_ref) else {
            return Vec::new();
        };
        matrix.expect_new_values();
        let pass = supply.pass(&matrix.values, self.values.cell(), false, Location::caller());
        [pass].into_iter().chain(matrix.statements_of_refresh()).collect()
    }

    #[track_caller]
    pub(super) fn refresh_transposed(&self) {
        for pass in self.statements_of_refresh() {
            Bound::in_world(self.values.runtime()).record_pass(pass);
        }
    }
}
