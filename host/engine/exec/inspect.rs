//! The one place where checks, records and timelines see the steps that run.

use std::cell::{Cell, RefCell};

use super::{Executor, Flow};
use crate::backend::comm::Call;
use crate::engine::check::{
    Inspector, Kind, Moment, Range, Shadow, Span, Subject, Timeline, call_of, require_finite,
};
use crate::engine::plan::{Lowered, Step};
use crate::engine::store::Machine;
use crate::error::Site;

pub(super) struct Inspection {
    inspector: Inspector,
    /// What runs each statement once more on the CPU.
    shadow: Option<Executor>,
    statements: Cell<u64>,
    /// The line and the trip of each loop that the host runs.
    on_host: RefCell<Vec<(Site, u64)>>,
    /// The line of each loop within those.
    pub loops: RefCell<Vec<Site>>,
}

impl Inspection {
    pub fn new(inspector: Inspector, machine: &Machine) -> Option<Box<Self>> {
        let shadow = inspector.cpu.then(|| Executor::plain(machine.on_cpus()));
        (!inspector.is_idle()).then(|| {
            Box::new(Self {
                inspector,
                shadow,
                statements: Cell::new(0),
                on_host: RefCell::default(),
                loops: RefCell::default(),
            })
        })
    }
}

impl Executor {
    pub fn inspector(&self) -> Option<&Inspector> {
        self.inspection.as_ref().map(|it| &it.inspector)
    }

    /// Tells checks and records in which trips of the host's loops the next steps run.
    pub fn place_in(&self, trips: impl Iterator<Item = (Site, u64)>) {
        if let Some(inspection) = &self.inspection {
            inspection.on_host.replace(trips.collect());
        }
    }

    pub fn timeline(&self) -> Option<&std::rc::Rc<Timeline>> {
        self.inspector()?.timeline.as_ref()
    }

    /// Marks the exchanges of a group in the timeline.
    pub(super) fn exchange_span(&self, lowered: &Lowered, site: Site) -> Option<Span> {
        let timeline = self.timeline()?;
        let fields = lowered.halos.iter().map(|halo| &halo.field);
        let fields =
            fields.chain(lowered.gathers.iter().filter(|it| it.0.has_ghosts).map(|it| &it.1));
        let labels = fields.map(|field| field.label()).collect::<Vec<_>>().join(", ");
        (!labels.is_empty())
            .then(|| timeline.span(Kind::Exchange, &format!("halo of {labels}"), site))
    }

    /// Runs a group or a transfer.
    pub(super) fn inspect(&self, inspection: &Inspection, step: &Step) -> Flow {
        let (machine, inspector) = (&self.machine, &inspection.inspector);
        let moment = || {
            let iterations = self.iterations.borrow();
            let loops = inspection.loops.borrow();
            let loops = loops.iter().zip(&iterations[1..]).map(|(&site, done)| (site, done + 1));
            let loops = inspection.on_host.borrow().clone().into_iter().chain(loops);
            inspection.statements.set(inspection.statements.get() + 1);
            Moment { number: inspection.statements.get(), loops: loops.collect() }
        };
        let subject = match step {
            _ if !inspector.needs_values() => None,
            Step::Group(group) => Subject::of_group(group, moment),
            Step::Transfer(transfer) => Some(Subject::of_transfer(transfer, moment())),
            _ => None,
        };
        let Some(subject) = subject else { return self.timed(step) };

        // The CPU goes first, since the statement may overwrite its own inputs.
        let mut shadow = None;
        if let Some(cpu) = &inspection.shadow {
            machine.drain(subject.call())?;
            let mut copies = Shadow::new(machine, &cpu.machine);
            if let Some(step) = copies.of(step)? {
                cpu.step(&step)?;
                shadow = Some(copies);
            }
        }
        self.timed(step)?;
        machine.drain(subject.call())?;
        inspector.record.iter().try_for_each(|record| record.add(machine, &subject))?;
        shadow.iter().try_for_each(|shadow| shadow.compare(&subject))?;
        if inspector.finite {
            require_finite(machine, &subject)?;
        }
        Ok(())
    }

    fn timed(&self, step: &Step) -> Flow {
        let name = || if let Step::Group(group) = step { call_of(group).name } else { "transfer" };
        let _range = Range::open(name());
        let Some(timeline) = self.timeline() else { return self.step(step) };
        let (site, bytes) = self.traffic(step);
        let call = Call::new("the trace", site);
        // A launch behind a closed gate would seem to move its bytes in no time.
        self.settle_stops(call)?;
        let span = timeline.group(name(), site, bytes);
        self.step(step)?;
        drop(span);
        Ok(timeline.catch_up(&self.machine, call)?)
    }

    /// A step's line, and the bytes that it moves on this rank.
    fn traffic(&self, step: &Step) -> (Site, u64) {
        let shards = self.machine.local.clone();
        match step {
            Step::Group(group) => {
                let all = u128::from(group.bytes());
                let part = |shard| {
                    let domain = group.domain()?;
                    (all * u128::from(domain.on(shard).points()))
                        .checked_div(domain.cuboid.points().into())
                };
                (group.site, shards.map(|shard| part(shard).unwrap_or(0) as u64).sum())
            }
            Step::Transfer(transfer) => {
                let (to, size) = (&transfer.to, transfer.to.element.width.size as u64);
                (
                    transfer.site,
                    shards.map(|shard| 2 * size * to.partition.box_of(shard).points()).sum(),
                )
            }
            _ => unreachable!("only groups and transfers are inspected"),
        }
    }
}
