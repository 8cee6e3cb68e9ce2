//! How a rank leaves: by the shutdown that all make together, by a panic, or by calling `exit`.
//!
//! MPI cannot be started twice, so it is finalised when the process exits and not with a `Comm`.

use std::io::Write;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use super::collective::{Kind, Most};
use super::state::{Need, Place};
use super::wait::Awaited;
use super::watch::{GRACE, Region, Watch, Watchdog, lock, say};
use super::{Call, Comm, Options, launcher, release, wire};
use crate::error::{Error, Result, Site};

/// What is left to do when the process exits.
struct Duties {
    running: Vec<Running>,
    finalize: Option<Finalize>,
    /// After a failure `MPI_Finalize` would wait for ranks that never come.
    has_failed: bool,
    /// The code with which to end the failed job, if the library may.
    exit_code: Option<u8>,
}

/// A second handle to a job of several ranks that has not been shut down.
struct Running {
    comm: Comm,
    site: Site,
    thread: usize,
    /// What may be known of it on other threads.
    rank: usize,
    take_over: bool,
}

// SAFETY: `comm` is used and dropped only on the thread that it came from, which `thread` names.
unsafe impl Send for Running {}

struct Finalize {
    deadline: Option<Duration>,
    take_over: bool,
    site: Site,
    rank: usize,
    size: usize,
}

static DUTIES: Mutex<Duties> =
    Mutex::new(Duties { running: Vec::new(), finalize: None, has_failed: false, exit_code: None });
/// `MPI_Abort` may call `exit`, and there is nothing more to do then.
static IS_ENDING: AtomicBool = AtomicBool::new(false);
/// Whether MPI connects this process to others that the library may end.
static HAS_PEERS: AtomicBool = AtomicBool::new(false);
/// Time for the launcher to pass the report on. MPICH's drops what it has not read at an abort.
const FORWARDING: Duration = Duration::from_millis(200);

impl Drop for Comm {
    fn drop(&mut self) {
        let Some(site) = self.started_at else {
            if Rc::strong_count(&self.group) == 1 {
                self.job.entered.borrow_mut().retain(|(id, _)| *id != self.group.id);
            }
            self.release();
            return;
        };
        let is_twin = |running: &mut Running| {
            running.thread == this_thread() && Rc::ptr_eq(&running.comm.job, &self.job)
        };
        lock(&DUTIES).running.extract_if(.., is_twin).for_each(drop);
        if thread::panicking() && self.job.size > 1 {
            let (rank, host) = (self.job.rank, self.job.watch.roster().here().host.clone());
            let latest = self.job.watch.ring.latest().into_iter().next();
            let after = latest.map(|call| format!(" after {call}")).unwrap_or_default();
            self.job.fail(Error::Ranks(format!("rank {rank} on {host} panicked{after}")));
        }
        self.shut_down(Call::new("the shutdown of the job started", site));
        self.release();
    }
}

/// Notices that were sent and have yet to be taken, which must not outlive their communicator.
struct Unread<'a>(&'a Comm);

impl Awaited for Unread<'_> {
    fn is_done(&mut self) -> Result<bool> {
        Ok(self.0.job.control.is_flushed())
    }

    fn need(&self) -> (Need, String) {
        (Need::Collective { group: 0, members: None, leaving: true }, String::new())
    }
}

impl Comm {
    fn shut_down(&self, call: Call) {
        self.job.closed.set(true);
        let outcome = (self.job.watch.check())
            .and_then(|()| self.job.wait_for_ranks(&call, &mut Unread(self)))
            .and_then(|()| self.lockstep::<Most>(call, Kind::Shutdown, &mut []));
        match outcome {
            Ok(()) => self.log("finished"),
            Err(_) if self.job.size > 1 => skip_finalize(None),
            Err(_) => {}
        }
    }

    /// Frees the communicators that only this handle has. Those of a failed job are still in use.
    fn release(&self) {
        if self.is_broken() {
            return;
        }
        if Rc::strong_count(&self.group) == 1 {
            self.group.wire.free();
        }
        if Rc::strong_count(&self.job) == 1 {
            self.job.control.free();
        }
    }
}

/// Refuses a second thread, since MPI is not started for calls from several at once.
pub(super) fn check_thread() -> Result<()> {
    if lock(&DUTIES).running.iter().all(|running| running.thread == this_thread()) {
        return Ok(());
    }
    Err(Error::Input("another thread is using MPI; create all worlds on one thread".into()))
}

