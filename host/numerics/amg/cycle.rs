//! The V-cycle, as statements.

use std::mem::swap;

use super::Amg;
use super::level::Level;
use crate::{Field, Float, Layout, Operator, RowScales};

/// The weights of Jacobi's steps on rows of norm 1, whose spectrum therefore ends at 1.
///
/// Two steps form the Chebyshev polynomial for 0.21 to 0.85, which still damps at 1. On the finest
/// level one step saves more time than it costs in iterations. A flow's spectrum is complex, and needs
/// plain steps.
const ONE_STEP: &[f64] = &[1.65];
const TWO_STEPS: &[f64] = &[1.0 / 0.756, 1.0 / 0.304];
const FOR_FLOWS: &[f64] = &[1.3, 1.3];

impl<T: Float> Level<T> {
    /// Records `to = b − A x`, or with a `weight` a step of Jacobi from x.
    fn residual(&self, to: &mut Field<T>, x: &Field<T>, b: &Field<T>, weight: Option<f64>) {
        let mut product = x.layout().scratch();
        self.a.apply(&mut product, x);
        match weight {
            None => to.set(b - &product),
            Some(weight) => to.set(x + weight * (&self.inverse * (b - &product))),
        }
    }
}

impl<T: Float> Amg<T> {
    /// Records `x ≈ A⁻¹ b` on a level.
    fn cycle(&self, depth: usize, x: &mut Field<T>, b: &Field<T>) {
        let level = &self.levels[depth];
        if let (None, Some(coarsest)) = (&level.coarsening, &self.coarsest) {
            return coarsest.apply(x, b);
        }
        let weights = match (self.is_symmetric, depth, &level.coarsening) {
            (false, ..) => FOR_FLOWS,
            (true, 0, Some(_)) => ONE_STEP,
            (true, ..) => TWO_STEPS,
        };
        // An odd number of steps follow the first, so the last iterate lands in x.
        let (mut now, mut next) = (&mut *level.other.borrow_mut(), x);
        now.set(weights[0] * (&level.inverse * b));
        for &weight in &weights[1..] {
            level.residual(next, now, b, Some(weight));
            swap(&mut now, &mut next);
        }
        if let Some(coarsening) = &level.coarsening {
            let [coarse_x, coarse_b] = &mut *coarsening.vectors.borrow_mut();
            level.residual(next, now, b, None);
            coarsening.restriction.apply(coarse_b, next);
            self.cycle(depth + 1, coarse_x, coarse_b);
            let mut correction = b.layout().scratch();
            coarsening.prolongation.apply(&mut correction, coarse_x);
            *now += &correction;
        }
        for &weight in weights.iter().rev() {
            level.residual(next, now, b, Some(weight));
            swap(&mut now, &mut next);
        }
    }
}

impl<T: Float> Operator<T> for Amg<T> {
    fn row_layout(&self) -> Option<&Layout> {
        Some(self.levels[0].inverse.layout())
    }

    fn apply(&self, z: &mut Field<T>, r: &Field<T>) {
        self.cycle(0, z, r);
    }

    fn revision(&self) -> Option<u64> {
        Some(self.revision)
    }

    fn inverted_row_scales(&self) -> Option<RowScales<'_, T>> {
        Some(RowScales::new(None, |inverse| inverse.set(&self.levels[0].inverse)))
    }
}
