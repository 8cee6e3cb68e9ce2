//! The built-in models of `kernweave step`: heat, wave and advection on grids of 1 to 3 axes.

use std::path::Path;

use kernweave_device::Float;

use crate::api::field::{Boundary, Field, Layout, Scalar, World, launch};
use crate::backend::disk::unreadable;
use crate::engine::plan::Fusion;
use crate::engine::store::{Need, Storage};
use crate::error::{Error, Result};
use crate::files::fields::{Checkpoint, Saved};
use crate::gpu_kernels::models::*;
use crate::numerics::integrator::{Integrator, Scheme};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Equation {
    /// u ← u + 0.1·L u
    Heat,
    /// u ← 2u − u_before + 0.25·L u
    Wave,
    /// du/dt = −Σ (u − its lower neighbour), by Runge–Kutta 4 with dt = 0.2
    Advect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Walls {
    /// Values outside the grid are 0
    Zero,
    /// They wrap around
    Periodic,
    /// They repeat the nearest cells in reverse, edge included
    Mirror,
}

/// Where the first values come from.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    Bump,
    Array(&'a Path),
    Checkpoint(&'a Path),
}

pub(crate) struct Model<T> {
    pub u: Field<T>,
    /// Counted from the start of the first run.
    pub steps: u64,
    equation: Equation,
    walls: Walls,
    rest: Rest<T>,
}

/// What each equation needs besides u.
enum Rest<T> {
    Heat { next: Field<T> },
    Wave { before: Field<T> },
    Advect { integrator: Integrator<T>, t: Scalar<T>, dt: Scalar<T> },
}

/// Launches the kernel for the number of axes that `$u` has.
macro_rules! launch_for {
    ($u:expr, [$One:ident, $Two:ident, $Three:ident], $outputs:expr, $inputs:expr) => {
        match $u.layout().partition.dims {
            1 => launch($One, $outputs, $inputs),
            2 => launch($Two, $outputs, $inputs),
            _ => launch($Three, $outputs, $inputs),
        }
    };
}

impl<T: Float> Model<T> {
    /// Refuses a model that does not fit before it allocates anything.
    pub fn new(
        world: &World,
        equation: Equation,
        shape: &[usize],
        walls: Walls,
        start: Start,
    ) -> Result<Self> {
        let layout = grid_of(world, shape)?;
        check_memory::<T>(&layout, equation)?;
        let (u, mut saved) = match start {
            Start::Bump => (bump(&layout)?, None),
            Start::Array(path) => (layout.load_finite(path)?, None),
            Start::Checkpoint(path) => {
                let mut saved = world.resume(path)?;
                expect(&saved, path, "model", &word(equation))?;
                expect(&saved, path, "boundary", &word(walls))?;
                (saved.field("u", &layout)?, Some(saved))
            }
        };
        let mut u = u.named("u");
        match walls {
            Walls::Zero => {}
            Walls::Periodic => u.set_boundaries(Boundary::periodic()),
            Walls::Mirror => u.set_boundaries(Boundary::even()),
        }
        let rest = match (equation, &mut saved) {
            (Equation::Heat, _) => Rest::Heat { next: u.zeros_like()?.named("next") },
            (Equation::Wave, Some(saved)) => {
                Rest::Wave { before: saved.field("u_before", &layout)? }
            }
            (Equation::Wave, None) => {
                let mut before = u.zeros_like()?.named("u_before");
                before.set(&u);
                Rest::Wave { before }
            }
            (Equation::Advect, _) => {
                let (t, dt) = (world.scalar(T::ZERO), world.scalar(T::of(0.2)));
                Rest::Advect { integrator: Integrator::new(Scheme::Rk4, [&u])?, t, dt }
            }
        };
        let steps = saved.map_or(Ok(0), |saved| saved.number("steps"))?;
        Ok(Self { u, steps, equation, walls, rest })
    }

    /// Records one step.
    pub fn step(&mut self) -> Result<()> {
        let u = &mut self.u;
        match &mut self.rest {
            Rest::Heat { next } => {
                launch_for!(u, [Heat1d, Heat2d, Heat3d], &mut *next, &*u);
                u.swap(next);
            }
            Rest::Wave { before } => {
                launch_for!(u, [Wave1d, Wave2d, Wave3d], (), (&mut *before, &*u));
                u.swap(before);
            }
            Rest::Advect { integrator, t, dt } => {
                integrator.step([u], t, dt, |[slope], [u], _| {
                    launch_for!(u, [Upwind1d, Upwind2d, Upwind3d], slope, u)
                })?
            }
        }
        Ok(())
    }

    /// Takes `steps` more steps, and waits for them.
    pub fn run(&mut self, steps: u64) -> Result<()> {
        let world = self.u.layout().world();
        world.repeat(steps, || self.step())?;
        self.steps += steps;
        world.sync()
    }

    /// All that [`Start::Checkpoint`] needs to go on. If u is not finite, saving it gives `overflow`.
    pub fn checkpoint(&self, overflow: Error) -> Checkpoint<'_> {
        let checkpoint = self.u.layout().world().checkpoint().finite_field("u", &self.u, overflow);
        let checkpoint = checkpoint.number("steps", self.steps).text("model", &word(self.equation));
        let checkpoint = checkpoint.text("boundary", &word(self.walls));
        match &self.rest {
            Rest::Wave { before } => checkpoint.field("u_before", before),
            _ => checkpoint,
        }
    }
}

/// A choice as the command line spells it.
pub(crate) fn word(choice: impl std::fmt::Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

fn expect(saved: &Saved, path: &Path, name: &str, wanted: &str) -> Result<()> {
    let found = saved.text(name)?;
    let cause = format!("the checkpoint is of the {name} {found:?}, but this run's is {wanted:?}");
    if found == wanted { Ok(()) } else { Err(unreadable(path, cause)) }
}

/// A grid whose number of axes is known only at run time.
fn grid_of(world: &World, shape: &[usize]) -> Result<Layout> {
    match *shape {
        [a] => Ok(Layout::clone(&*world.grid([a])?)),
        [a, b] => Ok(Layout::clone(&*world.grid([a, b])?)),
        [a, b, c] => Ok(Layout::clone(&*world.grid([a, b, c])?)),
        _ => Err(Error::Input(format!("a grid has 1, 2 or 3 axes, not {}", shape.len()))),
    }
}

fn check_memory<T>(layout: &Layout, equation: Equation) -> Result<()> {
    let others = match equation {
        Equation::Heat => ("next", 1),
        Equation::Wave => ("u_before", 1),
        // Without fusion, the slope is stored too.
        Equation::Advect => (
            "its stages",
            Scheme::Rk4.stages() as u64 + u64::from(layout.runtime.rules.fusion != Fusion::On),
        ),
    };
    let one = Storage::bytes(&layout.partition, size_of::<T>(), 1);
    let needs = [("u", 1), others].map(|(name, count): (&str, u64)| Need {
        name: name.into(),
        bytes: one.iter().map(|bytes| bytes.saturating_mul(count)).collect(),
    });
    layout.runtime.machine().ledger.check(&needs)
}

/// (1 + 12 r²)⁻⁴ around the middle of the unit box. Plain arithmetic gives the same bits anywhere.
fn bump<T: Float>(layout: &Layout) -> Result<Field<T>> {
    let extents = layout.partition.whole().hi;
    layout.zeros()?.with_values(|at| {
        let offsets = (0..3).map(|axis| (at[axis] as f64 + 0.5) / extents[axis] as f64 - 0.5);
        let root = 1.0 / (1.0 + 12.0 * offsets.map(|x| x * x).sum::<f64>());
        T::of((root * root) * (root * root))
    })
}
