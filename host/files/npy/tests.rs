//! What the reader makes of NumPy's files and of broken ones.
//!
//! NumPy wrote the fixtures: `c_i32.npy` is `arange(6, dtype='<i4').reshape(2, 3)`, and
//! `fortran_big_f32.npy` is `asfortranarray(arange(60, dtype='>f4').reshape(3, 4, 5))`.

use proptest::prelude::*;

use super::*;
use crate::files::samples::{file, mutated, npy, octants, positions, seeded};

const FORTRAN: &[u8] = include_bytes!("fortran_big_f32.npy");

fn read<T: kernweave_device::Number>(bytes: &[u8], region: Region) -> Result<Vec<T>> {
    let mut values = vec![T::zeroed(); region.points() as usize];
    Npy::open(&file(".npy", bytes))?.read_finite(&region, &mut values).map(|()| values)
}

#[test]
fn any_region_of_a_big_endian_fortran_file_comes_in_c_order() {
    for region in [[1, 3, 2], [0, 0, 4], [2, 4, 5]].map(|cut| octants([3, 4, 5], cut)).concat() {
        assert_eq!(read(FORTRAN, region), Ok(positions(&region)), "{region:?}");
    }
}

#[test]
fn regions_larger_than_the_buffer_are_read_whole() {
    let shape = [3, 2, 20_000];
    let values = positions(&Region::whole(&shape));
    let bytes = npy("'<f8'", "False", "(3, 2, 20000)", bytemuck::cast_slice(&values));
    for region in octants(shape, [1, 1, 9000]) {
        assert!(read(&bytes, region) == Ok(positions(&region)), "{region:?}");
    }
}

#[test]
fn integers_of_any_width_keep_their_sign_and_all_their_bits() {
    let two = Region::whole(&[2]);
    assert_eq!(read(&npy("'|i1'", "False", "(2L,)", &[255, 7]), two), Ok(vec![-1.0, 7.0]));
    assert_eq!(read(&npy("'>u2'", "False", "(1, 2)", &[255, 0, 0, 1]), two), Ok(vec![65280, 1]));
    let big = [i64::MAX, 1].map(i64::to_le_bytes).concat();
    assert_eq!(read(&npy("'<i8'", "False", "(2,)", &big), two), Ok(vec![u64::MAX / 2, 1]));
}

#[test]
fn a_file_that_does_not_serve_gets_its_cause() {
    let with = |value: f64| [0.0, 0.0, value, 0.0].map(f64::to_le_bytes).concat();
    let faults = [
        (b"PK\x03\x04".into(), "not a .npy file"),
        (FORTRAN[..40].into(), "cut short"),
        (FORTRAN[..200].into(), "truncated"),
        (FORTRAN.repeat(2), "more than one array"),
        (FORTRAN.into(), "the shape (3, 4, 5), but (2, 2) is needed"),
        (npy("'<c16'", "False", "(2, 2)", &[0; 64]), "\"<c16\" is not supported"),
        (npy("[('a', '<f8')]", "False", "(2, 2)", &[0; 32]), "holds structs of 8 bytes"),
        (npy("[('a', '>f8')]", "False", "(2, 2)", &[0; 32]), "must be little-endian"),
        (npy("[('a', '|O')]", "False", "(2, 2)", &[0; 32]), "is not supported"),
        (npy("'<U1'", "False", "(2, 2)", &[0; 16]), "holds text"),
        (npy("'<f8'", "False", "(9999999999, 9999999999, 0)", &[]), "too large"),
        (npy("'<f8'", "False", "(2, 2)", &with(f64::NAN)), "[1, 0] is not finite: NaN"),
        (npy("'<f8'", "True", "(2, 2)", &with(1e39)), "[0, 1] does not fit into f32"),
    ];
    for (bytes, why) in faults {
        let message = read::<f32>(&bytes, Region::whole(&[2, 2])).unwrap_err().to_string();
        assert!(message.contains(why), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_mutated_file_is_refused_or_gives_finite_values(bytes in mutated(FORTRAN.into())) {
        match read::<f64>(&bytes, Region::whole(&[3, 4, 5])) {
            Ok(values) => prop_assert!(values.iter().all(|value| value.is_finite())),
            Err(error) => prop_assert_eq!(error.exit_code(), 2),
        }
    }
}
