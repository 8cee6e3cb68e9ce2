//! The first pass over a shard's rows: all that is needed to choose a format and size its arrays.

use std::ops::Range;

use kernweave_device::Float;
use kernweave_device::abi::{MAX_BANDS, SLICE};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::source::RowSource;
use crate::error::{Error, Result};

/// The rows that one thread surveys or lays out at a time: a whole number of slices.
const PIECE: u64 = 512 * SLICE as u64;

/// The sizes of some rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub rows: u64,
    pub entries: u64,
    /// The entries and the padding of sliced ELL.
    pub slots: u64,
    pub longest_row: u64,
    /// Column minus row, ascending, unless there are more than a banded matrix can have.
    pub offsets: Option<Vec<i64>>,
}

impl Default for Extent {
    fn default() -> Self {
        Self { rows: 0, entries: 0, slots: 0, longest_row: 0, offsets: Some(Vec::new()) }
    }
}

impl Extent {
    pub fn merge(mut self, other: &Self) -> Self {
        self.rows += other.rows;
        self.entries += other.entries;
        self.slots += other.slots;
        self.longest_row = self.longest_row.max(other.longest_row);
        match &other.offsets {
            Some(offsets) => self.add_offsets(offsets.iter().copied()),
            None => self.offsets = None,
        }
        self
    }

    /// `offsets` ascend.
    #[inline]
    fn add_offsets(&mut self, offsets: impl Iterator<Item = i64>) {
        let Some(known) = &mut self.offsets else { return };
        let mut at = 0;
        for offset in offsets {
            while known.get(at).is_some_and(|&known| known < offset) {
                at += 1;
            }
            if known.get(at) != Some(&offset) {
                if known.len() == MAX_BANDS || offset.abs() > i32::MAX.into() {
                    self.offsets = None;
                    return;
                }
                known.insert(at, offset);
            }
            at += 1;
        }
    }
}

/// Consecutive rows that are laid out together.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub rows: Range<u64>,
    /// Its places among the shard's entries, and among its slots of sliced ELL.
    pub entries: Range<u64>,
    pub slots: Range<u64>,
}

/// Where a shard's entries lie.
pub(super) struct Pattern {
    pub rows: Range<u64>,
    /// The shard's own.
    pub columns: Range<u64>,
    pub extent: Extent,
    pub pieces: Vec<Piece>,
    /// A hash of the places of all entries, if the host has seen them.
    pub hash: Option<u64>,
}

impl Pattern {
    /// For rows on a device, of whose slices the host knows the first entries and the widths.
    pub fn of_slices(
        [rows, columns]: [Range<u64>; 2],
        entries: u64,
        firsts: &[u32],
        widths: &[u32],
    ) -> Self {
        let (mut pieces, mut slots) = (Vec::new(), 0);
        let each = PIECE as usize / SLICE;
        for (number, widths) in widths.chunks(each).enumerate() {
            let first = rows.start + number as u64 * PIECE;
            let [from, to] = [number, number + 1]
                .map(|piece| firsts.get(piece * each).map_or(entries, |&first| first.into()));
            let before = slots;
            slots += widths.iter().map(|&width| u64::from(width) * SLICE as u64).sum::<u64>();
            pieces.push(Piece {
                rows: first..rows.end.min(first + PIECE),
                entries: from..to,
                slots: before..slots,
            });
        }
        let longest_row = widths.iter().copied().fold(0, u32::max).into();
        let extent =
            Extent { rows: rows.end - rows.start, entries, slots, longest_row, offsets: None };
        Self { rows, columns, extent, pieces, hash: None }
    }
}

/// What a pass over a shard's rows has found.
pub(super) struct Survey {
    pub pattern: Pattern,
    /// The columns outside the shard, ascending.
    pub outside: Vec<u64>,
    /// The longest run of rows that has no such column.
    pub interior: Range<u64>,
}

/// The matrix that a source's rows must fit.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub columns: u64,
    /// The number by which messages call the first row and column.
    pub base: u64,
}

/// The findings in one piece.
#[derive(Default)]
struct Findings {
    extent: Extent,
    hash: u64,
    outside: Vec<u64>,
    /// From the first row with a column outside to the last, and the longest run without between.
    boundary: Option<(Range<u64>, Range<u64>)>,
    /// The first entry that cannot be stored.
    fault: Option<(u64, u64, f64)>,
}

