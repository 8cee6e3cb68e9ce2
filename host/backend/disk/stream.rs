//! Writes that cannot end the process: to standard error, and past the limit on a file's size.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::ptr::null_mut;

/// Prints `warning: ` and a line to standard error, or nothing if that is closed or full.
pub(crate) fn warn(text: &str) {
    tell(&format!("warning: {text}"));
}

/// The same without the word. It makes one write, and takes no lock that a stuck thread may hold.
pub(crate) fn tell(text: &str) {
    // There is nowhere left to report a failure of this write.
    let _ = without_signals(|| {
        let mut stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        stderr.write_all(format!("{text}\n").as_bytes())
    });
}

/// Runs `write` so that a closed pipe or `ulimit -f` gives an error, and not SIGPIPE or SIGXFSZ.
///
/// Both go to the thread that writes. Holding them back there leaves the program's handlers alone.
pub(crate) fn without_signals<R>(write: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    // SAFETY: zeros are a valid `sigset_t`, and the calls change only the sets and this thread's mask.
    let (held, before) = unsafe {
        let mut held: libc::sigset_t = std::mem::zeroed();
        let mut before = held;
        libc::sigemptyset(&mut held);
        libc::sigaddset(&mut held, libc::SIGPIPE);
        libc::sigaddset(&mut held, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut before);
        (held, before)
    };
    let outcome = write();
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the sets are valid, and the other pointers may be null.
    unsafe {
        if outcome.is_err() {
            libc::sigtimedwait(&held, null_mut(), &at_once);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
    }
    outcome
}
