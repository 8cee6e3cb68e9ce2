//! Turns the values behind a `.npy` header into items in C order, wherever their bytes come from.

use super::Header;
use crate::error::Error;
use crate::files::array::{CHUNK, Region};
use crate::files::item::{Item, Numeric};

/// Why values could not be read.
pub(crate) enum Fault {
    Source(Error),
    /// A number that the wanted type cannot hold, and its index in the array.
    Misfit(Numeric, Vec<u64>),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Source(error)
    }
}

impl Header {
    /// Fills `out` with an `item` for each point of `region`. The array must have the axes of the
    /// region and then those of the item, and a type that converts to the item's.
    ///
    /// `fetch` gives the bytes at an offset among the values. It is asked in ascending order, and
    /// for each byte of the region once.
    pub(crate) fn read_items(
        &self,
        item: &Item,
        region: &Region,
        out: &mut [u8],
        mut fetch: impl FnMut(u64, &mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Fault> {
        assert_eq!(out.len() as u64, region.points() * item.size() as u64, "one item a point");
        if self.dtype == item.dtype && !self.big_endian && !self.fortran_order {
            let mut unfilled = out;
            for (first, len) in region.runs(usize::MAX) {
                let run = unfilled.split_off_mut(..len * item.size()).expect("one item a point");
                fetch(first * item.size() as u64, run)?;
            }
            return Ok(());
        }

        let (size, components) = (self.dtype.size, item.components());
        let mut buffer = Vec::new();
        // Converts `count` stored values from number `first` on. `slot` says which of `out` each is.
        let mut convert = |first: u64, count: usize, slot: &dyn Fn(usize) -> usize| {
            buffer.resize(count * size, 0);
            fetch(first * size as u64, &mut buffer)?;
            for (n, stored) in (0..).map(slot).zip(buffer.chunks_exact(size)) {
                let wanted = &mut out[n * item.dtype.size..][..item.dtype.size];
                if self.dtype == item.dtype {
                    wanted.copy_from_slice(stored);
                    if self.big_endian {
                        wanted.reverse();
                    }
                } else {
                    let number = self.dtype.decode(stored, self.big_endian);
                    let misfit = || Fault::Misfit(number, self.index(item, region, n));
                    item.dtype.encode(number, wanted).ok_or_else(misfit)?;
                }
            }
            Ok::<(), Fault>(())
        };

        if !self.fortran_order {
            let mut done = 0;
            for (first, len) in region.runs(CHUNK.div_ceil(size * components)) {
                convert(first * components as u64, len * components, &|n| done + n)?;
                done += len * components;
            }
            return Ok(());
        }
        // The last axes vary slowest, so each component is a transposed grid of its own.
        let mut order = Vec::from_iter(0..components);
        order.sort_by_cached_key(|&n| Vec::from_iter(item.index(n).into_iter().rev()));
        let [planes, rows, cols] = region.extent.map(|len| len as usize);
        let point = |n: usize| (n % planes * rows + n / planes % rows) * cols + n / planes / rows;
        let grid_points: u64 = region.shape.iter().product();
        for (grid, component) in (0..).zip(order) {
            let mut done = 0;
            for (first, len) in region.transposed().runs(CHUNK.div_ceil(size)) {
                let slot = |n| point(done + n) * components + component;
                convert(grid * grid_points + first, len, &slot)?;
                done += len;
            }
        }
        Ok(())
    }

    /// The index, as it would be written in NumPy, of the value number `n` of a region's items.
    pub(super) fn index(&self, item: &Item, region: &Region, n: usize) -> Vec<u64> {
        let point = region.index((n / item.components()) as u64);
        let index = [&point[..], &item.index(n % item.components())].concat();
        index[index.len().saturating_sub(self.shape.len())..].into()
    }
}
