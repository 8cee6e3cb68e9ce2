//! Ends the waits of a GPU's streams when their job fails or their process exits.
//!
//! A stream waits for a flag in host memory, so a plain store from any thread releases it.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once};

use super::watch::{Watch, lock};
use super::{Comm, leave};

/// Some words that are set to 1, in order, and the address of their job's watch.
struct Waits {
    words: Vec<u64>,
    watch: usize,
}

static ALL: Mutex<Vec<Arc<Waits>>> = Mutex::new(Vec::new());

impl Waits {
    fn release(&self) {
        for &word in &self.words {
            // SAFETY: the words are valid for as long as their `Release` lives.
            unsafe { AtomicU32::from_ptr(word as *mut u32) }.store(1, SeqCst);
        }
    }
}

/// Keeps some waits among those that are released.
pub(crate) struct Release(Arc<Waits>);

impl Release {
    pub fn now(&self) {
        self.0.release();
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.now();
        }
        lock(&ALL).retain(|waits| !Arc::ptr_eq(waits, &self.0));
    }
}

impl Comm {
    /// Has these 32-bit words set to 1, in order, once the job has failed or the process exits.
    ///
    /// # Safety
    ///
    /// They must stay valid until the result is dropped.
    pub unsafe fn release_at_the_end(&self, words: Vec<u64>) -> Release {
        static HOOK: Once = Once::new();
        // SAFETY: the handler is a plain function that lives as long as the library's code.
        HOOK.call_once(|| _ = unsafe { libc::atexit(at_exit) });
        let waits = Arc::new(Waits { words, watch: Arc::as_ptr(&self.job.watch).addr() });
        lock(&ALL).push(waits.clone());
        Release(waits)
    }
}

pub(super) fn those_of(watch: &Watch) {
    let watch = std::ptr::from_ref(watch).addr();
    lock(&ALL).iter().filter(|waits| waits.watch == watch).for_each(|waits| waits.release());
}

pub(super) fn all() {
    lock(&ALL).iter().for_each(|waits| waits.release());
}

/// Other ranks may still need this one's GPU, so a shutdown at the exit comes first.
extern "C" fn at_exit() {
    if !leave::shuts_down_at_exit() {
        all();
    }
}
