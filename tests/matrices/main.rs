//! Matrices, the files that they come from, and the commands that use them.

#[macro_use]
#[path = "../conformance/worlds.rs"]
mod worlds;

mod assembly;
mod cases;
#[path = "../common/mod.rs"]
mod common;
mod files;
mod kernels;
mod layouts;
mod products;
mod refusals;
mod solves;
mod symmetry;
