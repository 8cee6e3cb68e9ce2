//! The XML round the raw values of a VTK image, and the order of its axes.
//!
//! VTK's x varies fastest in a file, so it is a grid's last axis. Whatever else goes by axis is
//! reversed with it: the origin, the spacing, and the components of vectors and tensors.

use super::array::padded;
use super::frame::Frame;
use super::vtk::{Appended, Array, grid_axes};

/// Where the points of a grid lie. Each list has a number for each of the grid's axes.
pub(super) struct Geometry<'a> {
    pub shape: &'a [u64],
    pub origin: &'a [f64],
    pub spacing: &'a [f64],
}

/// The shortest text that reads back to the same bits.
pub(super) fn shortest(number: f64) -> String {
    format!("{number:?}").trim_end_matches(".0").into()
}

impl Geometry<'_> {
    fn check(&self) -> Result<(), String> {
        let Self { shape, origin, spacing } = *self;
        if shape.iter().any(|len| !(1..=i32::MAX as u64).contains(len)) {
            Err(format!("a .vti file has 1 to 2^31 - 1 points an axis, not {shape:?}"))
        } else if origin.len() != shape.len() || !origin.iter().all(|x| x.is_finite()) {
            Err(format!(
                "the origin needs a finite number for each axis of {shape:?}, not {origin:?}"
            ))
        } else if spacing.len() != shape.len() || !spacing.iter().all(|&h| h > 0.0 && h.is_finite())
        {
            Err(format!(
                "the spacing needs a finite number above 0 for each axis of {shape:?}, not {spacing:?}"
            ))
        } else {
            Ok(())
        }
    }

    /// A number for each of VTK's axes.
    fn triple(numbers: &[f64], otherwise: f64) -> String {
        let along = |axis: usize| shortest(*numbers.get(axis).unwrap_or(&otherwise));
        grid_axes(numbers.len()).map(along).join(" ")
    }
}

/// The frame of an image with at least one array.
pub(super) fn frame(geometry: &Geometry, arrays: &[Array]) -> Result<Frame, String> {
    geometry.check()?;
    let mut file = Appended::default();
    let data = file.data("PointData", arrays, geometry.shape)?;
    let [z, y, x] = padded(geometry.shape, 1).map(|len| len - 1);
    let origin = Geometry::triple(geometry.origin, 0.0);
    let spacing = Geometry::triple(geometry.spacing, 1.0);
    let image = format!(
        r#"  <ImageData WholeExtent="0 {x} 0 {y} 0 {z}" Origin="{origin}" Spacing="{spacing}">
    <Piece Extent="0 {x} 0 {y} 0 {z}">
{data}    </Piece>
  </ImageData>
"#
    );
    Ok(file.frame("ImageData", &image))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::item::Item;

    #[test]
    fn an_axis_that_vtk_cannot_index_is_refused() {
        let geometry = Geometry { shape: &[1 << 31], origin: &[0.0], spacing: &[1.0] };
        let arrays = [Array::new("u", Item::of::<f64>(), 1)];
        assert!(frame(&geometry, &arrays).err().unwrap().contains("points an axis"));
    }
}
