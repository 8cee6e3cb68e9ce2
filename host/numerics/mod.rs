//! Matrices and numerical methods, written in statements.

pub(crate) mod amg;
pub(crate) mod integrator;
pub(crate) mod mesh;
pub(crate) mod multigrid;
pub(crate) mod solvers;
pub(crate) mod sparse;
pub(crate) mod tridiagonal;
