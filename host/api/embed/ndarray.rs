//! The arrays of the `ndarray` crate.

use std::panic::Location;

use bytemuck::Pod;
use ndarray::{ArrayD, ArrayRef, ArrayViewMut, Dimension};

use super::Borrowed;
use crate::{Error, Field, Result};

/// The view must be contiguous in C order. For one in Fortran order, take its `reversed_axes()`.
impl<'a, T, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for Borrowed<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let shape = view.shape().to_vec();
        let cause = "only an array that is contiguous in C order can be borrowed; take the \
                     `reversed_axes()` of one in Fortran order, or use `copy_from_ndarray`";
        let mut borrowed = Self::from(view.into_slice().ok_or_else(|| Error::Input(cause.into()))?);
        borrowed.array.shape = Some(shape);
        Ok(borrowed)
    }
}

impl<T: Pod> Field<T> {
    /// [`copy_from_slice`](Self::copy_from_slice) for an array with any strides, which has the shape
    /// of the grid or of this rank's block.
    #[track_caller]
    pub fn copy_from_ndarray<D: Dimension>(&mut self, array: &ArrayRef<T, D>) -> Result<()> {
        let (call, layout) = (self.call("copy_from_ndarray", Location::caller()), self.layout());
        let (whole, given) = (layout.partition.shape(), array.shape());
        let has = |extents: [i64; 3]| {
            layout.partition.axes().iter().map(|&axis| extents[axis] as usize).eq(given.to_vec())
        };
        let is_own = |own: crate::engine::store::Cuboid| {
            has(own.extents()) || own.is_empty() && array.is_empty()
        };
        let fits = has(layout.partition.whole().extents()) || layout.own_box().is_ok_and(is_own);
        let cause = format!(
            "an array of shape {given:?} is neither a grid of shape {whole:?} nor this rank's block"
        );
        layout.runtime.machine().comm.agree(call, fits.then_some(()).ok_or(Error::Input(cause)))?;
        self.copy_from_slice(array.as_standard_layout().as_slice().expect("it is in C order"))
    }

    /// [`to_vec`](Self::to_vec) in the shape of the grid.
    #[track_caller]
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        let shape = self.layout().partition.shape().into_iter().map(|extent| extent as usize);
        Ok(ArrayD::from_shape_vec(Vec::from_iter(shape), self.to_vec()?)
            .expect("one value a point"))
    }
}
