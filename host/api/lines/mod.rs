//! Work on whole grid lines: line kernels, and reductions along an axis.

mod launch;
mod reduce;

pub use launch::launch_along;
pub(crate) use launch::record_along;
