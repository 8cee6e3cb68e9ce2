//! Finds out where every rank is, agrees on one error, and ends the job with it.
//!
//! A rank in trouble asks all others through MPI; if several do, the lowest collects the answers.
//! Ranks that are waiting in the library answer for themselves, and pass on what the watchdogs of
//! their node have posted for the ranks that are not. Whoever is left is silent.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::collective::portable;
use super::probe::Probe;
use super::state::{Cause, Need, Notice, Verdict, Wait};
use super::watch::{ANSWERS, GRACE, LINGER, PATIENCE};
use super::{Call, Job, leave};
use crate::error::Error;

const NAP: Duration = Duration::from_millis(5);

impl Job {
    /// Reports trouble that this rank has found in `call`. Only a guest returns.
    #[cold]
    pub(super) fn raise(&self, cause: Cause, call: &Call, need: (Need, String)) -> Error {
        let wait = self.describe_wait(call, need);
        self.watch.show(Some(wait.clone()));
        let error = self.roll_call(cause, &wait);
        self.watch.show(None);
        error
    }

    /// Ends the job with an error of this rank alone. Only a guest returns.
    #[cold]
    pub(super) fn fail(&self, error: Error) -> Error {
        if let Err(earlier) = self.watch.check() {
            return earlier;
        }
        self.watch.log(&error.to_string());
        self.listen_until(self.turn(), || self.watch.board().verdict.is_some());
        self.pronounce(Verdict {
            author: self.rank,
            error: portable(error),
            someone_leaves: false,
        });
        self.conclude(false)
    }

    /// Takes part in a roll call, or starts one. Only a guest or a rank that is leaving returns.
    pub(super) fn roll_call(&self, cause: Cause, wait: &Wait) -> Error {
        let board = || self.watch.board();
        let is_decided = || board().verdict.is_some();
        if !is_decided() {
            self.watch.answer(cause);
        }
        self.listen_until(self.turn(), || is_decided() || board().caller.is_some());
        if !is_decided() && board().caller.is_none() {
            let alarm = Notice::Alarm { cause, caller: Some(self.rank) };
            self.tell(self.others(), &alarm);
            board().hear(alarm);
        }
        let (start, mut told) = (Instant::now(), None);
        while !is_decided() && start.elapsed() < PATIENCE {
            self.listen();
            let mut board = board();
            board.read();
            let caller = board.caller.unwrap_or(self.rank);
            if caller == self.rank {
                if board.states.len() == self.size || start.elapsed() > ANSWERS {
                    break;
                }
            } else {
                let cannot_answer = |rank, waits: bool| rank == self.rank || !waits;
                let states = board.states.values();
                let states = states.filter(|state| cannot_answer(state.rank, state.wait.is_some()));
                let states: Vec<_> = states.cloned().collect();
                if told.replace((caller, states.len())) != Some((caller, states.len())) {
                    self.tell([caller], &Notice::States(states));
                }
            }
            drop(board);
            sleep(NAP);
        }
        if !is_decided() {
            self.pronounce(self.watch.judge(cause, true));
        }
        self.conclude(wait.is_leaving())
    }

    /// Sends `notice` without waiting for it to arrive.
    pub(super) fn tell(&self, ranks: impl IntoIterator<Item = usize>, notice: &Notice) {
        let bytes = serde_json::to_vec(notice).expect("a notice is plain data").into();
        for rank in ranks {
            self.control.post(rank, &bytes);
        }
    }

    /// Takes in the notices that have arrived, and returns the probes among them.
    pub(super) fn listen(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        while let Some(bytes) = self.control.collect() {
            match serde_json::from_slice(&bytes) {
                Ok(Notice::Probe(probe)) => probes.push(probe),
                Ok(notice) => self.watch.board().hear(notice),
                Err(cause) => self.watch.log(&format!("a notice cannot be read: {cause}")),
            }
        }
        probes
    }

    fn listen_until(&self, limit: Duration, is_over: impl Fn() -> bool) {
        let start = Instant::now();
        loop {
            self.listen();
            self.watch.board().read();
            if is_over() || start.elapsed() >= limit {
                return;
            }
            sleep(NAP);
        }
    }

    /// How long this rank holds back, so that not all ranks write to all others at once.
    fn turn(&self) -> Duration {
        Duration::from_millis(20) * (self.rank + 1).ilog2()
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter(|&rank| rank != self.rank)
    }

    /// Tells all ranks, unless there is a verdict already.
    fn pronounce(&self, verdict: Verdict) {
        if self.watch.board().verdict.is_none() {
            let notice = Notice::Verdict(verdict);
            self.tell(self.others(), &notice);
            self.watch.board().post(notice);
        }
    }

    /// Acts on the verdict. A rank that `is_leaving` returns, since its program may have an error
    /// of its own to print; the job then ends when that process does.
    fn conclude(&self, is_leaving: bool) -> Error {
        self.watch.board().repeat_verdict();
        if self.size > 1 {
            self.listen_until(LINGER, || false);
        }
        let take_over = self.watch.take_over;
        let verdict = self.watch.accept(take_over || is_leaving);
        leave::skip_finalize(take_over.then(|| verdict.error.exit_code()));
        if take_over && !is_leaving {
            if verdict.author != self.rank || verdict.someone_leaves {
                self.listen_until(GRACE, || false);
            }
            leave::end_job(verdict.error.exit_code());
        }
        verdict.error
    }
}
