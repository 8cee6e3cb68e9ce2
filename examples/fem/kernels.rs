//! Linear elements for −∇·((1 + u²)∇u) = f, on triangles (N = 3) and tetrahedra (N = 4).

use core::f64::consts::PI;

use kernweave_device::{Linked, helper, kernel};

type Vector = [f64; 3];

#[helper]
fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[helper]
fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

/// The product of sin(πx) over the axes, and its f.
#[kernel]
pub fn solution(x: &Vector, dims: u32) -> (f64, f64) {
    let [(sx, cx), (sy, cy)] = [(PI * x[0]).sin_cos(), (PI * x[1]).sin_cos()];
    let (sz, cz) = if dims == 3 { (PI * x[2]).sin_cos() } else { (1.0, 0.0) };
    let (u, slope) = (sx * sy * sz, [cx * sy * sz, sx * cy * sz, sx * sy * cz]);
    (u, PI * PI * u * ((1.0 + u * u) * dims as f64 - 2.0 * dot(slope, slope)))
}

/// A cell's part of the Jacobian, and of what the equation lacks.
#[kernel(N = [3, 4])]
pub fn element<const N: usize>(
    x: Linked<Vector>,
    u: Linked<f64>,
    f: Linked<f64>,
) -> ([[f64; N]; N], [f64; N]) {
    let (x, u, f) = (x.array::<N>(), u.array::<N>(), f.array::<N>());
    let edge = |k: usize| [x[k][0] - x[0][0], x[k][1] - x[0][1], x[k][2] - x[0][2]];
    let [a, b, c] = [edge(1), edge(2), if N == 4 { edge(N - 1) } else { [0.0, 0.0, 1.0] }];
    let sides = [cross(b, c), cross(c, a), cross(a, b)];
    let determinant = dot(a, sides[0]);
    let (inverse, volume) = (1.0 / determinant, determinant.abs() / [2.0, 6.0][N - 3]);
    let (mut gradients, mut slope) = ([[0.0; 3]; N], [0.0; 3]);
    for k in 1..N {
        for axis in 0..3 {
            gradients[k][axis] = sides[k - 1][axis] * inverse;
            gradients[0][axis] -= gradients[k][axis];
            slope[axis] += gradients[k][axis] * (u[k] - u[0]);
        }
    }
    // ∫φᵢφⱼ is `mass`, and twice that for i = j.
    let mass = volume * (1.0 / (N * (N + 1)) as f64);
    let (sum_u, sum_f) = (u.iter().sum::<f64>(), f.iter().sum::<f64>());
    let conductance = volume + mass * (u.iter().map(|u| u * u).sum::<f64>() + sum_u * sum_u);
    let (mut jacobian, mut lack) = ([[0.0; N]; N], [0.0; N]);
    for i in 0..N {
        let flow = dot(gradients[i], slope);
        lack[i] = mass * (f[i] + sum_f) - conductance * flow;
        for j in 0..N {
            let stiffness = conductance * dot(gradients[i], gradients[j]);
            jacobian[i][j] = stiffness + 2.0 * mass * (u[j] + sum_u) * flow;
        }
    }
    (jacobian, lack)
}
