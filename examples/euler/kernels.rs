//! Finite volumes for Euler's equations: WENO5 on each component, and Rusanov's flux.

use kernweave_device::{Max, Near, helper, kernel};

pub const GAMMA: f64 = 1.4;

/// The density, the momenta along the three axes, and the energy.
pub type State = [f64; 5];

/// Jiang and Shu's value between `c` and `d`. Its weights share one denominator.
#[helper]
fn weno(a: f64, b: f64, c: f64, d: f64, e: f64) -> f64 {
    let roughness =
        |bend: f64, slope: f64| (1e-6 + 13.0 / 12.0 * bend * bend + 0.25 * slope * slope).powi(2);
    let r0 = roughness(a - 2.0 * b + c, a - 4.0 * b + 3.0 * c);
    let r1 = roughness(b - 2.0 * c + d, b - d);
    let r2 = roughness(c - 2.0 * d + e, 3.0 * c - 4.0 * d + e);
    let w = [0.1 * r1 * r2, 0.6 * r0 * r2, 0.3 * r0 * r1];
    let guesses = [2.0 * a - 7.0 * b + 11.0 * c, 5.0 * c + 2.0 * d - b, 2.0 * c + 5.0 * d - e];
    (w[0] * guesses[0] + w[1] * guesses[1] + w[2] * guesses[2]) / (6.0 * (w[0] + w[1] + w[2]))
}

/// The flux of a state along an axis, and the speed of its fastest wave.
#[helper]
pub fn flux(q: &State, axis: usize) -> (State, f64) {
    let volume = 1.0 / q[0];
    let u = q[1 + axis] * volume;
    let p = (GAMMA - 1.0) * (q[4] - 0.5 * (q[1] * q[1] + q[2] * q[2] + q[3] * q[3]) * volume);
    let mut f = [q[0] * u, q[1] * u, q[2] * u, q[3] * u, (q[4] + p) * u];
    f[1 + axis] += p;
    (f, u.abs() + (GAMMA * p * volume).sqrt())
}

/// What flows through the lower face of a cell.
#[kernel(AXIS = [0, 1, 2])]
pub fn through_face<const AXIS: usize>(q: Near<State, 3, 3>) -> State {
    let (mut left, mut right, mut through) = ([0.0; 5], [0.0; 5], [0.0; 5]);
    for v in 0..5 {
        let at = |steps| q.component(v).along(AXIS, steps);
        left[v] = weno(at(-3), at(-2), at(-1), at(0), at(1));
        right[v] = weno(at(2), at(1), at(0), at(-1), at(-2));
    }
    let ((from_left, a), (from_right, b)) = (flux(&left, AXIS), flux(&right, AXIS));
    for v in 0..5 {
        through[v] = 0.5 * (from_left[v] + from_right[v] - a.max(b) * (right[v] - left[v]));
    }
    through
}

/// What a cell gains of one component through its six faces.
#[kernel]
pub fn gain(x: Near<f64, 3>, y: Near<f64, 3>, z: Near<f64, 3>, per_dx: f64) -> f64 {
    let net = |f: Near<f64, 3>, axis| f.center() - f.along(axis, 1);
    per_dx * (net(x, 0) + net(y, 1) + net(z, 2))
}

#[kernel]
pub fn fastest_wave(q: &State) -> Max<f64> {
    Max(flux(q, 0).1.max(flux(q, 1).1).max(flux(q, 2).1))
}
