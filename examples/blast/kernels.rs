//! Finite volumes for a gas of constant temperature, whose speed of sound is 1.

use kernweave_device::{Linked, Max, helper, kernel};

/// The density and the momentum.
pub type State = [f64; 4];

#[helper]
fn along(q: State, normal: [f64; 3]) -> f64 {
    q[1] * normal[0] + q[2] * normal[1] + q[3] * normal[2]
}

/// Gas at rest, which is denser around a point.
#[kernel]
pub fn bubble(centre: &[f64; 3], at: [f64; 3]) -> State {
    let [x, y, z] = [centre[0] - at[0], centre[1] - at[1], centre[2] - at[2]];
    [1.0 + 3.0 * (-50.0 * (x * x + y * y + z * z)).exp(), 0.0, 0.0, 0.0]
}

/// Rusanov's flux through a face, and the volume that its fastest wave sweeps in unit time.
#[kernel]
pub fn flux(cells: Linked<State>, normal: &[f64; 3]) -> (State, f64) {
    let (n, left) = (*normal, cells.at(0));
    let area = (n[0] * n[0] + n[1] * n[1] + n[2] * n[2]).sqrt();
    if cells.len() == 1 {
        // Nothing passes a wall, which pushes back on gas that runs into it.
        let (speed, flow) = (area + (along(left, n) / left[0]).abs(), along(left, n));
        let pressure = left[0] + flow * (flow / left[0] + speed) / (area * area);
        return ([0.0, pressure * n[0], pressure * n[1], pressure * n[2]], speed);
    }
    let right = cells.at(1);
    let [from, to] = [along(left, n) / left[0], along(right, n) / right[0]];
    let (speed, mut flux) = (area + from.abs().max(to.abs()), [0.0; 4]);
    for k in 0..4 {
        let push = if k == 0 { 0.0 } else { (left[0] + right[0]) * n[k - 1] };
        flux[k] = 0.5 * (from * left[k] + to * right[k] + push - speed * (right[k] - left[k]));
    }
    (flux, speed)
}

/// The inverse of the longest stable step.
#[kernel]
pub fn rate(speeds: Linked<f64>, volume: &f64) -> Max<f64> {
    Max(speeds.sum() / *volume)
}

#[kernel]
pub fn advance(q: &mut State, fluxes: Linked<State>, volume: &f64, dt: f64) {
    for face in 0..fluxes.len() {
        let (flux, share) = (fluxes.at(face), dt / *volume);
        let share = if fluxes.position(face) == 0 { -share } else { share };
        for k in 0..4 {
            q[k] += share * flux[k];
        }
    }
}
