//! Has ptxas assemble the entries of the built-in solvers and models, which needs no GPU.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::process::Command;
use std::rc::Rc;

use kernweave_device::abi::Role;

use crate::backend::device::ptx::{Target, Variant, module};
use crate::backend::device::{Cpu, Device, Gate, Identity, Launch, Space, Usage};
use crate::cli::systems::builtin::Builtin;
use crate::{
    BiCgStab, Cg, Error, Float, Format, Gmres, Jacobi, Matrix, Method, Result, Solver, World,
};

/// The number of the GPU that only writes code.
pub(super) const ORDINAL: usize = 1 << 20;

thread_local! {
    /// The name of each entry, by its module.
    static MODULES: RefCell<BTreeMap<String, String>> = RefCell::default();
    static TARGET: Cell<Target> = const { Cell::new(Target::Hopper) };
    static SHARDS: Cell<usize> = const { Cell::new(1) };
    static CHAIN: Cell<usize> = const { Cell::new(1) };
    /// Every word that the host reads. This one says "none" in a search for a point.
    static ANSWER: Cell<i64> = const { Cell::new(i64::MAX) };
}

struct Dry {
    identity: Identity,
    memory: Cpu,
    /// The launches since the last new entry.
    repeats: Cell<u32>,
}

/// No stop fires here, so this failure ends a loop that brings nothing new.
const ENOUGH: &str = "enough launches";

pub(super) fn open() -> Result<Rc<dyn Device>> {
    let memory = Cpu::new(1)?;
    Ok(Rc::new(Dry {
        identity: Identity {
            name: "gpu".into(),
            shared_bytes: 227 << 10,
            ..memory.identity().clone()
        },
        memory,
        repeats: Cell::new(0),
    }))
}

impl Device for Dry {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        self.memory.allocate(space, bytes)
    }

    unsafe fn free(&self, space: Space, address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.memory.free(space, address, bytes) }
    }

    unsafe fn upload(&self, _: u64, _: &[u8]) -> Result<()> {
        Ok(())
    }

    unsafe fn download(&self, _: u64, bytes: &mut [u8]) -> Result<()> {
        bytes.as_chunks_mut().0.fill(ANSWER.get().to_ne_bytes());
        Ok(())
    }

    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (text, name) = module(&launch.routine, &Variant::of(launch), TARGET.get())?;
        if !MODULES.with_borrow(|modules| modules.contains_key(&text)) {
            ARCHITECTURES.into_iter().try_for_each(|architecture| fit(launch, architecture))?;
        }
        // A launch may start before the one before it has written its fields.
        let mut kinds =
            launch.routine.calls.iter().flat_map(|call| call.code).flat_map(|code| code.0.args);
        let has_map = kinds.any(|kind| {
            matches!(kind.role, Role::Row | Role::RowMut | Role::Linked | Role::LinksMut)
        });
        assert!(has_map || !text.contains(".nc."), "{name} loads past the cache's coherence");
        let is_new = MODULES.with_borrow_mut(|modules| modules.insert(text, name)).is_none();
        self.repeats.set(if is_new { 0 } else { self.repeats.get() + 1 });
        if self.repeats.get() < 200 { Ok(()) } else { Err(Error::Device(ENOUGH.into())) }
    }

    unsafe fn open(&self, _: Gate) {}
}

const ARCHITECTURES: [(&str, Target); 4] = [
    ("sm_70", Target::Volta),
    ("sm_80", Target::Volta),
    ("sm_90", Target::Hopper),
    ("sm_120", Target::Hopper),
];

/// Fails on a spill or a stack frame in the code that a card would end up with. The first choice of
/// registers is made for sm_90, where only a forced chain may need another.
fn fit(launch: &Launch, (architecture, target): (&str, Target)) -> Result<()> {
    let may_retry = architecture != "sm_90" || CHAIN.get() > 1 && launch.routine.chain.is_some();
    let mut variant = Variant::of(launch);
    loop {
        let (text, name) = module(&launch.routine, &variant, target)?;
        let Some(report) = ptxas(&text, architecture) else { return Ok(()) };
        let mut frames = report.lines().filter(|line| line.contains("stack frame")).peekable();
        assert!(frames.peek().is_some(), "{name}: {report}");
        let clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
        if frames.all(|line| line.trim() == clean) {
            return Ok(());
        }
        let roomier = variant.roomier(&launch.routine, usage_in(&report)).filter(|_| may_retry);
        variant = roomier.unwrap_or_else(|| panic!("{name} spills with {variant:?}: {report}"));
    }
}

