//! The forms in which a program gives the entries of a matrix.

use std::fmt::Display;
use std::ops::Range;
use std::panic::Location;

use kernweave_device::Float;

use super::assemble::Shape;
use super::mail::Mail;
use super::overlap::{Overlap, Visit};
use super::source::RowSource;
use super::triplets::{Builder, LocalRows};
use crate::backend::comm::Call;
use crate::error::{Error, Result};

/// The entries for a [`Matrix`](crate::Matrix), in one of several forms.
///
/// Indices are global. In every form the entries of a row may come in any order, those in the same
/// place are added up in the order given, and a zero is stored like any other value.
///
/// A rank gives all entries of [its own rows](crate::Layout::own_range). An entry for another rank's row
/// is not sent there: it is dropped if that rank gave it too, with the same value and at least as
/// often, and is an error otherwise. So all ranks may give the whole matrix, or a layer of overlap.
/// For ranks that each give their own elements, see [`sent_to_owners`](Self::sent_to_owners).
pub struct Entries<'a, T> {
    open: Open<'a, T>,
    base: u64,
    are_sent: bool,
}

type Source<'a> = Box<dyn RowSource + 'a>;
type Open<'a, T> = Box<dyn FnOnce(Wanted, &mut Sink) -> Result<Given<'a, T>> + 'a>;

/// Entries whose duplicates are not summed yet.
enum Given<'a, T> {
    /// This rank's own, unless they are sent. The sink has seen these and all others.
    Triplets(Builder),
    /// The sink has seen none of them.
    Rows(Unsorted<'a, T>),
}

/// What a rank needs of a matrix of `n` rows whose indices count from `base`.
#[derive(Clone)]
struct Wanted {
    n: u64,
    columns: u64,
    own: Range<u64>,
    base: u64,
}

/// What takes note of the entries in the rows of any rank.
enum Sink<'s, 'a> {
    Overlap(&'s mut Overlap<'a>),
    Mail(&'s mut Mail<'a>),
}

impl<'a, T: Float> Entries<'a, T> {
    /// Triplets of a row, a column and a value.
    pub fn triplets(triplets: impl IntoIterator<Item = (usize, usize, T)> + 'a) -> Self {
        Self::opened_by(move |Wanted { n, columns, own, base }, sink| {
            let mut builder = LocalRows::builder(own);
            for (i, j, value) in triplets {
                let [row, column] = [i, j].map(|index| (index as u64).wrapping_sub(base));
                let refuse = |why| Err(Error::Input(format!("the matrix entry ({i}, {j}) {why}")));
                if row >= n || column >= columns {
                    let last = if row >= n { n } else { columns } as i64 + base as i64 - 1;
                    return refuse(format!("is outside the indices {base} to {last}"));
                }
                if !value.is_finite() {
                    return refuse(format!("is not finite ({value})"));
                }
                match sink {
                    Sink::Mail(mail) => mail.add(row, column, value.to_f64()),
                    Sink::Overlap(overlap) => {
                        builder.push(row, column, value.to_f64());
                        overlap.add(row, column, value.to_f64());
                    }
                }
            }
            Ok(Given::Triplets(builder))
        })
    }

