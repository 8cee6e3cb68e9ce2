//! Sparse matrices: where their rows come from, how shards store them, and their products.

mod assemble;
mod echoes;
mod entries;
mod format;
pub(crate) mod ghosts;
mod matrix;
mod overlap;
mod profile;
mod read;
mod readback;
mod slices;
pub(crate) mod source;
#[cfg(feature = "sprs")]
mod sprs;
mod survey;
pub(crate) mod triplets;

pub use entries::Entries;
pub use format::Format;
pub use matrix::Matrix;
#[cfg(feature = "cli")]
pub(crate) use read::{most_entries, open_square, read_own_rows};
pub use slices::Csr;
