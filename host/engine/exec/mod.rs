//! Runs a plan over this rank's shards.
//!
//! With one GPU alone, scalars and the loops' gate are resident on it, and the host queues work
//! ahead of the results (see `pace`). In every other job the host merges the shards' reductions, so
//! it also does the scalar arithmetic and knows at once when a loop ends.

mod boxes;
mod exchange;
mod group;
mod halo;
mod inspect;
mod long_rows;
mod needs;
mod pace;
mod raw;
mod scalars;
mod transfer;
mod words;

use std::cell::{Cell, RefCell};

use crate::backend::comm::Call;
use crate::engine::check::Inspector;
use crate::engine::plan::{After, Apply, Group, Loop, Operand, Pass, Step};
use crate::engine::store::{Machine, Slot};
use crate::error::{Result, Site};
use inspect::Inspection;
use pace::Pace;

pub(crate) struct Executor {
    copies: transfer::Cache,
    pace: RefCell<Pace>,
    /// The iterations that each running loop has finished, outermost first, after a 0 for the steps
    /// around them all.
    iterations: RefCell<Vec<u64>>,
    last_loop: Cell<Option<End>>,
    /// Room for the words of a launch.
    words: RefCell<Vec<u64>>,
    /// None unless something looks at the statements.
    inspection: Option<Box<Inspection>>,
    pub machine: Machine,
}

/// How a loop has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct End {
    /// The iterations that count as done.
    pub done: u64,
    /// That of the stop that fired, or 0.
    pub code: u32,
}

/// What the host learns from running some steps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ran {
    /// The code of the stop outside all loops that has fired.
    pub stop: Option<u32>,
    /// The end of the last loop that stood in no other.
    pub last_loop: Option<End>,
}

/// A stop that has fired.
#[derive(Clone, Copy, Debug)]
struct Stopped {
    /// The depth of the loop that it ends, or 0 if it stands in none.
    depth: usize,
    /// The iterations of that loop that began.
    trips: u64,
    end: End,
}

/// Why steps were left early.
enum Exit {
    Stopped(Stopped),
    Failed(crate::Error),
}

impl From<crate::Error> for Exit {
    fn from(error: crate::Error) -> Self {
        Self::Failed(error)
    }
}

type Flow<T = ()> = Result<T, Exit>;

impl Executor {
    pub fn new(machine: Machine, inspector: Inspector) -> Self {
        Self { inspection: Inspection::new(inspector, &machine), ..Self::plain(machine) }
    }

    fn plain(machine: Machine) -> Self {
        Self {
            copies: transfer::Cache::default(),
            pace: RefCell::default(),
            iterations: RefCell::default(),
            last_loop: Cell::new(None),
            words: RefCell::default(),
            inspection: None,
            machine,
        }
    }

    /// Runs the steps. GPUs may still be working on them afterwards, but not on any stop.
    pub fn run(&self, steps: &[Step], site: Site) -> Result<Ran> {
        self.iterations.borrow_mut().splice(.., [0]);
        let flow = self.steps(steps).and_then(|()| self.settle_stops(Call::new("stop_if", site)));
        let stop = match flow {
            Ok(()) => None,
            Err(Exit::Failed(error)) => return Err(error),
            Err(Exit::Stopped(stopped)) => Some(stopped.end.code),
        };
        Ok(Ran { stop, last_loop: self.last_loop.take() })
    }

    /// Between two trips of a loop on the host, starts the devices if they have enough to do.
    pub fn end_trip(&self, site: Site) -> Result<()> {
        match self.keep_pace(Call::new("repeat", site)) {
            Err(Exit::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn steps(&self, steps: &[Step]) -> Flow {
        steps.iter().try_for_each(|step| match (&self.inspection, step) {
            (Some(inspection), Step::Group(_) | Step::Transfer(_)) => {
                self.inspect(inspection, step)
            }
            (Some(inspection), Step::Loop(it)) => {
                inspection.loops.borrow_mut().push(it.site);
                let flow = self.repeat(it);
                inspection.loops.borrow_mut().pop();
                flow
            }
            _ => self.step(step),
        })
    }

    fn step(&self, step: &Step) -> Flow {
        match step {
            Step::Group(group) => self.group(group),
            Step::Loop(it) => self.repeat(it),
            Step::Transfer(transfer) => self.transfer(transfer),
            Step::Watch(watch) => {
                let iteration = self.iterations.borrow().last().map_or(1, |done| done + 1);
                if iteration.is_multiple_of(watch.every) {
                    self.settle(Call::new("watch", watch.site))?;
                    (watch.action)(&self.machine, iteration)?;
                }
                Ok(())
            }
        }
    }

    fn repeat(&self, it: &Loop<Step>) -> Flow {
        let (call, depth) = (Call::new("repeat", it.site), self.iterations.borrow().len());
        self.iterations.borrow_mut().push(0);
        let mut trips = 1..=it.count;
        let flow = trips.try_for_each(|trip| {
            self.steps(&it.body)?;
            self.iterations.borrow_mut()[depth] = trip;
            if it.has_stops && (trip == it.count || trip == it.last_trips.get()) {
                self.settle(call)
            } else {
                self.keep_pace(call)
            }
        });
        self.iterations.borrow_mut().truncate(depth);
        let (trips, end) = match flow {
            Ok(()) => (it.count, End { done: it.count, code: 0 }),
            Err(Exit::Stopped(stopped)) if stopped.depth == depth => (stopped.trips, stopped.end),
            other => return other,
        };
        it.last_trips.set(trips);
        if depth == 1 {
            self.last_loop.set(Some(end));
        }
        let Some([done, code]) = &it.ending else { return Ok(()) };
        self.set_if_used(
            [(done, Operand::constant(end.done)), (code, Operand::constant(end.code))],
            it.site,
        )
    }

    /// Sets those of the scalars that anything but their loop still holds.
    fn set_if_used(&self, values: [(&Slot, Operand); 2], site: Site) -> Flow {
        let used =
            values.into_iter().filter(|(slot, _)| std::rc::Rc::strong_count(&slot.cells) > 1);
        let calls = used.map(|(slot, value)| Apply::copy(value, Operand::Scalar(slot.clone())));
        let pass = Pass { calls: calls.collect(), domain: None, site, raw: None };
        self.group(&Group { tail: vec![After::Scalars(pass)], ..Group::new(site) })
    }
}
