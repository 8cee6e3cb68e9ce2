//! Entries in any order, sorted into compressed rows.
//!
//! Entries are dealt to panels of consecutive rows as they arrive. A panel is small enough to be
//! sorted in cache and in its own memory, panels are sorted in parallel, and one that gets no entry
//! does not exist, so that time and memory follow the entries and not the number of rows.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::source::{RowSource, VisitFilled};
use crate::backend::comm::note_progress;
use crate::backend::disk::unreadable;
use crate::error::{Error, Result};
use crate::files::market::Symmetry;
use crate::files::matrix::{MAX_COLUMNS, MatrixFile};

/// The sort key of an entry is its row within the panel, above this many bits of column, above one
/// bit that says whether it is the mirror image of the entry that was given.
const COLUMN_BITS: u32 = MAX_COLUMNS.ilog2();
const PANEL_ROWS: u64 = 1 << 13;
/// Up to this length a row is sorted in quadratic time.
const SHORT_ROW: usize = 16;

/// One range of the rows of a matrix, at 16 bytes an entry and 16 for a row that has any.
pub(crate) struct LocalRows {
    range: Range<u64>,
    /// In ascending order.
    panels: Vec<Panel>,
}

/// Some rows of a file's matrix, and of its right-hand side if it has one.
pub(crate) struct System {
    pub(crate) rows: LocalRows,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only a solve takes it"))]
    pub(crate) rhs: Option<Vec<f64>>,
}

/// Compressed rows, of which the empty ones are left out.
struct Panel {
    /// The index of each row, and where its entries end. Never empty.
    rows: Vec<(u64, usize)>,
    columns: Vec<u64>,
    values: Vec<f64>,
}

/// Collects the entries of a [`LocalRows`].
pub(crate) struct Builder {
    range: Range<u64>,
    /// By `row / PANEL_ROWS`.
    piles: FxHashMap<u64, Pile>,
    kept: u64,
    /// The first entry whose column is past the limit.
    too_wide: Option<(u64, u64)>,
}

/// The entries of one panel, in the order of their arrival.
#[derive(Default)]
struct Pile {
    keys: Vec<u64>,
    values: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Place {
    row: u64,
    column: u64,
    is_mirrored: bool,
}

impl Place {
    fn given(row: u64, column: u64) -> Self {
        Self { row, column, is_mirrored: false }
    }
}

/// A place whose entries cannot be added up.
struct Clash {
    row: u64,
    column: u64,
    /// Whether it was given and mirrored too. Otherwise the sum is not finite.
    is_in_both_triangles: bool,
}

impl LocalRows {
    pub(crate) fn builder(range: Range<u64>) -> Builder {
        Builder { range, piles: FxHashMap::default(), kept: 0, too_wide: None }
    }

    pub(super) fn entries(&self) -> u64 {
        self.panels.iter().map(|panel| panel.values.len() as u64).sum()
    }

    #[cfg(test)]
    pub(crate) fn read(file: &MatrixFile, range: Range<u64>) -> Result<Self> {
        Self::read_at_most(file, range, u64::MAX).map(|system| system.rows)
    }

