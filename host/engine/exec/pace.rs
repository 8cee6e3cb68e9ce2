//! Lets the host run ahead of a GPU, and takes back what it assumed when a stop has fired.
//!
//! A stop closes the GPU's gate, behind which launches do nothing. The host only learns of it some
//! launches later. Until then it keeps a journal of what it changed on its own side.

use std::collections::VecDeque;
use std::rc::Rc;

use super::{Executor, Exit, Flow, Stopped};
use crate::backend::comm::Call;
use crate::backend::device::Mark;
use crate::engine::store::{FieldCell, Storage};

/// The launches in a batch, which becomes one graph. One batch runs while the next is queued.
const BATCH: usize = 48;

pub(super) enum Entry {
    Stop(Stopped),
    Swap([Rc<FieldCell>; 2]),
    Halo(Rc<Storage>),
}

#[derive(Default)]
pub(super) struct Pace {
    launches: usize,
    /// The end of the batch before, and how many stops had been queued by then.
    behind: Option<(Vec<Mark>, u32)>,
    /// It starts with the first stop whose outcome is not known.
    journal: VecDeque<Entry>,
    /// The stops queued so far, and those known not to have fired, modulo 2^32.
    queued: u32,
    passed: u32,
}

impl Pace {
    pub fn count_launch(&mut self) {
        self.launches += 1;
    }

    pub fn note(&mut self, entry: Entry) {
        let is_stop = matches!(entry, Entry::Stop(_));
        self.queued = self.queued.wrapping_add(is_stop.into());
        if is_stop || !self.journal.is_empty() {
            self.journal.push_back(entry);
        }
    }

    /// Forgets the journal up to the stop that follows the first `count`.
    fn pass(&mut self, count: u32) {
        while let Some(entry) = self.journal.front() {
            if matches!(entry, Entry::Stop(_)) {
                if self.passed == count {
                    return;
                }
                self.passed = self.passed.wrapping_add(1);
            }
            self.journal.pop_front();
        }
    }

    /// Undoes all that followed the stop that fired, which was the `count`th to run.
    fn take_back(&mut self, count: u32) -> Stopped {
        self.pass(count.wrapping_sub(1));
        let Some(Entry::Stop(stopped)) = self.journal.pop_front() else {
            unreachable!("the gate is closed by a stop in the journal");
        };
        for entry in self.journal.drain(..).rev() {
            match entry {
                Entry::Stop(_) => {}
                Entry::Swap([a, b]) => a.storage.swap(&b.storage),
                Entry::Halo(storage) => {
                    storage.halo.take();
                    storage.constants.take();
                }
            }
        }
        (self.queued, self.passed, self.behind) = (count, count, None);
        stopped
    }
}

impl Executor {
    /// At the end of an iteration, starts a full batch and waits for the one before.
    pub(super) fn keep_pace(&self, call: Call) -> Flow {
        let mut pace = self.pace.borrow_mut();
        if pace.launches < BATCH {
            return Ok(());
        }
        pace.launches = 0;
        let now = (self.machine.mark()?, pace.queued);
        let Some((marks, stops)) = pace.behind.replace(now) else { return Ok(()) };
        self.machine.wait_for_all(call, &marks)?;
        self.look(&mut pace, call, stops)
    }

    /// Waits for all queued work, after which the host's state is certain.
    pub(super) fn settle(&self, call: Call) -> Flow {
        let mut pace = self.pace.borrow_mut();
        self.machine.drain(call)?;
        (pace.launches, pace.behind) = (0, None);
        let stops = pace.queued;
        self.look(&mut pace, call, stops)
    }

    /// Makes sure that the gate is open for what is queued next.
    pub(super) fn settle_stops(&self, call: Call) -> Flow {
        let is_certain = self.pace.borrow().journal.is_empty();
        if is_certain { Ok(()) } else { self.settle(call) }
    }

    /// Looks at the gate, once the first `stops` stops have had their turn.
    fn look(&self, pace: &mut Pace, call: Call, stops: u32) -> Flow {
        let gpu = self.machine.devices[0].gpu().filter(|_| !pace.journal.is_empty());
        let Some((gpu, count)) = gpu.and_then(|gpu| Some((gpu, gpu.closed_at()?))) else {
            pace.pass(stops);
            return Ok(());
        };
        self.machine.comm.note(call);
        gpu.open_gate()?;
        Err(Exit::Stopped(pace.take_back(count)))
    }
}
