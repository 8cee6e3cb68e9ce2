//! Spreads a step's stores, and the prefetches of the next step's loads, over its kernels. So the memory
//! works while the core computes.

use crate::backend::device::cpu::memory;

/// The bytes of a cache line.
const LINE: usize = 64;

/// Some bytes to move from a ring into a field, or without a target to fetch from a field.
pub(super) struct Run {
    pub from: u64,
    pub to: Option<u64>,
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Traffic {
    runs: Vec<Run>,
    done: usize,
    /// The bytes to move for 256 points of a kernel.
    rate: usize,
}

impl Traffic {
    pub fn push(&mut self, run: Run) {
        self.runs.push(run);
    }

    /// Sets the pace for kernels on this many points.
    pub fn spread_over(&mut self, points: usize) {
        self.rate = 256 * self.runs.iter().map(|run| run.bytes).sum::<usize>() / points.max(1);
    }

    /// Moves the share of some points. The runs must be valid.
    #[inline(always)]
    pub unsafe fn advance(&mut self, points: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.take((self.rate * points / 256).next_multiple_of(LINE)) }
    }

    /// Moves all that is left. The runs must be valid.
    pub unsafe fn finish(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.take(usize::MAX) };
        self.runs.clear();
        self.done = 0;
    }

    #[inline(always)]
    unsafe fn take(&mut self, mut due: usize) {
        while let Some(run) = self.runs.get_mut(self.done).filter(|_| due > 0) {
            let bytes = due.min(run.bytes);
            match &mut run.to {
                Some(to) => {
                    // SAFETY: the caller's promise.
                    unsafe { memory::stream(run.from as _, *to as _, bytes) };
                    *to += bytes as u64;
                }
                None => memory::prefetch(run.from as _, bytes),
            }
            run.from += bytes as u64;
            run.bytes -= bytes;
            self.done += usize::from(run.bytes == 0);
            due = due.saturating_sub(bytes.next_multiple_of(LINE));
        }
    }
}
