//! The solver library, through its public API.

#[allow(dead_code, unused_macros, reason = "a GPU compiles too long for all those worlds")]
#[path = "../conformance/worlds.rs"]
mod worlds;

mod amg;
mod cases;
#[path = "../common/mod.rs"]
mod common;
mod digests;
mod endings;
mod examples;
mod grids;
mod hepta;
mod kernels;
mod loops;
mod plans;
mod preconditioners;
mod reference;
mod reuse;
mod scales;
mod settings;
mod systems;
