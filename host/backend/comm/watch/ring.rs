//! A rank's latest operations, written without a lock and readable from the watchdog.

use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};

use crate::backend::comm::{Call, Detail};

const SLOTS: usize = 32;

/// A sequence lock over a ring. Only the thread that owns the `Comm` pushes.
#[derive(Default)]
pub(in crate::backend::comm) struct Ring {
    count: AtomicU64,
    slots: [Slot; SLOTS],
}

#[derive(Default)]
struct Slot {
    name: Text,
    element: Text,
    site: AtomicPtr<Location<'static>>,
    layout: AtomicU64,
    count: AtomicU64,
}

#[derive(Default)]
struct Text(AtomicPtr<u8>, AtomicUsize);

impl Text {
    #[inline]
    fn store(&self, text: &'static str) {
        self.0.store(text.as_ptr().cast_mut(), Relaxed);
        self.1.store(text.len(), Relaxed);
    }

    fn load(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.0.load(Relaxed), self.1.load(Relaxed))
    }
}

impl Ring {
    /// How many operations there have been.
    pub fn count(&self) -> u64 {
        self.count.load(Acquire)
    }

    #[inline]
    pub fn push(&self, call: Call) {
        let count = self.count.load(Relaxed);
        // A reader that sees any of the stores below also sees that the count has come this far.
        fence(Release);
        let slot = &self.slots[count as usize % SLOTS];
        slot.name.store(call.name);
        slot.element.store(call.detail.element);
        slot.site.store(std::ptr::from_ref(call.site).cast_mut(), Relaxed);
        slot.layout.store(call.detail.layout, Relaxed);
        slot.count.store(call.detail.count, Relaxed);
        self.count.store(count + 1, Release);
    }

    /// Newest first.
    pub fn latest(&self) -> Vec<Call> {
        (0..self.count()).rev().map_while(|number| self.read(number)).collect()
    }

    /// The finished operation `number`, unless its slot has been reused.
    pub fn read(&self, number: u64) -> Option<Call> {
        let slot = &self.slots[number as usize % SLOTS];
        let (name, element, site) =
            (slot.name.load(), slot.element.load(), slot.site.load(Relaxed));
        let (layout, count) = (slot.layout.load(Relaxed), slot.count.load(Relaxed));
        fence(Acquire);
        if self.count.load(Relaxed) >= number + SLOTS as u64 {
            return None;
        }
        // SAFETY: no later push has touched the slot, so these are the parts of one call's
        // `'static` references.
        let (name, element, site) = unsafe {
            (str::from_utf8_unchecked(&*name), str::from_utf8_unchecked(&*element), &*site)
        };
        Some(Call { name, site, detail: Detail { layout, count, element } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: u64) -> Call {
        let name = ["even", "an odd one"][count as usize % 2];
        Call::new(name, Location::caller()).with(Detail { layout: !count, count, element: name })
    }

    #[test]
    fn keeps_the_latest_operations_newest_first() {
        let ring = Ring::default();
        assert!(ring.latest().is_empty());
        (0..100).for_each(|count| ring.push(numbered(count)));
        let counts: Vec<u64> = ring.latest().iter().map(|call| call.detail.count).collect();
        assert_eq!(counts, (69..100).rev().collect::<Vec<_>>());
    }

    #[test]
    fn a_reader_never_sees_half_an_operation() {
        let ring = Ring::default();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..5_000_000).for_each(|n| ring.push(numbered(n))));
            while !writer.is_finished() {
                for call in ring.latest() {
                    assert_eq!(call.to_string(), numbered(call.detail.count).to_string());
                }
            }
        });
    }
}
