//! What the executor hands to the devices: launches with all their addresses, and meetings.

use std::any::Any;
use std::rc::Rc;

use kernweave_device::abi::Codec;

use crate::backend::comm::Call;
use crate::backend::device::{Foreign, Launch, Shape};
use crate::engine::store::Route;

/// Those of one stage for all shards of this rank.
#[derive(Default)]
pub(crate) struct Commands {
    pub list: Vec<Command>,
    /// The most that one shard has of launches, or of meetings.
    pub weight: usize,
    pub meetings: usize,
    /// The tables and inboxes at the addresses.
    pub(super) kept: Vec<Rc<dyn Any>>,
}

impl Commands {
    /// Those that open the gates after a stop.
    pub fn opening() -> Rc<Self> {
        Rc::new(Self { list: vec![Command::Open], ..Self::default() })
    }
}

/// A number is that of a shard among this rank's.
pub(crate) enum Command {
    /// What reports call the commands that follow.
    Begin(Call),
    Launch(usize, Launch),
    Foreign {
        local: usize,
        entry: Foreign,
        args: Vec<Vec<u64>>,
        shape: Shape,
    },
    /// The GPUs of this rank wait for each other, since they are about to write each other's fields.
    Align,
    /// The three parts of a meeting, between which other work may stand. The shards say that they
    /// have packed; the host starts to pass on what they cannot; all wait for what they are sent.
    Arrive(Rc<Meeting>),
    Post(Rc<Meeting>),
    Leave(Rc<Meeting>),
    Open,
}

pub(crate) struct Meeting {
    pub call: Call,
    /// What the other ranks must agree on.
    pub signature: u64,
    pub turn: usize,
    /// For each GPU shard, the flags that it sets and those that it waits for.
    pub flags: Vec<[Vec<u64>; 2]>,
    pub relay: Option<Relay>,
}

/// The host's part in a meeting.
pub(crate) enum Relay {
    Messages(Vec<(Rc<Route>, Call)>),
    Reductions(Vec<Codec>),
}
