//! A reduction over many shards: how each hands its share to the others, and how all add them up.

use kernweave_device::abi::{Accumulator, Codec};
use kernweave_device::{Pod, Zeroable, kernel};

/// The most reductions in one routine.
pub const MAX_REDUCTIONS: usize = 8;
/// What one shard adds to the reductions of a pass.
pub type Share = [Accumulator; MAX_REDUCTIONS];
/// Shares are read this many at a time, so empty ones follow the last.
pub const SHARES_AT_ONCE: usize = 4;

/// Merged [`Accumulator`]s, with counters wide enough for any number of terms. It carries its codec,
/// so that one message can hold different reductions.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Total {
    counters: [i128; 3],
    low: u32,
    flags: u32,
    codec: u64,
}

impl Total {
    #[inline(always)]
    pub fn new(codec: Codec, part: &Accumulator) -> Self {
        let Accumulator { low, flags, counters: [a, b, c] } = *part;
        Self { counters: [a.into(), b.into(), c.into()], low, flags, codec: codec.word() }
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        let codec = Codec::from_word(self.codec);
        if !codec.is_float_sum() {
            let merged = codec.combine(self.counters[0] as i64, other.counters[0] as i64);
            self.counters[0] = merged.into();
            return;
        }
        let low = self.low.max(other.low);
        let [a, b, c] = Accumulator::shifted(self.counters, low - self.low);
        let [d, e, f] = Accumulator::shifted(other.counters, low - other.low);
        self.counters = [a.wrapping_add(d), b.wrapping_add(e), c.wrapping_add(f)];
        self.low = low;
        self.flags |= other.flags;
    }

    /// The bits of the result.
    #[inline(always)]
    pub fn finish(&self) -> u64 {
        Accumulator::finish_wide(Codec::from_word(self.codec), self.low, self.flags, self.counters)
    }
}

/// Writes the result of a launch at `offset` into each [`Share`] of `targets`. The first of those is
/// the shard's own, which holds the result of the launches before if the pass `continues`.
#[kernel]
pub fn publish(result: &Accumulator, codec: u64, offset: u64, targets: &[u64], continues: u64) {
    let mut sum = *result;
    // SAFETY: the schedule gives the addresses of shares, and an offset within one.
    unsafe {
        if continues != 0 {
            let before = *((*targets.as_ptr() + offset) as *const Accumulator);
            sum.merge(Codec::from_word(codec), before);
        }
        for target in targets {
            *((target + offset) as *mut Accumulator) = sum;
        }
    }
}

/// Adds up one reduction of the [`Share`]s of some `shards`, and gives the bits of the result.
/// With no shards the host has done that, and left the bits at `first`.
#[kernel]
pub fn gather(first: u64, shards: u64, codec: u64) -> u64 {
    if shards == 0 {
        // SAFETY: the schedule gives the address of a word.
        return unsafe { *(first as *const u64) };
    }
    let codec = Codec::from_word(codec);
    let mut total = Total::new(codec, &Accumulator::default());
    let mut shard = 0;
    while shard < shards {
        let place = |next: u64| first + (shard + next) * size_of::<Share>() as u64;
        // SAFETY: the schedule gives a place in the first share, and empty ones pad the last.
        let read = |next| unsafe { *(place(next) as *const Accumulator) };
        let parts: [_; SHARES_AT_ONCE] = [read(0), read(1), read(2), read(3)];
        total.add(&Total::new(codec, &parts[0]));
        total.add(&Total::new(codec, &parts[1]));
        total.add(&Total::new(codec, &parts[2]));
        total.add(&Total::new(codec, &parts[3]));
        shard += SHARES_AT_ONCE as u64;
    }
    total.finish()
}
