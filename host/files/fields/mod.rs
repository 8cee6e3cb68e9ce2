//! Fields in files: arrays, pictures, dumps, checkpoints, and snapshots for ParaView.

mod checkpoint;
mod dump;
mod files;
#[cfg_attr(not(feature = "pictures"), path = "no_pictures.rs")]
mod picture;
mod series;
mod slabs;
mod snapshot;
mod topology;
mod values;

pub use checkpoint::{Checkpoint, Saved};
pub use series::Series;
#[cfg(feature = "cli")]
pub(crate) use slabs::SharedFile;
pub use snapshot::Snapshot;
pub(crate) use topology::Topology;
