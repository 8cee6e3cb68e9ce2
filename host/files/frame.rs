//! Array files in which each value has a fixed place, so that many processes can fill one.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::array::{Element, byte_len};
use super::{has_extension, npy, vti};
use crate::backend::disk::unwritable;
use crate::error::{Error, Result};

/// The bytes of a line such as `-1.2345678901234567e-308`. Seventeen digits identify any f64.
pub(crate) const LINE: usize = 25;

/// The kinds of array file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Format {
    Npy,
    Vti,
    /// A Matrix Market array of one column, whose values are [`lines`].
    Market,
}

impl Format {
    /// The format that the name of a file asks for.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let known = [("npy", Self::Npy), ("vti", Self::Vti), ("mtx", Self::Market)];
        let found = known.into_iter().find(|(extension, _)| has_extension(path, extension));
        found.map(|(_, format)| format)
    }
}

/// All of an array file but the values, which lie between its head and its tail.
#[derive(Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(crate) format: Format,
    pub(crate) head: Vec<u8>,
    pub(crate) tail: Vec<u8>,
}

impl Frame {
    /// Only `.vti` stores the `name`.
    pub(crate) fn new<T: Element>(path: &Path, name: &str, shape: &[u64]) -> Result<Self> {
        let refuse = |cause: String| Error::Input(format!("{}: {cause}", path.display()));
        let unknown = || refuse("the name must end in .npy, .vti, .png or .mtx".into());
        let (format, dtype) = (Format::of(path).ok_or_else(unknown)?, T::DTYPE);
        let size = if format == Format::Market { LINE } else { dtype.size };
        let bytes =
            byte_len(shape, size).ok_or_else(|| unwritable(path, "the array is too large"))?;
        let head = match (format, shape) {
            (Format::Npy, _) => npy::head(dtype, shape),
            (Format::Vti, _) => vti::head(name, dtype, shape, bytes).map_err(refuse)?,
            (Format::Market, [rows]) if dtype.kind == b'f' => {
                format!("%%MatrixMarket matrix array real general\n{rows} 1\n").into()
            }
            (Format::Market, _) => {
                return Err(refuse(".mtx is for vectors of floats; use .npy or .vti".into()));
            }
        };
        let tail = if format == Format::Vti { vti::TAIL } else { &[] };
        Ok(Self { format, head, tail: tail.into() })
    }
}

/// The values as text, each in a [`LINE`].
pub(crate) fn lines<T: Element>(values: &[T]) -> Vec<u8> {
    let mut text = Vec::with_capacity(values.len() * LINE);
    for value in values {
        writeln!(text, "{:>24.16e}", value.to_float()).expect("a Vec takes any bytes");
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
        let frame = Frame::new::<i32>(Path::new("u.npy"), "u", &[2, 3]).unwrap();
        let values = bytemuck::cast_slice(&[0_i32, 1, 2, 3, 4, 5]);
        assert_eq!([&frame.head, values, &frame.tail].concat(), include_bytes!("npy/c_i32.npy"));
    }

    #[test]
    fn a_vti_file_has_its_last_axis_as_x_and_counts_its_bytes() {
        let frame = Frame::new::<f32>(Path::new("u.VTI"), "u", &[2, 3]).unwrap();
        let text = String::from_utf8_lossy(&frame.head);
        assert!(text.contains(r#"WholeExtent="0 2 0 1 0 0""#) && text.contains("Float32"));
        assert!(frame.head.ends_with(&[&b"_"[..], &24u64.to_le_bytes()].concat()));
    }

    #[test]
    fn what_a_format_cannot_hold_is_refused() {
        let message = |name, shape| Frame::new::<f64>(Path::new(name), "u", shape).err().unwrap();
        assert!(message("u.txt", &[2]).to_string().contains("must end in"));
        assert!(message("u.mtx", &[2, 2]).to_string().contains("vectors"));
        assert!(message("u.vti", &[1 << 31]).to_string().contains("points an axis"));
        assert!(message("u.npy", &[1 << 40, 1 << 40]).to_string().contains("too large"));
    }

    proptest! {
        #![proptest_config(seeded(12))]

        #[test]
        fn lines_have_one_length_and_read_back_to_the_same_bits(bits in prop::collection::vec(any::<u64>(), 6000)) {
            let mut x = vec![-0.0, 5e-324, -f64::MIN_POSITIVE, f64::MIN, 0.1];
            x.extend(bits.into_iter().map(f64::from_bits).filter(|value| value.is_finite()));
            let text = lines(&x);
            let back = text.chunks(LINE).map(|line| str::from_utf8(line).unwrap().trim().parse::<f64>());
            prop_assert!(back.map(|back| back.unwrap().to_bits()).eq(x.iter().map(|x| x.to_bits())));
        }
    }
}
