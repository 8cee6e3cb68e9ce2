//! What a solver must know of a matrix's values before it records a solve.

use kernweave_device::Float;

use super::Matrix;
use crate::gpu_kernels::sparse::ProfileRow;
use crate::numerics::solvers::ScaleRange;
use crate::{Result, Scalar, launch};

/// A row adds up to 0 within this share of its magnitudes if its entries have five digits or more.
const BALANCED: f64 = 1e-4;

#[derive(Clone, Copy)]
pub(super) struct Profile {
    /// Of the rows' largest magnitudes.
    scales: ScaleRange,
    maps_constants_to_zero: bool,
}

impl<T: Float> Matrix<T> {
    /// Has the host learn what the values are like now, unless it knows. All ranks call it together.
    #[track_caller]
    pub(crate) fn measure(&self) -> Result<()> {
        if self.profile.get().is_none() {
            self.profile.set(Some(Profile::of(self)?));
        }
        Ok(())
    }

    /// Of the rows' largest magnitudes, if the host knows them.
    pub(crate) fn scale_range(&self) -> Option<ScaleRange> {
        self.profile.get().map(|profile| profile.scales)
    }

    /// For a device that runs nothing.
    #[cfg(all(test, feature = "cuda"))]
    pub(crate) fn pretend_scales(&self, scales: ScaleRange) {
        self.profile.set(Some(Profile { scales, maps_constants_to_zero: false }));
    }

    /// Whether the rows add up to 0. After a statement has changed them, a closed loop cannot tell.
    #[track_caller]
    pub(crate) fn is_balanced(&self) -> Option<bool> {
        let can_look = !self.layout().runtime.is_recording();
        let profile = self.profile.get().or_else(|| can_look.then(|| Profile::of(self).ok())?);
        profile.map(|profile| profile.maps_constants_to_zero)
    }
}

impl Profile {
    #[track_caller]
    fn of<T: Float>(a: &Matrix<T>) -> Result<Self> {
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
