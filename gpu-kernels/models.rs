//! The models of the command line.

use kernweave_device::{Float, Near, kernel};

#[inline(always)]
fn heat<T: Float, const D: usize>(u: Near<T, D>) -> T {
    u.center() + T::of(0.1) * u.laplacian()
}

#[inline(always)]
fn wave<T: Float, const D: usize>(before: T, u: Near<T, D>) -> T {
    T::of(2.0) * u.center() - before + T::of(0.25) * u.laplacian()
}

#[inline(always)]
fn upwind<T: Float, const D: usize>(u: Near<T, D>) -> T {
    let mut slope = u.along(0, -1) - u.center();
    for axis in 1..D {
        slope += u.along(axis, -1) - u.center();
    }
    slope
}

#[kernel]
pub fn heat_1d<T: Float>(u: Near<T, 1>) -> T {
    heat(u)
}

#[kernel]
pub fn heat_2d<T: Float>(u: Near<T, 2>) -> T {
    heat(u)
}

#[kernel]
pub fn heat_3d<T: Float>(u: Near<T, 3>) -> T {
    heat(u)
}

/// The next values take the place of those from the step before.
#[kernel]
pub fn wave_1d<T: Float>(before: &mut T, u: Near<T, 1>) {
    *before = wave(*before, u);
}

#[kernel]
pub fn wave_2d<T: Float>(before: &mut T, u: Near<T, 2>) {
    *before = wave(*before, u);
}

#[kernel]
pub fn wave_3d<T: Float>(before: &mut T, u: Near<T, 3>) {
    *before = wave(*before, u);
}

#[kernel]
pub fn upwind_1d<T: Float>(u: Near<T, 1>) -> T {
    upwind(u)
}

#[kernel]
pub fn upwind_2d<T: Float>(u: Near<T, 2>) -> T {
    upwind(u)
}

#[kernel]
pub fn upwind_3d<T: Float>(u: Near<T, 3>) -> T {
    upwind(u)
}
