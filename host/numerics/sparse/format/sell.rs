//! Sliced ELL: a warp's rows side by side, padded to the longest of them.

use kernweave_device::Float;
use kernweave_device::abi::{self, SLICE};

use super::{Arrays, CHANGED, Frame, Lengths, Places, Scheme, Slot, Visit, padding, stored};
use crate::numerics::sparse::source::RowSource;
use crate::numerics::sparse::survey::{Extent, Pattern, Piece};

const LANES: u64 = SLICE as u64;

pub(super) struct Sell;

impl<T: Float> Scheme<T> for Sell {
    fn tag(&self) -> abi::Format {
        abi::Format::Sell
    }

    fn lengths(&self, &Extent { rows, slots, .. }: &Extent) -> Lengths {
        let (starts, last_start) = (rows.div_ceil(LANES) + 1, slots / LANES);
        Lengths { values: slots, columns: slots, starts, last_start, stride: 0 }
    }

    fn lay_out(&self, frame: &Frame, piece: &Piece, source: &dyn RowSource) -> Arrays<T> {
        let (first, len) = (piece.slots.start, (piece.slots.end - piece.slots.start) as usize);
        let (mut values, mut columns) = (Vec::with_capacity(len), Vec::with_capacity(len));
        let Pattern { rows, columns: own, .. } = &frame.pattern;
        let first_row = (piece.rows.start - rows.start) as u32;
        let last = (piece.rows.end - rows.start).min(own.end - own.start).saturating_sub(1) as u32;
        let (mut row, mut slice, mut starts) = (first_row, 0, Vec::new());
        let start_at = |slot: usize| ((first + slot as u64) / LANES) as u32;
        source.for_each_row(piece.rows.clone(), &mut |row_columns, row_values| {
            let lane = row as usize % SLICE;
            if lane == 0 {
                slice = values.len();
                starts.push(start_at(slice));
            }
            while values.len() < slice + row_values.len() * SLICE {
                // Padding points at its own row, which is in cache, and never at a ghost if the shard
                // has a column.
                columns.extend((row - lane as u32..).take(SLICE).map(|row| row.min(last)));
                values.extend([padding::<T>(); SLICE]);
            }
            let slots = (slice + lane..).step_by(SLICE);
            for (slot, (&column, &value)) in slots.zip(row_columns.iter().zip(row_values)) {
                (columns[slot], values[slot]) = (frame.numbering.local(column), stored(value));
            }
            row += 1;
        });
        assert_eq!(values.len(), len, "{CHANGED}");
        starts.push(start_at(len));
        Arrays {
            values: vec![(first, values)],
            columns: vec![(first, columns)],
            starts: vec![(u64::from(first_row) / LANES, starts)],
            ..Arrays::default()
        }
    }

    fn places(&self, frame: &Frame, Piece { rows, slots, .. }: &Piece) -> Places {
        let first = frame.pattern.rows.start;
        let starts = (rows.start - first) / LANES..(rows.end - first).div_ceil(LANES) + 1;
        Places { values: vec![slots.clone()], columns: vec![slots.clone()], starts: vec![starts] }
    }

    fn walk(&self, frame: &Frame, piece: &Piece, arrays: &Arrays<T>, visit: &mut Visit<T>) {
        let (values, columns, starts) =
            (&arrays.values[0].1, &arrays.columns[0].1, &arrays.starts[0].1);
        for (i, row) in piece.rows.clone().enumerate() {
            let [start, end] = [0, 1].map(|k| (starts[i / SLICE + k] - starts[0]) as usize * SLICE);
            for slot in (start + i % SLICE..end).step_by(SLICE) {
                let (column, number) =
                    (frame.numbering.global(columns[slot]), piece.slots.start + slot as u64);
                visit(Slot { row, column, number, value: values[slot] });
            }
        }
    }
}