    /// Checks the whole file, and keeps the rows in `range` unless they have over `most` entries.
    pub(crate) fn read_at_most(file: &MatrixFile, range: Range<u64>, most: u64) -> Result<System> {
        let mut builder = Self::builder(range.clone());
        let mut mirrored = Vec::new();
        let rhs = file.read(range, |entries| {
            let given = entries.iter().map(|&(i, j, value)| (Place::given(i, j), value));
            if file.symmetry == Symmetry::General {
                builder.extend(given);
            } else {
                let sign = if file.symmetry == Symmetry::Skew { -1.0 } else { 1.0 };
                for (place @ Place { row, column, .. }, value) in given {
                    mirrored.push((place, value));
                    if row != column {
                        let image = Place { row: column, column: row, is_mirrored: true };
                        mirrored.push((image, sign * value));
                    }
                }
                builder.extend(mirrored.drain(..));
            }
            if builder.kept > most {
                return Err(Error::Memory(format!(
                    "{}: this rank's rows have more than the {most} entries that its share of the \
                     host's memory can hold; spread the job over more nodes",
                    file.path().display()
                )));
            }
            Ok(())
        })?;
        let cause = |Clash { row, column, is_in_both_triangles }| {
            let [i, j] = [row + 1, column + 1];
            if !is_in_both_triangles {
                return format!("the sum of the entries at ({i}, {j}) overflows");
            }
            format!(
                "the banner declares a symmetry, but both triangles are given, as ({i}, {j}) and \
                 ({j}, {i}) are; change its last word to `general`, or keep one triangle"
            )
        };
        let rows = builder.sort().map_err(|clash| unreadable(file.path(), cause(clash)))?;
        Ok(System { rows, rhs })
    }
}

impl RowSource for LocalRows {
    fn for_each_row(&self, rows: Range<u64>, visit: &mut dyn FnMut(&[u64], &[f64])) {
        let mut next = rows.start;
        self.for_each_filled_row(rows.clone(), &mut |row, columns, values| {
            (next..row).for_each(|_| visit(&[], &[]));
            visit(columns, values);
            next = row + 1;
        });
        (next..rows.end).for_each(|_| visit(&[], &[]));
    }

    fn for_each_filled_row(&self, rows: Range<u64>, visit: &mut VisitFilled) {
        let held = &self.range;
        let inside = held.start <= rows.start && rows.end <= held.end;
        assert!(inside || rows.is_empty(), "rows {rows:?} are not among {held:?}");
        let before = |panel: &Panel| panel.rows[0].0 / PANEL_ROWS < rows.start / PANEL_ROWS;
        for panel in &self.panels[self.panels.partition_point(before)..] {
            let first = panel.rows.partition_point(|&(row, _)| row < rows.start);
            let mut start = first.checked_sub(1).map_or(0, |previous| panel.rows[previous].1);
            for &(row, end) in &panel.rows[first..] {
                if row >= rows.end {
                    return;
                }
                visit(row, &panel.columns[start..end], &panel.values[start..end]);
                start = end;
            }
        }
    }
}

impl Builder {
    /// Adds `value` to an entry, or drops it if its row is outside the range.
    #[inline]
    pub(crate) fn push(&mut self, row: u64, column: u64, value: f64) {
        if column >= MAX_COLUMNS {
            self.too_wide.get_or_insert((row, column));
        } else if self.range.contains(&row) {
            self.piles.entry(row / PANEL_ROWS).or_default().push(Place::given(row, column), value);
            self.kept += 1;
        }
    }

    /// The same for many entries within the limit of columns, which often share a panel.
    fn extend(&mut self, entries: impl Iterator<Item = (Place, f64)>) {
        let (range, mut kept) = (self.range.clone(), 0);
        let mut entries = entries.filter(|(place, _)| range.contains(&place.row)).peekable();
        while let Some((first, _)) = entries.peek() {
            let panel = first.row / PANEL_ROWS;
            // In an ordered file a new pile grows about as large as those before it.
            let piles = self.piles.len().max(1);
            let new = || Pile::with_room((self.kept as usize / piles * 9 / 8).min(1 << 19));
            let pile = self.piles.entry(panel).or_insert_with(new);
            let is_in_panel = |(place, _): &(Place, f64)| place.row / PANEL_ROWS == panel;
            while let Some((place, value)) = entries.next_if(is_in_panel) {
                pile.push(place, value);
                kept += 1;
            }
        }
        self.kept += kept;
    }

    /// The number of entries so far, duplicates included.
    pub(super) fn entries(&self) -> u64 {
        self.kept
    }

    /// Shows `visit` the entries so far, those of each row in the order of their arrival.
    pub(super) fn for_each_entry(&self, mut visit: impl FnMut(u64, u64, f64)) {
        for (panel, pile) in &self.piles {
            for (key, &value) in pile.keys.iter().zip(&pile.values) {
                let place = key >> 1;
                visit(panel * PANEL_ROWS + (place >> COLUMN_BITS), place % MAX_COLUMNS, value);
            }
        }
    }

