//! The built-in kernels, compiled for the CPU with the host crate and to PTX by `build.rs`.

pub mod amg;
pub mod arithmetic;
pub mod compressed;
#[cfg(feature = "cuda")]
pub mod fold;
pub mod integers;
pub mod lines;
pub mod maps;
pub mod mesh;
#[cfg(feature = "cli")]
pub mod models;
pub mod multigrid;
pub mod products;
pub mod restarts;
pub mod solvers;
pub mod sorting;
pub mod sparse;
pub mod stages;
pub mod total;
pub mod transfer;
pub mod verdict;
#[cfg(feature = "cli")]
pub mod weno;
