//! Compressed sparse rows.

use kernweave_device::{Float, abi};

use super::{Arrays, CHANGED, Frame, Lengths, Places, Scheme, Slot, Visit, stored};
use crate::engine::store::LongRow;
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::survey::{Extent, Piece};

pub(super) struct Csr;

impl<T: Float> Scheme<T> for Csr {
    fn tag(&self) -> abi::Format {
        abi::Format::Csr
    }

    fn lengths(&self, &Extent { rows, entries, .. }: &Extent) -> Lengths {
        let (values, columns, last_start) = (entries, entries, entries);
        Lengths { values, columns, starts: rows + 1, last_start, stride: 0 }
    }

    fn lay_out(&self, frame: &Frame, piece: &Piece, source: &dyn RowSource) -> Arrays<T> {
        let (first, len) =
            (piece.entries.start, (piece.entries.end - piece.entries.start) as usize);
        let (mut values, mut columns) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let mut starts = vec![first as u32];
        source.for_each_row(piece.rows.clone(), &mut |row_columns, row_values| {
            columns.extend(row_columns.iter().map(|&column| frame.numbering.local(column)));
            values.extend(row_values.iter().map(|&value| stored::<T>(value)));
            starts.push(first as u32 + columns.len() as u32);
        });
        assert_eq!(columns.len(), len, "{CHANGED}");
        Arrays {
            long_rows: LongRow::among(&starts, |entry| columns[(entry - starts[0]) as usize]),
            values: vec![(first, values)],
            columns: vec![(first, columns)],
            starts: vec![(piece.rows.start - frame.pattern.rows.start, starts)],
        }
    }

    fn places(&self, frame: &Frame, Piece { rows, entries, .. }: &Piece) -> Places {
        let first = frame.pattern.rows.start;
        let starts = rows.start - first..rows.end - first + 1;
        Places {
            values: vec![entries.clone()],
            columns: vec![entries.clone()],
            starts: vec![starts],
        }
    }

    fn walk(&self, frame: &Frame, piece: &Piece, arrays: &Arrays<T>, visit: &mut Visit<T>) {
        let mut entries =
            arrays.columns[0].1.iter().zip(&arrays.values[0].1).zip(piece.entries.start..);
        for (row, span) in piece.rows.clone().zip(arrays.starts[0].1.windows(2)) {
            for ((&column, &value), number) in entries.by_ref().take((span[1] - span[0]) as usize) {
                visit(Slot { row, column: frame.numbering.global(column), number, value });
            }
        }
    }
}