impl Survey {
    /// Runs on the current thread pool, and refuses entries that do not fit the bounds or `T`.
    pub fn of<T: Float>(
        source: &dyn RowSource,
        rows: Range<u64>,
        columns: Range<u64>,
        bounds: Bounds,
    ) -> Result<Self> {
        let starts: Vec<_> = rows.clone().step_by(PIECE as usize).collect();
        let piece = |start: u64| start..rows.end.min(start + PIECE);
        let find = |&start| Findings::of::<T>(source, piece(start), &columns, bounds.columns);
        let found: Vec<_> = starts.par_iter().map(find).collect();
        if let Some(fault) = found.iter().find_map(|piece| piece.fault) {
            return Err(refusal(fault, bounds));
        }

        let (mut extent, mut pieces, mut outside) = (Extent::default(), Vec::new(), Vec::new());
        let (mut hash, mut interior, mut open) = (0_u64, rows.start..rows.start, rows.start);
        for (start, found) in starts.into_iter().zip(found) {
            let before = [extent.entries, extent.slots];
            extent = extent.merge(&found.extent);
            let (entries, slots) = (before[0]..extent.entries, before[1]..extent.slots);
            pieces.push(Piece { rows: piece(start), entries, slots });
            hash = hash.wrapping_add(found.hash);
            outside.extend(found.outside);
            if let Some((span, gap)) = found.boundary {
                interior = longer(longer(interior, open..span.start), gap);
                open = span.end;
            }
        }
        outside.par_sort_unstable();
        outside.dedup();
        // Without a column of its own, even the padding of an empty row points at a ghost.
        let interior = if columns.is_empty() { 0..0 } else { longer(interior, open..rows.end) };
        Ok(Self {
            pattern: Pattern { rows, columns, extent, pieces, hash: Some(hash) },
            outside,
            interior,
        })
    }
}

impl Findings {
    fn of<T: Float>(source: &dyn RowSource, piece: Range<u64>, own: &Range<u64>, n: u64) -> Self {
        let mut found = Self::default();
        let mut widths = [0; PIECE as usize / SLICE];
        source.for_each_filled_row(piece.clone(), &mut |row, columns, values| {
            let (len, last) = (columns.len() as u64, columns[columns.len() - 1]);
            let fits = |value: f64| T::of(value).is_finite();
            if last >= n || !values.iter().all(|&value| fits(value)) {
                let mut entries = columns.iter().zip(values).map(|(&j, &value)| (row, j, value));
                found.fault = found.fault.or(entries.find(|&(_, j, value)| j >= n || !fits(value)));
                return;
            }
            if size_of::<T>() < size_of::<f64>() && values.iter().all(|&it| T::of(it) == T::ZERO) {
                // Rounding a whole row away would make the matrix singular.
                let lost = columns.iter().zip(values).find(|entry| *entry.1 != 0.0);
                found.fault = found.fault.or(lost.map(|(&j, &value)| (row, j, value)));
            }
            let width = &mut widths[(row - piece.start) as usize / SLICE];
            *width = len.max(*width);
            found.extent.entries += len;
            found.extent.add_offsets(columns.iter().map(|&column| column as i64 - row as i64));
            let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(MIXER).rotate_left(29);
            found.hash = found.hash.wrapping_add(columns.iter().copied().fold(mix(1, row), mix));
            if columns[0] < own.start || last >= own.end {
                found.outside.extend(columns.iter().filter(|column| !own.contains(column)));
                let (span, gap) = found.boundary.take().unwrap_or((row..row, row..row));
                found.boundary = Some((span.start..row + 1, longer(gap, span.end..row)));
            }
        });
        found.outside.sort_unstable();
        found.outside.dedup();
        found.outside.shrink_to_fit();
        found.extent.rows = piece.end - piece.start;
        found.extent.slots = widths.iter().sum::<u64>() * SLICE as u64;
        found.extent.longest_row = widths.into_iter().fold(0, u64::max);
        found
    }
}

/// 2^64 over the golden ratio.
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

fn longer(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    if b.end - b.start > a.end - a.start { b } else { a }
}

fn refusal((row, column, value): (u64, u64, f64), Bounds { columns, base }: Bounds) -> Error {
    let why = match value {
        _ if column >= columns => format!("lies outside a matrix of {columns} columns"),
        _ if value.is_finite() => format!("is {value:e}, which does not fit into f32; use f64"),
        _ => format!("is not finite ({value})"),
    };
    Error::Input(format!("the matrix entry ({}, {}) {why}", row + base, column.wrapping_add(base)))
}
