//! What an operator tells a solver of the size of its rows.

use crate::gpu_kernels::multigrid::Invert;
use crate::gpu_kernels::sparse::{InversePivot, InverseScale};
use crate::{Field, Float, Matrix, launch};

/// The scale of each row of an operator, such as its largest entry or the one on the diagonal.
///
/// A solve converges only if the residual is also small with each row divided by its scale.
pub struct RowScales<'a, T> {
    /// Records the inverse of each scale, with any sign. For a row without one it is 0 or infinite.
    pub(crate) write_inverse: Box<Write<'a, T>>,
    /// The same for the diagonal, if the scales are something else. Its rows are the better ones
    /// to iterate on where the columns differ in scale too.
    pub(crate) write_pivots: Option<Box<Write<'a, T>>>,
    /// It is known only if the scales cannot change in a recorded loop.
    pub(crate) range: Option<ScaleRange>,
}

type Write<'a, T> = dyn Fn(&mut Field<T>) + 'a;

/// The smallest and the largest scale that is not 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScaleRange {
    pub least: f64,
    pub most: f64,
}

impl<'a, T: Float> RowScales<'a, T> {
    /// The magnitudes of a field's values at the time of each solve. A 0 counts as 1.
    pub fn from_diagonal(diagonal: &'a Field<T>) -> Self {
        Self::new(None, move |inverse| {
            inverse.set(diagonal);
            launch(Invert, (), inverse);
        })
    }

    pub(crate) fn new(range: Option<ScaleRange>, write: impl Fn(&mut Field<T>) + 'a) -> Self {
        Self { write_inverse: Box::new(write), write_pivots: None, range }
    }

    pub(super) fn of_matrix(a: &'a Matrix<T>) -> Self {
        Self {
            write_inverse: Box::new(move |inverse| launch(InverseScale, inverse, a)),
            write_pivots: Some(Box::new(move |inverse| launch(InversePivot, inverse, a))),
            range: a.scale_range(),
        }
    }
}
