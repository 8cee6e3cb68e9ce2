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
    let dims =
        input::read(&world.0.machine().comm, call, path, || match *Npy::open(path)?.shape() {
            [nodes, dims @ (2 | 3)] if nodes.saturating_mul(dims) == rows.points() as u64 => {
                Ok(dims as usize)
            }
            ref shape => {
                let dims = [2, 3].into_iter().filter(|&dims| rows.points().is_multiple_of(dims));
                let fitting =
                    dims.map(|dims| format!("[{}, {dims}] in {dims}-D", rows.points() / dims));
                let wanted = match Vec::from_iter(fitting).join(" or ") {
                    shapes if shapes.is_empty() => "make no nodes of 2 or 3 unknowns".into(),
                    shapes => format!("need {shapes}, with a row for each node"),
                };
                let cause = format!(
                    "the array has the shape {shape:?}, but {} unknowns {wanted}",
                    rows.points()
                );
                Err(unreadable(path, cause))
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
