//! The XML round the raw values of a VTK unstructured grid.

use super::frame::Frame;
use super::vtk::{Appended, Array};

/// VTK's number for a cell of this dimension with this many corners, which Gmsh orders as VTK does.
pub(crate) fn cell_type(dims: usize, corners: u8) -> u8 {
    match (dims, corners) {
        (2, 3) => 5,
        (2, _) => 9,
        (_, 4) => 10,
        _ => 12,
    }
}

/// The counts of a grid.
#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub points: u64,
    pub cells: u64,
    /// Of all cells.
    pub corners: u64,
}

/// The frame for these arrays in turn: those on the points, those on the cells, and then the
/// coordinates, the corners, where each cell's end, and the types.
pub(super) fn frame(counts: Counts, arrays: &[Array], on_points: usize) -> Result<Frame, String> {
    let Counts { points, cells, corners } = counts;
    let (data, shape) = arrays.split_last_chunk::<4>().expect("a grid has its shape");
    let mut file = Appended::default();
    let point_data = file.data("PointData", &data[..on_points], &[points])?;
    let cell_data = file.data("CellData", &data[on_points..], &[cells])?;
    let [coordinates, connectivity, offsets, types] = shape;
    let coordinates = file.tag(coordinates, &[points])?;
    let connectivity = file.tag(connectivity, &[corners])?;
    let (offsets, types) = (file.tag(offsets, &[cells])?, file.tag(types, &[cells])?);
    let grid = format!(
        r#"  <UnstructuredGrid>
    <Piece NumberOfPoints="{points}" NumberOfCells="{cells}">
{point_data}{cell_data}      <Points>
{coordinates}      </Points>
      <Cells>
{connectivity}{offsets}{types}      </Cells>
    </Piece>
  </UnstructuredGrid>
"#
    );
    Ok(file.frame("UnstructuredGrid", &grid))
}
