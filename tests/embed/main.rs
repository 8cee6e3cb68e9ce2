//! The library inside other programs: their arrays, other crates' types, C and Fortran.

#[path = "../common/mod.rs"]
mod common;

mod arrays;
mod borrowed;
#[cfg(feature = "cust")]
mod device;
#[cfg(all(feature = "capi", feature = "mpi"))]
mod foreign;
mod kernels;
mod new;
#[cfg(feature = "mpi")]
mod ranks;

use kernweave::World;

fn on(devices: &str) -> World {
    World::builder().devices(devices).threads(2).build().unwrap()
}

/// Fails the test unless the call failed with these words.
#[track_caller]
fn refused<T>(outcome: kernweave::Result<T>, words: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no error; expected `{words}`"));
    assert!(error.to_string().contains(words), "no `{words}` in `{error}`");
}
