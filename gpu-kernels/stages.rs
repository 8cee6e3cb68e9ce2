//! The stages of the time integrators.

use kernweave_device::{Float, kernel};

/// The time after a fraction of a step.
#[kernel]
pub fn stage_time<T: Float>(start: T, fraction: T, dt: T) -> T {
    start + fraction * dt
}

/// An Euler step of `fraction · dt` with the slope `k`.
#[kernel]
pub fn euler_stage<T: Float>(u: &T, k: &T, fraction: T, dt: T) -> T {
    *u + fraction * dt * *k
}

/// (1 − w)·u + w·(y + dt·k), as an increment, so that the rounding of w cannot make a total drift.
#[kernel]
pub fn convex_stage<T: Float>(u: &T, y: &T, k: &T, w: T, dt: T) -> T {
    *u + w * (*y - *u + dt * *k)
}

#[kernel]
pub fn convex_end<T: Float>(u: &mut T, y: &T, k: &T, w: T, dt: T) {
    *u = convex_stage(u, y, k, w, dt);
}

/// u + dt·(k₁ + 2k₂ + 2k₃ + k₄)/6, with the first three slopes taken from the stages that they led
/// to. That spares storing and loading a running sum.
#[kernel]
pub fn classical_end<T: Float>(u: &mut T, y1: &T, y2: &T, y3: &T, k4: &T, dt: T) {
    let earlier = (*y1 - *u) + T::of(2.0) * (*y2 - *u) + (*y3 - *u);
    *u += T::of(1.0 / 3.0) * (earlier + T::of(0.5) * dt * *k4);
}
