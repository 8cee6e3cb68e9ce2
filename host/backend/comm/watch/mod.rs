//! What a rank's own thread shares with its watchdog: where it is, its log and its node's board.

mod board;
mod log;
mod ring;
mod signals;
mod watchdog;

use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

pub(super) use watchdog::Watchdog;

use super::Call;
use super::report::Report;
use super::state::{Cause, Notice, Place, State, Verdict, Wait};
use crate::error::{Error, Result};

/// How long ranks have to answer a roll call.
pub(super) const ANSWERS: Duration = Duration::from_millis(1000);
/// How long a rank waits for another's verdict before it gives its own.
pub(super) const PATIENCE: Duration = Duration::from_millis(2500);
/// How long a verdict has to spread, so that all ranks know it before the first one ends.
pub(super) const LINGER: Duration = Duration::from_millis(200);
/// How long the rank that is to end the job has to do so, before the others do.
pub(super) const GRACE: Duration = Duration::from_millis(1000);

pub(super) struct Watch {
    deadline: Mutex<Option<Duration>>,
    pub take_over: bool,
    pub ring: ring::Ring,
    /// The open regions, innermost last.
    regions: Mutex<Vec<Entry>>,
    /// The latest groups of statements, and the number from 1 of the one that is running, or 0.
    groups: ring::Ring,
    running: AtomicU64,
    /// Counts the ends of regions and the turns of slow waits, which the ring does not show.
    pulse: AtomicU64,
    wait: Mutex<Option<Wait>>,
    roster: Mutex<Roster>,
    board: Mutex<board::Board>,
    log: OnceLock<log::Log>,
    has_accepted: AtomicBool,
    failure: OnceLock<Error>,
}

/// The job's ranks, as far as they are known.
#[derive(Default)]
pub(super) struct Roster {
    pub rank: usize,
    pub places: Vec<Place>,
}

impl Roster {
    pub fn here(&self) -> &Place {
        &self.places[self.rank]
    }
}

struct Entry {
    id: u64,
    call: Call,
    /// What a report says in place of the call.
    text: Option<String>,
    /// No statement runs inside work on a file, so that is the innermost of all.
    is_on_a_file: bool,
}

/// Keeps a stretch of code under the deadline while it lives.
#[must_use = "the region ends when this guard is dropped"]
pub(crate) struct Region {
    watch: Arc<Watch>,
    id: u64,
}

impl Region {
    pub(super) fn enter(watch: &Arc<Watch>, call: Call, text: Option<String>) -> Self {
        Self::open(watch, Entry { id: watch.ring.count(), call, text, is_on_a_file: false })
    }

    pub(super) fn enter_file(watch: &Arc<Watch>, call: Call, text: String) -> Self {
        let id = watch.ring.count();
        Self::open(watch, Entry { id, call, text: Some(text), is_on_a_file: true })
    }

    fn open(watch: &Arc<Watch>, entry: Entry) -> Self {
        let id = entry.id;
        watch.ring.push(entry.call);
        lock(&watch.regions).push(entry);
        Self { watch: watch.clone(), id }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        lock(&self.watch.regions).retain(|entry| entry.id != self.id);
        self.watch.beat();
    }
}

/// Keeps a group of statements under the deadline while it lives.
#[must_use = "the group ends when this guard is dropped"]
pub(crate) struct Running<'a> {
    watch: &'a Watch,
    outer: u64,
}

impl<'a> Running<'a> {
    #[inline]
    pub(super) fn start(watch: &'a Watch, call: Call) -> Self {
        let outer = watch.running.load(Relaxed);
        watch.ring.push(call);
        watch.groups.push(call);
        watch.running.store(watch.groups.count(), Release);
        Self { watch, outer }
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        self.watch.running.store(self.outer, Release);
    }
}

impl Watch {
    pub fn new(deadline: Option<Duration>, take_over: bool) -> Arc<Self> {
        Arc::new(Self {
            deadline: Mutex::new(deadline),
            take_over,
            ring: ring::Ring::default(),
            regions: Mutex::new(Vec::with_capacity(8)),
            groups: ring::Ring::default(),
            running: AtomicU64::new(0),
            pulse: AtomicU64::new(0),
            wait: Mutex::default(),
            roster: Mutex::default(),
            board: Mutex::default(),
            log: OnceLock::new(),
            has_accepted: AtomicBool::new(false),
            failure: OnceLock::new(),
        })
    }

    pub fn deadline(&self) -> Option<Duration> {
        *lock(&self.deadline)
    }

