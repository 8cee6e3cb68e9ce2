//! Criterion's reports of time and bytes a second, on the CPU and on a GPU if there is one.
//!
//! `CUDA_PEER` may name a build of `peers/cuda_peer.cu`, which then stands beside `lbm` and `euler`.

#[path = "../examples/heat/kernels.rs"]
mod kernels;
#[allow(dead_code, reason = "some kernels serve the example alone")]
#[path = "../examples/lbm/kernels.rs"]
mod lbm;
#[allow(dead_code, reason = "some kernels serve the example alone")]
#[path = "../examples/euler"]
mod euler {
    pub mod fluxes;
    pub mod kernels;
}

use std::process::Command;
use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, SamplingMode, Throughput};
use kernweave::{BiCgStab, Cg, Entries, Matrix, Method, Result, Solver, World};
use kernweave::{Boundary, Field, Integrator, Scheme, dot, launch, max, stop_if};

/// The iterations in one timed solve.
const ITERATIONS: u64 = 50;

struct Suite<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    world: &'a World,
    /// The points along each axis of a cube.
    edge: usize,
}

impl Suite<'_> {
    /// Times `run`, which does a number of turns that each move `bytes`, until the device is idle.
    fn time(&mut self, name: &str, bytes: u64, mut run: impl FnMut(u64) -> Result<()>) {
        let (id, world) = (BenchmarkId::new(name, self.edge.pow(3)), self.world);
        self.group.throughput(Throughput::BytesDecimal(bytes)).bench_function(id, |bencher| {
            bencher.iter_custom(|turns| {
                let start = Instant::now();
                run(turns).and_then(|()| world.sync()).expect("the benchmark runs");
                start.elapsed()
            });
        });
    }

    fn statements(&mut self, name: &str, mut body: impl FnMut()) -> Result<()> {
        let world = self.world;
        let bytes = world.plan(&mut body)?.bytes();
        self.time(name, bytes, |turns| world.repeat(turns, &mut body).map(drop));
        Ok(())
    }

    /// The throughput counts the iterations' bytes alone, and the time the whole solve.
    fn solver(
        &mut self,
        name: &str,
        method: impl Method<f64> + 'static,
        a: &Matrix<f64>,
    ) -> Result<()> {
        let (mut x, b) = (a.layout().zeros()?, a.layout().field(|i| (i as f64).sin())?);
        let mut solver = Solver::new(method, &x)?;
        let bytes = solver.rtol(0.0).max_iterations(ITERATIONS).plan(a, None)?.bytes();
        self.time(name, ITERATIONS * bytes, |turns| {
            (0..turns).try_for_each(|_| {
                x.fill(0.0);
                let _ = solver.attempt(&mut x, a, &b, None)?;
                assert_eq!(solver.report()?.iterations, ITERATIONS);
                Ok(())
            })
        });
        Ok(())
    }

    /// One step of heat in each form of loop, without a stop and with one that never fires.
    fn loops(&mut self, mut u: Field<f64>) -> Result<()> {
        let (world, mut next) = (self.world, u.zeros_like()?);
        let step = |u: &mut Field<f64>, next: &mut Field<f64>, stops: bool| {
            launch(kernels::Diffuse, &mut *next, (&*u, 0.1));
            let hottest = stops.then(|| max(&*next));
            u.swap(next);
            hottest.into_iter().for_each(|hottest| stop_if(hottest.greater(2.0), 1));
        };
        let bytes = world.plan(|| step(&mut u, &mut next, false))?.bytes();
        self.time("heat for", bytes, |turns| {
            (0..turns).for_each(|_| step(&mut u, &mut next, false));
            Ok(())
        });
        for (stops, with) in [(false, ""), (true, " with a stop")] {
            self.time(&format!("heat repeat{with}"), bytes, |turns| {
                world.repeat(turns, || step(&mut u, &mut next, stops)).map(drop)
            });
            self.time(&format!("heat replay{with}"), bytes, |turns| {
                world.replay(turns, (&mut u, &mut next), |(u, next)| step(u, next, stops)).map(drop)
            });
        }
        Ok(())
    }

    /// The peer times itself, so each of its samples is a run of that program.
    fn peer(&mut self, case: &str, stages: u32) {
        let Some(program) = std::env::var_os("CUDA_PEER") else { return };
        let (id, case) = (
            BenchmarkId::new(format!("{case} in CUDA C"), self.edge.pow(3)),
            format!("{case} {}", self.edge),
        );
        self.group.bench_function(id, |bencher| {
            bencher.iter_custom(|turns| {
                let ran = Command::new(&program).args(["f64", &case]).output().expect("it starts");
                let result: serde_json::Value =
                    serde_json::from_slice(&ran.stdout).expect("it runs");
                let each = result["microseconds"].as_f64().expect("it gives a time");
                stages * Duration::from_secs_f64(1e-6 * each * turns as f64)
            });
        });
    }

    /// A step of each of the two examples.
    fn flows(&mut self, has_peer: bool) -> Result<()> {
        let (world, grid) = (self.world, self.world.grid([self.edge; 3])?);
        let ripple = |[i, j, k]: [usize; 3]| 1.0 + 1e-3 * ((i + 3 * j + 7 * k) % 97) as f64;
        let mut f = grid.field(|at| std::array::from_fn(|q| ripple(at) * lbm::weight::<f64>(q)))?;
        f.set_boundaries(Boundary::periodic());
        let (mut next, solid) = (f.zeros_like()?, grid.zeros()?);
        self.statements("lbm", move || {
            launch(lbm::StreamCollide, &mut next, (&f, &solid, 1.1));
            f.swap(&mut next);
        })?;
        has_peer.then(|| self.peer("lbm", 1));

        let mut q = grid.field(|at| [1.0, 0.1, 0.1, 0.1, 2.5].map(|mean| mean * ripple(at)))?;
        q.set_boundaries(Boundary::even());
        let mut rates = euler::fluxes::rates(&grid, 1.0)?;
        let mut integrator = Integrator::new(Scheme::SspRk3, [&q])?;
        let (mut t, dt) = (world.scalar(0.0), world.scalar(1e-3));
        self.statements("euler", || {
            let step = integrator.step([&mut q], &mut t, &dt, |[rate], [q], _| rates(rate, q));
            step.expect("the step is recorded");
        })?;
        has_peer.then(|| self.peer("euler", 3));
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let (world, edge, len) = (self.world, self.edge, self.edge.pow(3));
        let layout = world.layout(len)?;
        let (x, y) = (layout.field(|i| (i as f64).sin())?, layout.field(|i| (i as f64).cos())?);
        let (mut z, mut product) = (layout.zeros()?, world.scalar(0.0));
        self.statements("copy", || z.set(&x))?;
        self.statements("triad", || z.set(&x + 0.3 * &y))?;
        self.statements("dot", || product.set(dot(&x, &y)))?;

        let seven_bands = Entries::rows(|row, put| {
            put(row, 6.0);
            let columns = [1, edge, edge * edge].map(|by| [row.wrapping_sub(by), row + by]);
            columns.as_flattened().iter().filter(|&&it| it < len).for_each(|&it| put(it, -1.0));
        });
        let a = Matrix::new(&layout, seven_bands)?;
        self.statements("matvec", || a.apply(&mut z, &x))?;
        self.solver("cg", Cg, &a)?;
        self.solver("bicgstab", BiCgStab, &a)?;

        self.loops(world.grid([edge; 3])?.field(|[i, j, k]| ((i + 2 * j + 3 * k) as f64).sin())?)
    }
}

fn main() -> Result<()> {
    let [warm_up, measurement] = [300, 2000].map(Duration::from_millis);
    let criterion = Criterion::default().sample_size(10).warm_up_time(warm_up);
    let mut criterion = criterion.measurement_time(measurement).configure_from_args();
    for (device, edges, of_flows) in [("cpu", [50, 160], 64), ("gpu0", [64, 320], 256)] {
        let world = match World::builder().devices(device).build() {
            Ok(world) => world,
            Err(error) => {
                eprintln!("skipping {device}: {error}");
                continue;
            }
        };
        let mut suite = Suite { group: criterion.benchmark_group(device), world: &world, edge: 0 };
        suite.group.sampling_mode(SamplingMode::Flat);
        for edge in edges {
            suite.edge = edge;
            suite.run()?;
        }
        suite.edge = of_flows;
        suite.flows(device != "cpu")?;
    }
    criterion.final_summary();
    Ok(())
}
