//! Proves that a wait for a message can never end, long before its deadline.
//!
//! A rank that has waited a while sends a probe to each rank from which it lacks a message. If that
//! rank has not sent the message and is waiting too, it passes the probe on likewise. A probe that
//! returns to its origin, or reaches a collective which the origin has not entered, has gone round
//! a cycle (edge chasing, after Chandy, Misra and Haas). Each step compares counts of messages and
//! not times, so a slow rank or network is never taken for a deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Job;
use super::state::{Notice, Wait};

const FIRST_PROBE: Duration = Duration::from_millis(250);

/// The messages of one peer, communicator and tag, which arrive in the order sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub peer: usize,
    pub key: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    /// Sends that were started.
    pub sent: u64,
    /// Receives that have ended.
    pub received: u64,
}

/// How many messages have gone along each lane.
#[derive(Default)]
pub(super) struct Ledger {
    /// For each peer, sorted by key.
    peers: Vec<Vec<(u64, Tally)>>,
    /// How often this rank has sent probes of its own.
    rounds: u64,
}

impl Ledger {
    #[inline]
    pub fn of(&mut self, lane: Lane) -> &mut Tally {
        if self.peers.len() <= lane.peer {
            self.peers.resize_with(lane.peer + 1, Vec::new);
        }
        let lanes = &mut self.peers[lane.peer];
        let at = lanes.binary_search_by_key(&lane.key, |(key, _)| *key).unwrap_or_else(|at| {
            lanes.insert(at, (lane.key, Tally::default()));
            at
        });
        &mut lanes[at].1
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Probe {
    origin: usize,
    round: u64,
    /// The collectives that the origin has entered.
    entered: Vec<(u64, u64)>,
    /// The rank that passed the probe on. It cannot go on before `needs` messages have been sent
    /// to it under `key`.
    from: usize,
    key: u64,
    needs: u64,
}

/// The probing of one wait.
#[derive(Default)]
pub(super) struct Prober {
    last: Duration,
    /// The origins and rounds of the probes sent or passed on.
    seen: BTreeSet<(usize, u64)>,
}

impl Prober {
    /// Handles the probes that have arrived, and sends new ones at growing intervals.
    pub fn proves_deadlock(
        &mut self,
        job: &Job,
        wait: &Wait,
        receives: &[Lane],
        probes: Vec<Probe>,
        time: Duration,
    ) -> bool {
        if job.size == 1 || job.closed.get() && !wait.is_leaving() {
            return false;
        }
        let mut ledger = job.ledger.borrow_mut();
        let mut onward = Vec::new();
        for Probe { origin, round, entered, from, key, needs } in probes {
            if ledger.of(Lane { peer: from, key }).sent >= needs {
                continue;
            }
            let has_returned = origin == job.rank && self.seen.contains(&(origin, round));
            if has_returned || wait.is_ahead_of(&entered) {
                return true;
            }
            // The lowest rank of a cycle is enough to find it.
            if origin < job.rank && self.seen.insert((origin, round)) {
                onward.push((origin, round, entered));
            }
        }
        if !receives.is_empty() && time >= FIRST_PROBE.max(self.last * 2) {
            self.last = time;
            ledger.rounds += 1;
            self.seen.insert((job.rank, ledger.rounds));
            onward.push((job.rank, ledger.rounds, wait.entered.clone()));
        }
        let mut missing = BTreeMap::new();
        for &lane in receives {
            *missing.entry(lane).or_insert(ledger.of(lane).received) += 1;
        }
        for (origin, round, entered) in onward {
            for (&Lane { peer, key }, &needs) in &missing {
                let entered = entered.clone();
                let probe = Probe { origin, round, entered, from: job.rank, key, needs };
                job.tell([peer], &Notice::Probe(probe));
            }
        }
        false
    }
}
