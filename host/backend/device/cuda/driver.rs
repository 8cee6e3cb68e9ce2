//! Calls of the CUDA driver, and the handles that must be given back to it.

use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::ptr::null_mut;

use cust::sys;

/// A result code other than success. It is a plain number, because drivers return codes that the
/// bindings' enum does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Failure(pub u32);

pub(super) const OUT_OF_MEMORY: Failure = Failure(2);
pub(super) const NOT_READY: Failure = Failure(600);

pub(super) type Outcome<T = ()> = Result<T, Failure>;

pub(super) fn outcome(code: u32) -> Outcome {
    if code == 0 { Ok(()) } else { Err(Failure(code)) }
}

/// Calls a function of `cust::sys`. It needs an `unsafe` block.
macro_rules! cu {
    ($function:ident($($arg:expr),* $(,)?)) => {{
        let function: unsafe extern "C" fn($(cu!(@any $arg)),*) -> _ = cust::sys::$function;
        let function = $crate::backend::device::cuda::driver::Recoded::recoded(function);
        $crate::backend::device::cuda::driver::outcome(function($($arg),*))
    }};
    (@any $arg:expr) => { _ };
}
pub(super) use cu;

/// A driver function, seen as one that returns a number.
pub(super) trait Recoded {
    type Plain;
    fn recoded(self) -> Self::Plain;
}

macro_rules! recoded {
    () => {};
    ($First:ident $($A:ident)*) => {
        impl<$First, $($A),*> Recoded for unsafe extern "C" fn($First, $($A),*) -> sys::CUresult {
            type Plain = unsafe extern "C" fn($First, $($A),*) -> u32;

            fn recoded(self) -> Self::Plain {
                // SAFETY: the C function returns the enum as a 32-bit integer.
                unsafe { std::mem::transmute(self) }
            }
        }
        recoded!($($A)*);
    };
}
recoded!(A B C D E F G H I J K);

/// Returns what a call writes through its first argument.
macro_rules! get {
    ($function:ident($($arg:expr),* $(,)?)) => {{
        let mut value = std::mem::zeroed();
        $crate::backend::device::cuda::driver::cu!($function(&raw mut value, $($arg),*)).map(|()| value)
    }};
}
pub(super) use get;

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
        let mut text = std::ptr::null();
        // SAFETY: the C function takes the enum as a 32-bit integer, and gives a static string.
        unsafe {
            std::mem::transmute::<*const (), Describe>(sys::cuGetErrorString as _)(
                self.0,
                &raw mut text,
            );
            let text = if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) };
            write!(f, "{} (CUDA error {})", text.to_string_lossy(), self.0)
        }
    }
}

/// Keeps a context current, and then restores the application's.
pub(super) struct Current(());

impl Current {
    pub fn enter(context: sys::CUcontext) -> Self {
        // SAFETY: the context is retained for the life of the process. A failure shows in the next call.
        let _ = unsafe { cu!(cuCtxPushCurrent_v2(context)) };
        Self(())
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes the push.
        let _ = unsafe { cu!(cuCtxPopCurrent_v2(null_mut())) };
    }
}

macro_rules! handles {
    ($($Name:ident($Raw:ident) $destroy:ident;)*) => {$(
        pub(super) struct $Name(pub sys::$Raw);

        impl Drop for $Name {
            fn drop(&mut self) {
                // SAFETY: this is the handle's one owner, and the driver waits for work that uses it.
                let _ = unsafe { cu!($destroy(self.0)) };
            }
        }
    )*};
}
handles! {
    Stream(CUstream) cuStreamDestroy_v2;
    Event(CUevent) cuEventDestroy_v2;
    Graph(CUgraph) cuGraphDestroy;
    Replay(CUgraphExec) cuGraphExecDestroy;
}

impl Stream {
    /// A stream that does not wait for the application's default one.
    pub fn new() -> Outcome<Self> {
        // SAFETY: the call only writes the handle.
        unsafe {
            get!(cuStreamCreate(sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)).map(Self)
        }
    }

    pub fn record(&self, event: &Event) -> Outcome {
        // SAFETY: both handles are alive.
        unsafe { cu!(cuEventRecord(event.0, self.0)) }
    }
}

impl Event {
    pub fn new(timed: bool) -> Outcome<Self> {
        let flags = if timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        // SAFETY: the call only writes the handle.
        unsafe { get!(cuEventCreate(flags)).map(Self) }
    }
}

/// `CUlaunchAttribute`, which is newer than the bindings.
#[repr(C)]
pub(super) struct Attribute {
    pub id: u32,
    pub value: [u64; 8],
}

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
pub(super) const OVERLAP: Attribute = Attribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct Config {
    /// Blocks, threads and the bytes of shared memory.
    pub shape: [u32; 7],
    pub stream: sys::CUstream,
    pub attributes: *const Attribute,
    pub attribute_count: u32,
}

pub(super) type LaunchEx =
    unsafe extern "C" fn(*const Config, sys::CUfunction, *mut *mut c_void, *mut *mut c_void) -> u32;

/// `cuLaunchKernelEx`, if the driver can also capture overlapping launches in a graph.
pub(super) fn launch_ex() -> Option<LaunchEx> {
    const SINCE: i32 = 12030;
    // SAFETY: the calls only write their results, and the function has this type.
    unsafe {
        get!(cuDriverGetVersion()).ok().filter(|&version| version >= SINCE)?;
        let mut address = null_mut();
        cu!(cuGetProcAddress(c"cuLaunchKernelEx".as_ptr(), &raw mut address, SINCE, 0)).ok()?;
        std::mem::transmute::<*mut c_void, Option<LaunchEx>>(address)
    }
}
