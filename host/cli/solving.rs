//! Runs the solve of `kernweave solve`, with its progress, its files and its summary.

use std::io::IsTerminal;
use std::panic::Location;
use std::process::ExitCode;
use std::time::Instant;

use indicatif::ProgressBar;
use kernweave_device::Float;
use serde::Serialize;

use super::multigrid::save_as_vector;
use super::output;
use super::problem::builtin;
use super::solve::{Flags, NullSpace, word};
use crate::backend::comm::Call;
use crate::cli::history;
use crate::cli::systems::builtin::Builtin;
use crate::{Amg, AmgLevel, Field, Operator, Report, Result, Shard, Solver, Status, World};

/// `a x = b` with its preconditioner, on any layout.
pub(super) struct System<'a, T> {
    pub a: &'a dyn Operator<T>,
    pub b: &'a Field<T>,
    pub m: Option<&'a dyn Operator<T>>,
    pub hierarchy: Option<Hierarchy>,
    /// What it took to make `m`.
    pub setup_seconds: f64,
    pub entries: u64,
    /// How `a` is stored.
    pub format: String,
}

/// That of an AMG.
#[derive(Serialize)]
pub(super) struct Hierarchy {
    levels: usize,
    operator_complexity: f64,
    level_sizes: Vec<AmgLevel>,
}

impl Hierarchy {
    pub fn of<T: Float>(amg: &Amg<T>) -> Self {
        let level_sizes = amg.levels();
        Self {
            levels: level_sizes.len(),
            operator_complexity: amg.operator_complexity(),
            level_sizes,
        }
    }
}

/// What is printed. The names are the keys of the JSON.
#[derive(Serialize)]
struct Summary {
    status: Status,
    iterations: u64,
    relative_residual: f64,
    digest: String,
    seconds: f64,
    setup_seconds: f64,
    shards: Vec<Shard>,
    hint: Option<String>,
    scaled_residual: Option<f64>,
    inconsistency: Option<f64>,
    restarts: u64,
    method: String,
    precond: String,
    precision: String,
    format: String,
    rows: usize,
    entries: u64,
    x0: f64,
    x_norm: f64,
    #[serde(flatten)]
    hierarchy: Option<Hierarchy>,
    #[serde(flatten)]
    coefficients: std::collections::BTreeMap<&'static str, f64>,
}

impl<T: Float> System<'_, T> {
    /// Solves from x = 0, writes the files, prints the summary, and gives the exit code.
    pub fn solve(self, flags: &Flags, json: bool) -> Result<ExitCode> {
        let (world, mut x) = (self.b.layout().world(), self.b.zeros_like()?.named("x"));
        super::same::require_one_command(&world)?;
        let (report, seconds) = self.iterate(&mut x, flags)?;
        let ([method, precond], (x0, x_norm)) = (flags.words(), first_and_norm(&x)?);
        let title = format!("{}: {method}, preconditioner {precond}", flags.matrix.display());
        let summary = Summary {
            status: report.status,
            iterations: report.iterations,
            relative_residual: report.relative_residual,
            digest: x.digest()?.to_string(),
            seconds,
            setup_seconds: self.setup_seconds,
            shards: x.layout().shards(),
            hint: Some(report.hint()).filter(|hint| !hint.is_empty()),
            scaled_residual: report.scaled_residual,
            inconsistency: flags.null_space.map(|_| report.inconsistency),
            restarts: report.restarts,
            method,
            precond,
            precision: word(&flags.compute.precision),
            format: self.format,
            rows: x.layout().points(),
            entries: self.entries,
            x0,
            x_norm,
            hierarchy: self.hierarchy,
            coefficients: report.coefficients.iter().copied().collect(),
        };
        let text = match json {
            true => serde_json::to_string(&summary).expect("all keys are strings"),
            false => summary.table(&world, flags, &report),
        };
        // Each result is kept even if another cannot be.
        let saved = flags.out.as_ref().map_or(Ok(()), |path| save_as_vector(&x, path));
        let plotted = flags.history.iter().try_for_each(|path| {
            let call = Call::new("the history", Location::caller());
            let write = || history::write(path, &title, &report.history, flags.rtol);
            world.0.machine().comm.on_first_rank(call, "writing", path, write).map(drop)
        });
        saved.and(plotted).and(output::print_once(&world, &text))?;
        if report.status == Status::Converged {
            return Ok(ExitCode::SUCCESS);
        }
        output::say_once(&world, &format!("not converged: {report}"));
        Ok(ExitCode::from(1))
    }

    fn iterate(&self, x: &mut Field<T>, flags: &Flags) -> Result<(Report, f64)> {
        let (world, mut solver) = (x.layout().world(), Solver::new(flags.method(), x)?);
        solver.rtol(flags.rtol).max_iterations(flags.max_iters);
        solver.constant_null_space(flags.null_space == Some(NullSpace::Constant));
        if flags.history.is_some() {
            solver.keep_history()?;
        }
        let bar = progress(&world, &mut solver, x.layout().points())?;

        solver.prepare(x, self.a, self.b, self.m)?;
        world.sync()?;
        let start = Instant::now();
        let _ = solver.attempt(x, self.a, self.b, self.m)?;
        let seconds = start.elapsed().as_secs_f64();
        bar.finish_and_clear();
        Ok((solver.report()?, seconds))
    }
}