    /// Sorts the entries. Duplicates are summed in the order in which they came, so a row has the
    /// same bits whatever the range. An entry that is not finite is an error.
    pub(crate) fn finish(self) -> Result<LocalRows> {
        let refuse = |(i, j), why| Error::Input(format!("the matrix entry ({i}, {j}) {why}"));
        if let Some(place) = self.too_wide {
            return Err(refuse(place, "is beyond the limit of 2^50 columns"));
        }
        let why = "is not finite, or its duplicates overflow";
        self.sort().map_err(|clash| refuse((clash.row, clash.column), why))
    }

    /// Fails with the first clash.
    fn sort(self) -> Result<LocalRows, Clash> {
        let mut piles = Vec::from_iter(self.piles);
        piles.sort_unstable_by_key(|&(panel, _)| panel);
        let panels: Vec<_> = piles
            .into_par_iter()
            .map_init(Vec::new, |scratch, (panel, mut pile)| {
                note_progress();
                pile.sort(scratch);
                pile.compress(panel * PANEL_ROWS)
            })
            .collect();
        Ok(LocalRows { range: self.range, panels: panels.into_iter().collect::<Result<_, _>>()? })
    }
}

impl Pile {
    fn with_room(entries: usize) -> Self {
        Self { keys: Vec::with_capacity(entries), values: Vec::with_capacity(entries) }
    }

    #[inline(always)]
    fn push(&mut self, Place { row, column, is_mirrored }: Place, value: f64) {
        self.keys.push(((row % PANEL_ROWS) << COLUMN_BITS | column) << 1 | u64::from(is_mirrored));
        self.values.push(value);
    }

    /// A stable sort by key.
    fn sort(&mut self, scratch: &mut Vec<(u64, f64)>) {
        if self.keys.is_sorted() {
            return;
        }
        let row_of = |key: u64| (key >> 1 >> COLUMN_BITS) as usize;
        let entries = self.keys.iter().copied().zip(self.values.iter().copied());
        if self.keys.len() < PANEL_ROWS as usize / 16 {
            // Too few entries to pay for a counter a row.
            scratch.clear();
            scratch.extend(entries);
            return self.put_sorted(0, scratch);
        }
        let mut next = vec![0; PANEL_ROWS as usize];
        self.keys.iter().for_each(|&key| next[row_of(key)] += 1);
        next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
        scratch.resize(self.keys.len(), (0, 0.0));
        for (key, value) in entries {
            let slot = &mut next[row_of(key)];
            scratch[*slot] = (key, value);
            *slot += 1;
        }
        let mut start = 0;
        for end in next {
            self.put_sorted(start, &mut scratch[start..end]);
            start = end;
        }
    }

    /// Writes `entries` in a stable order from the place `start` on.
    #[inline]
    fn put_sorted(&mut self, start: usize, entries: &mut [(u64, f64)]) {
        let (keys, values) = (&mut self.keys[start..], &mut self.values[start..]);
        if !entries.is_sorted_by_key(|entry| entry.0) {
            if entries.len() <= SHORT_ROW {
                // Counting the keys that go before each has no branch to mispredict.
                for (at, &(key, value)) in entries.iter().enumerate() {
                    let is_before = |(n, other): (usize, &(u64, f64))| {
                        usize::from((other.0 < key) | (other.0 == key) & (n < at))
                    };
                    let place: usize = entries.iter().enumerate().map(is_before).sum();
                    (keys[place], values[place]) = (key, value);
                }
                return;
            }
            entries.sort_by_key(|entry| entry.0);
        }
        for ((key, value), sorted) in keys.iter_mut().zip(values).zip(entries) {
            (*key, *value) = *sorted;
        }
    }

