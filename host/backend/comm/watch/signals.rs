//! Counts SIGTERM and SIGUSR1 for the watchdogs, and leaves them as they were while there is none.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use signal_hook::consts::{SIGTERM, SIGUSR1};
use signal_hook::low_level::{emulate_default_handler, register};

const SIGNALS: [(i32, &str); 2] = [(SIGTERM, "SIGTERM"), (SIGUSR1, "SIGUSR1")];

static LISTENERS: AtomicUsize = AtomicUsize::new(0);
static COUNTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// For each signal, whether it would end the process without us.
static IS_FATAL: OnceLock<[bool; 2]> = OnceLock::new();

/// One watchdog's view of the signals.
pub(super) struct Listener {
    seen: [usize; 2],
}

pub(super) struct Signal {
    pub name: &'static str,
    /// Whether the process must now be ended with [`terminate`]. A program that has its own
    /// handler for SIGTERM decides that itself.
    pub terminates: bool,
}

impl Listener {
    pub fn new() -> Self {
        let seen = COUNTS.each_ref().map(|count| count.load(SeqCst));
        LISTENERS.fetch_add(1, SeqCst);
        IS_FATAL.get_or_init(|| [0, 1].map(install));
        Self { seen }
    }

    /// A signal that has arrived since the last call.
    pub fn take(&mut self) -> Option<Signal> {
        let index = (0..2).find(|&index| COUNTS[index].load(SeqCst) != self.seen[index])?;
        self.seen[index] = COUNTS[index].load(SeqCst);
        let (number, name) = SIGNALS[index];
        let is_fatal = IS_FATAL.get().is_some_and(|is_fatal| is_fatal[index]);
        Some(Signal { name, terminates: number == SIGTERM && is_fatal })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        LISTENERS.fetch_sub(1, SeqCst);
    }
}

/// Ends the process as SIGTERM would have.
pub(super) fn terminate() {
    // This fails only for a signal that it does not know.
    let _ = emulate_default_handler(SIGTERM);
}

/// Adds our handler to any that the program has, and returns whether it had none.
fn install(index: usize) -> bool {
    let (signal, _) = SIGNALS[index];
    // SAFETY: zeros are a valid `sigaction`, and a null action only reads the current one.
    let is_fatal = unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_DFL
    };
    let handler = move || {
        COUNTS[index].fetch_add(1, SeqCst);
        if is_fatal && LISTENERS.load(SeqCst) == 0 {
            let _ = emulate_default_handler(signal);
        }
    };
    // SAFETY: the handler uses only atomics and a function that is documented as safe in one.
    unsafe { register(signal, handler) }.is_ok() && is_fatal
}
