//! One suite for every device and layout. Each check also has to give the bits of the plain run:
//! one CPU shard, one thread, no fusion.

#[macro_use]
mod worlds;

mod arrays;
mod bodies;
mod faults;
#[allow(clippy::type_complexity, reason = "a kernel spells out its results")]
mod kernels;
mod meaning;
mod plans;
mod programs;
mod random;
mod reductions;
mod statements;
mod walls;
mod writing;