    /// Sums the duplicates of a sorted pile and turns its keys into columns, in place.
    fn compress(self, first_row: u64) -> Result<Panel, Clash> {
        let Self { mut keys, mut values } = self;
        let mut rows = Vec::new();
        let (mut read, mut kept) = (0, 0);
        while let Some(place) = keys.get(read).map(|key| key >> 1) {
            let mut sum = -0.0;
            // A zero adds nothing, so a triangle may be written out as zeros.
            let mut triangles = 0;
            while keys.get(read).is_some_and(|key| key >> 1 == place) {
                sum += values[read];
                triangles |= u8::from(values[read] != 0.0) << (keys[read] & 1);
                read += 1;
            }
            let row = first_row + (place >> COLUMN_BITS);
            let column = place % MAX_COLUMNS;
            let is_in_both_triangles = triangles == 0b11;
            if is_in_both_triangles || !sum.is_finite() {
                return Err(Clash { row, column, is_in_both_triangles });
            }
            (keys[kept], values[kept]) = (column, sum);
            kept += 1;
            if keys.get(read).is_none_or(|next| next >> 1 >> COLUMN_BITS != place >> COLUMN_BITS) {
                rows.push((row, kept));
            }
        }
        Ok(Panel {
            rows: fitted(rows, kept),
            columns: fitted(keys, kept),
            values: fitted(values, kept),
        })
    }
}

/// At most `len` items, and no spare capacity.
fn fitted<T>(mut items: Vec<T>, len: usize) -> Vec<T> {
    items.truncate(len);
    items.shrink_to_fit();
    items
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::{file, seeded};
    use crate::numerics::sparse::source::collect_rows;

    fn build(range: Range<u64>, entries: &[(u64, u64, f64)]) -> Result<LocalRows> {
        let mut builder = LocalRows::builder(range);
        entries.iter().for_each(|&(row, column, value)| builder.push(row, column, value));
        builder.finish()
    }

    #[test]
    fn empty_rows_are_visited_and_stored_zeros_are_kept() {
        let rows = build(1..5, &[(3, 7, 0.0), (0, 0, 1.0), (3, 2, 4.0), (5, 0, 1.0)]).unwrap();
        assert_eq!(collect_rows(&rows, 1..5), [vec![], vec![], vec![(2, 4.0), (7, 0.0)], vec![]]);
    }

    #[test]
    fn entries_that_cannot_be_stored_are_named() {
        let message = |entries| build(0..9, entries).err().unwrap().to_string();
        assert!(message(&[(4, 1, f64::NAN)]).contains("(4, 1) is not finite"));
        assert!(message(&[(4, MAX_COLUMNS, 1.0)]).contains("2^50 columns"));
    }

    #[test]
    fn a_sum_that_overflows_is_named_as_the_file_names_it() {
        let text = "%%MatrixMarket matrix coordinate real general\n2 2 2\n2 1 1e308\n2 1 1e308\n";
        let path = file(".mtx", text);
        let market = MatrixFile::open(&path).unwrap();
        let error = LocalRows::read(&market, 0..2).err().unwrap();
        assert!(error.to_string().contains("(2, 1) overflows"));
    }

    #[test]
    fn reading_stops_at_the_entries_that_memory_can_hold() {
        let path = file(".mtx", "%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4\n");
        let read =
            |rows, most| LocalRows::read_at_most(&MatrixFile::open(&path).unwrap(), rows, most);
        assert!(read(0..1, 2).is_ok() && matches!(read(0..2, 3), Err(Error::Memory(_))));
    }

    /// Entries that crowd round the edge of a panel, with a few far from it.
    fn entries() -> impl Strategy<Value = Vec<(u64, u64, f64)>> {
        let row = prop_oneof![20 => PANEL_ROWS - 30..PANEL_ROWS + 30, 1 => 0..4 * PANEL_ROWS];
        let column = prop_oneof![20 => 0..20u64, 1 => Just(MAX_COLUMNS - 1)];
        prop::collection::vec((row, column, -1e3..1e3), 0..5000)
    }

    proptest! {
        #![proptest_config(seeded(40))]

        #[test]
        fn any_range_has_the_bits_of_summing_in_input_order(
            entries in entries(),
            start in 0..PANEL_ROWS,
            end in PANEL_ROWS..4 * PANEL_ROWS,
            skipped in 0.0..1.0,
        ) {
            let mut sums = vec![BTreeMap::new(); 4 * PANEL_ROWS as usize];
            for &(row, column, value) in &entries {
                *sums[row as usize].entry(column).or_insert(0.0) += value;
            }
            let from = start + (skipped * (end - start) as f64) as u64;
            let expected = sums.drain(from as usize..end as usize).map(Vec::from_iter);
            let found = collect_rows(&build(start..end, &entries).unwrap(), from..end);
            prop_assert!(found.into_iter().eq(expected));
        }
    }
}
