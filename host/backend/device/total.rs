//! A reduction over many shards, with counters wide enough for any number of terms.

use bytemuck::{Pod, Zeroable};
use kernweave_device::abi::{Accumulator, Codec};

/// Merged [`Accumulator`]s. It carries its codec, so that one message can hold different reductions.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Total {
    counters: [i128; 3],
    low: u32,
    flags: u32,
    codec: u64,
}

impl Total {
    pub fn new(codec: Codec, part: &Accumulator) -> Self {
        let Accumulator { low, flags, counters } = *part;
        Self { counters: counters.map(i128::from), low, flags, codec: codec.word() }
    }

    pub fn add(&mut self, other: &Self) {
        let codec = Codec::from_word(self.codec);
        if !codec.is_float_sum() {
            let merged = codec.combine(self.counters[0] as i64, other.counters[0] as i64);
            self.counters[0] = merged.into();
            return;
        }
        let low = self.low.max(other.low);
        let [mine, theirs] = [&*self, other].map(|t| Accumulator::shifted(t.counters, low - t.low));
        self.counters = std::array::from_fn(|bin| mine[bin].wrapping_add(theirs[bin]));
        self.low = low;
        self.flags |= other.flags;
    }

    /// The bits of the result.
    pub fn finish(&self) -> u64 {
        Accumulator::finish_wide(Codec::from_word(self.codec), self.low, self.flags, self.counters)
    }
}
