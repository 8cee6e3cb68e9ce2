//! The file of `--coords`.

use std::panic::Location;
use std::path::Path;

use crate::backend::comm::Call;
use crate::backend::disk::unreadable;
use crate::files::input;
use crate::files::npy::Npy;
use crate::{Field, Layout, Result};

/// The coordinates of the nodes whose unknowns are these `rows`. In 2-D z is 0.
pub(super) fn read(rows: &Layout, path: &Path) -> Result<Field<[f64; 3]>> {
    let (world, call) = (rows.world(), Call::new("reading coordinates", Location::caller()));
    let dims = input::read(&world.0.machine().comm, call, path, || {
        match *Npy::open(path)?.shape() {
            [nodes, dims @ (2 | 3)] if nodes.saturating_mul(dims) == rows.points() as u64 => {
                Ok(dims as usize)
            }
            ref shape => Err(unreadable(
                path,
                format!(
                    "the array has the shape {shape:?}, but it needs a row of 2 or 3 coordinates for each \
                 node, and as many values as the matrix has rows: {}",
                    rows.points()
                ),
            )),
        }
    })?;
    let nodes = world.layout(rows.points() / dims)?;
    if dims == 3 {
        return nodes.load(path);
    }
    let (flat, mut xyz) = (nodes.load::<[f64; 2]>(path)?, nodes.zeros::<[f64; 3]>()?);
    (0..2).for_each(|axis| xyz.set_component(axis, flat.component(axis)));
    Ok(xyz)
}
