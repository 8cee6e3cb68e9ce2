//! Compiles the new routines of a schedule side by side, before its stages ask for them one by one.
//!
//! The launches are foreseen without any exchange. One that turns out otherwise is compiled when its
//! stage is bound.

use super::lower::Lowered;
use super::words::Target;
use super::{Room, Schedule, Stage, Step};
use crate::backend::device::{Launch, Shape};
use crate::engine::store::{Cuboid, Machine};

impl Schedule {
    /// Only its first call does anything.
    pub fn compile_ahead(&self, machine: &Machine) {
        let pool = machine.cpu.pool();
        if self.is_foreseen.replace(true) || pool.current_num_threads() == 1 {
            return;
        }
        for (local, gpu) in machine.gpus() {
            let mut launches = Vec::new();
            let mut first = None;
            each_stage(&self.steps, &mut |stage| {
                let is_new = |part: &Option<Lowered>| {
                    part.as_ref().is_some_and(|part| !gpu.knows(&part.routine))
                };
                if is_new(&stage.pass) {
                    launches.extend(stage.foreseen_pass(machine, local, &self.rooms));
                }
                if is_new(&stage.tail) {
                    launches.extend(stage.foreseen_tail(machine, local));
                }
                first = first.or((!launches.is_empty()).then_some(stage.call));
            });
            if let Some(call) = first.filter(|_| launches.len() > 1) {
                // The compiler cannot be polled, so the watch thread keeps the deadline for it.
                let _watched = machine.comm.is_watched().then(|| machine.comm.run(call));
                gpu.compile_ahead(&launches, pool);
            }
        }
    }
}

fn each_stage(steps: &[Step], visit: &mut dyn FnMut(&Stage)) {
    for step in steps {
        match step {
            Step::Stage(stage) => visit(stage),
            Step::Loop(inner) => each_stage(&inner.body, visit),
            Step::Checked { singles, .. } => each_stage(singles, visit),
            Step::Chained { chained, .. } => each_stage(chained, visit),
            Step::Swap(_) | Step::Stop(_) | Step::Watch(_) => {}
        }
    }
}

impl Stage {
    /// Its pass on a GPU that has points of it, as a launch that can be compiled but not run.
    pub(super) fn foreseen_pass(
        &self,
        machine: &Machine,
        local: usize,
        rooms: &[Room],
    ) -> Option<Launch> {
        let pass = self.pass.as_ref()?;
        let points = self.points_on(machine.local.start + local).filter(|own| !own.is_empty())?;
        let target = Target { shares: &[0; 3], rooms: Some(rooms), ..Target::new(local, points) };
        let shape = match self.raw() {
            Some(raw) if raw.foreign.is_some() => return None,
            Some(raw) => raw.shapes[local],
            None => Shape::Points(points.extents().map(|extent| extent as u32)),
        };
        foreseen(machine, pass, &target, shape)
    }

    fn foreseen_tail(&self, machine: &Machine, local: usize) -> Option<Launch> {
        let target = Target { shares: &[0; 2], ..Target::new(local, Cuboid::default()) };
        foreseen(machine, self.tail.as_ref()?, &target, Shape::Points([1, 1, 0]))
    }
}

fn foreseen(machine: &Machine, part: &Lowered, target: &Target, shape: Shape) -> Option<Launch> {
    let words = target.words(machine, part).ok()?;
    Some(Launch::new(part.routine.clone(), words, shape, machine.gates().ok()?.of(target.local)))
}
