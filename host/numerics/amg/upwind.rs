//! Keeps the coarse matrices of a flow fit for Jacobi's method.
//!
//! Smoothed transfers turn upwind differences into central ones, whose diagonal vanishes as the cells
//! grow. Such rows are turned back, as far as is needed, and keep their sums.

use crate::gpu_kernels::amg::{SignIfCoupled, Upwind};
use crate::numerics::sparse::compressed::Compressed;
use crate::{Field, Float, Matrix, Result, launch};

/// The signs of a fine matrix's diagonal. The coarse one has lost its own in the rows that matter.
pub(super) struct Signs<T>(Field<T>);

impl<T: Float> Signs<T> {
    #[track_caller]
    pub fn of(a: &Compressed<T>) -> Result<Self> {
        let mut signs = a.skeleton.rows().zeros()?;
        launch::<_, T>(SignIfCoupled, &mut signs, (a.skeleton.indices(), a.entries()));
        Ok(Self(signs))
    }

    #[track_caller]
    pub fn upwind(self, coarse: &mut Compressed<T>, restriction: &Matrix<T>) -> Result<()> {
        let Compressed { skeleton, values } = coarse;
        let mut signs = skeleton.rows().zeros()?;
        restriction.apply(&mut signs, &self.0);
        launch::<_, T>(Upwind, (), (skeleton.indices(), &signs, skeleton.fan.on_links_mut(values)));
        Ok(())
    }
}
