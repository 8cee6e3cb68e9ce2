//! The geometry of a mesh's cells and faces.

use kernweave_device::{Linked, helper, kernel};

type Vector = [f64; 3];

#[helper]
fn minus(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1], a[2] - b[2]]
}

#[helper]
fn times(a: Vector, factor: f64) -> Vector {
    [a[0] * factor, a[1] * factor, a[2] * factor]
}

#[helper]
fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

#[helper]
fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

/// The vector area of a quadrilateral, or of a triangle whose last corner is given twice.
#[helper]
fn area([a, b, c, d]: [Vector; 4]) -> Vector {
    times(cross(minus(c, a), minus(d, b)), 0.5)
}

#[helper]
fn polygon(corners: Linked<Vector>) -> [Vector; 4] {
    [corners.at(0), corners.at(1), corners.at(2), corners.at(corners.len() - 1)]
}

/// The mean of the corners.
#[kernel]
pub fn centre(corners: Linked<Vector>) -> Vector {
    let mut sum = [0.0; 3];
    for k in 0..corners.len() {
        let [x, y, z] = corners.at(k);
        sum = [sum[0] + x, sum[1] + y, sum[2] + z];
    }
    sum.map(|sum| sum / corners.len() as f64)
}

/// The faces of a hexahedron, each anticlockwise from outside.
pub const HEXAHEDRON: [[usize; 4]; 6] =
    [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]];

/// The vector area of a flat cell. For a solid one the first component is its volume, which is negative
/// if the cell is mirrored. That of a hexahedron is exact for bilinear faces.
#[kernel]
pub fn signed_size(corners: Linked<Vector>, is_solid: bool) -> Vector {
    if !is_solid {
        return area(polygon(corners));
    }
    let from_first = |k: usize| minus(corners.at(k), corners.at(0));
    if corners.len() == 4 {
        return [dot(cross(from_first(1), from_first(2)), from_first(3)) / 6.0, 0.0, 0.0];
    }
    let mut sum = 0.0;
    for face in HEXAHEDRON.iter() {
        let face = face.map(from_first);
        sum += face.iter().fold(0.0, |sum, &corner| sum + dot(corner, area(face)));
    }
    [sum / 12.0, 0.0, 0.0]
}

#[kernel]
pub fn volume(corners: Linked<Vector>, is_solid: bool) -> f64 {
    let size = signed_size(corners, is_solid);
    if is_solid { size[0].abs() } else { dot(size, size).sqrt() }
}

/// As long as the face is large, and pointing out of the first of its cells, in whose sense it has its
/// corners. That of an edge lies in the plane of that cell.
#[kernel]
pub fn normal(corners: Linked<Vector>, signed_sizes: Linked<Vector>) -> Vector {
    let size = signed_sizes.at(0);
    if corners.len() == 2 {
        let length = dot(size, size).sqrt();
        return cross(minus(corners.at(1), corners.at(0)), size.map(|part| part / length));
    }
    times(area(polygon(corners)), if size[0] < 0.0 { -1.0 } else { 1.0 })
}
