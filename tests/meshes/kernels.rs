//! Kernels over maps, as a user would write them.

use kernweave_device::{Index, Linked, LinksMut, Pod, RowMut, Zeroable, kernel, math};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Weight {
    pub factor: f32,
    pub shift: u16,
    pub sign: i16,
}

/// Two fields through one map, data on its links, and a second map.
#[kernel]
pub fn weigh(
    x: Linked<f64>,
    pairs: Linked<[u8; 2]>,
    weights: Linked<Weight>,
    others: Linked<f64>,
) -> f64 {
    let mut sum = others.sum();
    for k in 0..x.len() {
        let Weight { factor, shift, sign } = weights.at(k);
        sum += f64::from(factor) * x.at(k)
            + f64::from(sign) * f64::from(shift + u16::from(pairs.at(k)[1]));
    }
    sum
}

/// A hash of the parts in their order, and of their positions.
#[kernel]
pub fn hash_parts(parts: Linked<Weight>) -> u64 {
    (0..parts.len()).fold(0, |hash, k| {
        hash.wrapping_mul(31)
            .wrapping_add(u64::from(parts.at(k).shift) * 8 + parts.position(k) as u64)
    })
}

#[kernel]
pub fn number_items(at: Index, mut items: LinksMut<[u32; 2]>) {
    for k in 0..items.len() {
        items.set(k, [at.get() as u32, k as u32]);
    }
}

#[kernel]
pub fn aim(item: &[u32; 2], targets: u64) -> u64 {
    (u64::from(item[0]) * 7 + u64::from(item[1]) * 13) % targets
}

#[kernel]
pub fn key_of(x: &f64) -> u64 {
    math::sort_key(*x)
}

#[kernel]
pub fn third(x: Linked<f64>) -> f64 {
    x.at(2)
}

#[kernel]
pub fn scale_row(mut a: RowMut<f64>, by: &f64) {
    a.for_each(|_, value| *value *= *by);
}

/// The normals that point out of a cell, and the volume that they enclose.
#[kernel]
pub fn enclose(normals: Linked<[f64; 3]>, centres: Linked<[f64; 3]>, dims: f64) -> ([f64; 3], f64) {
    let (mut sum, mut volume) = ([0.0; 3], 0.0);
    for face in 0..normals.len() {
        let sign = if normals.position(face) == 0 { 1.0 } else { -1.0 };
        for axis in 0..3 {
            sum[axis] += sign * normals.at(face)[axis];
            volume += sign * normals.at(face)[axis] * centres.at(face)[axis] / dims;
        }
    }
    (sum, volume)
}
