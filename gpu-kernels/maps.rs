//! Sums through maps, and the making of a map on the devices.

use kernweave_device::{Float, Index, Linked, LinksMut, Max, Min, kernel};

#[kernel]
pub fn sum_links<T: Float>(values: Linked<T>) -> T {
    values.sum()
}

#[kernel]
pub fn follow(value: Linked<u64>) -> u64 {
    value.at(0)
}

#[kernel]
pub fn count_links(mut flat: LinksMut<u64>, count: &u32) -> Max<u32> {
    flat.set(0, (*count).into());
    Max(*count)
}

#[kernel]
pub fn narrow(start: &u64) -> u32 {
    *start as u32
}

/// Whether a link leaves the shard's `own` targets, the first link that leads nowhere, and the largest
/// index.
#[kernel]
pub fn survey_links(
    link: Index,
    index: &u64,
    own: [u64; 2],
    targets: u64,
) -> (u32, Min<u64>, Max<u64>) {
    let first_bad = if *index < targets { u64::MAX } else { link.get() as u64 };
    (u32::from(*index < own[0] || *index >= own[1]), Min(first_bad), Max(*index))
}

#[kernel]
pub fn keep_index(mut kept: LinksMut<u64>, index: &u64) {
    if !kept.is_empty() {
        kept.set(0, *index);
    }
}

/// A shard's number of a target, which the host has `given` if it is not the shard's own.
#[kernel]
pub fn number_target(given: Linked<u64>, index: &u64, own: [u64; 2]) -> u32 {
    (if given.is_empty() { *index - own[0] } else { given.at(0) }) as u32
}
