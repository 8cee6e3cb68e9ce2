//! A streaming reader of Matrix Market files.

mod header;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub(super) use self::header::starts_banner;
pub(crate) use self::header::{Header, Storage, Symmetry};
use super::text::{Batch, Cursor, Text};
use super::unreadable;
use crate::error::{Error, Result};

/// A row, a column and a value, counted from 0.
pub(crate) type Entry = (u64, u64, f64);

/// A Matrix Market file whose header has been read.
pub(crate) struct Market {
    pub(crate) header: Header,
    path: PathBuf,
    /// The first pass goes on where the header ended, so that a pipe can be read too.
    unread: Mutex<Option<Text>>,
}

impl Market {
    /// Reads the header of a plain or gzipped file.
    pub(crate) fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_text(Text::open(path.as_ref())?).map_err(name_the_kind)
    }

    pub(super) fn from_text(mut text: Text) -> Result<Self> {
        let header = Header::read(&mut text)?;
        Ok(Self { header, path: text.path().into(), unread: Mutex::new(Some(text)) })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Shows `visit` the entries in the order of the file, without those that a symmetry implies.
    /// Duplicates are not summed. Each call is one pass over the file.
    pub(crate) fn for_each_batch(
        &self,
        mut visit: impl FnMut(&[Entry]) -> Result<()> + Send,
    ) -> Result<()> {
        let (header, text) = (self.header, self.entries()?);
        let mut tally = Tally { declared: header.stored, seen: 0 };
        if header.storage == Storage::Array {
            let mut places = array_places(header);
            let mut entries = Vec::new();
            text.for_each_batch(parse_value, |batch| {
                tally.count(batch)?;
                entries.clear();
                entries.extend(batch.records.iter().zip(&mut places).map(|(&v, (i, j))| (i, j, v)));
                visit(&entries)
            })?;
        } else {
            text.for_each_batch(
                #[inline(always)]
                |line| parse_entry(line, &header),
                |batch| tally.count(batch).and_then(|()| visit(batch.records)),
            )?;
        }
        tally.finish().map_err(|cause| unreadable(&self.path, cause))
    }

    /// The text from the first entry on.
    fn entries(&self) -> Result<Text> {
        if let Some(text) = self.unread.lock().expect("taking cannot panic").take() {
            return Ok(text);
        }
        let mut text = Text::open(&self.path)?;
        if Header::read(&mut text)? != self.header {
            return Err(unreadable(&self.path, "the file changed while it was being read"));
        }
        Ok(text)
    }
}

/// Says what to do with a file whose first line is wrong, if its name tells what it is.
fn name_the_kind(error: Error) -> Error {
    let Error::Read { path, line: Some(1), .. } = &error else { return error };
    let name = path.to_string_lossy().to_lowercase();
    let what_to_do = match name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().1 {
        "tar" | "tgz" | "zip" | "bz2" | "xz" | "zst" | "7z" => "unpack it, and name the .mtx file",
        "npz" | "npy" | "mat" | "h5" | "csv" | "hb" | "rb" | "rua" | "rsa" => {
            "convert it, for example with scipy.io.mmwrite"
        }
        _ => return error,
    };
    unreadable(path, format!("not a Matrix Market file, plain or gzipped; {what_to_do}"))
}

/// A line that holds one number.
pub(super) fn parse_value(line: &mut Cursor) -> Result<f64, String> {
    let value = line.value()?;
    line.end("one number a line")?;
    Ok(value)
}

#[inline(always)]
fn parse_entry(line: &mut Cursor, header: &Header) -> Result<Entry, String> {
    let (row, col) = (line.count("row index")?, line.count("column index")?);
    let (value, fields) = match header.storage {
        Storage::Pattern => (1.0, "a row and a column in a pattern"),
        _ => (line.value()?, "a row, a column and a value"),
    };
    line.end(fields)?;
    let (i, j) = (row.wrapping_sub(1), col.wrapping_sub(1));
    if i >= header.rows || j >= header.cols {
        return Err(out_of_range(row, col, header));
    }
    if header.symmetry == Symmetry::Skew && i == j && value != 0.0 {
        return Err(format!("({0}, {0}) must be 0 in a skew-symmetric matrix", i + 1));
    }
    Ok((i, j, value))
}

#[cold]
fn out_of_range(row: u64, col: u64, Header { rows, cols, .. }: &Header) -> String {
    let hint = if row.min(col) == 0 { "; indices start at 1" } else { "" };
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
            let cause = format!("more entries than declared: the size line has {}", self.declared);
            return Err(batch.fault(room as usize, cause));
        }
        self.seen += batch.records.len() as u64;
        Ok(())
    }

    fn finish(self) -> Result<(), String> {
        let Self { declared, seen } = self;
        if seen == declared {
            return Ok(());
        }
        Err(format!("the file is truncated: it declares {declared} entries and holds {seen}"))
    }
}
