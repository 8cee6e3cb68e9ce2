//! GPU kernels as plain Rust functions: fused, spread over devices and MPI ranks, with the same
//! bits everywhere.

#![cfg_attr(
    not(feature = "cli"),
    allow(
        dead_code,
        unused_imports,
        reason = "parts of the lower layers serve the command line alone"
    )
)]

#[cfg(feature = "capi")]
pub mod capi;
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod comm;
mod device;
mod embed;
mod error;
mod exec;
mod field;
#[path = "../gpu-kernels/mod.rs"]
mod gpu_kernels;
mod grid;
mod io;
mod lines;
#[cfg(feature = "cli")]
mod models;
mod multigrid;
mod plan;
mod ranks;
mod raw;
mod solvers;
mod sparse;
mod store;

pub use check::*;
pub use embed::{Borrowed, Csr, Scope};
pub use error::{Error, Result};
pub use field::*;
pub use grid::*;
pub use kernweave_device::{Float, Max, Min, Near, Number, Sum};
pub use lines::*;
pub use multigrid::*;
pub use plan::Plan;
pub use ranks::*;
pub use raw::*;
pub use solvers::*;
pub use sparse::*;
pub use store::{Digest, Transport};

/// Compiles and runs the code in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/embedding.md")]
    mod embedding {}
    #[doc = include_str!("../docs/flow.md")]
    mod flow {}
    #[doc = include_str!("../docs/grids.md")]
    mod grids {}
    #[doc = include_str!("../docs/kernels.md")]
    mod kernels {}
    #[doc = include_str!("../docs/loops.md")]
    mod loops {}
    #[doc = include_str!("../docs/matrices.md")]
    mod matrices {}
    #[doc = include_str!("../docs/porting.md")]
    mod porting {}
    #[doc = include_str!("../docs/solvers.md")]
    mod solvers {}
    #[doc = include_str!("../docs/raw-kernels.md")]
    mod raw_kernels {}
    #[doc = include_str!("../docs/messages.md")]
    mod messages {}
    #[doc = include_str!("../docs/debugging.md")]
    mod debugging {}
}