    /// Compressed sparse rows with any integer types, read where they are. The arrays hold either
    /// the whole matrix or [this rank's rows](crate::Layout::own_range) alone: `starts` has an item for
    /// each of those rows, and one more.
    pub fn csr<S, C>(starts: &'a [S], columns: &'a [C], values: &'a [T]) -> Self
    where
        S: Copy + Sync + Display + TryInto<u64>,
        C: Copy + Sync + Display + TryInto<u64>,
    {
        Self::opened_by(move |wanted, _| {
            let rows = wanted.rows_of(starts.len(), 1, "the CSR starts")?;
            let first = rows.start;
            let base = wanted.base;
            if index(starts[0], base) != 0 {
                let cause = format!("the CSR starts begin at {}, not at {base}", starts[0]);
                return Err(Error::Input(cause + "; for indices from 1, use `one_based`"));
            }
            let span = move |row: u64| {
                let start = |row: u64| index(starts[(row - first) as usize], base) as usize;
                start(row)..start(row + 1)
            };
            for row in rows.clone() {
                let (Range { start, end }, len) = (span(row), columns.len().min(values.len()));
                if start > end || end > len {
                    let [start, end] = [0, 1].map(|k| starts[(row - first) as usize + k]);
                    return Err(Error::Input(format!(
                        "the CSR starts put row {} from {start} to {end}, but they must ascend from \
                         {base} within the {} columns and {} values",
                        row + base,
                        columns.len(),
                        values.len()
                    )));
                }
                if let Some(column) =
                    columns[start..end].iter().find(|&&j| index(j, base) >= wanted.columns)
                {
                    let (row, last) = (row + base, (wanted.columns + base) as i64 - 1);
                    return Err(Error::Input(format!(
                        "the matrix entry ({row}, {column}) is outside the indices {base} to {last}"
                    )));
                }
            }
            Ok(unsorted(rows, move |row, entries| {
                entries.extend(span(row).map(|at| (index(columns[at], base), values[at])));
            }))
        })
    }

    /// Rows that are computed: `row(i, add)` calls `add(column, value)` for each entry of row `i`.
    /// A rank asks for its own rows alone, from several threads and more than once, so `row` must
    /// give the same entries each time. Nothing but the matrix is stored.
    pub fn rows(row: impl Fn(usize, &mut dyn FnMut(usize, T)) + Sync + 'a) -> Self {
        Self::opened_by(move |Wanted { own, base, .. }, _| {
            Ok(unsorted(own, move |i, entries| {
                row((i + base) as usize, &mut |j, value| entries.push((index(j, base), value)));
            }))
        })
    }

    /// Diagonals, each as its offset (column minus row) and a value for each row, of the whole
    /// matrix or of [this rank](crate::Layout::own_range). Values that fall outside the matrix are ignored.
    pub fn bands(bands: &'a [(isize, &'a [T])]) -> Self {
        Self::opened_by(move |wanted, _| {
            let rows_of = |band: &(isize, &[T])| wanted.rows_of(band.1.len(), 0, "each band");
            let spans = bands.iter().map(rows_of).collect::<Result<Vec<_>>>()?;
            let rows = spans.iter().max_by_key(|rows| rows.end - rows.start).cloned();
            Ok(unsorted(rows.unwrap_or(wanted.own), move |row, entries| {
                for (&(offset, values), rows) in bands.iter().zip(&spans) {
                    let column = row.checked_add_signed(offset as i64);
                    if let Some(column) =
                        column.filter(|&j| j < wanted.columns && rows.contains(&row))
                    {
                        entries.push((column, values[(row - rows.start) as usize]));
                    }
                }
            }))
        })
    }

    /// Says that all indices count from 1, as in Fortran: rows, columns and CSR starts.
    #[must_use]
    pub fn one_based(self) -> Self {
        Self { base: 1, ..self }
    }

    /// Says that the matrix is the sum of what all ranks give, for any rows. Each entry is sent to
    /// the rank that owns its row. Those in one place are added from the smallest magnitude up, so
    /// neither their order nor who gave them matters.
    #[must_use]
    pub fn sent_to_owners(self) -> Self {
        Self { are_sent: true, ..self }
    }

    /// The entries that `make` gives for the numbers of rows and columns, and this rank's rows.
    #[cfg(feature = "sprs")]
    pub(crate) fn deferred(make: impl FnOnce([u64; 2], Range<u64>) -> Result<Self> + 'a) -> Self {
        Self::opened_by(|wanted, sink| {
            (make([wanted.n, wanted.columns], wanted.own.clone())?.open)(wanted, sink)
        })
    }

    fn opened_by(open: impl FnOnce(Wanted, &mut Sink) -> Result<Given<'a, T>> + 'a) -> Self {
        Self { open: Box::new(open), base: 0, are_sent: false }
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    /// This rank's rows. All ranks call it together, and get the same error if any has one.
    #[track_caller]
    pub(super) fn open(self, Shape { rows: layout, columns }: &Shape) -> Result<Source<'a>> {
        let name = if self.are_sent { "sending entries" } else { "the entries of a matrix" };
        let (call, comm) = (Call::new(name, Location::caller()), &layout.runtime.machine().comm);
        let (own, n, columns) =
            (layout.own_rows(), layout.points() as u64, columns.points() as u64);
        let wanted = Wanted { n, columns, own: own.clone(), base: self.base };
        if self.are_sent {
            let mut mail = Mail::new(layout);
            let given = comm.agree(call, (self.open)(wanted, &mut Sink::Mail(&mut mail)))?;
            if let Given::Rows(source) = given {
                source
                    .for_each_entry(source.rows.clone(), &mut |i, j, value| mail.add(i, j, value));
            }
            return Ok(Box::new(mail.summed(call)?));
        }
        let mut overlap = Overlap::new(layout, call, self.base);
        let given = comm.agree(call, (self.open)(wanted, &mut Sink::Overlap(&mut overlap)))?;
        if let Given::Rows(source) = &given {
            for others in [source.rows.start..own.start, own.end..source.rows.end] {
                source.for_each_entry(others, &mut |i, j, value| overlap.add(i, j, value));
            }
        }
        if !overlap.exists()? {
            return comm.agree(call, given.summed()).map(|(source, _)| source);
        }
        let findings = match &given {
            Given::Triplets(builder) => overlap.compare(|visit| builder.for_each_entry(visit))?,
            Given::Rows(source) => {
                source.for_each_entry(own.clone(), &mut |i, j, value| overlap.add(i, j, value));
                overlap.compare(|visit| source.for_each_entry(own, visit))?
            }
        };
        let (source, had_duplicates) = comm.agree(call, given.summed())?;
        findings.judge(layout, call, had_duplicates).map(|()| source)
    }
}

