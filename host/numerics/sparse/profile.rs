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

    /// Whether the rows add up to 0, if the host knows.
    pub(crate) fn is_balanced(&self) -> Option<bool> {
        self.profile.get().map(|profile| profile.maps_constants_to_zero)
    }

    /// The same as a condition, for the values that it has when this runs.
    #[track_caller]
    pub(crate) fn balance(&self) -> Scalar<u32> {
        let [_, _, imbalance] = profile_rows(self);
        !imbalance.greater(BALANCED)
    }
}

/// The least and the most of the rows' largest magnitudes, and the most imbalance.
#[track_caller]
fn profile_rows<T: Float>(a: &Matrix<T>) -> [Scalar<f64>; 3] {
    let mut all = [(); 3].map(|()| Scalar::unset(&a.layout().runtime));
    let [least, most, imbalance] = &mut all;
    launch::<_, T>(ProfileRow, (least, most, imbalance), a);
    all
}

impl Profile {
    #[track_caller]
    fn of<T: Float>(a: &Matrix<T>) -> Result<Self> {
        let [least, most, imbalance] = profile_rows(a);
        let scales = ScaleRange { least: least.get()?, most: most.get()? };
        Ok(Self { scales, maps_constants_to_zero: imbalance.get()? <= BALANCED })
    }
}
