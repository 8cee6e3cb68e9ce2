//! Finds the blocks of a banded matrix whose values it also holds elsewhere, for products on a CPU.
//!
//! A product waits for memory, so it reads such a block at its *echo*, which is still in the caches:
//! at the first block with the same bits, as constant coefficients bring, or else in the mirror image
//! of its band, as symmetry does. The values stay where they are for all other readers.

use bytemuck::cast_slice;
use kernweave_device::Float;
use kernweave_device::abi::ECHO_ROWS;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::survey::Extent;

/// Fewer bytes of values than this stay in the caches anyway.
const LEAST_BYTES: u64 = 1 << 20;

/// The length of a shard's table, or 0 if it needs none. A product looks one block ahead.
pub(super) fn table_len<T>(extent: &Extent) -> u64 {
    let bands = extent.offsets.as_ref().map_or(0, Vec::len) as u64;
    let is_large = extent.rows * bands * size_of::<T>() as u64 >= LEAST_BYTES;
    if is_large { (extent.rows.div_ceil(ECHO_ROWS as u64) + 1) * bands } else { 0 }
}

/// A shard's values.
pub(super) struct Bands<'a, T> {
    pub values: &'a [T],
    pub stride: usize,
    pub rows: usize,
    pub offsets: &'a [i64],
}

impl<T: Float> Bands<'_, T> {
    /// For each whole block of rows and in that for each band, the distance to its echo, or 0.
    pub fn echoes(&self) -> Vec<i32> {
        let blocks = 0..self.rows / ECHO_ROWS * self.offsets.len();
        let hash = |block| xxh3_64(self.bytes_at(self.place(block)));
        let hashes: Vec<u64> = blocks.clone().into_par_iter().map(hash).collect();
        let mut seen = FxHashMap::default();
        let first_like = |(block, hash)| *seen.entry(hash).or_insert(block);
        let firsts: Vec<usize> = blocks.zip(hashes).map(first_like).collect();

        let distance = |(block, first): (usize, usize)| {
            let own = self.place(block);
            let repeated = (first != block).then(|| self.place(first));
            let candidates = repeated.into_iter().chain(self.mirror_image(block));
            let mut echoes = candidates.filter(|&place| self.bytes_at(place) == self.bytes_at(own));
            echoes.find_map(|place| i32::try_from(place as i64 - own as i64).ok()).unwrap_or(0)
        };
        firsts.into_par_iter().enumerate().map(distance).collect()
    }

    fn band_and_row(&self, block: usize) -> (usize, usize) {
        (block % self.offsets.len(), block / self.offsets.len() * ECHO_ROWS)
    }

    fn place(&self, block: usize) -> usize {
        let (band, row) = self.band_and_row(block);
        band * self.stride + row
    }

    /// Where the transpose has a block from below the diagonal. A product has passed there before.
    fn mirror_image(&self, block: usize) -> Option<usize> {
        let (band, row) = self.band_and_row(block);
        let offset = Some(self.offsets[band]).filter(|&offset| offset < 0)?;
        let upper = self.offsets.iter().position(|&other| other == -offset)?;
        Some(upper * self.stride + row.checked_add_signed(offset as isize)?)
    }

    fn bytes_at(&self, place: usize) -> &[u8] {
        cast_slice(&self.values[place..][..ECHO_ROWS])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: usize = 3 * ECHO_ROWS + 5;
    const BLOCK: i32 = ECHO_ROWS as i32;

    /// Of the bands −2, 0 and 2, whose entries are given by row and column.
    fn echoes(entry: impl Fn(i64, i64) -> f64) -> Vec<i32> {
        let offsets = [-2, 0, 2];
        let places =
            offsets.iter().flat_map(|offset| (0..ROWS as i64).map(move |i| (i, i + offset)));
        let values = Vec::from_iter(places.map(|(i, j)| entry(i, j)));
        Bands { values: &values, stride: ROWS, rows: ROWS, offsets: &offsets }.echoes()
    }

    #[test]
    fn constant_bands_are_read_at_their_first_block() {
        let expected = [0, -BLOCK, -2 * BLOCK].map(|distance| [distance; 3]);
        assert_eq!(echoes(|i, j| (j - i) as f64), expected.concat());
    }

    #[test]
    fn a_symmetric_matrix_is_read_above_its_diagonal() {
        let mirror = 2 * ROWS as i32 - 2;
        assert_eq!(echoes(|i, j| (i * j) as f64), [0, 0, 0, mirror, 0, 0, mirror, 0, 0]);
    }

    #[test]
    fn padding_is_no_echo_of_a_stored_zero() {
        let echoes = echoes(|i, j| if (i, j) == (2 * i64::from(BLOCK), i) { -0.0 } else { 0.0 });
        assert_eq!(echoes[7], 0);
        assert_eq!(echoes[4], -BLOCK - ROWS as i32);
    }
}
