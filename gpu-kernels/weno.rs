//! A benchmark of a heavy kernel: one Euler stage of WENO5 for Euler's equations, in which each cell
//! computes its own six faces. It has the arithmetic of the peer in CUDA C.

use kernweave_device::{Near, helper, kernel};

#[helper]
fn weno(a: f64, b: f64, c: f64, d: f64, e: f64) -> f64 {
    let square = |x: f64| x * x;
    let weight = |ideal: f64, bend, slope| {
        ideal / square(1e-6 + 13.0 / 12.0 * square(bend) + 0.25 * square(slope))
    };
    let w0 = weight(0.1, a - 2.0 * b + c, a - 4.0 * b + 3.0 * c);
    let w1 = weight(0.6, b - 2.0 * c + d, b - d);
    let w2 = weight(0.3, c - 2.0 * d + e, 3.0 * c - 4.0 * d + e);
    let sum = w0 * (2.0 * a - 7.0 * b + 11.0 * c)
        + w1 * (-b + 5.0 * c + 2.0 * d)
        + w2 * (2.0 * c + 5.0 * d - e);
    sum / (6.0 * (w0 + w1 + w2))
}

#[helper]
fn flux(q: &[f64; 5], axis: usize) -> ([f64; 5], f64) {
    let u = q[1 + axis] / q[0];
    let p = 0.4 * (q[4] - 0.5 * (q[1] * q[1] + q[2] * q[2] + q[3] * q[3]) / q[0]);
    let mut f = [q[0] * u, q[1] * u, q[2] * u, q[3] * u, q[4] * u + p * u];
    f[1 + axis] += p;
    (f, u.abs() + (1.4 * p / q[0]).sqrt())
}

#[kernel]
pub fn weno_stage(q: Near<[f64; 5], 3, 3>, step: f64) -> [f64; 5] {
    let mut gain = [0.0; 5];
    for face in 0..6 {
        let (axis, upper) = (face / 2, (face & 1) as isize);
        let (mut left, mut right) = ([0.0; 5], [0.0; 5]);
        for v in 0..5 {
            let at = |steps: isize| q.along(axis, upper + steps)[v];
            left[v] = weno(at(-3), at(-2), at(-1), at(0), at(1));
            right[v] = weno(at(2), at(1), at(0), at(-1), at(-2));
        }
        let ((from_left, a), (from_right, b)) = (flux(&left, axis), flux(&right, axis));
        let half = if upper == 1 { -0.5 } else { 0.5 };
        for v in 0..5 {
            gain[v] += half * (from_left[v] + from_right[v] - a.max(b) * (right[v] - left[v]));
        }
    }
    let mut next = q.center();
    for v in 0..5 {
        next[v] += step * gain[v];
    }
    next
}
