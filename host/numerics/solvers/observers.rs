//! The history and the monitor of a solve. Neither records a statement unless it was asked for.

use std::cell::RefCell;
use std::rc::Rc;

use bytemuck::Zeroable;

use crate::gpu_kernels::solvers::{EstimatedProgress, Limits, NoteProgress, Progress};
use crate::gpu_kernels::verdict::{Standing, TrueProgress};
use crate::{Float, Result, Scalar, Table, World, launch};

/// A history holds no later iteration than this.
const LONGEST_HISTORY: u64 = 1 << 22;

struct Monitor {
    look: Box<dyn FnMut(u64, f64)>,
    /// The iteration that was shown last.
    shown: u64,
}

pub(super) struct Observers {
    progress: Scalar<Progress>,
    /// The table, and the last iteration that it has room for.
    history: Option<(Table<f64>, u64)>,
    monitor: Option<(u64, Rc<RefCell<Monitor>>)>,
}

impl Observers {
    pub fn new(world: &World) -> Self {
        Self { progress: world.scalar(Progress::zeroed()), history: None, monitor: None }
    }

    pub fn keep_history(&mut self, world: &World, iterations: u64) -> Result<()> {
        let last = iterations.min(LONGEST_HISTORY);
        if self.history.as_ref().is_none_or(|(_, room)| *room < last) {
            self.history = Some((world.table(&vec![0.0; last as usize + 1])?, last));
        }
        Ok(())
    }

    /// The relative residuals from the start up to an iteration.
    #[track_caller]
    pub fn history(&self, iterations: u64) -> Result<Vec<f64>> {
        let Some((table, _)) = &self.history else { return Ok(Vec::new()) };
        let mut all = table.to_vec()?;
        all.truncate(iterations as usize + 1);
        Ok(all)
    }

    pub fn set_monitor(&mut self, every: u64, look: Box<dyn FnMut(u64, f64)>) {
        self.monitor = Some((every.max(1), Rc::new(RefCell::new(Monitor { look, shown: 0 }))));
    }

    /// Equal words give equal statements.
    pub fn words(&self) -> [u64; 2] {
        let history = self.history.as_ref().and_then(|(table, _)| table.operand().id());
        let monitor = self.monitor.as_ref().map(|(_, monitor)| Rc::as_ptr(monitor) as u64);
        [history.unwrap_or(0), monitor.unwrap_or(0)]
    }

    pub fn every(&self) -> u64 {
        self.monitor.as_ref().map_or(1, |(every, _)| *every)
    }

    fn note(&mut self, compute: impl FnOnce(&mut Scalar<Progress>)) {
        if self.history.is_none() && self.monitor.is_none() {
            return;
        }
        self.progress.runtime().clone().on_this_rank(|| {
            compute(&mut self.progress);
            if let Some((history, _)) = &mut self.history {
                launch(NoteProgress, (), (history, &self.progress));
            }
        });
    }

    pub fn note_estimate<T: Float>(
        &mut self,
        iterations: &Scalar<u64>,
        squares: &Scalar<T>,
        limits: &Scalar<Limits>,
    ) {
        self.note(|progress| launch(EstimatedProgress, progress, (iterations, squares, limits)));
    }

    /// The true residual takes the place of the method's estimate for the same iteration.
    pub fn note_truth(&mut self, standing: &Scalar<Standing>) {
        self.note(|progress| launch(TrueProgress, progress, standing));
    }

    /// Shows the monitor the start of a solve.
    pub fn watch_start(&self, world: &World) {
        self.show(world, 1, true);
    }

    /// Shows the monitor the last note, unless it has seen that iteration.
    pub fn watch(&self, world: &World, every: u64) {
        self.show(world, every, false);
    }

    fn show(&self, world: &World, every: u64, is_start: bool) {
        let Some((_, monitor)) = self.monitor.clone() else { return };
        world.watch(every, &self.progress, move |_, Progress { iteration, residual }| {
            let mut monitor = monitor.borrow_mut();
            if is_start || iteration > monitor.shown {
                monitor.shown = iteration;
                (monitor.look)(iteration, residual);
            }
        });
    }
}
