//! The D3Q19 lattice with the BGK collision.

use kernweave_device::{Float, Near, Sum, helper, kernel};

/// The velocities. Each but the first stands next to its opposite.
#[rustfmt::skip]
pub const C: [[isize; 3]; 19] = [
    [0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1],
    [1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0], [1, 0, 1], [-1, 0, -1],
    [1, 0, -1], [-1, 0, 1], [0, 1, 1], [0, -1, -1], [0, 1, -1], [0, -1, 1],
];
pub const OPPOSITE: [usize; 19] =
    [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15, 18, 17];

#[helper]
pub fn weight<T: Float>(q: usize) -> T {
    T::of(if q == 0 {
        1.0 / 3.0
    } else if q < 7 {
        1.0 / 18.0
    } else {
        1.0 / 36.0
    })
}

/// The density and the velocity.
#[helper]
pub fn moments<T: Float>(p: &[T; 19]) -> (T, [T; 3]) {
    let (mut rho, mut momentum) = (T::ZERO, [T::ZERO; 3]);
    for (q, c) in C.iter().enumerate() {
        rho += p[q];
        for a in 0..3 {
            if c[a] != 0 {
                momentum[a] += T::of(c[a] as f64) * p[q];
            }
        }
    }
    (rho, [momentum[0] / rho, momentum[1] / rho, momentum[2] / rho])
}

#[helper]
pub fn collide<T: Float>(mut p: [T; 19], omega: T) -> [T; 19] {
    let (rho, u) = moments(&p);
    let rest = T::ONE - T::of(1.5) * (u[0] * u[0] + u[1] * u[1] + u[2] * u[2]);
    for (q, c) in C.iter().enumerate() {
        let along = |a: usize| if c[a] == 0 { -T::ZERO } else { T::of(c[a] as f64) * u[a] };
        let cu = along(0) + along(1) + along(2);
        let equilibrium = weight::<T>(q) * rho * (rest + cu * (T::of(3.0) + T::of(4.5) * cu));
        p[q] += omega * (equilibrium - p[q]);
    }
    p
}

/// Pulls each population from its neighbour, or bounces it back from a solid one.
#[kernel]
pub fn stream_collide<T: Float>(f: Near<[T; 19], 3>, solid: Near<u8, 3>, omega: T) -> [T; 19] {
    let mut p = [T::ZERO; 19];
    for q in 0..19 {
        let from = [-C[q][0], -C[q][1], -C[q][2]];
        p[q] = if solid.at(from) != 0 { f.center()[OPPOSITE[q]] } else { f.at(from)[q] };
    }
    collide(p, omega)
}

/// Adds the momentum of a force along axis 0.
#[kernel]
pub fn drive<T: Float>(f: &mut [T; 19], force: T) {
    for (q, c) in C.iter().enumerate() {
        if c[0] != 0 {
            f[q] += T::of(3.0 * c[0] as f64) * weight(q) * force;
        }
    }
}

/// The momentum that the fluid hands to the solid cells which are marked as `body` in one step.
#[kernel]
pub fn drag<T: Float>(f: &[T; 19], solid: Near<u8, 3>, body: u8) -> Sum<[T; 3]> {
    let mut force = [T::ZERO; 3];
    for (q, &c) in C.iter().enumerate() {
        let bounced = if solid.center() == 0 && solid.at(c) == body { f[q] } else { T::ZERO };
        for a in 0..3 {
            force[a] += T::of(2.0 * c[a] as f64) * bounced;
        }
    }
    Sum(force)
}
