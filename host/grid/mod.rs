//! Work on grids: time loops and integrators, moves along an axis, files, dumps and checkpoints.

mod axis;
mod checkpoint;
mod dump;
mod files;
mod integrator;
mod march;
mod picture;
mod slabs;

pub use checkpoint::{Checkpoint, Saved};
pub use integrator::{Integrator, Scheme};
pub(crate) use slabs::SharedFile;
