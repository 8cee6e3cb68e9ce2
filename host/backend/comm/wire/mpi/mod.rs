//! Starts and ends MPI, and makes the library's own communicators.
//!
//! Handles are pointers in Open MPI and integers in MPICH, so nothing here looks inside one.

mod control;
mod data;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use mpi::ffi::{self, MPI_Comm};

use super::Link;
use crate::backend::comm::launcher::Launch;
use crate::error::{Error, Result};

/// Joins all ranks of the launcher, and initialises MPI unless the program has.
pub(super) fn launch(launch: Launch, pause: &mut dyn FnMut() -> Result<()>) -> Result<Link> {
    if mpi::environment::is_finalized() {
        return Err(Error::Input("MPI has been finalised and cannot be started again".into()));
    }
    let must_finalize = !mpi::environment::is_initialized();
    if must_finalize {
        require_gpu_layer()?;
        // Full thread support would slow every message, and only one thread calls MPI at a time.
        // SAFETY: MPI has not been initialised, and it accepts null for the arguments of `main`.
        check(unsafe {
            ffi::MPI_Init_thread(null_mut(), null_mut(), ffi::RSMPI_THREAD_SERIALIZED, &mut 0)
        })
        .map_err(Error::Ranks)?;
    }
    // SAFETY: MPI is running, so its world is a communicator.
    let link = unsafe { join(ffi::RSMPI_COMM_WORLD, pause) }?;
    if link.size == 1 && launch.least_size() > 1 {
        return Err(Error::Input(format!(
            "this process was started as one of several ranks ({} is set), but {} sees it alone; \
             use the launcher of that MPI, give srun the right --mpi, or set KERNWEAVE_ALONE=1 \
             to run each process by itself",
            launch.variable, link.version
        )));
    }
    Ok(Link { must_finalize, ..link })
}

/// Cray's MPI aborts at its start if it is to take a GPU's memory, and its library for that is not loaded.
fn require_gpu_layer() -> Result<()> {
    let is_wanted = std::env::var_os("MPICH_GPU_SUPPORT_ENABLED").is_some_and(|value| value == "1");
    let is_crays = || mpi::environment::library_version().is_ok_and(|text| text.contains("CRAY"));
    let is_loaded = || {
        std::fs::read_to_string("/proc/self/maps").map_or(true, |maps| maps.contains("libmpi_gtl_"))
    };
    if is_wanted && is_crays() && !is_loaded() {
        let cause = "MPICH_GPU_SUPPORT_ENABLED is 1, but Cray's GTL library is not loaded; set \
                     LD_PRELOAD=libmpi_gtl_cuda.so, or MPICH_GPU_SUPPORT_ENABLED=0";
        return Err(Error::Input(cause.into()));
    }
    Ok(())
}

/// Joins the ranks of the application's communicator.
pub(super) fn visit(handle: i32, pause: &mut dyn FnMut() -> Result<()>) -> Result<Link> {
    if !is_running() {
        return Err(Error::Input(
            "MPI is not running; call MPI_Init before passing a communicator".into(),
        ));
    }
    // SAFETY: MPI is running, and it checks the handles that it is given.
    unsafe {
        let (comm, mut is_inter) = (ffi::RSMPI_Comm_f2c(handle), 0);
        // Open MPI turns a number that it does not know into a null pointer.
        let is_null = comm == ffi::RSMPI_COMM_NULL || comm == std::mem::zeroed();
        if is_null || ffi::MPI_Comm_test_inter(comm, &mut is_inter) != 0 || is_inter != 0 {
            return Err(Error::Input(format!(
                "{handle} is not the Fortran handle of an intracommunicator; use MPI_Comm_c2f"
            )));
        }
        join(comm, pause)
    }
}

pub(in crate::backend::comm) fn is_running() -> bool {
    mpi::environment::is_initialized() && !mpi::environment::is_finalized()
}

/// Has the launcher end all ranks.
pub(in crate::backend::comm) fn abort(code: u8) {
    if is_running() {
        // SAFETY: the world is a communicator while MPI runs.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, code.into()) };
    }
}

