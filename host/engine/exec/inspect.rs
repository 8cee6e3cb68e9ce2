//! The one place where checks, records and timelines see the steps that run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Executor, Exit, Flow, caught};
use crate::backend::comm::Call;
use crate::backend::disk::warn;
use crate::engine::check::require_finite;
use crate::engine::check::{Inspector, Kind, Moment, Range, Shadow, Span, Subject, Timeline};
use crate::engine::plan::{self, Group};
use crate::engine::schedule::{Schedule, Stage, Step, Work};
use crate::engine::store::Machine;
use crate::error::{Error, Site, line_of};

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

    pub fn timeline(&self) -> Option<&Rc<Timeline>> {
        self.inspector()?.timeline.as_ref()
    }

    pub(super) fn inspect(&self, inspection: &Inspection, step: &Step) -> Flow {
        match step {
            Step::Stage(stage) if inspection.inspector.needs_values() => {
                self.check_statement(inspection, stage)
            }
            Step::Stage(stage) => self.timed(stage),
            Step::Checked { fused, singles } => self.check_fusion(fused, singles),
            Step::Loop(inner) => {
                inspection.loops.borrow_mut().push(inner.site);
                let flow = self.step(step);
                inspection.loops.borrow_mut().pop();
                flow
            }
            Step::Swap(_) | Step::Stop(_) | Step::Watch(_) | Step::Chained { .. } => {
                self.step(step)
            }
        }
    }

    /// Runs a stage of one statement, and looks at its results.
    fn check_statement(&self, inspection: &Inspection, stage: &Stage) -> Flow {
        let (machine, inspector) = (&self.machine, &inspection.inspector);
        self.settle_stops(stage.call)?;
        let moment = || {
            let iterations = self.iterations.borrow();
            let loops = inspection.loops.borrow();
            let loops = loops.iter().zip(&iterations[1..]).map(|(&site, done)| (site, done + 1));
            let loops = inspection.on_host.borrow().clone().into_iter().chain(loops);
            inspection.statements.set(inspection.statements.get() + 1);
            Moment { number: inspection.statements.get(), loops: loops.collect() }
        };
        let subject = match &stage.work {
            Work::Group(group) => Subject::of_group(group, moment),
            Work::Transfer(transfer) => Some(Subject::of_transfer(transfer, moment())),
            Work::Chain(_) => None,
        };
        let Some(subject) = subject else { return self.timed(stage) };

        // The CPU goes first, since the statement may overwrite its own inputs.
        let mut shadow = None;
        if let Some(cpu) = &inspection.shadow {
            self.settle(subject.call())?;
            let mut copies = Shadow::new(machine, &cpu.machine);
            let step = match &stage.work {
                Work::Group(group) => copies.for_the_cpu(group)?.map(plan::Step::Group),
                Work::Transfer(transfer) => Some(plan::Step::Transfer(copies.transfer(transfer)?)),
                Work::Chain(_) => None,
            };
            if let Some(step) = step {
                cpu.run(&Schedule::new(vec![step], &cpu.machine, None), subject.site, &mut || {})?;
                shadow = Some(copies);
            }
        }
        self.timed(stage)?;
        self.settle(subject.call())?;
        inspector.record.iter().try_for_each(|record| record.add(machine, &subject))?;
        shadow.iter().try_for_each(|shadow| shadow.compare(&subject))?;
        if inspector.finite {
            require_finite(machine, &subject)?;
        }
        Ok(())
    }

    /// Runs statements fused on copies of their operands, then one by one, and compares the two.
    fn check_fusion(&self, fused: &[Group], singles: &[Step]) -> Flow {
        let machine = &self.machine;
        let stages = singles.iter().filter(|step| matches!(step, Step::Stage(_)));
        let (Some(last), 2..) = (fused.last(), stages.count()) else { return self.steps(singles) };
        let call = Call::new("the check of the fused statements", last.site);
        self.settle(call)?;
        let mut copies = Shadow::new(machine, machine);
        let groups = fused.iter().map(|group| copies.group(group).map(plan::Step::Group));
        let trial = match groups.collect() {
            Ok(groups) => Schedule::new(groups, machine, None),
            Err(Error::Memory(_)) => {
                drop(copies);
                warn_of_no_room(machine, last.site);
                return self.steps(singles);
            }
            Err(error) => return Err(error.into()),
        };
        self.allocate(&trial.rooms)?;
        let flow = trial.steps.iter().try_for_each(|step| self.step(step));
        caught(flow.and_then(|()| self.settle(call)))?;
        let stopped = caught(self.steps(singles).and_then(|()| self.settle(call)))?;
        copies.compare_fused(fused, call)?;
        stopped.map_or(Ok(()), |stopped| Err(Exit::Stopped(stopped)))
    }

    fn timed(&self, stage: &Stage) -> Flow {
        let _range = Range::open(stage.call.name);
        let run = || self.stage(stage).and_then(|()| Ok(self.dispatch()?));
        let Some(timeline) = self.timeline() else { return run() };
        let call = Call::new("the trace", stage.call.site);
        // A launch behind a closed gate would seem to move its bytes in no time.
        self.settle_stops(call)?;
        self.dispatch()?;
        let span = timeline.group(stage.call.name, call.site, self.traffic(stage));
        let exchange = exchange_span(timeline, stage);
        run()?;
        drop((exchange, span));
        Ok(timeline.catch_up(&self.machine, call)?)
    }

    /// The bytes that a stage moves on this rank.
    fn traffic(&self, stage: &Stage) -> u64 {
        let shards = self.machine.local.clone();
        match &stage.work {
            Work::Group(group) => {
                let all = u128::from(group.bytes());
                let part = |shard| {
                    let domain = group.domain()?;
                    (all * u128::from(domain.on(shard).points()))
                        .checked_div(domain.cuboid.points().into())
                };
                shards.map(|shard| part(shard).unwrap_or(0) as u64).sum()
            }
            Work::Chain(sweep) => shards.map(|shard| sweep.bytes * sweep.on(shard).points()).sum(),
            Work::Transfer(transfer) => {
                let size = transfer.to.element.width.size as u64;
                shards.map(|shard| 2 * size * transfer.to.partition.box_of(shard).points()).sum()
            }
        }
    }
}

fn exchange_span(timeline: &Rc<Timeline>, stage: &Stage) -> Option<Span> {
    let labels = Vec::from_iter(stage.exchanged().map(|field| field.label())).join(", ");
    let span = || timeline.span(Kind::Exchange, &format!("halo of {labels}"), stage.call.site);
    (!labels.is_empty()).then(span)
}

/// Once for each line, so that nobody takes the fusion for checked.
fn warn_of_no_room(machine: &Machine, site: Site) {
    thread_local!(static WARNED: RefCell<BTreeSet<Site>> = RefCell::default());
    if machine.comm.rank() == 0 && WARNED.with_borrow_mut(|warned| warned.insert(site)) {
        let at = line_of(site);
        warn(&format!(
            "the fields of the pass at {at} do not fit twice, so its fusion is not checked"
        ));
    }
}
