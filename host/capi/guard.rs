//! The boundary of every call: no panic leaves it, and the text of an error stays behind.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// The call succeeded.
pub const KW_OK: c_int = 0;
/// A solve ended without converging. x holds its last iterate if the iterations ran out, and
/// otherwise its best.
pub const KW_UNCONVERGED: c_int = 1;
/// An argument makes no sense, or the problem does not fit into memory.
pub const KW_BAD_INPUT: c_int = 2;
/// A device, a rank or the library failed. The world cannot be used further.
pub const KW_FAILED: c_int = 3;

thread_local! {
    /// Never dropped, so that the program's exit handlers can still call the library.
    static TEXT: ManuallyDrop<RefCell<CString>> = ManuallyDrop::default();
}

/// What went wrong in this thread's latest call that failed. The text lasts until the next such call.
#[unsafe(no_mangle)]
pub extern "C" fn kw_error() -> *const c_char {
    TEXT.with(|text| text.borrow().as_ptr())
}

pub(super) fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    #[cfg(target_os = "linux")]
    let _modes = Modes::default_until_dropped();
    let outcome = catch_unwind(AssertUnwindSafe(body));
    let Err(error) = outcome.unwrap_or_else(|panic| Err(of_panic(&*panic))) else { return KW_OK };
    let text = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    TEXT.with(|kept| kept.replace(text));
    match error.exit_code() {
        1 => KW_UNCONVERGED,
        2 => KW_BAD_INPUT,
        _ => KW_FAILED,
    }
}

pub(super) fn of_panic(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    Error::Device(format!("Rust code panicked: {}", text.unwrap_or("no message")))
}

/// The caller's `fenv_t`. Fortran compilers turn on traps and flush subnormals to zero, which would
/// end the process or change the bits; the library's threads would inherit both.
#[cfg(target_os = "linux")]
struct Modes([u64; 16]);

#[cfg(target_os = "linux")]
#[link(name = "m")]
unsafe extern "C" {
    fn fegetenv(modes: *mut u64) -> c_int;
    fn fesetenv(modes: *const u64) -> c_int;
}

#[cfg(target_os = "linux")]
impl Modes {
    fn default_until_dropped() -> Self {
        let mut modes = Self([0; 16]);
        // SAFETY: there is room for any `fenv_t`, and `FE_DFL_ENV` is the address −1 on x86 and Arm.
        unsafe {
            fegetenv(modes.0.as_mut_ptr());
            if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
                fesetenv(usize::MAX as *const u64);
            }
        }
        modes
    }
}

#[cfg(target_os = "linux")]
impl Drop for Modes {
    fn drop(&mut self) {
        // SAFETY: these are the modes that `fegetenv` gave.
        unsafe { fesetenv(self.0.as_ptr()) };
    }
}