pub(in crate::backend::comm) fn finalize() {
    if is_running() {
        // SAFETY: MPI is running, and the process is about to end.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// # Safety
///
/// `parent` must be an intracommunicator.
unsafe fn join(parent: MPI_Comm, pause: &mut dyn FnMut() -> Result<()>) -> Result<Link> {
    let (mut rank, mut size, mut world_rank) = (0, 0, 0);
    // SAFETY: the caller vouches for `parent`, and the duplicates are communicators too.
    let (wire, control) = unsafe {
        ffi::MPI_Comm_rank(parent, &mut rank);
        ffi::MPI_Comm_size(parent, &mut size);
        ffi::MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut world_rank);
        let [ours, theirs, notices] =
            [duplicate(parent, pause)?, duplicate(parent, pause)?, duplicate(parent, pause)?];
        (data::Data::new(ours, theirs), control::Notices::new(notices))
    };
    let version = mpi::environment::library_version().unwrap_or_default();
    let version = version.split([',', '\n', '\0']).next().unwrap_or_default();
    Ok(Link {
        wire: Box::new(wire),
        control: Box::new(control),
        rank: rank as usize,
        size: size as usize,
        world_rank: world_rank as usize,
        version: version.split_whitespace().collect::<Vec<_>>().join(" "),
        must_finalize: false,
    })
}

/// # Safety
///
/// `parent` must be a communicator.
unsafe fn duplicate(parent: MPI_Comm, pause: &mut dyn FnMut() -> Result<()>) -> Result<MPI_Comm> {
    // SAFETY: MPI may write the new handle at any time until the request ends, so its box is
    // leaked unless it does.
    unsafe {
        let comm = Box::into_raw(Box::new(ffi::RSMPI_COMM_NULL));
        let (mut request, mut is_done) = (ffi::RSMPI_REQUEST_NULL, 0);
        check(ffi::MPI_Comm_idup(parent, comm, &mut request)).map_err(Error::Ranks)?;
        loop {
            check(ffi::MPI_Test(&mut request, &mut is_done, ffi::RSMPI_STATUS_IGNORE))
                .map_err(Error::Ranks)?;
            if is_done != 0 {
                return Ok(*Box::from_raw(comm));
            }
            pause()?;
        }
    }
}

/// Frees a communicator, unless the application has finalised MPI first.
///
/// # Safety
///
/// `comm` must be a communicator that is not used again.
unsafe fn free(mut comm: MPI_Comm) {
    if is_running() {
        // SAFETY: the caller vouches for `comm`.
        unsafe { ffi::MPI_Comm_free(&mut comm) };
    }
}

/// Turns an error code into MPI's words for it.
#[inline]
fn check(code: c_int) -> Result<(), String> {
    if code == 0 { Ok(()) } else { Err(explain(code)) }
}

#[cold]
fn explain(code: c_int) -> String {
    let (mut text, mut class) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize + 1], 0);
    // SAFETY: the buffer has room for the longest text.
    unsafe {
        ffi::MPI_Error_class(code, &mut class);
        ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0);
    }
    if class == ffi::MPI_ERR_TRUNCATE as c_int {
        return "it sent more".into();
    }
    format!(
        "MPI failed: {}",
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy()
    )
}

/// Only Open MPI is asked, since MPICH 3.4, on which Cray's is built, aborts at the question.
pub(in crate::backend::comm) fn denies_cuda(library: &str) -> bool {
    // SAFETY: wherever this symbol exists it is `int MPIX_Query_cuda_support(void)`.
    unsafe {
        let query = libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Query_cuda_support".as_ptr());
        let query = std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(query);
        library.starts_with("Open MPI") && query.is_none_or(|query| query() == 0)
    }
}

/// The highest tag, which the standard puts at 32767 or above.
fn last_tag() -> u32 {
    let (mut value, mut is_set) = (null_mut::<c_int>(), 0);
    // SAFETY: the value of this attribute is a pointer to an `int`.
    unsafe {
        let key = ffi::MPI_TAG_UB as c_int;
        ffi::MPI_Comm_get_attr(ffi::RSMPI_COMM_WORLD, key, (&raw mut value).cast(), &mut is_set);
        if is_set != 0 { *value as u32 } else { 32767 }
    }
}
