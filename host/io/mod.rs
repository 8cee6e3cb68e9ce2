//! File formats, and the ways in which files are read, replaced and added to. Nothing here knows
//! about devices: readers take the range or region that the caller wants.

pub(crate) mod array;
pub(crate) mod atomic;
pub(crate) mod checkpoint;
pub(crate) mod claim;
pub(crate) mod frame;
pub(crate) mod history;
pub(crate) mod input;
pub(crate) mod journal;
pub(crate) mod lease;
pub(crate) mod market;
pub(crate) mod matrix;
pub(crate) mod npy;
pub(crate) mod picture;
pub(crate) mod place;
#[cfg(test)]
pub(crate) mod samples;
mod scipy;
pub(crate) mod stream;
mod text;
pub(crate) mod vector;
mod vti;

use std::path::Path;

pub(crate) use self::stream::warn;
use crate::error::Error;

/// Whether the name of `path` ends in `.extension`, in any letter case.
pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// A fault of a file as a whole.
pub(crate) fn unreadable(path: &Path, cause: impl ToString) -> Error {
    Error::Read { path: path.into(), line: None, cause: cause.to_string() }
}

fn bad_line(path: &Path, line: u64, cause: impl ToString) -> Error {
    Error::Read { path: path.into(), line: Some(line), cause: cause.to_string() }
}

pub(crate) fn unwritable(path: &Path, cause: impl ToString) -> Error {
    Error::Write { path: path.into(), cause: cause.to_string() }
}
