//! A polynomial in the diagonally scaled operator that approximates its inverse.

use std::cell::RefCell;
use std::mem::swap;
use std::ops::RangeInclusive;

use super::scratch::Scratch;
use super::walls::correction_for;
use super::{Jacobi, Operator, RowScales};
use crate::{Error, Field, Float, Layout, Matrix, Result, dot};

const LARGEST_DEGREE: usize = 100;
/// The steps of the power method for each bound.
const STEPS: u64 = 20;
/// The power method approaches an end of the spectrum from inside.
const MARGIN: f64 = 0.1;
/// The lower bound over the upper one, if the spectrum seems to reach 0 or beyond.
const FALLBACK: f64 = 1.0 / 30.0;

/// The preconditioner p(D⁻¹A) D⁻¹, where D is the diagonal and p the Chebyshev polynomial that is
/// nearest to 1/λ between two bounds of the spectrum.
///
/// It takes `degree` products and no reduction. With an even degree it is definite whenever A is,
/// also if the bounds are wrong.
///
/// It suits spectra near the positive real axis. The bounds are estimated by 40 steps of the power
/// method.
pub struct Chebyshev<'a, T> {
    a: Box<dyn Operator<T> + 'a>,
    jacobi: Jacobi<T>,
    degree: usize,
    bounds: RangeInclusive<f64>,
    /// Where every other iterate goes.
    other: RefCell<Field<T>>,
    product: Scratch<T>,
    /// The fixed start of the power method.
    noise: Field<T>,
}

impl<T> std::panic::RefUnwindSafe for Chebyshev<'_, T> {}

impl<'a, T: Float> Chebyshev<'a, T> {
    /// The most fields that it holds.
    pub const FIELDS: usize = 4;

    /// For a matrix, with a degree from 1 to 100 and bounds that are estimated now.
    #[track_caller]
    pub fn new(a: &Matrix<T>, degree: usize) -> Result<Self> {
        Self::from_diagonal(operator_of(a), a.diagonal()?, degree)
    }

    /// For any operator with this diagonal. On a grid, give the diagonal the solver's boundaries.
    #[track_caller]
    pub fn from_diagonal(
        a: impl Operator<T> + 'a,
        diagonal: Field<T>,
        degree: usize,
    ) -> Result<Self> {
        if !(1..=LARGEST_DEGREE).contains(&degree) {
            let cause = format!("a Chebyshev degree is from 1 to {LARGEST_DEGREE}, not {degree}");
            return Err(Error::Input(cause));
        }
        let other = RefCell::new(correction_for(&diagonal)?.named("Chebyshev's iterate"));
        let product = Scratch::like(&diagonal, "Chebyshev's product");
        let noise = diagonal.layout().field(|i| T::of(noise(i as u64)))?.named("Chebyshev's noise");
        let (a, jacobi) = (Box::new(a), Jacobi::from_diagonal(diagonal)?);
        let mut this = Self { a, jacobi, degree, bounds: 1.0..=1.0, other, product, noise };
        this.estimate().map(|()| this)
    }

    /// Takes the new values of a matrix and estimates the bounds anew, without allocating.
    #[track_caller]
    pub fn update(&mut self, a: &Matrix<T>) -> Result<()> {
        self.jacobi.update(a)?;
        self.a = Box::new(operator_of(a));
        self.estimate()
    }

    /// The bounds of the spectrum of D⁻¹A that it uses.
    pub fn bounds(&self) -> RangeInclusive<f64> {
        self.bounds.clone()
    }

    /// Takes known bounds in place of the estimated ones.
    pub fn set_bounds(&mut self, bounds: RangeInclusive<f64>) -> Result<()> {
        if !(0.0 < *bounds.start() && bounds.start() < bounds.end() && bounds.end().is_finite()) {
            return Err(Error::Input(format!("{bounds:?} is no range of positive numbers")));
        }
        self.bounds = bounds;
        Ok(())
    }

    #[track_caller]
    fn estimate(&mut self) -> Result<()> {
        let radius = self.radius_around(0.0)?;
        if !(radius > 0.0 && radius.is_finite()) {
            let cause = "the operator gives only zeros or NaNs, so its spectrum has no bounds";
            return Err(Error::Input(cause.into()));
        }
        let (least, upper) = (radius - self.radius_around(radius)?, (1.0 + MARGIN) * radius);
        let lower = if least > 0.0 { (1.0 - MARGIN) * least } else { FALLBACK * upper };
        self.set_bounds(lower..=upper)
    }

    /// The spectral radius of D⁻¹A − shift, by the power method in the norm that |D| gives. In that
    /// norm a symmetric A stays symmetric.
    #[track_caller]
    fn radius_around(&mut self, shift: f64) -> Result<f64> {
        let (v, inverse) = (self.other.get_mut(), self.jacobi.inverse());
        let world = v.layout().world();
        let size = |v: &Field<T>| dot(v, v / inverse.abs()).sqrt();
        v.set(&self.noise * inverse.abs().sqrt());
        let mut radius = size(v);
        world.repeat(STEPS, || {
            *v /= radius.max(T::MIN_POSITIVE.to_f64());
            self.product.lend(|w| {
                self.a.apply(w, v);
                v.set(inverse * &*w - shift * &*v);
            });
            radius.set(size(v));
        })?;
        Ok(radius.get()?.to_f64())
    }
}

/// The matrix without a borrow, which would bar new values.
fn operator_of<T: Float>(a: &Matrix<T>) -> impl Operator<T> + use<T> {
    let product = a.product();
    move |y: &mut Field<T>, x: &Field<T>| product.apply(y, x)
}

/// A fixed number in (−1, 1) for each point, from the SplitMix64 generator.
fn noise(point: u64) -> f64 {
    let bits = (point + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits ^ bits >> 31) as i64 as f64 / i64::MAX as f64
}

impl<T: Float> Operator<T> for Chebyshev<'_, T> {
    fn row_layout(&self) -> Option<&Layout> {
        self.jacobi.row_layout()
    }

    /// Saad's algorithm 12.1 in its three-term form, which takes one pass for each product.
    fn apply(&self, z: &mut Field<T>, r: &Field<T>) {
        let (lower, upper, inverse) =
            (self.bounds.start(), self.bounds.end(), self.jacobi.inverse());
        let (theta, delta) = ((upper + lower) / 2.0, (upper - lower) / 2.0);
        let (mut now, mut before) = (z, &mut *self.other.borrow_mut());
        if self.degree % 2 == 1 {
            swap(&mut now, &mut before); // so that the last iterate lands in z
        }
        now.set(inverse * r * (1.0 / theta));
        let mut rho = delta / theta;
        for step in 0..self.degree {
            let next = 1.0 / (2.0 * theta / delta - rho);
            let momentum = if step == 0 { (&*now).into() } else { &*now - &*before };
            self.product.lend(|w| {
                self.a.apply(w, now);
                let step = 2.0 * next / delta * (inverse * (r - &*w));
                before.set(&*now + next * rho * momentum + step);
            });
            swap(&mut now, &mut before);
            rho = next;
        }
    }

    fn inverted_row_scales(&self) -> Option<RowScales<'_, T>> {
        self.jacobi.inverted_row_scales()
    }
}
