//! The operators as a method sees them: at a size near 1, and with weighted rows once that is needed.
//!
//! One recorded cycle serves both the plain and the scaled system, since a flag on the device
//! chooses. Where the host knows that the rows are alike, nothing is added to it.

use super::scales::ScaleRange;
use super::scratch::Scratch;
use super::{Operator, RowScales};
use crate::gpu_kernels::restarts::{MakeWeight, UnweighIf, WeighIf, WeightedIf};
use crate::gpu_kernels::verdict::is_moderate;
use crate::{Field, Float, Scalar, launch, sum};

/// What the rows' weights W do in a scaled cycle.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weights {
    /// There are none: the scales are unknown, or so alike that the plain residual vouches for all.
    None,
    /// They only set its aim, since the preconditioner evens out the rows.
    Aim,
    /// They are its preconditioner, which keeps the system symmetric.
    Preconditioner,
    /// It runs on W A, with the preconditioner M W⁻¹.
    Rows,
}

/// Where the size of all of A comes from, by which its products are divided if it is extreme.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Whole {
    /// It is moderate, or the preconditioner cancels it.
    Ignored,
    Known(f64),
    /// From the weights, or else from one more product.
    Measured,
}

/// How one solve is scaled.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub weights: Weights,
    /// Whether the cycle takes the inverse diagonal for W, since there is no preconditioner.
    has_pivots: bool,
    pub whole: Whole,
}

fn scales_of<'a, T>(
    a: &'a dyn Operator<T>,
    m: Option<&'a dyn Operator<T>>,
) -> Option<RowScales<'a, T>> {
    a.row_scales().or_else(|| m?.inverted_row_scales())
}

/// How many times the tolerance the scaled residual may be. Healthy solves of stiff systems end
/// with a few hundred, but a loose tolerance must leave something to test.
pub(super) fn slack(rtol: f64) -> f64 {
    rtol.sqrt().recip().clamp(10.0, 1000.0)
}

impl Scaling {
    pub fn new<T: Float>(
        a: &dyn Operator<T>,
        m: Option<&dyn Operator<T>>,
        needs_symmetry: bool,
        rtol: f64,
    ) -> Self {
        let scales = scales_of(a, m);
        let range = scales.as_ref().and_then(|scales| scales.range);
        // ‖W r‖ / ‖W b‖ is at most ‖r‖ / ‖b‖ times the ratio of two scales.
        let is_even = range.is_some_and(|range| range.most <= slack(rtol) * range.least);
        let weights = match m {
            _ if scales.is_none() || is_even => Weights::None,
            None if needs_symmetry => Weights::Preconditioner,
            None => Weights::Rows,
            // Storing W⁻¹ r for M is not worth it on the mere chance that the rows differ.
            Some(m) if needs_symmetry || range.is_none() && !m.is_pointwise() => Weights::Aim,
            Some(_) => Weights::Rows,
        };
        let whole = match range {
            Some(ScaleRange { least, most })
                if is_moderate::<T>(least) && is_moderate::<T>(most) =>
            {
                Whole::Ignored
            }
            Some(range) if range.most > 0.0 => Whole::Known(range.most),
            None if m.is_none() => Whole::Measured,
            _ => Whole::Ignored,
        };
        let has_pivots = weights != Weights::None
            && m.is_none()
            && scales.is_some_and(|scales| scales.write_pivots.is_some());
        Self { weights, has_pivots, whole }
    }

    /// Equal words give equal statements.
    pub fn words(self) -> [u64; 4] {
        let [kind, size] = match self.whole {
            Whole::Ignored => [0, 0],
            Whole::Measured => [1, 0],
            Whole::Known(size) => [2, size.to_bits()],
        };
        [self.weights as u64, self.has_pivots.into(), kind, size]
    }

    pub fn changes_cycle(self) -> bool {
        matches!(self.weights, Weights::Preconditioner | Weights::Rows)
    }

    /// Whether an iteration reads the [`Factors`].
    pub fn needs_factors(self) -> bool {
        self.changes_cycle() || self.whole != Whole::Ignored
    }
}

