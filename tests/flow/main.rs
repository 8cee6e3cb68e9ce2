//! Staggered grids, multigrid, line kernels, and the examples that use them.

#[path = "../common/mod.rs"]
mod common;
#[path = "../conformance/worlds.rs"]
#[allow(dead_code, unused_macros, reason = "these tests run on fewer GPU layouts")]
mod worlds;

/// Makes tests of each `fn(&World) -> Result<impl PartialEq + Debug>`: on CPUs, on a GPU, and on
/// three ranks. Each compares what it returns with the plain run.
macro_rules! on_all_layouts {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use $crate::worlds::{agree, cpus, on};

            #[test]
            fn cpu() {
                agree(cpus(), super::$check);
            }

            #[test]
            #[cfg_attr(not(gpu), ignore = "needs a GPU")]
            fn gpu() {
                agree(vec![on("gpu0"), on("gpu0,gpu0,gpu0,cpu")], super::$check);
            }

            #[test]
            #[cfg(feature = "mpi")]
            fn ranks() {
                $crate::ranks::agree(concat!(module_path!(), "::ranks"), super::$check);
            }
        }
    )*};
}

mod command;
mod examples;
mod fluids;
mod kernels;
mod lines;
mod multigrid;
mod operators;
mod problems;
#[cfg(feature = "mpi")]
mod ranks;
mod reductions;
mod staggered;

use kernweave::{Result, World};

fn cpu() -> World {
    worlds::on("cpu").build().unwrap()
}

/// Fails the test unless `misuse`, or the statements that it records, give an error with `text`.
#[track_caller]
fn assert_refused<R>(text: &str, misuse: impl FnOnce(&World) -> Result<R>) {
    let world = cpu();
    common::assert_fails(misuse(&world).and_then(|_| world.sync()), text);
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (i, (a, b)) in found.iter().zip(expected).enumerate() {
        assert!((a - b).abs() <= tolerance, "value {i} is {a}, and not {b}");
    }
}

/// A number in [0, 1) that looks random, and depends on the seed and the position alone.
fn noise<const D: usize>(seed: u64, at: [usize; D]) -> f64 {
    let mix = |word: u64| (word ^ word >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let word = at.iter().fold(mix(seed + 1), |word, &i| mix(mix(word.wrapping_add(i as u64))));
    (word >> 11) as f64 / (1_u64 << 53) as f64
}

/// All positions of a grid, in C order.
fn points<const D: usize>(shape: [usize; D]) -> impl Iterator<Item = [usize; D]> {
    let stride = move |axis: usize| shape[axis + 1..].iter().product::<usize>();
    (0..shape.iter().product())
        .map(move |n: usize| std::array::from_fn(|a| n / stride(a) % shape[a]))
}

fn replaced<const D: usize>(mut at: [usize; D], axis: usize, by: usize) -> [usize; D] {
    at[axis] = by;
    at
}
