//! Boxes of C-ordered arrays.

// Values go to disk as they lie in memory, under headers that say "little-endian".
const _: () = assert!(cfg!(target_endian = "little"));

/// The bytes that a reader or writer converts at a time.
pub(super) const CHUNK: usize = 1 << 16;

/// A box of an array. An array of fewer than three axes has leading axes of length 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    /// Of the whole array.
    pub(crate) shape: [u64; 3],
    pub(crate) start: [u64; 3],
    pub(crate) extent: [u64; 3],
}

impl Region {
    /// From one number an axis, for up to three axes.
    pub(crate) fn new(shape: &[u64], start: &[u64], extent: &[u64]) -> Self {
        Self { shape: padded(shape, 1), start: padded(start, 0), extent: padded(extent, 1) }
    }

    pub(crate) fn whole(shape: &[u64]) -> Self {
        Self::new(shape, &[], shape)
    }

    pub(crate) fn points(&self) -> u64 {
        self.extent.iter().product()
    }

    /// The stretches of at most `most` points that are contiguous in the whole array, in ascending
    /// order: the position of the first point, and the length.
    pub(crate) fn runs(self, most: usize) -> impl Iterator<Item = (u64, usize)> {
        let [_, rows, cols] = self.shape;
        let (planes, lines, len) = match self.extent {
            _ if self.points() == 0 => (0, 0, 0),
            [_, m, n] if [m, n] == [rows, cols] => (1, 1, self.points()),
            [l, m, n] if n == cols => (l, 1, m * n),
            [l, m, n] => (l, m, n),
        };
        let [i, j, k] = self.start;
        let plane = move |i| (j..j + lines).map(move |j| (i * rows + j) * cols + k);
        (i..i + planes).flat_map(plane).flat_map(move |first| {
            let piece = move |done| (first + done, (most as u64).min(len - done) as usize);
            (0..len).step_by(most).map(piece)
        })
    }

    /// The same box of the transposed array.
    pub(super) fn transposed(self) -> Self {
        let flip = |[a, b, c]: [u64; 3]| [c, b, a];
        Self { shape: flip(self.shape), start: flip(self.start), extent: flip(self.extent) }
    }

    /// The index in the whole array of the region's point number `n`.
    pub(super) fn index(&self, n: u64) -> [u64; 3] {
        let [_, rows, cols] = self.extent;
        let local = [n / cols / rows, n / cols % rows, n % cols];
        std::array::from_fn(|axis| self.start[axis] + local[axis])
    }
}

/// `numbers`, after as many times `fill` as it takes to make three.
pub(super) fn padded(numbers: &[u64], fill: u64) -> [u64; 3] {
    assert!(numbers.len() <= 3, "at most three axes");
    let mut all = [fill; 3];
    all[3 - numbers.len()..].copy_from_slice(numbers);
    all
}

/// The bytes of an array whose points take `size` each, unless no file could hold that many.
pub(super) fn byte_len(shape: &[u64], size: usize) -> Option<u64> {
    // Empty axes count as 1 in the test, so that no product of some of the axes overflows later.
    let most = shape.iter().try_fold(size as u64, |bytes, &len| bytes.checked_mul(len.max(1)))?;
    (most < 1 << 62).then_some(if shape.contains(&0) { 0 } else { most })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::{cut_shapes, octants, positions, seeded};

    #[test]
    fn whole_planes_are_one_run() {
        let region = Region::new(&[9, 4, 5], &[2, 0, 0], &[3, 4, 5]);
        assert_eq!(region.runs(99).collect::<Vec<_>>(), [(40, 60)]);
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn runs_list_the_points_of_a_region_in_order((shape, cut) in cut_shapes(), most in 1..9usize) {
            for region in octants(shape, cut) {
                let points = region.runs(most).flat_map(|(first, len)| first..first + len as u64);
                prop_assert_eq!(points.map(|n| n as f64).collect::<Vec<_>>(), positions(&region));
            }
        }
    }
}
