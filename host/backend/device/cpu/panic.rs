//! Turns a panic in a kernel into an error that names its line.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Error, Result};

thread_local! {
    static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
    static REPORT: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs kernels. Other panics still reach the hook that was set before the first call.
pub(super) fn catch_panic<R>(kernels: impl FnOnce() -> R) -> Result<R> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(at) if IN_KERNEL.get() => {
                let cause = info.payload_as_str().unwrap_or("no message");
                REPORT.set(format!(" at {}:{}: {cause}", at.file(), at.line()));
            }
            _ => earlier(info),
        }));
    });
    IN_KERNEL.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(kernels));
    IN_KERNEL.set(false);
    result.map_err(|_| Error::Device(format!("a kernel panicked on cpu{}", REPORT.take())))
}
