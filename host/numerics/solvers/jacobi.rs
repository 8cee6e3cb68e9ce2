//! Division by the diagonal.

use super::refusal::{require_finite, warn};
use super::{Operator, RowScales, ScaleRange};
use crate::gpu_kernels::solvers::InvertDiagonal;
use crate::gpu_kernels::sparse::Diagonal;
use crate::{Field, Float, Layout, Matrix, Result, launch};

/// The preconditioner that divides by the diagonal. It holds one field.
///
/// A zero or missing entry counts as 1, with a warning on standard error.
pub struct Jacobi<T> {
    inverse: Field<T>,
    range: ScaleRange,
}

impl<T: Float> Jacobi<T> {
    /// For a matrix, with the values that it has now.
    #[track_caller]
    pub fn new(a: &Matrix<T>) -> Result<Self> {
        Self::from_diagonal(a.diagonal()?)
    }

    /// For any operator with this diagonal.
    #[track_caller]
    pub fn from_diagonal(diagonal: Field<T>) -> Result<Self> {
        require_finite("the diagonal", &diagonal)?;
        let inverse = diagonal.named("the inverse diagonal");
        let mut jacobi = Self { inverse, range: ScaleRange::default() };
        jacobi.invert().map(|()| jacobi)
    }

    /// Takes the new values of a matrix, without allocating.
    #[track_caller]
    pub fn update(&mut self, a: &Matrix<T>) -> Result<()> {
        a.require_square("Jacobi")?;
        launch(Diagonal, &mut self.inverse, a);
        self.invert()
    }

    pub(super) fn inverse(&self) -> &Field<T> {
        &self.inverse
    }

    #[track_caller]
    fn invert(&mut self) -> Result<()> {
        let world = self.inverse.layout().world();
        let mut zeros = world.scalar(0);
        let mut least = world.scalar(T::ZERO);
        let mut most = world.scalar(T::ZERO);
        launch(InvertDiagonal, (&mut zeros, &mut least, &mut most), &mut self.inverse);
        self.range = ScaleRange { least: least.get()?.to_f64(), most: most.get()?.to_f64() };
        let (zeros, rows) = (zeros.get()?, self.inverse.layout().points());
        if zeros > 0 && world.rank() == 0 {
            warn(format!(
                "the diagonal is zero or missing in {zeros} of {rows} rows; Jacobi takes 1 there"
            ));
        }
        Ok(())
    }
}

impl<T: Float> Operator<T> for Jacobi<T> {
    fn row_layout(&self) -> Option<&Layout> {
        Some(self.inverse.layout())
    }

    fn apply(&self, z: &mut Field<T>, r: &Field<T>) {
        z.set(&self.inverse * r);
    }

    fn is_pointwise(&self) -> bool {
        true
    }

    fn inverted_row_scales(&self) -> Option<RowScales<'_, T>> {
        Some(RowScales::new(Some(self.range), |inverse| inverse.set(&self.inverse)))
    }
}
