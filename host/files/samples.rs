//! Files and settings that the tests of the formats share.

use std::io::Write;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tempfile::TempPath;

use super::array::Region;

/// A temporary file that holds `bytes`.
pub(crate) fn file(suffix: &str, bytes: impl AsRef<[u8]>) -> TempPath {
    let mut file = tempfile::Builder::new().suffix(suffix).tempfile().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.into_temp_path()
}

/// A file of the public matrix collection.
pub(crate) fn public_matrix(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("KERNWEAVE_MATRICES").expect("KERNWEAVE_MATRICES")).join(name)
}

/// The same `cases` random cases in every run.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// `original` with a few stretches replaced by random bytes or by words that parsers trip over.
pub(crate) fn mutated(original: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let words =
        "|\n|\r| |%|-|.|,|(|'|e|D|0|nan|1e999|99999999|1125899906842624|18446744073709551616";
    let words: Vec<Vec<u8>> = words.split('|').map(Vec::from).collect();
    let patch = prop_oneof![prop::sample::select(words), prop::collection::vec(any::<u8>(), 1..3)];
    prop::collection::vec((any::<Index>(), 0..4usize, patch), 1..4).prop_map(move |edits| {
        let mut bytes = original.clone();
        for (at, len, patch) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + len), patch);
        }
        bytes
    })
}

/// The eight regions, some perhaps empty, into which the point `cut` divides `shape`.
pub(crate) fn octants(shape: [u64; 3], cut: [u64; 3]) -> [Region; 8] {
    std::array::from_fn(|octant| {
        let upper = |axis: usize| octant >> axis & 1 == 1;
        let start = [0, 1, 2].map(|a| if upper(a) { cut[a] } else { 0 });
        let extent = [0, 1, 2].map(|a| if upper(a) { shape[a] - cut[a] } else { cut[a] });
        Region { shape, start, extent }
    })
}

/// The values in `region` of an array that holds each point's position in C order.
pub(crate) fn positions(region: &Region) -> Vec<f64> {
    let along = |axis: usize| region.start[axis]..region.start[axis] + region.extent[axis];
    let [_, rows, cols] = region.shape;
    let plane = |i| along(1).flat_map(move |j| along(2).map(move |k| (i * rows + j) * cols + k));
    along(0).flat_map(plane).map(|position| position as f64).collect()
}

/// A small shape, and a point at which to cut it.
pub(crate) fn cut_shapes() -> impl Strategy<Value = ([u64; 3], [u64; 3])> {
    [1..7u64, 1..7, 1..7].prop_flat_map(|shape| (Just(shape), shape.map(|len| 0..=len)))
}

/// A `.npy` file with the given header and data, for forms that the writers never produce.
pub(crate) fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let dict = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\0", &(dict.len() as u16).to_le_bytes()[..], dict.as_bytes(), data].concat()
}
