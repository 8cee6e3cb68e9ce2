//! What a solver must know of a matrix's values before it records a solve.

use kernweave_device::Float;

use super::Matrix;
use crate::gpu_kernels::sparse::ProfileRow;
use crate::numerics::solvers::ScaleRange;
use crate::{Result, Scalar, launch};

/// A row adds up to 0 within this share of its magnitudes if its entries have five digits or more.
const BALANCED: f64 = 1e-4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Profile {
    /// Of the rows' largest magnitudes.
    pub scales: ScaleRange,
    pub maps_constants_to_zero: bool,
}

impl Profile {
    #[track_caller]
    pub fn of<T: Float>(a: &Matrix<T>) -> Result<Self> {
        let runtime = &a.layout().runtime;
        let mut least = Scalar::<T>::unset(runtime);
        let mut most = Scalar::<T>::unset(runtime);
        let mut imbalance = Scalar::<f64>::unset(runtime);
        launch(ProfileRow, (&mut least, &mut most, &mut imbalance), a);
        Ok(Self {
            scales: ScaleRange { least: least.get()?.to_f64(), most: most.get()?.to_f64() },
            maps_constants_to_zero: imbalance.get()? <= BALANCED,
        })
    }
}