/// Assembles a module, and returns the report. Only the ptxas of CUDA 12.8 and 12.9 knows all four
/// architectures, and another leaves out the one that it lacks.
fn ptxas(text: &str, architecture: &str) -> Option<String> {
    let (folder, ptxas) = (tempfile::tempdir().unwrap(), std::env::var_os("KERNWEAVE_PTXAS"));
    let source = folder.path().join("entry.ptx");
    std::fs::write(&source, text).unwrap();
    let mut command = Command::new(ptxas.as_deref().unwrap_or("ptxas".as_ref()));
    command
        .args(["-arch", architecture, "-v", "-o"])
        .args([&folder.path().join("entry.cubin"), &source]);
    let output = command.output().expect("ptxas is on the PATH or in KERNWEAVE_PTXAS");
    let report = String::from_utf8_lossy(&output.stderr).into_owned();
    if report.contains("is not defined for option 'gpu-name'") && architecture != "sm_90" {
        return None;
    }
    assert!(output.status.success(), "{report}");
    Some(report)
}

fn usage_in(report: &str) -> Usage {
    let number_before = |words: &str| {
        let (before, _) = report.split_once(words).unwrap();
        before.split_whitespace().next_back().unwrap().parse().unwrap()
    };
    let (registers, spilled_bytes) =
        (number_before("registers"), number_before("bytes spill stores"));
    Usage { registers, spilled_bytes, local_bytes: 0, threads: 0 }
}

/// Assembles all that `program` launches, and fails on a spill or a stack frame.
fn assemble(at_least: usize, program: impl FnOnce(&World) -> Result<()>) {
    let devices = vec![format!("gpu{ORDINAL}"); SHARDS.get()].join(",");
    let world = World::builder().devices(devices).chain(CHAIN.get()).build().unwrap();
    if let Err(error) = program(&world).and_then(|()| world.sync()) {
        assert!(error.to_string().contains(ENOUGH), "{error}");
    }
    let modules = MODULES.take();
    assert!(modules.len() >= at_least, "{} entries", modules.len());
}

fn solve<T: Float>(
    world: &World,
    method: impl Method<T> + 'static,
    format: Format,
    jacobi: bool,
) -> Result<()> {
    let problem = Builtin::parse("poisson:81").expect("a built-in problem")?;
    let layout = world.layout(problem.rows() as usize)?;
    let a = Matrix::<T>::from_source([&layout; 2], &problem, format, &[])?;
    let (mut x, b, m) =
        (layout.zeros()?, layout.zeros()?, jacobi.then(|| Jacobi::new(&a)).transpose()?);
    let mut solver = Solver::new(method, &x)?;
    let m = m.as_ref().map(|m| m as _);
    let body = &mut || solver.max_iterations(1).attempt(&mut x, &a, &b, m).map(drop);
    world.replay_at(1, std::panic::Location::caller(), body).map(drop)
}

#[test]
fn bicgstab_assembles_without_spills() {
    assemble(5, |world| solve::<f64>(world, BiCgStab, Format::Banded, false));
}

#[test]
fn the_meetings_of_shards_assemble_without_spills() {
    SHARDS.set(2);
    assemble(9, |world| solve::<f64>(world, BiCgStab, Format::Banded, false));
    TARGET.set(Target::Volta);
    assemble(7, |world| solve::<f32>(world, Cg, Format::Csr, true));
}

#[test]
fn entries_for_older_gpus_assemble_too() {
    TARGET.set(Target::Volta);
    assemble(5, |world| solve::<f64>(world, BiCgStab, Format::Csr, true));
}

#[test]
fn products_of_matrices_assemble_without_spills() {
    assemble(5, |world| {
        let identity = crate::Entries::rows(|i, add| add(i, 1.0_f64));
        let a = Matrix::new(&world.layout(100)?, identity)?;
        ANSWER.set(0);
        a.times(&a).map(drop)
    });
}

