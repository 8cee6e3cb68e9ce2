//! Reads a region of a `.npy` file, in either memory order and byte order, in bounded memory.

mod header;
#[cfg(test)]
mod tests;
mod values;

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

#[cfg(feature = "cli")]
pub(crate) use self::header::MAGIC;
pub(crate) use self::header::{Header, head, tuple};
pub(crate) use self::values::Fault;
use super::array::{CHUNK, Region};
use super::item::Item;
use crate::backend::comm::note_progress;
use crate::backend::disk::unreadable;
use crate::error::Result;

/// An array on disk whose header has been read.
pub(crate) struct Npy {
    path: PathBuf,
    /// Buffered, so that short runs close to each other cost one system call.
    file: BufReader<File>,
    pub(super) header: Header,
    /// Where the first value lies in the file.
    offset: u64,
}

impl Npy {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let len = std::fs::metadata(path).map_err(|error| unreadable(path, error))?.len();
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        let mut file = BufReader::new(file);
        let header = Header::read(&mut file, len).map_err(|cause| unreadable(path, cause))?;
        Ok(Self { path: path.into(), file, offset: header.raw.len() as u64, header })
    }

    pub(crate) fn shape(&self) -> &[u64] {
        &self.header.shape
    }

    /// The bytes to read at a time. In Fortran order, each slab of planes is scattered over the
    /// whole file, so there should be few slabs.
    pub(crate) fn good_piece(&self) -> usize {
        if self.header.fortran_order { 256 << 20 } else { 4 << 20 }
    }

    /// Fails unless the array can be read as an `item` at each point of `grid`. Leading axes of
    /// length 1 do not count.
    pub(crate) fn check(&self, item: &Item, grid: &[u64]) -> Result<()> {
        let (dtype, needed) = (self.header.dtype, item.array_shape(grid));
        let cause = if significant(self.shape()) != significant(&needed) {
            let (found, needed) = (tuple(self.shape()), tuple(significant(&needed)));
            format!("the array has the shape {found}, but {needed} is needed")
        } else if !dtype.converts_to(item.dtype) {
            format!("the array holds {dtype}, which cannot be read as {}", item.dtype)
        } else {
            return Ok(());
        };
        Err(unreadable(&self.path, cause))
    }

    /// Fills `out` with the items of `region` in C order, if the array passes [`check`](Self::check).
    pub(crate) fn read(&mut self, item: &Item, region: &Region, out: &mut [u8]) -> Result<()> {
        self.check(item, &region.shape)?;
        let Self { path, file, header, offset } = self;
        let fail = |error| unreadable(path, error);
        file.seek(SeekFrom::Start(*offset)).map_err(fail)?;
        let mut position = 0;
        let fetch = |offset: u64, bytes: &mut [u8]| {
            file.seek_relative((offset - position) as i64).map_err(fail)?;
            position = offset + bytes.len() as u64;
            bytes.chunks_mut(CHUNK).try_for_each(|chunk| {
                note_progress();
                file.read_exact(chunk).map_err(fail)
            })
        };
        header.read_items(item, region, out, fetch).map_err(|fault| match fault {
            Fault::Source(error) => error,
            Fault::Misfit(_, index) => {
                unreadable(path, format!("the value at {index:?} does not fit into {}", item.dtype))
            }
        })
    }

    /// The same for single numbers, but refuses a NaN or an infinity in the region.
    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn read_finite<T: kernweave_device::Number>(
        &mut self,
        region: &Region,
        out: &mut [T],
    ) -> Result<()> {
        let item = Item::of::<T>();
        self.read(&item, region, bytemuck::cast_slice_mut(out))?;
        let decode = |bytes| super::item::Dtype::of::<T>().decode(bytes, false);
        let values = out.iter().map(|value| decode(bytemuck::bytes_of(value)).to_float());
        let Some((n, value)) = values.enumerate().find(|(_, value)| !value.is_finite()) else {
            return Ok(());
        };
        let index = self.header.index(&item, region, n);
        Err(unreadable(&self.path, format!("the value at {index:?} is not finite: {value}")))
    }
}

/// A shape without its leading axes of length 1.
fn significant(shape: &[u64]) -> &[u64] {
    &shape[shape.iter().take_while(|&&len| len == 1).count()..]
}
