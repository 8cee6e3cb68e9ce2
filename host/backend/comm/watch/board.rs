//! What a rank has heard about trouble, and the file through which its node's ranks share that.
//!
//! A watchdog may not call MPI while its rank's own thread might. So the ranks of a node append
//! their notices, one a line, to a temporary file, which exists only while a job is failing. If
//! the file cannot be used, reports know less but still appear.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use crate::backend::comm::state::{Cause, Notice, State, Verdict};
use crate::backend::disk::stream::without_signals;

/// An older file was left by a job that was killed while it failed.
const STALE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(in crate::backend::comm) struct Board {
    path: Option<PathBuf>,
    /// Whether the name belongs to this job alone, so that any notice under it can be trusted.
    is_unique: bool,
    file: Option<File>,
    /// How much of the file has been taken in.
    offset: u64,
    cause: Option<Cause>,
    /// Whether the file is known to hold a verdict.
    shows_verdict: bool,
    /// The lowest rank that has asked for states through MPI.
    pub caller: Option<usize>,
    pub states: BTreeMap<usize, State>,
    pub verdict: Option<Verdict>,
}

impl Board {
    /// Uses the file for `name` from now on. Unless it `is_unique`, it is read only after a post.
    pub fn move_to(&mut self, name: &str, is_unique: bool) {
        self.path = Some(std::env::temp_dir().join(format!("kernweave-{}-{name}", user())));
        (self.is_unique, self.file, self.offset) = (is_unique, None, 0);
    }

    /// Why the job is failing, if it is.
    pub fn alarm(&self) -> Option<Cause> {
        self.cause.or(self.verdict.as_ref().map(|_| Cause::Disagreement))
    }

    pub fn hear(&mut self, notice: Notice) {
        match notice {
            Notice::Alarm { cause, caller } => {
                self.cause.get_or_insert(cause);
                self.caller = self.caller.into_iter().chain(caller).min();
            }
            Notice::States(states) => {
                for state in states {
                    // A rank that has since reached a wait says more than its watchdog did.
                    let known = self.states.get(&state.rank);
                    if state.wait.is_some() || known.is_none() {
                        self.states.insert(state.rank, state);
                    }
                }
            }
            Notice::Verdict(verdict) => {
                if self.verdict.as_ref().is_none_or(|known| verdict.author < known.author) {
                    self.verdict = Some(verdict);
                }
            }
            Notice::Probe(_) => {}
        }
    }

    /// Tells this rank and the others of its node.
    pub fn post(&mut self, notice: Notice) {
        self.open(true);
        if let (Some(mut file), Ok(mut line)) = (self.file.as_ref(), serde_json::to_vec(&notice)) {
            line.push(b'\n');
            // If this fails, the rank counts as silent.
            let _ = without_signals(|| file.write_all(&line));
        }
        self.hear(notice);
    }

    /// Passes a verdict that came through MPI on to the node.
    pub fn repeat_verdict(&mut self) {
        self.read();
        if let Some(verdict) = self.verdict.clone().filter(|_| !self.shows_verdict) {
            self.post(Notice::Verdict(verdict));
        }
    }

    /// Takes in what has been posted since the last time.
    pub fn read(&mut self) {
        if self.is_unique {
            self.open(false);
        }
        let Some(file) = &self.file else { return };
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        let mut bytes = vec![0; length.saturating_sub(self.offset) as usize];
        if file.read_exact_at(&mut bytes, self.offset).is_err() {
            return;
        }
        for line in bytes.split_inclusive(|&b| b == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.offset += line.len() as u64;
            if let Ok(notice) = serde_json::from_slice(line) {
                self.shows_verdict |= matches!(notice, Notice::Verdict(_));
                self.hear(notice);
            }
        }
    }

    /// Deletes the file. Ranks that have it open can still use it.
    pub fn remove(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.file.is_some()) {
            // Usually another rank has been first.
            let _ = fs::remove_file(path);
        }
    }

    fn open(&mut self, create: bool) {
        let Some(path) = self.path.as_ref().filter(|_| self.file.is_none()) else { return };
        let age = || fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
        if !self.is_unique && age().is_some_and(|age| age > STALE) && fs::remove_file(path).is_err()
        {
            return;
        }
        let mut options = File::options();
        options.read(true).append(true).create(create).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let is_ours = |file: &File| file.metadata().is_ok_and(|metadata| metadata.uid() == user());
        self.file = options.open(path).ok().filter(is_ours);
    }
}

fn user() -> u32 {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}
