//! The raw layer, a program's own messages, and all that finds hangs and differences.

#[macro_use]
#[path = "../conformance/worlds.rs"]
mod worlds;
#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "mpi")]
mod agreement;
mod dumps;
#[cfg(feature = "mpi")]
mod guest;
mod hangs;
mod job;
mod kernels;
mod meetings;
mod messages;
mod preparing;
mod raw;
mod records;
mod traces;
mod transports;
mod values;

/// Fails the test unless a line of `text` has the parts of `pattern` between its `*`, in order.
#[track_caller]
fn assert_line(text: &str, pattern: &str) {
    let after = |rest, part| str::split_once(rest, part).map(|(_, rest)| rest);
    let found = text.lines().any(|line| pattern.split('*').try_fold(line, after).is_some());
    assert!(found, "no line is like `{pattern}` in\n{text}");
}

/// The message of a call that must have failed.
#[track_caller]
fn message<T>(result: kernweave::Result<T>) -> String {
    result.err().expect("an error").to_string()
}
