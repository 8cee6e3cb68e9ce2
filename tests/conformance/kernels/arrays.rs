//! Kernels on fields of arrays.

use kernweave_device::{
    Across, Float, Gather, Index, Inside, Line, LineMut, Max, Min, Near, Row, Sum, kernel, raw,
};

/// Each component comes from another neighbour, corners included.
#[kernel]
pub fn scatter<T: Float>(f: Near<[T; 5], 3, 2>) -> [T; 5] {
    let mut pulled = [T::ZERO; 5];
    for (q, from) in OFFSETS.iter().enumerate() {
        pulled[q] = f.at(*from)[q];
    }
    pulled
}

pub const OFFSETS: [[isize; 3]; 5] = [[0, 0, 0], [0, 0, -2], [1, -1, 1], [-2, 2, 0], [0, -1, -1]];

#[kernel]
pub fn below(u: Near<f64, 2>) -> f64 {
    u.along(0, -1)
}

/// The eight neighbours' arrays and the point's own, each with a weight of its own.
#[kernel]
pub fn surroundings(u: Near<[f64; 3], 2>) -> [f64; 3] {
    let mut sum = [0.0; 3];
    for n in 0..9 {
        for c in 0..3 {
            sum[c] += (1 << n) as f64 * u.component(c).at([n / 3 - 1, n % 3 - 1]);
        }
    }
    sum
}

/// Two species of D3Q27, in more words than any fixed set of registers would hold.
#[kernel]
pub fn exchange(a: &mut [[f64; 27]; 2], b: &[[f64; 27]; 2], c: &[[f64; 27]; 2]) -> [[f64; 27]; 2] {
    let before = *a;
    for q in 0..27 {
        a[0][q] = b[1][26 - q] + c[0][q];
        a[1][q] = c[1][q] - b[0][q];
    }
    before
}

#[kernel]
pub fn small(bytes: &[u8; 3], add: [i16; 3], wide: &mut [i16; 3]) -> [u8; 3] {
    for c in 0..3 {
        wide[c] += i16::from(bytes[c]) + add[c];
    }
    [bytes[2], bytes[0], bytes[1]]
}

#[kernel]
pub fn split(u: &f64) -> (f64, f64) {
    (2.0 * u, -u)
}

#[kernel]
pub fn extremes(u: &[f32; 2]) -> (Sum<[f32; 2]>, Max<[f32; 2]>, Min<[i64; 3]>) {
    (Sum(*u), Max(*u), Min([u[0] as i64, -u[1] as i64, 7]))
}

#[kernel]
pub fn too_many_sums(u: &f64) -> Sum<[f64; 9]> {
    Sum([*u; 9])
}

#[kernel]
pub fn product(a: Row<f64>, x: Gather<[f64; 2]>) -> [f64; 2] {
    let mut y = [0.0; 2];
    a.for_each(|column, value| {
        let x = x.at(column);
        y = [y[0] + value * x[0], y[1] + value * x[1]];
    });
    y
}

#[kernel]
pub fn opposite(Index([i, j]): Index<2>, u: Across<[f64; 3], 2>) -> f64 {
    u.at([i, j - 1])[2]
}

#[kernel]
pub fn running_sum(mut to: LineMut<f64>, from: Line<f64>) {
    let mut sum = 0.0;
    for i in 0..from.len() {
        sum += from[i];
        to[i] = sum;
    }
}

#[kernel]
pub fn reverse(mut line: LineMut<[f64; 3]>) {
    for i in 0..line.len() / 2 {
        let other = line.len() - 1 - i;
        (line[i], line[other]) = (line[other], line[i]);
    }
}

/// Adds component 0 to component 2.
#[kernel]
pub unsafe fn add_across(first: *mut f64, stride: u64, len: u64) {
    let i = raw::thread::index_1d() as usize;
    if i < len as usize {
        // SAFETY: the launch gives three components of `len` points.
        unsafe { *first.add(2 * stride as usize + i) += *first.add(i) };
    }
}

#[kernel]
pub unsafe fn add_across_twin(first: *mut f64, stride: u64, len: u64) {
    for i in 0..len as usize {
        // SAFETY: as for the kernel.
        unsafe { *first.add(2 * stride as usize + i) += *first.add(i) };
    }
}

#[kernel]
pub unsafe fn whole_elements(_: *const [f64; 3]) {}

#[kernel]
pub fn extrapolate(ghost: &mut f64, u: Inside<f64, 3>) {
    *ghost = u.at(0) + u.distance() as f64 * (u.at(1) - u.at(2));
}

#[kernel]
pub fn from_other(ghost: &mut f64, other: Inside<[f64; 3]>) {
    *ghost += 1000.0 * other.at(0)[1];
}

#[kernel]
pub fn take_other(ghost: &mut f64, other: Inside<f64>) {
    *ghost = other.at(0);
}

#[kernel]
pub fn swirl(ghost: &mut [f64; 3]) {
    *ghost = [ghost[1], ghost[2], ghost[0]];
}

/// All nine values around a point, and those two away on axis 0.
#[kernel]
pub fn window(u: Near<f64, 2, 2>) -> [f64; 11] {
    let mut all = [u.at([-2, 0]); 11];
    for n in 0..9 {
        all[n] = u.at([n as isize / 3 - 1, n as isize % 3 - 1]);
    }
    all[10] = u.at([2, 0]);
    all
}
