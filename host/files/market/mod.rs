//! A streaming reader of Matrix Market files.

mod amgx;
mod header;
#[cfg(all(test, feature = "cli"))]
mod tests;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use self::amgx::Appendix;
#[cfg(feature = "cli")]
pub(crate) use self::header::starts_banner;
pub(crate) use self::header::{Header, Storage, Symmetry};
use super::text::{Batch, Cursor, Text};
use crate::backend::disk::unreadable;
use crate::error::Result;

/// A row, a column and a value, counted from 0.
pub(crate) type Entry = (u64, u64, f64);

/// A Matrix Market file whose header has been read.
pub(crate) struct Market {
    pub(crate) header: Header,
    path: PathBuf,
    /// The entries are read from where the header ended, so that a pipe can be read too.
    unread: Mutex<Option<Text>>,
}

impl Market {
    /// Reads the header of a plain or gzipped file.
    pub(crate) fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let expected = "a matrix must be Matrix Market text, plain or gzipped, or a file from \
                        `scipy.sparse.save_npz`";
        Self::from_text(Text::open(path, &format!("{expected}{}", remedy(path)))?)
    }

    pub(crate) fn from_text(mut text: Text) -> Result<Self> {
        let header = Header::read(&mut text)?;
        Ok(Self { header, path: text.path().into(), unread: Mutex::new(Some(text)) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    #[cfg(feature = "cli")]
    pub(crate) fn has_rhs(&self) -> bool {
        self.header.amgx.has_rhs
    }

    /// Shows `visit` the entries in the order of the file, without those that a symmetry implies.
    /// Duplicates are not summed. Returns the part `rows` of the right-hand side, if there is one.
    ///
    /// # Panics
    /// If it is called twice.
    pub(crate) fn read(
        &self,
        rows: Range<u64>,
        mut visit: impl FnMut(&[Entry]) -> Result<()> + Send,
    ) -> Result<Option<Vec<f64>>> {
        let text = self.unread.lock().expect("taking cannot panic").take();
        let text = text.expect("a file is read once");
        let header = self.header;
        let mut tally = Tally { declared: header.stored, seen: 0 };
        let mut appendix = Appendix::new(header.amgx, header.rows, rows);
        let mut entries = Vec::new();
        if header.storage == Storage::Array {
            let mut places = array_places(header);
            text.for_each_batch(parse_value, |batch| {
                tally.count(batch)?;
                entries.clear();
                entries.extend(batch.records.iter().zip(&mut places).map(|(&v, (i, j))| (i, j, v)));
                visit(&entries)
            })?;
        } else if header.amgx.vectors() > 0 {
            let parse = |line: &mut Cursor| match line.has_one_word() {
                true => parse_value(line).map(Line::Value),
                false => parse_entry(line, &header).map(Line::Entry),
            };
            text.for_each_batch(parse, |batch| {
                entries.clear();
                for (record, line) in batch.records.iter().enumerate() {
                    match (line, tally.seen + entries.len() as u64 == tally.declared) {
                        (&Line::Entry(entry), false) => entries.push(entry),
                        (&Line::Value(value), true) => appendix.push(value),
                        (Line::Entry(_), true) => return Err(batch.fault(record, tally.surplus())),
                        (Line::Value(_), false) => {
                            let cause = format!(
                                "a lone value comes before all {} entries have",
                                tally.declared
                            );
                            return Err(batch.fault(record, cause));
                        }
                    }
                }
                tally.seen += entries.len() as u64;
                visit(&entries)
            })?;
        } else {
            text.for_each_batch(
                #[inline(always)]
                |line| parse_entry(line, &header),
                |batch| tally.count(batch).and_then(|()| visit(batch.records)),
            )?;
        }
        tally.finish().and(appendix.finish()).map_err(|cause| unreadable(&self.path, cause))
    }
}

/// A line of a file that has vectors after its entries.
enum Line {
    Entry(Entry),
    Value(f64),
}

/// What to do with a file that is no Matrix Market, if its name tells what it is.
fn remedy(path: &Path) -> &'static str {
    let name = path.to_string_lossy().to_lowercase();
    match name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().1 {
        "tar" | "tgz" | "zip" | "bz2" | "xz" | "zst" | "7z" => {
            "; unpack it, and name the .mtx file"
        }
        "npy" | "mat" | "h5" | "csv" | "hb" | "rb" | "rua" | "rsa" => {
            "; convert it, for example with scipy.io.mmwrite"
        }
        _ => "",
    }
}

/// A line that holds one number.
fn parse_value(line: &mut Cursor) -> Result<f64, String> {
    let value = line.value()?;
    line.end("one number a line")?;
    Ok(value)
}

#[inline(always)]
fn parse_entry(line: &mut Cursor, header: &Header) -> Result<Entry, String> {
    let base = u64::from(!header.amgx.counts_from_zero);
    let row = line.count("row index")?;
    let col = if header.storage == Storage::Indexed { base } else { line.count("column index")? };
    let (value, fields) = match header.storage {
        Storage::Pattern => (1.0, "a row and a column in a pattern"),
        Storage::Indexed => (line.value()?, "a row and a value in a vector"),
        _ => (line.value()?, "a row, a column and a value"),
    };
    line.end(fields)?;
    let (i, j) = (row.wrapping_sub(base), col.wrapping_sub(base));
    if i >= header.rows || j >= header.cols {
        return Err(out_of_range(row, col, header));
    }
    if header.symmetry == Symmetry::Skew && i == j && value != 0.0 {
        return Err(format!("({row}, {row}) must be 0 in a skew-symmetric matrix"));
    }
    Ok((i, j, value))
}

#[cold]
fn out_of_range(row: u64, col: u64, Header { rows, cols, amgx, .. }: &Header) -> String {
    let hint =
        if row.min(col) == 0 && !amgx.counts_from_zero { "; indices start at 1" } else { "" };
    format!("index out of range: ({row}, {col}) in a {rows} x {cols} matrix{hint}")
}

/// The row and column of each value of an array: by columns, and only the lower triangle where
/// there is a symmetry.
fn array_places(header: Header) -> impl Iterator<Item = (u64, u64)> {
    (0..header.cols).flat_map(move |col| {
        let first = match header.symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric => col,
            Symmetry::Skew => col + 1,
        };
        (first..header.rows).map(move |row| (row, col))
    })
}

/// Holds a file to the number of entries that it declares.
struct Tally {
    declared: u64,
    seen: u64,
}

impl Tally {
    fn count<T>(&mut self, batch: &Batch<T>) -> Result<()> {
        let room = self.declared - self.seen;
        if batch.records.len() as u64 > room {
            return Err(batch.fault(room as usize, self.surplus()));
        }
        self.seen += batch.records.len() as u64;
        Ok(())
    }

    fn surplus(&self) -> String {
        format!("more entries than declared: the size line has {}", self.declared)
    }

    fn finish(self) -> Result<(), String> {
        let Self { declared, seen } = self;
        if seen == declared {
            return Ok(());
        }
        Err(format!("the file is truncated: it declares {declared} entries and holds {seen}"))
    }
}