/// What a solver keeps for scaling. The fields take no memory until a solve needs them.
pub(super) struct Factors<T> {
    /// Those by which a residual is judged.
    pub weights: Field<T>,
    pivots: Field<T>,
    /// The factor of each product, and its inverse.
    pub whole: Scalar<T>,
    pub inverse: Scalar<T>,
    pub is_scaled: Scalar<u32>,
    unscaled: Scratch<T>,
}

impl<T: Float> Factors<T> {
    #[track_caller]
    pub fn new(like: &Field<T>) -> Self {
        let world = like.layout().world();
        Self {
            weights: like.scratch_for_changes().named("the solver's weights"),
            pivots: like.scratch_for_changes().named("the solver's pivots"),
            whole: world.scalar(T::ONE),
            inverse: world.scalar(T::ONE),
            is_scaled: world.scalar(0),
            unscaled: Scratch::like(like, "the preconditioner's input"),
        }
    }

    /// Records the weights that this scaling needs.
    pub fn write(&mut self, scaling: Scaling, a: &dyn Operator<T>, m: Option<&dyn Operator<T>>) {
        let Some(scales) = scales_of(a, m).filter(|_| scaling.weights != Weights::None) else {
            return;
        };
        (scales.write_inverse)(&mut self.weights);
        launch(MakeWeight, (), &mut self.weights);
        if let Some(write) = scales.write_pivots.filter(|_| scaling.has_pivots) {
            write(&mut self.pivots);
            launch(MakeWeight, (), &mut self.pivots);
        }
    }

    /// The weights that a scaled cycle works with.
    pub fn of_cycle(&self, scaling: Scaling) -> &Field<T> {
        if scaling.has_pivots { &self.pivots } else { &self.weights }
    }
}

pub(super) struct ScaledSystem<'a, T> {
    pub a: &'a dyn Operator<T>,
    /// Whether the mean is taken out of each product.
    pub projects: bool,
    pub scaling: Scaling,
    pub factors: &'a Factors<T>,
}

impl<T: Float> Operator<T> for ScaledSystem<'_, T> {
    fn apply(&self, y: &mut Field<T>, x: &Field<T>) {
        let Factors { whole, is_scaled, .. } = self.factors;
        self.a.apply(y, x);
        if self.projects {
            *y -= sum(&*y) / y.layout().points() as f64;
        }
        if self.scaling.weights == Weights::Rows {
            launch(WeighIf, (), (&mut *y, self.factors.of_cycle(self.scaling), is_scaled));
        }
        if self.scaling.whole != Whole::Ignored {
            *y *= whole;
        }
    }
}

/// The preconditioner of a [`ScaledSystem`].
pub(super) struct ScaledPreconditioner<'a, T> {
    /// Without one it applies the weights.
    m: Option<&'a dyn Operator<T>>,
    scaling: Scaling,
    factors: &'a Factors<T>,
}

impl<'a, T> ScaledPreconditioner<'a, T> {
    pub fn new(
        m: Option<&'a dyn Operator<T>>,
        scaling: Scaling,
        factors: &'a Factors<T>,
    ) -> Option<Self> {
        let exists = m.is_some() || scaling.weights == Weights::Preconditioner;
        exists.then_some(Self { m, scaling, factors })
    }
}

impl<T: Float> Operator<T> for ScaledPreconditioner<'_, T> {
    fn apply(&self, z: &mut Field<T>, r: &Field<T>) {
        let Factors { inverse, is_scaled, unscaled, .. } = self.factors;
        let weights = self.factors.of_cycle(self.scaling);
        match self.m {
            None => launch(WeightedIf, z, (r, weights, inverse, is_scaled)),
            Some(m) if !self.scaling.needs_factors() => m.apply(z, r),
            Some(m) => unscaled.lend(|unscaled| {
                unscaled.set(inverse * r);
                if self.scaling.weights == Weights::Rows {
                    launch(UnweighIf, (), (&mut *unscaled, weights, is_scaled));
                }
                m.apply(z, unscaled);
            }),
        }
    }

    fn is_pointwise(&self) -> bool {
        self.m.is_none_or(|m| m.is_pointwise())
    }
}
