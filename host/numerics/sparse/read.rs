//! A matrix from a file, of which each rank keeps its own rows.

use std::panic::Location;
use std::path::Path;

use kernweave_device::Float;

use super::triplets::{LocalRows, System};
use super::{Format, Matrix};
use crate::api::field::{Layout, World};
use crate::backend::comm::Call;
use crate::backend::device::Device;
use crate::backend::disk::unreadable;
use crate::engine::store::Machine;
use crate::error::{Result, Site};
use crate::files::input;
use crate::files::matrix::MatrixFile;

impl<T: Float> Matrix<T> {
    /// The matrix in a Matrix Market file, plain or gzipped, or in one from SciPy's `save_npz`, on
    /// new layouts. Each rank reads the whole file and keeps its own rows. It is an error if the
    /// ranks see different contents under that name.
    #[track_caller]
    pub fn read(world: &World, path: impl AsRef<Path>, format: Format) -> Result<Self> {
        let path = path.as_ref();
        let call = Call::new("reading a matrix", Location::caller());
        let file = input::read(&world.0.machine().comm, call, path, || open(path))?;
        let (rows, columns) =
            (world.layout(file.rows as usize)?, world.layout(file.cols as usize)?);
        let source = read_own_rows(&rows, &file, call.site)?.rows;
        Self::from_source([&rows, &columns], &source, format, &[])
    }
}

fn open(path: &Path) -> Result<MatrixFile> {
    match MatrixFile::open(path)? {
        MatrixFile { rows: 0, .. } => Err(unreadable(path, "the matrix has no rows")),
        MatrixFile { cols: 0, .. } => Err(unreadable(path, "the matrix has no columns")),
        file => Ok(file),
    }
}

/// Reads the header of a file that must hold a square matrix.
#[cfg(feature = "cli")]
pub(crate) fn open_square(path: &Path) -> Result<MatrixFile> {
    match open(path)? {
        MatrixFile { rows, cols, .. } if rows != cols => {
            Err(unreadable(path, format!("the matrix is {rows} x {cols}, but it must be square")))
        }
        file => Ok(file),
    }
}

/// Reads this rank's rows of a file. All ranks call it together.
pub(crate) fn read_own_rows(layout: &Layout, file: &MatrixFile, site: Site) -> Result<System> {
    let machine = layout.runtime.machine();
    let own = layout.own_rows();
    let most = most_entries(machine);
    let read = || machine.cpu.pool().install(|| LocalRows::read_at_most(file, own, most));
    input::read(&machine.comm, Call::new("reading a matrix", site), file.path(), read)
}

/// The entries of a file that a rank may keep: 16 bytes each while it reads, and as much again for
/// sorting them or for the matrix.
pub(crate) fn most_entries(machine: &Machine) -> u64 {
    machine.cpu.identity().free_bytes / machine.comm.node_size() as u64 / 32
}
