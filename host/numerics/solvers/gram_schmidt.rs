//! One sweep of classical Gram–Schmidt.
//!
//! A GMRES cycle records a sweep for each of its steps. Taking four vectors a statement keeps that
//! short, and saves the CPU three of four loops over `w`.

use std::array::from_fn;

use crate::gpu_kernels::solvers::{FourDots, SubtractFour};
use crate::{Field, Float, Table, dot, launch};

/// Records `h = Vᵀ w` and then `w −= V h`.
pub(super) fn sweep<T: Float>(w: &mut Field<T>, h: &Table<T>, v: &[&mut Field<T>]) {
    let (fours, rest) = v.as_chunks::<4>();
    let rest = || rest.iter().zip(4 * fours.len()..v.len());
    for (n, [a, b, c, d]) in fours.iter().enumerate() {
        let [ha, hb, hc, hd] = &mut from_fn(|i| h.at(4 * n + i));
        launch(FourDots, (ha, hb, hc, hd), (&*w, &**a, &**b, &**c, &**d));
    }
    rest().for_each(|(v, i)| h.at(i).set(dot(&**v, &*w)));

    // Backwards, so that the next sweep's first products share a pass with the last of these.
    rest().rev().for_each(|(v, i)| *w -= h.at(i) * &**v);
    for (n, [a, b, c, d]) in fours.iter().enumerate().rev() {
        let [ha, hb, hc, hd] = &from_fn(|i| h.at(4 * n + i));
        launch(SubtractFour, (), (&mut *w, hd, &**d, hc, &**c, hb, &**b, ha, &**a));
    }
}