    pub fn set_deadline(&self, deadline: Option<Duration>) {
        *lock(&self.deadline) = deadline;
    }

    /// Says which rank this is, before the places of the others are known.
    pub fn seat(&self, rank: usize, size: usize, here: &Place) {
        let mut places = vec![Place::default(); size];
        places[rank] = here.clone();
        *self.roster() = Roster { rank, places };
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    pub fn board(&self) -> MutexGuard<'_, board::Board> {
        lock(&self.board)
    }

    /// The error with which the job has failed, if it has.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Shows the slow wait that the rank is in, or that it has ended.
    pub fn show(&self, wait: Option<Wait>) {
        *lock(&self.wait) = wait;
        self.beat();
    }

    pub fn open_log(&self, folder: &Path, rank: usize, head: &str) -> Result<()> {
        if self.log.get().is_none() {
            let log = log::Log::open(folder, rank)?;
            self.log.get_or_init(|| log).write(head);
        }
        Ok(())
    }

    pub fn log(&self, text: &str) {
        if let Some(log) = self.log.get() {
            log.write(text);
        }
    }

    /// Raises the alarm on this node, and posts this rank's state.
    pub fn answer(&self, cause: Cause) {
        let state = self.state();
        let mut board = self.board();
        board.post(Notice::Alarm { cause, caller: None });
        board.post(Notice::States(vec![state]));
    }

    /// The verdict on the states that are known. Without `all_asked`, only this node's could be.
    pub fn judge(&self, cause: Cause, all_asked: bool) -> Verdict {
        let (roster, board) = (self.roster(), self.board());
        let report = Report {
            cause: board.alarm().unwrap_or(cause),
            deadline: self.deadline().unwrap_or_default(),
            states: &board.states,
            places: &roster.places,
            only_node: (!all_asked).then(|| roster.here().node),
        };
        Verdict {
            author: roster.rank,
            error: report.error(),
            someone_leaves: !report.leavers().is_empty(),
        }
    }

    /// Takes the board's verdict as final and logs it. Its author also prints it, if `aloud`.
    pub fn accept(&self, aloud: bool) -> Verdict {
        let mut verdict = self.board().verdict.clone().expect("a verdict has been given");
        verdict.error = self.failure.get_or_init(|| verdict.error).clone();
        super::release::those_of(self);
        if !self.has_accepted.swap(true, Relaxed) {
            self.log_position("at the end of the job");
            self.log(&verdict.error.to_string());
            if aloud && verdict.author == self.roster().rank {
                say(&verdict.error.to_string());
            }
        }
        self.board().remove();
        verdict
    }

    fn state(&self) -> State {
        let running = self.running.load(Acquire).checked_sub(1);
        let running = running.and_then(|number| self.groups.read(number));
        let region = match lock(&self.regions).last() {
            Some(entry) if entry.is_on_a_file || running.is_none() => {
                Some(entry.text.clone().unwrap_or_else(|| entry.call.to_string()))
            }
            _ => running.map(|call| call.to_string()),
        };
        let mut latest = Vec::from_iter(self.ring.latest().iter().map(Call::to_string));
        latest.dedup();
        latest.truncate(4);
        let rank = self.roster().rank;
        State { rank, wait: lock(&self.wait).clone(), region, latest }
    }

    /// Logs where the rank is, with its whole ring, and returns the first of those lines.
    fn log_position(&self, occasion: &str) -> String {
        let state = self.state();
        let line = format!("{occasion}, {}", super::report::position(&state, self.roster().here()));
        let ring = self.ring.latest().into_iter().map(|call| format!("\n  after {call}"));
        self.log(&(line.clone() + &ring.collect::<String>()));
        line
    }

    /// The count only has to change, so a plain store does, which is cheaper than an addition.
    fn beat(&self) {
        self.pulse.store(self.pulse.load(Relaxed) + 1, Relaxed);
    }
}

/// Locks `mutex` even after a panic: a report is needed most when something has gone wrong.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints a message of the library to standard error.
pub(crate) fn say(text: &str) {
    crate::backend::disk::stream::tell(&format!("kernweave: {text}"));
}

/// Counts the reads and writes of this process, which any thread may make.
static FILE_PROGRESS: AtomicU64 = AtomicU64::new(0);

/// Tells the watchdog that a read or a write has ended, so that its rank is not stuck.
pub(crate) fn note_progress() {
    FILE_PROGRESS.fetch_add(1, Relaxed);
}
