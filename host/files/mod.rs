//! File formats, and fields in files. A format knows nothing of devices: its reader takes the range
//! or the region that the caller wants.

pub(crate) mod array;
pub(crate) mod checkpoint;
pub(crate) mod fields;
pub(crate) mod frame;
pub(crate) mod gmsh;
pub(crate) mod input;
pub(crate) mod item;
pub(crate) mod market;
pub(crate) mod matrix;
pub(crate) mod npy;
#[cfg(feature = "pictures")]
pub(crate) mod picture;
mod pvd;
#[cfg(test)]
pub(crate) mod samples;
mod scipy;
pub(crate) mod text;
mod vti;
mod vtk;
mod vtu;

use std::path::Path;

use crate::error::Error;

/// The error for something that is asked of a file and that it cannot do.
fn refusal(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("{}: {cause}", path.display()))
}

/// Whether the name of `path` ends in `.extension`, in any letter case.
pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