impl<'a, T: Float> Given<'a, T> {
    /// The rows, and whether they were triplets with duplicates.
    fn summed(self) -> Result<(Source<'a>, bool)> {
        match self {
            Self::Rows(source) => Ok((Box::new(source), false)),
            Self::Triplets(builder) => {
                let given = builder.entries();
                let rows = builder.finish()?;
                let had_duplicates = rows.entries() < given;
                Ok((Box::new(rows), had_duplicates))
            }
        }
    }
}

impl Wanted {
    /// The rows of an array that has an item for each row and `extra` more.
    fn rows_of(&self, len: usize, extra: u64, what: &str) -> Result<Range<u64>> {
        let (all, own) = (self.n + extra, self.own.end - self.own.start + extra);
        match len as u64 {
            len if len == all => Ok(0..self.n),
            len if len == own => Ok(self.own.clone()),
            _ if all == own => {
                Err(Error::Input(format!("{what} must have {all} items, not {len}")))
            }
            _ => Err(Error::Input(format!(
                "{what} must have {all} items for the whole matrix or {own} for this rank's rows, \
                 not {len}"
            ))),
        }
    }
}

/// An index counted from 0. One below the base becomes larger than any that is valid.
#[inline]
fn index(given: impl TryInto<u64>, base: u64) -> u64 {
    given.try_into().map_or(u64::MAX, |given| given.wrapping_sub(base))
}

/// Rows from a function that appends a row's entries in any order.
struct Unsorted<'a, T> {
    /// Those that were given, which include this rank's own.
    rows: Range<u64>,
    append: Box<Append<'a, T>>,
}

type Append<'a, T> = dyn Fn(u64, &mut Vec<(u64, T)>) + Sync + 'a;

fn unsorted<'a, T>(
    rows: Range<u64>,
    append: impl Fn(u64, &mut Vec<(u64, T)>) + Sync + 'a,
) -> Given<'a, T> {
    Given::Rows(Unsorted { rows, append: Box::new(append) })
}

impl<T: Float> Unsorted<'_, T> {
    fn for_each_entry(&self, rows: Range<u64>, visit: &mut Visit) {
        let mut entries = Vec::new();
        for row in rows {
            (self.append)(row, &mut entries);
            entries.drain(..).for_each(|(column, value)| visit(row, column, value.to_f64()));
        }
    }
}

impl<T: Float> RowSource for Unsorted<'_, T> {
    fn for_each_row(&self, rows: Range<u64>, visit: &mut dyn FnMut(&[u64], &[f64])) {
        let (mut entries, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows {
            (self.append)(row, &mut entries);
            entries.sort_by_key(|&(column, _)| column);
            columns.clear();
            values.clear();
            for (column, value) in entries.drain(..) {
                match values.last_mut() {
                    Some(sum) if columns.last() == Some(&column) => *sum += value.to_f64(),
                    _ => {
                        columns.push(column);
                        values.push(value.to_f64());
                    }
                }
            }
            visit(&columns, &values);
        }
    }
}
