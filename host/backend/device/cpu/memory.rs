//! Keeps the memory bus busy while a chunk is computed, for passes that outgrow the caches.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
use std::ptr::copy_nonoverlapping;

use kernweave_device::abi;

/// The bytes of a cache line.
const LINE: usize = 64;

/// Asks for some bytes ahead of their use. They need not exist.
#[inline(always)]
pub(super) fn prefetch(first: *const u8, bytes: usize) {
    (0..bytes.div_ceil(LINE)).for_each(|line| abi::prefetch(first.wrapping_add(line * LINE)));
}

/// Copies between separate places, after which a [`fence`] is due. Where the processor can, whole
/// lines go past the caches, and so are not read before they are written.
#[inline(always)]
pub(super) unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the caller's promise, and the processor has the instructions.
        return unsafe { stream_lines(from, to, bytes) };
    }
    // SAFETY: the caller gives these bytes at both places.
    unsafe { copy_nonoverlapping(from, to, bytes) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream_lines(from: *const u8, to: *mut u8, bytes: usize) {
    let head = to.align_offset(LINE).min(bytes);
    let end = bytes - (bytes - head) % LINE;
    // SAFETY: the caller gives these bytes at both places, and the streamed ones are aligned.
    unsafe {
        for half in 0..(end - head) / 32 {
            let offset = head + 32 * half;
            _mm256_stream_si256(to.add(offset).cast(), _mm256_loadu_si256(from.add(offset).cast()));
        }
        if head > 0 || end < bytes {
            copy_nonoverlapping(from, to, head);
            copy_nonoverlapping(from.add(end), to.add(end), bytes - end);
        }
    }
}

/// Orders what this thread has streamed before all that follows.
pub(super) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        _mm_sfence();
    }
}
