//! How the threads of a launch on a GPU merge their accumulators.
//!
//! Each warp folds its own. Then one warp of each block folds those of the block, and adds the
//! result to an array of all bins. The words of a bin count what has been added to them, so the last
//! block sees by reading them when all have arrived, and a float sum needs no fence.
//!
//! `REDUX` says that the GPU has an instruction that reduces over a warp.

use super::accumulator::{Accumulator, Codec, Operation};
use crate::raw::{ptx, thread, warp};

/// The warps in a block of a generated entry.
pub const WARPS: u32 = 8;
/// The most blocks of a launch that merges.
pub const MOST_BLOCKS: u32 = 8192;
/// A thread's accumulator must have fewer terms than this.
pub const MOST_TERMS: u32 = 1 << 20;

/// The low and the high half of each bin's counter, above a count. All are 0 between launches.
pub type Bins = [[u64; 2]; 96];
const COUNT_BITS: u32 = 16;
/// A window above all real ones. Its counters count the flags.
const FLAGGED: u32 = 66;

macro_rules! over_the_warp {
    ($($name:ident $instruction:literal $operation:path;)*) => {$(
        #[inline(always)]
        unsafe fn $name<const REDUX: bool>(value: u32) -> u32 {
            if REDUX {
                return ptx!(concat!("redux.sync.", $instruction, " {}, {}, -1;"), reg32 value => reg32);
            }
            // SAFETY: the caller brings the whole warp.
            unsafe { over_lanes(32, value, $operation) }
        }
    )*};
}
over_the_warp! {
    total "add.u32" u32::wrapping_add;
    largest "max.u32" u32::max;
    union "or.b32" core::ops::BitOr::bitor;
}

/// Merges the values of each `lanes` neighbouring lanes, in all of them.
#[inline(always)]
unsafe fn over_lanes<T: crate::Number>(lanes: u32, value: T, merge: impl Fn(T, T) -> T) -> T {
    // SAFETY: the caller brings the whole warp.
    let other = |value, step: u32| unsafe { warp::warp_shuffle_xor(!0, value, 1 << step) };
    (0..lanes.ilog2()).fold(value, |value, step| merge(value, other(value, step)))
}

/// Merges the warp's accumulators, each of fewer than [`MOST_TERMS`], into its place in `of_warps`.
///
/// # Safety
///
/// All threads of a block must call it.
#[inline(always)]
pub unsafe fn fold_warp<const REDUX: bool>(
    mut mine: Accumulator,
    codec: Codec,
    of_warps: *mut Accumulator,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if codec.is_float_sum() {
            mine.raise(largest::<REDUX>(mine.low));
            mine.flags = union::<REDUX>(mine.flags);
            mine.counters = mine.counters.map(|counter| {
                let (high, low) = ((counter >> 26) as u32, counter as u32 & ((1 << 26) - 1));
                (i64::from(total::<REDUX>(high) as i32) << 26) + i64::from(total::<REDUX>(low))
            });
        } else {
            mine.counters[0] = over_lanes(32, mine.counters[0], |a, b| codec.combine(a, b));
        }
        if warp::lane_id() == 0 {
            of_warps.add(thread::thread_idx_x() as usize / 32).write(mine);
        }
    }
}

