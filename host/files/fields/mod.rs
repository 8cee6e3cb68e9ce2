//! Fields in files: arrays, pictures, dumps and checkpoints.

mod checkpoint;
mod dump;
mod files;
mod picture;
mod slabs;

pub use checkpoint::{Checkpoint, Saved};
#[cfg(feature = "cli")]
pub(crate) use slabs::SharedFile;
