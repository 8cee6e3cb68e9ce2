//! Kernels that misbehave, and raw ones that use every instruction of their layer.

#![allow(clippy::missing_safety_doc, reason = "the tests give each what its names say")]

use kernweave_device::raw::{atomic, thread, warp};
use kernweave_device::{Index, Near, Sum, kernel};

/// A number that no two calls on the CPU share, and that is another still on a GPU.
fn noise() -> f64 {
    #[cfg(target_arch = "nvptx64")]
    return 0.5;
    #[cfg(not(target_arch = "nvptx64"))]
    {
        use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
        static CALLS: AtomicU32 = AtomicU32::new(1);
        CALLS.fetch_add(1, Relaxed).into()
    }
}

/// Counts, but goes astray at two points when the count is 2.
#[kernel]
pub fn count_up(count: &mut f64, Index([i, j]): Index<2>) {
    let is_astray = *count == 2.0 && ([i, j] == [7, 30] || [i, j] == [31, 2]);
    *count += if is_astray { 1.0 + noise() } else { 1.0 };
}

#[kernel]
pub fn unsteady_sum(x: &f64) -> Sum<f64> {
    Sum(*x * noise())
}

/// Doubles, but is 1 off at its very first call on the CPU.
#[kernel]
pub fn cold_start(x: &f64) -> f64 {
    2.0 * *x + f64::from(noise() == 1.0)
}

#[kernel]
pub fn diffuse(u: Near<f64, 2>) -> f64 {
    u.center() + 0.125 * u.laplacian()
}

/// Follows at most `most` links up to a 0, which it never meets if they form a circle.
#[kernel]
pub fn follow(start: &u32, links: &[u32], most: u64) -> u64 {
    let (mut at, mut steps) = (*start, 0);
    while at != 0 && steps < most {
        (at, steps) = (links[at as usize], steps + 1);
    }
    steps
}

/// Writes nearly 1.
#[kernel]
pub unsafe fn nearly_one(to: *mut f64) {
    // SAFETY: the field has a point.
    unsafe { *to = 1.0 + 1e-15 * 8.0 * noise() };
}

#[kernel]
pub unsafe fn add_scaled(y: *mut f64, a: f64, x: *const f64, weights: &[f64], len: u32) {
    let i = thread::index_1d() as usize;
    if i < len as usize {
        // SAFETY: the index was just tested.
        unsafe { *y.add(i) += a * *x.add(i) * weights[weights.len() - 1] };
    }
}

#[kernel]
pub unsafe fn add_scaled_plainly(y: *mut f64, a: f64, x: *const f64, weights: &[f64], len: u32) {
    for i in 0..len as usize {
        // SAFETY: the loop keeps to the length.
        unsafe { *y.add(i) += a * *x.add(i) * weights[weights.len() - 1] };
    }
}

/// Each thread writes its own number in the launch, at that place.
#[kernel]
pub unsafe fn number_threads(to: *mut u32) {
    use thread::*;
    let block = (block_idx_z() * grid_dim_y() + block_idx_y()) * grid_dim_x() + block_idx_x();
    let within = (thread_idx_z() * block_dim_y() + thread_idx_y()) * block_dim_x() + thread_idx_x();
    let number = block * block_dim_x() * block_dim_y() * block_dim_z() + within;
    // SAFETY: the field has a point for each thread.
    unsafe { *to.add(number as usize) = 10 * number + grid_dim_z() };
}

/// One warp fills four rows of 32 with what each shuffle gives.
#[kernel]
pub unsafe fn shuffle(to: *mut u64) {
    let lane = warp::lane_id();
    let (wide, to) = (u64::from(lane) << 40 | u64::from(lane), to.wrapping_add(lane as usize));
    // SAFETY: the whole warp runs this, and the field has 128 points.
    unsafe {
        *to = warp::warp_shuffle_idx(u32::MAX, wide, 5);
        *to.add(32) = warp::warp_shuffle_up(u32::MAX, wide, 3);
        warp::sync_warp(u32::MAX);
        *to.add(64) = warp::warp_shuffle_down(u32::MAX, lane, 3).into();
        *to.add(96) = warp::warp_shuffle_xor(u32::MAX, lane as f32, 6) as u64;
    }
}

/// Thread `i`, from 1, gives `i` to each atomic operation.
#[kernel]
pub unsafe fn contend(narrow: *mut u32, wide: *mut u64, single: *mut f32, double: *mut f64) {
    let i = thread::index_1d() + 1;
    let large = u64::from(i) << 32;
    // SAFETY: the fields have these points, and nothing else reaches them.
    unsafe {
        atomic::atomic_add_u32(narrow, i);
        atomic::atomic_max_u32(narrow.add(1), i);
        atomic::atomic_min_u32(narrow.add(2), i);
        atomic::atomic_or_u32(narrow.add(3), i);
        // What is taken out and what stays add up to all that was put in.
        atomic::atomic_add_u32(narrow.add(5), atomic::atomic_exch_u32(narrow.add(4), i));
        thread::device_fence();
        atomic::atomic_add_u64(wide, large);
        atomic::atomic_max_u64(wide.add(1), large);
        atomic::atomic_min_u64(wide.add(2), large);
        let has_won = atomic::atomic_cas_u64(wide.add(3), 0, large) == 0;
        atomic::atomic_add_u64(wide.add(6), has_won.into());
        atomic::atomic_add_u64(wide.add(5), atomic::atomic_exch_u64(wide.add(4), large));
        atomic::atomic_add_f32(single, i as f32);
        atomic::atomic_add_f64(double, i.into());
    }
}