/// Adds the block's share to the bins. The last block returns the accumulator of the whole launch.
///
/// # Safety
///
/// One whole warp of each block must call it, after [`fold_warp`] and a barrier.
#[inline(always)]
pub unsafe fn meet<const REDUX: bool>(
    of_warps: *const Accumulator,
    codec: Codec,
    bins: *mut Bins,
) -> Accumulator {
    let (lane, blocks, bins) = (warp::lane_id(), thread::grid_dim_x(), bins.cast::<[u64; 2]>());
    let is_last = thread::block_idx_x() == blocks - 1;
    // SAFETY: the caller's promise.
    unsafe {
        let mine = of_warps.add((lane % WARPS) as usize);
        if !codec.is_float_sum() {
            let word = over_lanes(WARPS, (*mine).counters[0], |a, b| codec.combine(a, b));
            return meet_in_one_word(word, codec, bins, is_last);
        }
        // Eight lanes take each of the three counters.
        let (low, flags) = (largest::<REDUX>((*mine).low), union::<REDUX>((*mine).flags));
        let counter = lane / WARPS;
        let source = counter.wrapping_sub(low - (*mine).low) as usize;
        let share = if source < 3 { (*mine).counters[source] } else { 0 };
        let sum = over_lanes(WARPS, share, i64::wrapping_add);
        let (low, sum) =
            if flags == 0 { (low, sum) } else { (FLAGGED, (flags >> counter & 1).into()) };
        if counter < 3 && lane % WARPS < 2 {
            let word = bins.add((low + 2 - counter) as usize).cast::<u64>().add(lane as usize % 2);
            let half = if lane % 2 == 0 { sum & 0xffff_ffff } else { sum >> 32 };
            ptx!("red.global.add.u64 [{}], {};", reg64 word, reg64 (half << COUNT_BITS) + 1);
        }
        if is_last { collect::<REDUX>(bins, blocks) } else { Accumulator::default() }
    }
}

/// Waits for all blocks' windows, empties the bins, and returns the highest three.
#[inline(always)]
unsafe fn collect<const REDUX: bool>(bins: *mut [u64; 2], blocks: u32) -> Accumulator {
    let lane = warp::lane_id();
    let own = [lane, lane + 32, lane + 64];
    // SAFETY: the caller brings the whole warp, and no block adds to the bins once all have.
    unsafe {
        let word = |bin: u32, half| -> u64 {
            let address = bins.add(bin as usize).cast::<u64>().add(half);
            ptx!("ld.relaxed.gpu.global.u64 {}, [{}];", reg64 address => reg64)
        };
        let count = |[low, high]: [u64; 2]| {
            (low as u32).wrapping_add(high as u32) & ((1 << COUNT_BITS) - 1)
        };
        let words = loop {
            let words = own.map(|bin| [word(bin, 0), word(bin, 1)]);
            if total::<REDUX>(count(words[0]) + count(words[1]) + count(words[2])) == 6 * blocks {
                break words;
            }
        };
        let highest = |so_far, k: usize| if count(words[k]) == 0 { so_far } else { own[k] };
        let low = largest::<REDUX>(highest(highest(highest(0, 0), 1), 2)) - 2;
        let within = |k: usize| own[k].wrapping_sub(low) < 3;
        let halves = if within(0) {
            words[0]
        } else if within(1) {
            words[1]
        } else {
            words[2]
        };
        let [below, above] = halves.map(|half| half as i64 >> COUNT_BITS);
        let counters =
            [2, 1, 0].map(|i| warp::warp_shuffle_idx(!0, (above << 32) + below, (low + i) % 32));
        own.iter().for_each(|&bin| bins.add(bin as usize).write([0; 2]));
        let flag = |i: usize| u32::from(low == FLAGGED && counters[i] != 0) << i;
        Accumulator { low, flags: flag(0) | flag(1) | flag(2), counters }
    }
}

/// For all but float sums: the first word takes the values, and the second counts the blocks.
#[inline(always)]
unsafe fn meet_in_one_word(
    word: i64,
    codec: Codec,
    bin: *mut [u64; 2],
    is_last: bool,
) -> Accumulator {
    let mut all = Accumulator::default();
    if warp::lane_id() != 0 {
        return all;
    }
    match codec.0 {
        Operation::Sum => ptx!("red.global.add.u64 [{}], {};", reg64 bin, reg64 word),
        _ => ptx!("red.global.max.u64 [{}], {};", reg64 bin, reg64 word),
    }
    ptx!("red.release.gpu.global.add.u32 [{}+8], 1;", reg64 bin);
    if is_last {
        let arrived =
            || -> u32 { ptx!("ld.acquire.gpu.global.u32 {}, [{}+8];", reg64 bin => reg32) };
        while arrived() != thread::grid_dim_x() {}
        // SAFETY: all blocks have written what they will.
        unsafe {
            all.counters[0] = bin.cast::<i64>().read_volatile();
            bin.write([0; 2]);
        }
    }
    all
}
