//! Kernels as a user writes them.

pub mod chains;

use kernweave_device::{Index, Max, Near, kernel};

/// The offset with this number among those within a radius, and a weight that no other has.
#[inline(always)]
pub fn weighted_offset<const D: usize>(number: usize, radius: usize) -> ([isize; D], f64) {
    let (mut offset, mut rest) = ([0; D], number);
    for steps in &mut offset {
        *steps = (rest % (2 * radius + 1)) as isize - radius as isize;
        rest /= 2 * radius + 1;
    }
    (offset, ((number + 1) * 7919 % 10007) as f64)
}

/// A weighted sum of all that a `Near` shows, which is exact for small integers.
#[inline(always)]
fn all_of<const D: usize, const R: usize>(u: Near<f64, D, R>) -> f64 {
    let mut sum = 0.0;
    for number in 0..(2 * R + 1).pow(D as u32) {
        let (offset, weight) = weighted_offset(number, R);
        sum += weight * u.at(offset);
    }
    sum
}

/// A boundary's value, from the mirrored one and the position.
#[inline(always)]
pub fn tilted<const D: usize>(mirrored: f64, at: [i64; D], t: f64) -> f64 {
    let mut value = 2.0 * mirrored + t;
    for (axis, i) in at.into_iter().enumerate() {
        value += (i * (axis as i64 + 2)) as f64;
    }
    value
}

macro_rules! for_dimensions {
    ($($D:literal: $narrow:ident $wide:ident $tilt:ident;)*) => {$(
        #[kernel]
        pub fn $narrow(u: Near<f64, $D>) -> f64 {
            all_of(u)
        }

        #[kernel]
        pub fn $wide(u: Near<f64, $D, 2>, v: Near<f64, $D, 3>) -> (f64, f64) {
            (all_of(u), all_of(v))
        }

        #[kernel]
        pub fn $tilt(u: &mut f64, at: Index<$D>, t: f64) {
            *u = tilted(*u, at.0, t);
        }
    )*};
}
for_dimensions! {
    1: narrow_1 wide_1 tilt_1;
    2: narrow_2 wide_2 tilt_2;
    3: narrow_3 wide_3 tilt_3;
}

/// du/dt = −2 t u², whose solution from u(0) is 1/(1/u(0) + t²).
#[kernel]
pub fn riccati(u: &f64, t: f64) -> f64 {
    -2.0 * t * u * u
}

#[kernel]
pub fn laplacian(u: Near<f64, 2>, scale: f64) -> f64 {
    scale * u.laplacian()
}

/// du/dt = the lower neighbour.
#[kernel]
pub fn lower_neighbour(u: Near<f64, 1>) -> f64 {
    u.at([-1])
}

#[kernel]
pub fn largest(u: &f64) -> Max<f64> {
    Max(*u)
}

#[kernel]
pub fn corners(u: Near<f64, 3>) -> f64 {
    u.at([-1, -1, -1]) + 3.0 * u.at([1, 1, 1])
}
