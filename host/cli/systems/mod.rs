//! The built-in matrices, and what the commands find out about any matrix.

pub(crate) mod builtin;
pub(crate) mod structure;
pub(crate) mod symmetry;
