//! What ranks tell each other about themselves when something goes wrong.

use serde::{Deserialize, Serialize};

use super::probe::Probe;
use crate::error::Error;

/// Where a rank runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub host: String,
    /// Equal for ranks that share a machine.
    pub node: u64,
    pub devices: String,
}

/// What a rank is doing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub rank: usize,
    pub wait: Option<Wait>,
    /// The innermost watched region.
    pub region: Option<String>,
    /// Its latest operations, newest first.
    pub latest: Vec<String>,
}

/// A wait inside the library.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wait {
    pub call: String,
    /// The call's sizes and peers, which tell apart calls on one line.
    pub note: String,
    pub need: Need,
    /// For each communicator's id, how many collectives the rank has entered.
    pub entered: Vec<(u64, u64)>,
}

/// What would end a wait.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Need {
    /// All `members` of a communicator, or all ranks. `leaving` marks the shutdown.
    Collective {
        group: u64,
        members: Option<Vec<usize>>,
        leaving: bool,
    },
    Messages {
        peers: Vec<usize>,
    },
    Device {
        what: String,
    },
}

impl Wait {
    pub fn is_leaving(&self) -> bool {
        matches!(self.need, Need::Collective { leaving: true, .. })
    }

    /// Whether this is a collective that another member, which has `entered` these, has not reached.
    pub fn is_ahead_of(&self, entered: &[(u64, u64)]) -> bool {
        let Need::Collective { group, .. } = self.need else { return false };
        let count = |list: &[(u64, u64)]| list.iter().find(|(id, _)| *id == group).map(|e| e.1);
        count(entered).is_some_and(|theirs| Some(theirs) < count(&self.entered))
    }
}

/// Why the ranks are asked where they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cause {
    Deadline,
    Deadlock,
    Disagreement,
}

/// The error with which the job ends.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// The rank that prints it. Of several verdicts, that of the lowest author holds.
    pub author: usize,
    pub error: Error,
    /// Whether a rank is on its way out, and needs a moment to print a message of its own.
    pub someone_leaves: bool,
}

/// A message about the job, sent through MPI or posted on the node's board.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Notice {
    Probe(Probe),
    /// Asks for every rank's state. `caller` is the rank that collects them through MPI, if any.
    Alarm {
        cause: Cause,
        caller: Option<usize>,
    },
    States(Vec<State>),
    Verdict(Verdict),
}
