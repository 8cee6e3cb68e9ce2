//! A row whose values a kernel changes.

use super::{Column, Format, Row, SLICE, is_padding};
use crate::Float;
use crate::abi::{Arg, Kind, Role, Words, load_fixed};

/// This row of a sparse matrix, whose values the kernel may change.
pub struct RowMut<T>(Row<T>);

impl<T: Float> RowMut<T> {
    /// The column of the diagonal.
    #[inline(always)]
    #[track_caller]
    pub fn diagonal(&self) -> Column {
        self.0.diagonal()
    }

    /// Calls `change` for each entry, in the order of the global columns.
    #[inline(always)]
    pub fn for_each(&mut self, mut change: impl FnMut(Column, &mut T)) {
        let (a, row) = (&self.0, self.0.row as usize);
        let is_banded = a.format == Format::Banded as u64;
        let (first, step, count) = if is_banded {
            (row, a.stride, a.band_count)
        } else if a.format == Format::Csr as u64 {
            let (start, end) = a.span(row);
            (start, 1, end - start)
        } else {
            let (start, end) = a.span(row / SLICE);
            (start * SLICE + row % SLICE, SLICE, end - start)
        };
        for k in 0..count {
            let slot = first + k * step;
            // SAFETY: the slot is this row's, which belongs to this call alone.
            unsafe {
                let place = a.values.add(slot).cast_mut();
                let before = place.read();
                if is_padding(before) {
                    continue;
                }
                let column = match is_banded {
                    true => a.column_of_band(k),
                    false => Column(load_fixed(a.columns.add(slot))),
                };
                let mut value = before;
                change(column, &mut value);
                // Adding +0 keeps an entry from turning into padding.
                if value != before {
                    place.write(value + T::ZERO);
                }
            }
        }
    }
}

// SAFETY: it writes the values of one row, and has the words of a `Row`.
unsafe impl<T: Float> Arg for RowMut<T> {
    const KIND: Kind = Kind::of::<T>(Role::RowMut);
    type Element = T;
    type Held = Row<T>;
    type Value<'a> = Self;

    #[inline(always)]
    unsafe fn hold(words: &mut Words) -> Row<T> {
        // SAFETY: the caller gives this kind's words.
        unsafe { Row::hold(words) }
    }

    #[inline(always)]
    unsafe fn value(held: &mut Row<T>, i: usize) -> Self {
        // SAFETY: the caller vouches for the row.
        Self(unsafe { Row::value(held, i) })
    }
}
