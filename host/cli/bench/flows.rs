//! Kernels as users write them: those of the examples `lbm` and `euler`, and WENO5 cell by cell.

use std::array::from_fn;

use kernweave_device::helper;

use super::cases::Bench;
use crate::gpu_kernels::weno::WenoStage;
use crate::{Boundary, Field, Float, Integrator, Result, Scheme, launch};

#[allow(dead_code, reason = "some kernels serve the example alone")]
#[path = "../../../examples/lbm/kernels.rs"]
mod lbm;
#[allow(dead_code, reason = "some kernels serve the example alone")]
#[path = "../../../examples/euler"]
mod euler {
    pub mod fluxes;
    pub mod kernels;
}
use euler::kernels::State;
use lbm::{C, OPPOSITE, StreamCollide, collide, weight};

/// A ripple of up to a tenth, as the peer has.
fn ripple([i, j, k]: [usize; 3], n: usize) -> f64 {
    1.0 + 1e-3 * (((i * n + j) * n + k) % 97) as f64
}

fn populations<T: Float>(at: [usize; 3], n: usize) -> [T; 19] {
    from_fn(|q| weight::<T>(q) * T::of(ripple(at, n)))
}

/// A sphere with a quarter of the cube's width.
fn solid(at: [usize; 3], n: usize) -> u8 {
    u8::from(16 * at.map(|i| (2 * i + 1).abs_diff(n).pow(2)).iter().sum::<usize>() < n * n)
}

/// The fastest plain loop that we found: by component, and with its loop over those unrolled.
#[helper]
fn ordinary_step<T: Float>(next: &mut [T], f: &[T], solid: &[u8], n: usize) {
    let gap = f.len() / 19;
    let around =
        |i: usize| [if i + 1 == n { 0 } else { i + 1 }, i, if i == 0 { n - 1 } else { i - 1 }];
    for row in 0..n * n {
        let (planes, rows) = (around(row / n), around(row % n));
        for k in 0..n {
            let (cell, columns, mut p) = (row * n + k, around(k), [T::ZERO; 19]);
            for q in 0..19 {
                let side = |axis: usize| (C[q][axis] + 1) as usize;
                let from = (planes[side(0)] * n + rows[side(1)]) * n + columns[side(2)];
                p[q] =
                    if solid[from] != 0 { f[OPPOSITE[q] * gap + cell] } else { f[q * gap + from] };
            }
            let collided = collide(p, T::of(1.1));
            for q in 0..19 {
                next[q * gap + cell] = collided[q];
            }
        }
    }
}

impl<T: Float> Bench<'_, T> {
    /// A step on n³ cells, with periodic sides.
    pub(super) fn lbm(&self, n: usize) -> Result<(f64, u64)> {
        let grid = self.world.grid([n; 3])?;
        let mut mask = grid.field(|at| solid(at, n))?;
        let mut f = grid.field(|at| populations::<T>(at, n))?;
        mask.set_boundaries(Boundary::periodic());
        f.set_boundaries(Boundary::periodic());
        let mut next = f.zeros_like()?;
        self.statements(|| {
            launch(StreamCollide, &mut next, (&f, &mask, T::of(1.1)));
            f.swap(&mut next);
        })
    }

    /// The same without the library, on one thread.
    pub(super) fn ordinary_lbm(&self, n: usize) -> Result<(f64, u64)> {
        let cells = || (0..n * n * n).map(|cell| [cell / n / n, cell / n % n, cell % n]);
        let mask = Vec::from_iter(cells().map(|at| solid(at, n)));
        // The padding keeps the components out of each other's sets in the caches.
        let component = |q| cells().map(move |at| populations::<T>(at, n)[q]).chain([T::ZERO; 72]);
        let mut f = Vec::from_iter((0..19).flat_map(component));
        let mut next = f.clone();
        let seconds = self.per_turn(|turns| {
            for _ in 0..turns {
                ordinary_step(&mut next, &f, &mask, n);
                std::mem::swap(&mut f, std::hint::black_box(&mut next));
            }
            Ok(())
        })?;
        Ok((seconds, (n * n * n * (38 * size_of::<T>() + 1)) as u64))
    }

    /// In f64, whatever the precision.
    fn gas(&self, n: usize) -> Result<Field<State>> {
        let state = |at| [1.0, 0.1, 0.1, 0.1, 2.5].map(|mean| mean * ripple(at, n));
        let mut q = self.world.grid([n; 3])?.field(state)?;
        q.set_boundaries(Boundary::even());
        Ok(q)
    }

    /// One stage in one kernel. As in the peer, the input and its halo stay the same.
    pub(super) fn weno(&self, n: usize) -> Result<(f64, u64)> {
        let q = self.gas(n)?;
        let mut next = q.zeros_like()?;
        self.statements(|| launch(WenoStage, &mut next, (&q, 0.1)))
    }

    /// A third of a step of SSP-RK3 as the example takes it, with its halos.
    pub(super) fn euler(&self, n: usize) -> Result<(f64, u64)> {
        let (mut q, grid) = (self.gas(n)?, self.world.grid([n; 3])?);
        let mut rates = euler::fluxes::rates(&grid, 1.0)?;
        let mut integrator = Integrator::new(Scheme::SspRk3, [&q])?;
        let (mut t, dt) = (self.world.scalar(0.0), self.world.scalar(1e-3));
        let (seconds, bytes) = self.statements(|| {
            integrator.step([&mut q], &mut t, &dt, |[rate], [q], _| rates(rate, q))
        })?;
        Ok((seconds / 3.0, bytes / 3))
    }
}
