//! The ways in which files are replaced and added to, so that none is lost.

pub(crate) mod atomic;
pub(crate) mod claim;
pub(crate) mod journal;
pub(crate) mod lease;
pub(crate) mod place;
pub(crate) mod stream;

use std::path::Path;

pub(crate) use self::stream::warn;
use crate::error::Error;

/// A fault of a file as a whole.
pub(crate) fn unreadable(path: &Path, cause: impl ToString) -> Error {
    Error::Read { path: path.into(), line: None, cause: cause.to_string() }
}

pub(crate) fn bad_line(path: &Path, line: u64, cause: impl ToString) -> Error {
    Error::Read { path: path.into(), line: Some(line), cause: cause.to_string() }
}

pub(crate) fn unwritable(path: &Path, cause: impl ToString) -> Error {
    Error::Write { path: path.into(), cause: cause.to_string() }
}