/// Makes a preconditioner, and gives the seconds that this took without compilation.
pub(super) fn timed<M>(world: &World, make: impl Fn() -> Result<M>) -> Result<(M, f64)> {
    if compiles(world) {
        make()?;
    }
    world.sync()?;
    let start = Instant::now();
    let made = make()?;
    world.sync()?;
    Ok((made, start.elapsed().as_secs_f64()))
}

/// Whether work that is timed is done once before, to compile its kernels.
fn compiles(world: &World) -> bool {
    world.0.machine().shards.iter().any(|shard| shard.is_gpu()) && !is_inspected(world)
}

/// If so, the statements must depend neither on the devices nor on a terminal, or two records of
/// one solve would differ.
fn is_inspected(world: &World) -> bool {
    world.0.exec.inspector().is_some_and(|inspector| inspector.needs_values())
}

/// Shows the residual if rank 0 has a terminal. A monitor makes the host wait, so all ranks must
/// have it or none, and it looks the less often the smaller the system is.
fn progress<T: Float>(world: &World, solver: &mut Solver<T>, rows: usize) -> Result<ProgressBar> {
    let call = Call::new("looking for a terminal", Location::caller());
    let is_watched = world.0.machine().comm.all_gather(call, &std::io::stderr().is_terminal())?[0];
    let bar = output::spinner(world);
    if is_watched && !is_inspected(world) {
        let (shown, every) = (bar.clone(), ((1 << 24) / rows as u64).clamp(8, 256));
        solver.monitor(every, move |iteration, residual| {
            shown.set_message(format!("iteration {iteration}, relative residual {residual:.2e}"));
            shown.tick();
        });
    }
    Ok(bar)
}

fn first_and_norm<T: Float>(x: &Field<T>) -> Result<(f64, f64)> {
    let first = if x.layout().partition.dims == 1 { x.at([0]) } else { x.at([0; 3]) };
    // Dividing by a power of two keeps the squares in range and changes no digit.
    let largest = crate::max(x.abs()).get()?.to_f64();
    let scale = f64::from_bits(largest.max(T::MIN_POSITIVE.to_f64()).to_bits() >> 52 << 52);
    let norm =
        crate::norm(x * &x.layout().world().scalar(T::of(scale.recip()))).get()?.to_f64() * scale;
    Ok((first.get()?.to_f64(), norm))
}

impl Summary {
    fn table(&self, world: &World, flags: &Flags, report: &Report) -> String {
        let Self { rows, entries, format, method, precond, precision, seconds, .. } = self;
        let b = match (&flags.rhs, builtin(&flags.matrix)) {
            (Some(path), _) => path.display().to_string(),
            (None, Ok(Some(Builtin::Hepta(_)))) => "random".into(),
            (None, _) => "A times ones".into(),
        };
        let mut lines = vec![
            ("matrix", format!("{rows} rows, {entries} entries, {format}, {precision}")),
            ("b", b),
            ("method", format!("{method}, preconditioner {precond}")),
            ("ran on", output::hardware(world)),
            ("memory", output::memory(&self.shards)),
            ("status", self.status.to_string()),
            ("iterations", self.iterations.to_string()),
            ("relative residual", digits(self.relative_residual)),
        ];
        if let Some(Hierarchy { operator_complexity, level_sizes, .. }) = &self.hierarchy {
            let rows =
                Vec::from_iter(level_sizes.iter().map(|level| level.rows.to_string())).join(", ");
            lines.insert(
                3,
                ("levels", format!("{rows} rows; operator complexity {operator_complexity:.2}")),
            );
        }
        lines.extend(self.scaled_residual.map(|value| ("scaled residual", digits(value))));
        lines.extend(self.inconsistency.map(|value| ("b inconsistent by", digits(value))));
        if self.status != Status::Converged {
            lines.extend(report.coefficients.iter().map(|&(name, value)| (name, digits(value))));
        }
        lines.extend([
            ("x[0]", digits(self.x0)),
            ("|x|", digits(self.x_norm)),
            ("digest", self.digest.clone()),
            ("seconds", format!("{seconds:.4}")),
        ]);
        output::table(lines.into_iter().map(|(name, value)| [name.into(), value]))
    }
}

fn digits(value: f64) -> String {
    match value.abs() {
        0.0 | 1e-3..100.0 => format!("{value:.9}"),
        100.0..1e9 => format!("{value:.6}"),
        _ => format!("{value:.6e}"),
    }
}
