//! Array files in which each value has a fixed place, so that many processes can fill one.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::array::byte_len;
use super::item::{Dtype, Item};
use super::npy;

/// The bytes of a line such as `-1.2345678901234567e-308`. Seventeen digits identify any f64.
pub(super) const LINE: usize = 25;

/// All of a file but the values of its arrays.
#[derive(Serialize, Deserialize)]
pub(super) struct Frame {
    /// What precedes each array.
    pub(super) heads: Vec<Vec<u8>>,
    /// What follows the last.
    pub(super) tail: Vec<u8>,
}

impl Frame {
    pub(super) fn npy(item: &Item, grid: &[u64]) -> Result<Self, String> {
        byte_len(grid, item.size()).ok_or("the array is too large")?;
        Ok(Self { heads: vec![npy::head(item.dtype, &item.array_shape(grid))], tail: Vec::new() })
    }

    /// A Matrix Market array of one column, whose values are [`lines`].
    pub(super) fn market(item: &Item, grid: &[u64]) -> Result<Self, String> {
        let shape = item.array_shape(grid);
        let ([rows], b'f') = (&shape[..], item.dtype.kind) else {
            return Err(".mtx is for vectors of floats; use .npy or .vti".into());
        };
        byte_len(grid, LINE).ok_or("the array is too large")?;
        let head = format!("%%MatrixMarket matrix array real general\n{rows} 1\n");
        Ok(Self { heads: vec![head.into()], tail: Vec::new() })
    }
}

/// The numbers in `bytes` as text, each in a [`LINE`].
pub(super) fn lines(dtype: Dtype, bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len() / dtype.size * LINE);
    for number in bytes.chunks_exact(dtype.size) {
        let value = dtype.decode(number, false).to_float();
        writeln!(text, "{value:>24.16e}").expect("a Vec takes any bytes");
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::files::samples::seeded;

    #[test]
    fn an_npy_file_has_the_bytes_that_numpy_writes() {
        let frame = Frame::npy(&Item::of::<i32>(), &[2, 3]).unwrap();
        let values = bytemuck::cast_slice(&[0_i32, 1, 2, 3, 4, 5]);
        let file = [&frame.heads[0], values, &frame.tail].concat();
        assert_eq!(file, include_bytes!("npy/c_i32.npy"));
    }

    #[test]
    fn what_a_format_cannot_hold_is_refused() {
        let item = Item::of::<f64>();
        assert!(Frame::market(&item, &[2, 2]).err().unwrap().contains("vectors"));
        assert!(Frame::npy(&item, &[1 << 40, 1 << 40]).err().unwrap().contains("too large"));
    }

    proptest! {
        #![proptest_config(seeded(12))]

        #[test]
        fn lines_have_one_length_and_read_back_to_the_same_bits(bits in prop::collection::vec(any::<u64>(), 6000)) {
            let mut x = vec![-0.0, 5e-324, -f64::MIN_POSITIVE, f64::MIN, 0.1];
            x.extend(bits.into_iter().map(f64::from_bits).filter(|value| value.is_finite()));
            let text = lines(Dtype::of::<f64>(), bytemuck::cast_slice(&x));
            let back = text.chunks(LINE).map(|line| str::from_utf8(line).unwrap().trim().parse::<f64>());
            prop_assert!(back.map(|back| back.unwrap().to_bits()).eq(x.iter().map(|x| x.to_bits())));
        }
    }
}