#[test]
fn cg_assembles_without_spills() {
    assemble(3, |world| solve::<f64>(world, Cg, Format::Sell, false));
    assemble(3, |world| solve::<f32>(world, Cg, Format::Csr, true));
}

#[test]
fn only_long_reductions_draw_their_tiles() {
    for target in [Target::Hopper, Target::Volta] {
        TARGET.set(target);
        assemble(3, |world| {
            for (points, drawing) in [(1 << 20, 0), (1 << 21, 1)] {
                let x = world.layout(points)?.zeros::<f32>()?;
                world.scalar(0.0).set(crate::dot(&x, &x));
                world.sync()?;
                x.zeros_like()?.set(2.0 * &x);
                world.sync()?;
                let draws = |text: &&String| text.contains("kw_turns");
                assert_eq!(MODULES.with_borrow(|all| all.keys().filter(draws).count()), drawing);
            }
            Ok(())
        });
    }
}

#[test]
fn scaled_solves_assemble_without_spills() {
    assemble(10, |world| {
        let problem = Builtin::parse("poisson:81").expect("a built-in problem")?;
        let layout = world.layout(problem.rows() as usize)?;
        for format in [Format::Banded, Format::Csr] {
            let a = Matrix::<f64>::from_source([&layout; 2], &problem, format, &[])?;
            a.pretend_scales(crate::numerics::solvers::ScaleRange { least: 1.0, most: 1e200 });
            let mut x = layout.zeros()?;
            let b = layout.zeros()?;
            let mut solver = Solver::new(BiCgStab, &x)?;
            world.replay(1, (&mut solver, &mut x), |(solver, x)| {
                solver.max_iterations(1).attempt(x, &a, &b, None).map(drop)
            })?;
        }
        Ok(())
    });
}

#[test]
fn multigrid_assembles_without_spills() {
    use crate::{Elliptic, Multigrid, Operator};
    fn cycle<const D: usize>(world: &World, cells: usize) -> Result<()> {
        let grid = world.grid([cells; D])?;
        let m = Multigrid::<f64>::new(&Elliptic::on(&grid).reaction(1.0).build()?)?;
        m.apply(&mut grid.zeros()?, &grid.zeros()?);
        Ok(())
    }
    assemble(20, |world| cycle::<3>(world, 130).and_then(|()| cycle::<2>(world, 18)));
}

#[test]
fn line_kernels_assemble_without_spills() {
    assemble(6, |world| {
        let grid = world.grid([64; 3])?;
        let (mut x, band) = (grid.zeros::<f64>()?, grid.zeros()?);
        crate::Tridiagonal::periodic(world, 64, |_| [1.0, 3.0, 1.0])?.solve(2, &mut x);
        crate::solve_tridiagonal(0, &mut x, [&band; 3]);
        x -= &x.mean_along(1).spread(&grid);
        Ok(())
    });
}

#[test]
fn gmres_assembles_without_spills() {
    assemble(5, |world| solve::<f64>(world, Gmres::new(9), Format::Banded, false));
}

#[test]
fn models_assemble_without_spills() {
    use crate::cli::models::{Equation, Model, Start, Walls};
    assemble(3, |world| {
        Model::<f64>::new(world, Equation::Heat, &[128; 3], Walls::Zero, Start::Bump)?.run(1)?;
        Model::<f32>::new(world, Equation::Wave, &[1024; 2], Walls::Mirror, Start::Bump)?.run(1)?;
        Model::<f64>::new(world, Equation::Advect, &[20; 3], Walls::Periodic, Start::Bump)?.run(1)
    });
}

#[test]
fn chains_assemble_without_spills() {
    use crate::cli::models::{Equation, Model, Start, Walls};
    assemble(6, |world| {
        Model::<f64>::new(world, Equation::Heat, &[256; 3], Walls::Zero, Start::Bump)?.run(13)?;
        Model::<f32>::new(world, Equation::Wave, &[4096; 2], Walls::Zero, Start::Bump)?.run(13)?;
        Model::<f64>::new(world, Equation::Advect, &[256; 3], Walls::Periodic, Start::Bump)?.run(2)
    });
    CHAIN.set(3);
    assemble(3, |world| {
        use users::chains::*;
        let grid = world.grid([40; 3])?;
        let [mut u, mut v, speed] = [(); 3].map(|()| grid.scratch());
        let (mask, table, t) = (grid.scratch(), world.table(&[0.0; 5])?, world.scalar(0.0));
        u.set_boundary(0, crate::Side::Upper, crate::Boundary::kernel(Outflow, (&u, &speed, &t)));
        crate::launch(Gust3, &mut v, (&u, &speed, &table));
        crate::launch(Pick3, &mut u, (&v, &speed, &mask));
        world.sync()?;
        crate::launch(Leap3, (), (&mut v, &u, &speed, &mask));
        grid.interior(2).launch(Skew3, &mut u, (&v, &t));
        world.sync()?;
        crate::launch(Star3, &mut v, &u);
        world.sync()
    });
}

