//! Calls a kernel with the arguments that its words describe.

use super::{Args, Kernel, Outputs, Words};

/// Runs a kernel on `count` consecutive points.
///
/// # Safety
///
/// `words` must hold each argument's words and then each result's addresses, valid for those points.
#[cfg(not(target_arch = "nvptx64"))]
#[inline(always)]
pub unsafe fn run<K: Kernel<G>, G>(words: *const u64, count: usize) {
    use core::mem::MaybeUninit;

    use super::point::BLOCK;

    let mut words = Words::new(words);
    // SAFETY: the caller's promise. A stage needs no initial values.
    unsafe {
        let mut held = K::Args::hold(&mut words);
        let to = K::Outputs::points(&mut words);
        if const { K::Args::MAY_HAVE_COMPONENTS || K::Outputs::MAY_HAVE_COMPONENTS }
            && (K::Args::has_components() || K::Outputs::has_components())
        {
            let mut updates = MaybeUninit::<<K::Args as Args>::Stages>::uninit();
            let mut results = MaybeUninit::<<K::Outputs as Outputs>::Stages>::uninit();
            let (updates, results) = (updates.assume_init_mut(), results.assume_init_mut());
            let lanes = const { lanes::<K, G>() };
            let mut start = 0;
            while start < count {
                let len = BLOCK.min(count - start);
                let mut done = 0;
                while done < len {
                    let end = done + K::Args::begin(&mut held, start + done).min(len - done);
                    let first = done;
                    while done < end {
                        let run = next_run(first, done, end, lanes);
                        done = run.end;
                        for i in run {
                            let values = K::call(K::Args::values(&mut held, start + i));
                            K::Outputs::stage(values, results, i);
                            K::Args::stage(&held, updates, i);
                        }
                    }
                }
                K::Outputs::flush(&to, results, start, len);
                K::Args::flush(&held, updates, start, len);
                start += len;
            }
        } else {
            for i in 0..count {
                K::Outputs::store(K::call(K::Args::values(&mut held, i)), &to, i);
            }
        }
    }
}

/// The points of a kernel's widest vector, if it may run twice on a point, and otherwise 1. It may,
/// unless it updates a field, which can happen in place.
#[cfg(not(target_arch = "nvptx64"))]
const fn lanes<K: Kernel<G>, G>() -> usize {
    let mut args = K::Args::KINDS;
    while let [kind, rest @ ..] = args {
        if matches!(kind.role, super::Role::Update) {
            return 1;
        }
        args = rest;
    }
    match K::Outputs::KINDS {
        [first, ..] if first.align >= 8 => 8,
        _ => 16,
    }
}

/// The points to take once those from `first` up to `done` are. Runs are whole vectors, and aligned
/// but for the outer two. They overlap, since a few points twice cost less than some one by one.
#[cfg(not(target_arch = "nvptx64"))]
#[inline(always)]
fn next_run(first: usize, done: usize, end: usize, lanes: usize) -> core::ops::Range<usize> {
    let (aligned, last) = (done / lanes * lanes, end / lanes * lanes);
    if end - first < lanes {
        first..end
    } else if aligned < first {
        first..first + lanes
    } else if aligned < last {
        aligned..last
    } else {
        end - lanes..end
    }
}

/// Runs a kernel on the point in the registers. Updated values come back first, then results.
///
/// # Safety
///
/// The registers must hold each argument's words.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub unsafe fn run<K: Kernel<G>, G>() {
    let mut results = super::Results::default();
    // SAFETY: the caller's promise.
    unsafe {
        let mut held = K::Args::hold(&mut Words::default());
        let values = K::call(K::Args::values(&mut held, 0));
        K::Args::release(held, &mut results);
        K::Outputs::put(values, &mut results);
    }
}
