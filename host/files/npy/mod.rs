//! Reads a region of a `.npy` file, in either memory order and byte order, in bounded memory.

mod header;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

#[cfg(feature = "cli")]
pub(crate) use self::header::MAGIC;
pub(crate) use self::header::{Header, head, tuple};
use super::array::{CHUNK, Dtype, Element, Region};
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

    /// Fails unless the array holds numbers and has this shape, apart from leading axes of length 1.
    pub(crate) fn check(&self, shape: &[u64]) -> Result<()> {
        let (found, needed) = (significant(self.shape()), significant(shape));
        if found != needed {
            let (found, needed) = (tuple(self.shape()), tuple(needed));
            let cause = format!("the array has the shape {found}, but {needed} is needed");
            return Err(unreadable(&self.path, cause));
        } else if self.header.is_text() {
            return Err(unreadable(&self.path, "the array holds text, not numbers"));
        }
        Ok(())
    }

    /// Fills `out` with `region` in C order, converted to `T`. The array must have the region's
    /// shape, apart from leading axes of length 1.
    pub(crate) fn read<T: Element>(&mut self, region: &Region, out: &mut [T]) -> Result<()> {
        let Header { dtype, big_endian, fortran_order, .. } = self.header;
        self.check(&region.shape)?;
        region.assert_fits(&region.shape, out.len());
        let stored = if fortran_order { region.transposed() } else { *region };
        let [planes, rows, cols] = region.extent.map(|len| len as usize);
        // Where in `out` the stored value number `n` belongs.
        let slot = |n: usize| match fortran_order {
            true => (n % planes * rows + n / planes % rows) * cols + n / planes / rows,
            false => n,
        };
        let fail = |error| unreadable(&self.path, error);
        self.file.seek(SeekFrom::Start(self.offset)).map_err(fail)?;
        let (mut buffer, mut position, mut done) = (vec![0; CHUNK], 0, 0);
        for (first, len) in stored.runs(CHUNK / dtype.size) {
            let (offset, bytes) = (first * dtype.size as u64, &mut buffer[..len * dtype.size]);
            self.file.seek_relative((offset - position) as i64).map_err(fail)?;
            self.file.read_exact(bytes).map_err(fail)?;
            note_progress();
            position = offset + bytes.len() as u64;
            if dtype == T::DTYPE && !big_endian && !fortran_order {
                bytemuck::cast_slice_mut(&mut out[done..][..len]).copy_from_slice(bytes);
            } else {
                for (n, item) in (done..).map(slot).zip(bytes.chunks_exact(dtype.size)) {
                    let Some(value) = convert(dtype, big_endian, item) else {
                        let place = self.place(region.index(n as u64));
                        let cause = format!("the value at {place} does not fit into {}", T::DTYPE);
                        return Err(unreadable(&self.path, cause));
                    };
                    out[n] = value;
                }
            }
            done += len;
        }
        Ok(())
    }

    /// The same, but refuses a NaN or an infinity in the region.
    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn read_finite<T: Element>(&mut self, region: &Region, out: &mut [T]) -> Result<()> {
        self.read(region, out)?;
        let Some(n) = out.iter().position(|value| !value.to_float().is_finite()) else {
            return Ok(());
        };
        let (place, value) = (self.place(region.index(n as u64)), out[n].to_float());
        Err(unreadable(&self.path, format!("the value at {place} is not finite: {value}")))
    }

    /// An index as it would be written in NumPy.
    fn place(&self, index: [u64; 3]) -> String {
        format!("{:?}", &index[3 - self.shape().len().min(3)..])
    }
}

/// A shape without its leading axes of length 1.
fn significant(shape: &[u64]) -> &[u64] {
    &shape[shape.iter().take_while(|&&len| len == 1).count()..]
}

/// One stored number as a `T`, if it fits.
#[inline]
pub(super) fn convert<T: Element>(dtype: Dtype, big_endian: bool, item: &[u8]) -> Option<T> {
    let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
    let bits = if big_endian { item.iter().fold(0, push) } else { item.iter().rfold(0, push) };
    let unused = 64 - 8 * dtype.size;
    match (dtype.kind, dtype.size) {
        (b'f', 4) => T::from_float(f32::from_bits(bits as u32).into()),
        (b'f', _) => T::from_float(f64::from_bits(bits)),
        (b'i', _) => T::from_integer(((bits << unused) as i64 >> unused).into()),
        _ => T::from_integer(bits.into()),
    }
}