#[test]
fn fluxes_that_are_bound_by_their_arithmetic_get_no_chain() -> Result<()> {
    let world = World::builder().devices(format!("gpu{ORDINAL}")).build()?;
    let grid = world.grid([256; 3])?;
    for boundary in
        [crate::Boundary::periodic(), crate::Boundary::even(), crate::Boundary::value([0.0; 5])]
    {
        let mut q = grid.scratch();
        q.set_boundaries(boundary);
        let mut rates = users::euler::fluxes::rates(&grid, 1.0)?;
        let mut integrator = crate::Integrator::new(crate::Scheme::SspRk3, [&q])?;
        let (mut t, dt) = (world.scalar(0.0), world.scalar(1e-3));
        let mut step = || integrator.step([&mut q], &mut t, &dt, |[rate], [q], _| rates(rate, q));
        let plan = world.plan(|| world.repeat(10, &mut step).map(drop))?;
        assert_eq!(plan.chains(), [0; 0], "{plan}");
    }
    Ok(())
}

#[test]
fn the_lattice_assembles_without_spills() {
    fn step<T: Float>(world: &World) -> Result<()> {
        let grid = world.grid([81; 3])?;
        let (mut f, solid) = (grid.scratch::<[T; 19]>(), grid.scratch());
        f.set_boundaries(crate::Boundary::periodic());
        let mut next = f.zeros_like()?;
        crate::launch(users::lbm::StreamCollide, &mut next, (&f, &solid, T::ONE));
        world.sync()
    }
    assemble(2, |world| step::<f64>(world).and_then(|()| step::<f32>(world)));
}

#[test]
fn raw_kernels_assemble_without_spills() {
    use crate::{RawKernel, Threads};
    use users::*;
    assemble(5, |world| {
        let (layout, threads) = (world.layout(1)?, |_: &_| Threads::at_least(1));
        let (mut a, mut b, mut c, mut d) =
            (layout.zeros()?, layout.zeros()?, layout.zeros()?, layout.zeros()?);
        // SAFETY: nothing runs on this GPU.
        unsafe {
            RawKernel::new(tests::NumberThreads).launch(&layout, threads, &mut a);
            RawKernel::new(tests::Shuffle).launch(&layout, threads, &mut b);
            RawKernel::new(tests::Contend).launch(
                &layout,
                threads,
                (&mut a, &mut b, &mut c, &mut d),
            );
            RawKernel::new(histogram::Histogram).launch(
                &layout,
                threads,
                (&mut a, &mut d, &layout.zeros()?, 1),
            );
            RawKernel::new(transpose::Transpose).launch(
                &layout,
                threads,
                (&mut c, 1, &layout.zeros()?, 1, [1; 2]),
            );
        }
        Ok(())
    });
}

#[allow(dead_code, reason = "the twins and the plain kernels are not assembled")]
#[path = "../../../.."]
mod users {
    #[allow(clippy::duplicate_mod, reason = "the benchmarks keep theirs to themselves")]
    #[path = "examples/euler"]
    pub mod euler {
        pub mod fluxes;
        pub mod kernels;
    }
    #[path = "tests/grids/kernels/chains.rs"]
    pub mod chains;
    #[path = "examples/histogram/kernels.rs"]
    pub mod histogram;
    #[allow(clippy::duplicate_mod, reason = "the benchmarks keep theirs to themselves")]
    #[path = "examples/lbm/kernels.rs"]
    pub mod lbm;
    #[path = "tests/checks/kernels.rs"]
    pub mod tests;
    #[path = "examples/transpose/kernels.rs"]
    pub mod transpose;
}
