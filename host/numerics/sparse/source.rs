//! Where the rows of a matrix come from, before they get a storage format and a device.

use std::ops::Range;

use rayon::prelude::*;

use crate::backend::comm::note_progress;
use crate::engine::store::Machine;

/// The visitor of a row that is named: its index, columns and values.
pub(crate) type VisitFilled<'a> = dyn FnMut(u64, &[u64], &[f64]) + 'a;

/// Rows that can be visited any number of times, from several threads, in any pieces.
pub(crate) trait RowSource: Sync {
    /// Shows `visit` the columns and values of each of `rows` in order, empty ones too. Columns
    /// are global and strictly ascending.
    ///
    /// # Panics
    /// If the source does not have all of `rows`.
    fn for_each_row(&self, rows: Range<u64>, visit: &mut dyn FnMut(&[u64], &[f64]));

    /// The same for the rows that have entries. A source of mostly empty rows skips the others at
    /// no cost.
    fn for_each_filled_row(&self, rows: Range<u64>, visit: &mut VisitFilled) {
        let mut row = rows.start;
        self.for_each_row(rows, &mut |columns, values| {
            if !columns.is_empty() {
                visit(row, columns, values);
            }
            row += 1;
        });
    }
}

/// The places of some rows' entries, each of which is 0.
pub(super) struct Zeros {
    first: u64,
    /// For each [`Self::PIECE`] rows, where each starts and the last ends, and their columns.
    pieces: Vec<(Vec<usize>, Vec<u64>)>,
}

impl Zeros {
    const PIECE: u64 = 1 << 12;

    /// `columns_of(row, columns)` appends those of a row, in any order and with any repeats.
    pub fn new(
        machine: &Machine,
        rows: Range<u64>,
        columns_of: impl Fn(u64, &mut Vec<u64>) + Sync,
    ) -> Self {
        let piece = |number: u64| {
            let first = rows.start + number * Self::PIECE;
            let (mut starts, mut all, mut columns) = (vec![0], Vec::new(), Vec::new());
            for row in first..rows.end.min(first + Self::PIECE) {
                columns_of(row, &mut columns);
                columns.sort_unstable();
                columns.dedup();
                all.append(&mut columns);
                starts.push(all.len());
            }
            note_progress();
            all.shrink_to_fit();
            (starts, all)
        };
        let numbers = (0..(rows.end - rows.start).div_ceil(Self::PIECE)).into_par_iter();
        Self {
            first: rows.start,
            pieces: machine.cpu.pool().install(|| numbers.map(piece).collect()),
        }
    }
}

impl RowSource for Zeros {
    fn for_each_row(&self, rows: Range<u64>, visit: &mut dyn FnMut(&[u64], &[f64])) {
        let mut zeros = Vec::new();
        for row in rows.map(|row| row - self.first) {
            let (starts, columns) = &self.pieces[(row / Self::PIECE) as usize];
            let [start, end] = [0, 1].map(|next| starts[(row % Self::PIECE) as usize + next]);
            zeros.resize(end - start, 0.0);
            visit(&columns[start..end], &zeros);
        }
    }
}

/// The rows as pairs of a column and a value.
#[cfg(test)]
pub(crate) fn collect_rows(source: &dyn RowSource, rows: Range<u64>) -> Vec<Vec<(u64, f64)>> {
    let mut all = Vec::new();
    source.for_each_row(rows, &mut |columns, values| {
        all.push(columns.iter().copied().zip(values.iter().copied()).collect());
    });
    all
}
