//! Second-order operators on grids, and geometric multigrid for them.

/// Launches the kernel for a grid of two or of three dimensions.
macro_rules! launch_in {
    ($dims:expr, $Two:ident | $Three:ident, $outputs:expr, $inputs:expr) => {
        match $dims {
            2 => $crate::launch($crate::gpu_kernels::multigrid::$Two, $outputs, $inputs),
            _ => $crate::launch($crate::gpu_kernels::multigrid::$Three, $outputs, $inputs),
        }
    };
}

mod axis;
mod coarsening;
mod cycle;
mod elliptic;
mod stencil;

pub use axis::Wall;
pub use coarsening::Coarsening;
pub use cycle::Multigrid;
pub use elliptic::{Elliptic, EllipticBuilder};