/// Has the job shut down at the exit of the process, if `comm` has not been dropped by then.
pub(super) fn register(comm: &Comm, site: Site) {
    let (job, group) = (comm.job.clone(), comm.group.clone());
    let (rank, take_over) = (job.rank, job.watch.take_over);
    let comm = Comm { job, group, started_at: None };
    lock(&DUTIES).running.push(Running { comm, site, thread: this_thread(), rank, take_over });
    if take_over {
        HAS_PEERS.store(true, SeqCst);
        hook_exit();
    }
}

pub(super) fn finalize_at_exit(options: &Options, site: Site, rank: usize, size: usize) {
    let Options { deadline, take_over, .. } = *options;
    lock(&DUTIES).finalize = Some(Finalize { deadline, take_over, site, rank, size });
    hook_exit();
}

pub(super) fn finalize_within(deadline: Option<Duration>) {
    lock(&DUTIES).finalize.iter_mut().for_each(|finalize| finalize.deadline = deadline);
}

/// Call it once a GPU is open. Exit handlers run last to first, and a CUDA-aware MPI must be finalised
/// before the driver's has run.
pub(crate) fn leave_before_the_driver() {
    static AGAIN: Once = Once::new();
    if shuts_down_at_exit() {
        // SAFETY: as in `hook_exit`. The handler's second call finds nothing left to do.
        AGAIN.call_once(|| _ = unsafe { libc::atexit(at_exit) });
    }
}

/// Notes that the job has failed, and the code that the process must then exit with, if any.
pub(super) fn skip_finalize(exit_code: Option<u8>) {
    let mut duties = lock(&DUTIES);
    duties.has_failed = true;
    duties.exit_code = duties.exit_code.or(exit_code);
}

/// Whether a job of this process has failed, so that its ranks cannot meet again.
#[cfg(feature = "cli")]
pub(crate) fn has_failed() -> bool {
    lock(&DUTIES).has_failed
}

/// Ends all ranks, from the thread that may call MPI.
pub(super) fn end_job(code: u8) -> ! {
    // Output that cannot be written is no reason to stay.
    let _ = std::io::stdout().flush();
    abort(code);
    end_process(code)
}

/// Ends all ranks while that thread may be stuck, in MPI or elsewhere.
///
/// After a mere exit a launcher may report the signal with which it killed the other ranks, and
/// not `code`. MPI promises nothing for a call made beside another, so this one is not relied on.
pub(super) fn force_end(code: u8) -> ! {
    if HAS_PEERS.load(SeqCst) && thread::Builder::new().spawn(move || abort(code)).is_ok() {
        thread::sleep(GRACE);
    }
    end_process(code)
}

fn abort(code: u8) {
    IS_ENDING.store(true, SeqCst);
    release::all();
    if HAS_PEERS.load(SeqCst) {
        thread::sleep(FORWARDING);
        wire::abort(code);
    }
}

/// Ends this process at once, from any thread. Exit handlers could wait for the stuck one.
pub(super) fn end_process(code: u8) -> ! {
    release::all();
    signal_hook::low_level::exit(code.into())
}

static EXIT_HOOK: Once = Once::new();

pub(super) fn shuts_down_at_exit() -> bool {
    EXIT_HOOK.is_completed()
}

fn hook_exit() {
    // SAFETY: the handler is a plain function that lives as long as the library's code.
    EXIT_HOOK.call_once(|| _ = unsafe { libc::atexit(at_exit) });
}

/// Rust's own thread handles are gone by the time that exit handlers run.
fn this_thread() -> usize {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

extern "C" fn at_exit() {
    if IS_ENDING.load(SeqCst) {
        return;
    }
    let running = std::mem::take(&mut lock(&DUTIES).running).leak();
    for Running { comm, site, thread, rank, take_over } in running.iter().rev() {
        if *thread != this_thread() {
            say(&format!("rank {rank} left early: another thread ended its process"));
            skip_finalize(take_over.then_some(3));
        } else if wire::is_running() {
            comm.shut_down(Call::new("the exit of the process that started the job", site));
        }
    }
    release::all();
    let mut duties = lock(&DUTIES);
    if let Some(code) = duties.exit_code {
        force_end(code);
    }
    let finalize = duties.finalize.take().filter(|_| !duties.has_failed);
    drop(duties);
    if let Some(Finalize { deadline, take_over, site, rank, size }) = finalize {
        HAS_PEERS.store(false, SeqCst);
        let watch = Watch::new(deadline, take_over);
        watch.seat(rank, size, &Place::here());
        watch.board().move_to(&launcher::job_name(), false);
        let _watchdog = Watchdog::start(&watch);
        let _region =
            Region::enter(&watch, Call::new("MPI_Finalize for the job started", site), None);
        wire::finalize();
    }
}
