//! Sums over lists on a GPU, where a warp reads the terms of its 32 lists together.
//!
//! The lanes fetch consecutive terms, whatever their list, and leave them in shared memory. There each
//! lane adds up those of its own list in order, so the bits are those of a plain loop.

use crate::Float;
use crate::raw::{dynamic_shared_mem, thread, warp};

/// The terms that a lane has in flight.
pub(crate) const DEPTH: usize = 4;
/// The shared memory that a launch with such sums must bring.
pub const SHARED_BYTES_A_THREAD: u32 = 8 * DEPTH as u32;

/// Whether the whole warp is here, with the same `key`.
#[inline(always)]
pub(crate) fn is_together(key: u64) -> bool {
    // SAFETY: the whole warp is here.
    warp::activemask() == !0
        && unsafe { warp::warp_vote_ballot(!0, key == warp::warp_shuffle_idx(!0, key, 0)) } == !0
}

/// The sum of the terms from `start` to `end`, or 0 if the list `is_left_out`. `terms(first, end)`
/// gives those at `first`, `first + 32` and so on, and anything from `end` on.
///
/// # Safety
///
/// The whole warp must be here, with consecutive lists and the same terms.
#[inline(always)]
pub(crate) unsafe fn sum_together<T: Float>(
    [start, end]: [u32; 2],
    is_left_out: bool,
    terms: impl Fn(usize, usize) -> [T; DEPTH],
) -> T {
    let lane = warp::lane_id() as usize;
    let (mut next, mut sum) = (if is_left_out { end } else { start }, T::ZERO);
    // SAFETY: all lanes take the same turns, and each warp has its own tile.
    unsafe {
        let tiles = dynamic_shared_mem::<[[f64; 32]; DEPTH]>();
        let tile = tiles.add(thread::thread_idx_x() as usize / 32).cast::<T>();
        let left_out = warp::warp_vote_ballot(!0, is_left_out);
        loop {
            let open = warp::warp_vote_ballot(!0, next < end);
            if open == 0 {
                return sum;
            }
            // A turn starts at the first term not yet added, and stops before a list that is left out.
            let first = open.trailing_zeros();
            let last = (first + (left_out >> first).trailing_zeros()).min(32) - 1;
            let from = warp::warp_shuffle_idx(!0, next, first);
            let to = from + (warp::warp_shuffle_idx(!0, end, last) - from).min(32 * DEPTH as u32);
            let terms = terms(from as usize + lane, to as usize);
            (0..DEPTH).for_each(|k| tile.add(32 * k + lane).write(terms[k]));
            warp::sync_warp(!0);
            while next < end.min(to) {
                sum += tile.add((next - from) as usize).read();
                next += 1;
            }
            warp::sync_warp(!0);
        }
    }
}
