//! Kernels as a user writes them.

pub mod arrays;
pub mod writing;

use kernweave_device::{Float, Index, Max, Min, Near, Pod, Sum, Zeroable, kernel};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Particle {
    pub position: [f32; 3],
    pub charge: i32,
    pub mass: f32,
}

#[kernel]
pub fn push(particle: &mut Particle, by: Particle, Index([i]): Index) -> Sum<i64> {
    for axis in 0..3 {
        particle.position[axis] += by.position[axis] * by.mass;
    }
    particle.charge += i as i32;
    Sum(particle.charge.into())
}

#[kernel]
pub fn look_up(position: &u32, table: &[f64]) -> f64 {
    table[*position as usize]
}

#[kernel]
pub fn wave<T: Float>(x: &T, k: T) -> (T, Max<T>, Min<T>) {
    let y = (*x * k).sin() + (-*x).exp() % k;
    (y, Max(y), Min(y))
}

#[kernel]
pub fn diffuse(u: Near<f64, 3>, k: f64) -> f64 {
    u.center() + k * u.laplacian()
}

#[kernel]
pub fn running_sums(table: &mut [f64], first: f64) -> f64 {
    let mut sum = first;
    for value in table {
        sum += *value;
        *value = sum;
    }
    sum
}

#[kernel]
pub fn root(x: &mut f64) {
    assert!(*x >= 0.0, "a negative number has no root");
    *x = Float::sqrt(*x);
}

#[kernel]
pub fn narrow_integers(x: &u64) -> (Sum<i32>, Max<i32>, Min<i32>, Sum<u32>, Max<u32>, Min<u32>) {
    let (signed, plain) = (*x as i32, *x as u32);
    (Sum(signed), Max(signed), Min(signed), Sum(plain), Max(plain), Min(plain))
}

#[kernel]
pub fn wide_integers(x: &u64) -> (Sum<i64>, Max<i64>, Min<i64>, Sum<u64>, Max<u64>, Min<u64>) {
    (Sum(*x as i64), Max(*x as i64), Min(*x as i64), Sum(*x), Max(*x), Min(*x))
}

/// Random programs compute with whole numbers below this, so that nothing rounds or settles.
pub const MODULUS: f64 = 1021.0;

#[kernel]
pub fn wrap(x: &f64) -> f64 {
    *x - Float::floor(*x / MODULUS) * MODULUS
}

#[kernel]
pub fn mix(x: &mut f64, other: &f64, k: f64) {
    *x = wrap(&(3.0 * *x + k * *other + 1.0));
}

#[kernel]
pub fn spread(u: Near<f64, 1>) -> f64 {
    wrap(&(5.0 * u.center() + u.laplacian()))
}

#[kernel]
pub fn note_ending(trace: &mut u64, iterations: &u64, code: &u32) {
    *trace = trace.wrapping_mul(1_000_003).wrapping_add(100 * *iterations + u64::from(*code) + 1);
}

#[kernel]
pub fn classify(x: &u16) -> u32 {
    match (*x & 255).min(5) {
        0 => 70,
        1 => 3 * u32::from(*x),
        _ => u32::from((*x as i16).max(-2) == -2),
    }
}

#[kernel]
pub fn laplacian(u: Near<f64, 2>) -> f64 {
    u.laplacian()
}
