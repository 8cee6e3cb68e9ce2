//! Grids, time loops, files and `kernweave step`.

#[macro_use]
#[path = "../conformance/worlds.rs"]
mod worlds;
#[path = "../common/mod.rs"]
mod common;

mod checkpoints;
mod command;
mod examples;
mod files;
mod halos;
#[cfg(feature = "mpi")]
mod hosts;
mod kernels;
mod large;
mod launches;
mod losses;
mod memory;
#[cfg(feature = "mpi")]
mod ranks;
mod slabs;
mod time;

/// Fails the test unless `result` is an error that says `text`.
#[track_caller]
fn assert_fails<T>(result: kernweave::Result<T>, text: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(text), "no `{text}` in `{message}`");
}
