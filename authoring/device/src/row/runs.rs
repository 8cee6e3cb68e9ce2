//! The product of many consecutive rows on a CPU.

use super::{Format, Gather, MAX_BANDS, Row, is_padding};
use crate::Float;
use crate::abi::{Arg, Words, prefetch};

/// The rows in a block of a band, which may be read at a twin with the same values. Prefetches reach
/// as far ahead.
pub const TWIN_ROWS: usize = 256;

/// Where a band finds what it needs for a run of rows.
#[derive(Clone, Copy)]
struct Band<T> {
    values: *const T,
    /// The values of [`TWIN_ROWS`] rows later.
    ahead: *const T,
    xs: *const T,
}

/// Runs the kernel `row.dot(x)` on `count` rows, as loops that a CPU can vectorise.
///
/// # Safety
///
/// `words` must hold a `Row`, a `Gather` and the result's address, valid for those rows.
#[inline(always)]
pub unsafe fn dot_rows<T: Float>(mut words: Words, count: usize) {
    /// The most bands that one loop takes.
    const TOGETHER: usize = 8;
    // SAFETY: the caller's promise. Each band is read only as far as its columns are consecutive.
    unsafe {
        let (mut a, x) = (Row::<T>::hold(&mut words), Gather::<T>::hold(&mut words));
        let mut y = core::slice::from_raw_parts_mut(words.word() as *mut T, count);
        if a.format != Format::Banded as u64 {
            return (0..count).for_each(|i| y[i] = Row::value(&mut a, i).dot(x));
        }
        while !y.is_empty() {
            let mut bands = [Band { values: a.values, ahead: a.values, xs: x.own }; MAX_BANDS];
            let row = a.row as usize;
            let (mut used, mut run) = (0, y.len());
            if !a.starts.is_null() {
                run = run.min(TWIN_ROWS - row % TWIN_ROWS);
            }
            for band in 0..a.band_count {
                let (xs, rows) = a.stretch(band, x);
                if let Some(xs) = xs {
                    let [values, ahead] = [row, row + TWIN_ROWS].map(|row| a.twin(band, row));
                    bands[used] = Band { values, ahead, xs };
                    used += 1;
                }
                run = run.min(rows);
            }
            let (sums, rest) = y.split_at_mut(run);
            sums.fill(T::ZERO);
            for some in bands[..used].chunks(TOGETHER) {
                match some.len() {
                    1 => add_bands::<T, 1>(sums, some),
                    2 => add_bands::<T, 2>(sums, some),
                    3 => add_bands::<T, 3>(sums, some),
                    4 => add_bands::<T, 4>(sums, some),
                    5 => add_bands::<T, 5>(sums, some),
                    6 => add_bands::<T, 6>(sums, some),
                    7 => add_bands::<T, 7>(sums, some),
                    _ => add_bands::<T, TOGETHER>(sums, some),
                }
            }
            (a.row, y) = (a.row + run as u32, rest);
        }
    }
}

/// Adds the products of `N` bands.
#[inline(always)]
unsafe fn add_bands<T: Float, const N: usize>(sums: &mut [T], bands: &[Band<T>]) {
    /// The rows between two rounds of prefetches.
    const BLOCK: usize = 32;
    let bands = *bands.first_chunk::<N>().expect("the caller counted them");
    for (first, block) in (0..).step_by(BLOCK).zip(sums.chunks_mut(BLOCK)) {
        // The last band meets x first.
        for line in 0..BLOCK * size_of::<T>() / 64 {
            let row = first + line * 64 / size_of::<T>();
            bands.iter().for_each(|band| prefetch(band.ahead.wrapping_add(row)));
            prefetch(bands[N - 1].xs.wrapping_add(row + TWIN_ROWS));
        }
        for (i, total) in (first..).zip(block) {
            let mut sum = *total;
            for Band { values, xs, .. } in bands {
                // SAFETY: the caller gives as many of both as there are sums.
                let (value, x) = unsafe { (values.add(i).read(), xs.add(i).read()) };
                sum = if is_padding(value) { sum } else { sum + value * x };
            }
            *total = sum;
        }
    }
}

impl<T: Float> Row<T> {
    /// Where a band's values are best read, from a row up to the end of its block. That block is at
    /// most one past the shard's last.
    #[inline(always)]
    unsafe fn twin(&self, band: usize, row: usize) -> *const T {
        let own = self.values.wrapping_add(band * self.stride + row);
        if self.starts.is_null() {
            return own;
        }
        // SAFETY: the table goes one block past the rows.
        let distance = unsafe { self.starts.add(row / TWIN_ROWS * self.band_count + band).read() };
        own.wrapping_offset(distance.cast_signed() as isize)
    }

    /// Where a band finds x in this row, unless it has only padding there, and for how many rows
    /// that goes on consecutively.
    #[inline(always)]
    fn stretch(&self, band: usize, x: Gather<T>) -> (Option<*const T>, usize) {
        let word = self.bands[band];
        let near = self.row.wrapping_add(word as u32);
        let far = near.wrapping_add((word >> 32) as u32);
        let outside = near.wrapping_neg();
        let (first, rows) = if near < self.rows {
            (Some(x.own.wrapping_add(near as usize)), self.rows - near)
        } else if !x.has_ghosts {
            (None, outside)
        } else if (self.rows..=self.last).contains(&far) {
            (Some(x.ghosts.wrapping_add(far as usize)), outside.min(self.last - far + 1))
        } else {
            (None, outside.min(self.rows.wrapping_sub(far)))
        };
        (first, rows.max(1) as usize)
    }
}
