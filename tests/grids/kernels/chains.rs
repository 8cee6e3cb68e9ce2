//! Stencils of many kinds, all of which keep their values within bounds.

use kernweave_device::{Index, Inside, Near, kernel};

/// The same offset along all axes but the first, where it is reversed.
#[inline(always)]
fn diagonal<const D: usize>(steps: isize) -> [isize; D] {
    let mut offset = [steps; D];
    offset[0] = -steps;
    offset
}

/// Panics on a position outside the grid, where no kernel may run.
#[inline(always)]
fn mixed<const D: usize>(at: [i64; D], table: &[f64]) -> f64 {
    let mut sum = 0;
    for (axis, position) in at.into_iter().enumerate() {
        assert!(position >= 0);
        sum += (axis + 1) * position as usize;
    }
    table[sum % 5]
}

macro_rules! for_dimensions {
    ($($D:literal: $star:ident $skew:ident $leap:ident $gust:ident $mix:ident $flux:ident $drain:ident $pick:ident $fork:ident;)*) => {$(
        #[kernel]
        pub fn $star(u: Near<f64, $D>) -> f64 {
            u.center() + 0.1 * u.laplacian()
        }

        #[kernel]
        pub fn $skew(u: Near<f64, $D>, t: f64) -> f64 {
            0.5 * u.at(diagonal(1)) + 0.3 * u.at([1; $D]) - 0.125 * u.along(0, -1) + t
        }

        #[kernel]
        pub fn $leap(before: &mut f64, u: Near<f64, $D, 2>, speed: &f64, mask: Near<u8, $D>) {
            let far = u.along($D - 1, 2) + u.along(0, -2) + u.at(diagonal(-2));
            if mask.along($D - 1, -1) != mask.center() {
                *before = 0.25 * far * speed - 0.2 * *before;
            }
        }

        #[kernel]
        pub fn $gust(u: Near<f64, $D>, speed: &f64, at: Index<$D>, table: &[f64]) -> f64 {
            let steps = (3.0 * speed) as isize - 1;
            0.9 * u.at(diagonal(steps)) + mixed(at.0, table)
        }

        #[kernel]
        pub fn $mix(w: Near<[f32; 2], $D>, u: &f64) -> [f32; 2] {
            let [left, right] = [w.along($D - 1, -1), w.along(0, 1)];
            [0.5 * (left[1] + right[0]), 0.5 * (w.center()[1] + *u as f32)]
        }

        #[kernel]
        pub fn $flux(u: Near<f64, $D>, axis: usize) -> f64 {
            u.center() - u.along(axis, -1)
        }

        #[kernel]
        pub fn $drain(u: &mut f64, flux: Near<f64, $D>, axis: usize) {
            *u += 0.2 * (flux.along(axis, 1) - flux.center());
        }

        #[kernel]
        pub fn $pick(u: Near<f64, $D>, speed: Near<f64, $D>, mask: &u8) -> f64 {
            if *mask == 0 { u.along(0, 1) } else { speed.along(0, 1) }
        }

        #[kernel]
        pub fn $fork(u: Near<f64, $D>) -> (f64, f64) {
            (0.9 * u.along($D - 1, 1), 0.5 * u.along(0, -1))
        }
    )*};
}

for_dimensions! {
    1: star_1 skew_1 leap_1 gust_1 mix_1 flux_1 drain_1 pick_1 fork_1;
    2: star_2 skew_2 leap_2 gust_2 mix_2 flux_2 drain_2 pick_2 fork_2;
    3: star_3 skew_3 leap_3 gust_3 mix_3 flux_3 drain_3 pick_3 fork_3;
}

#[kernel]
pub fn outflow(ghost: &mut f64, u: Inside<f64, 2>, other: Inside<f64>, t: f64) {
    *ghost = 0.5 * u.at(0) + 0.1 * u.distance() as f64 * u.at(1) + 0.1 * (*ghost + other.at(0)) + t;
}

/// So many operations that memory does not matter.
#[kernel]
pub fn grind(u: Near<f64, 3>) -> f64 {
    let mut value = u.laplacian();
    for _ in 0..60 {
        value = 1.0 / (2.0 + value * value);
    }
    value
}
