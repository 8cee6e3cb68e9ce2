//! The matrices of the `sprs` crate.

use sprs::{CsMat, CsMatViewI, SpIndex};

use crate::{Entries, Error, Float, Matrix, Result};

impl<'a, T: Float> Entries<'a, T> {
    /// A `sprs` matrix by rows or by columns, which is either the whole matrix or
    /// [this rank's rows](crate::Layout::own_range) with all columns.
    pub fn sprs<I: SpIndex, P: SpIndex>(matrix: CsMatViewI<'a, T, I, P>) -> Self {
        Self::deferred(move |[n, all_columns], own| {
            let first = match [matrix.rows(), matrix.cols()].map(|extent| extent as u64) {
                shape if shape == [n, all_columns] => 0,
                shape if shape == [own.end - own.start, all_columns] => own.start as usize,
                [rows, columns] => {
                    return Err(Error::Input(format!(
                        "the sprs matrix is {rows} x {columns}, and the layout has {n} points, {} \
                         of them on this rank, for {all_columns} columns",
                        own.end - own.start
                    )));
                }
            };
            let triplet =
                move |(value, (i, j)): (&T, (I, I))| (first + i.index(), j.index(), *value);
            Ok(Self::triplets(matrix.iter_rbr().map(triplet)))
        })
    }
}

impl<T: Float> Matrix<T> {
    /// [`to_csr`](Self::to_csr) as a `sprs` matrix, which on one rank is the whole.
    #[track_caller]
    pub fn to_sprs(&self) -> Result<CsMat<T>> {
        let rows = self.to_csr()?;
        let shape = (rows.starts.len() - 1, self.column_layout().points());
        Ok(CsMat::new(shape, rows.starts, rows.columns, rows.values))
    }
}
