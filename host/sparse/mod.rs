//! Sparse matrices: where their rows come from, how shards store them, and their products.

mod assemble;
pub(crate) mod builtin;
mod entries;
mod format;
mod ghosts;
mod matrix;
mod overlap;
mod profile;
mod read;
mod readback;
pub(crate) mod source;
pub(crate) mod structure;
mod survey;
pub(crate) mod symmetry;
pub(crate) mod triplets;

pub use entries::Entries;
pub use format::Format;
pub use matrix::Matrix;
pub(crate) use read::{most_entries, open_square, read_own_rows};
