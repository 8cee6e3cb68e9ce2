//! `kernweave step`: runs a built-in model in time.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::files::Files;
use super::{Compute, Precision, count, output};
use crate::backend::disk::place::is_same_file;
use crate::cli::models::{Equation, Model, Start, Walls, word};
use crate::files::has_extension;
use crate::{Error, Float, Result, World, max};

/// The steps between two moves of the progress bar double until they take this long.
const REFRESH: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Flags {
    /// The model, in which L u is the sum of the 2d neighbours minus 2d·u
    #[arg(value_enum, ignore_case = true)]
    model: Equation,
    /// The shape of u, as in NumPy, such as 512x512x512
    #[arg(long, value_name = "AxB[xC]", value_parser = shape)]
    grid: Box<[usize]>,
    /// The steps to take, counted from the start of the first run
    #[arg(long, value_name = "N", value_parser = steps)]
    steps: u64,
    /// What lies outside the grid
    #[arg(long, value_enum, ignore_case = true, default_value = "zero")]
    boundary: Walls,
    /// The first u, in place of a smooth bump
    #[arg(long, value_name = "U.npy")]
    init: Option<PathBuf>,
    /// Where the last u goes
    #[arg(long, value_name = "U.npy|U.vti|U.png")]
    out: Option<PathBuf>,
    /// Where the state goes at the end, to be resumed
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also write the checkpoint after every Nth step
    #[arg(long, value_name = "N", requires = "checkpoint", value_parser = period)]
    every: Option<u64>,
    /// Resume from the checkpoint if it is there, and otherwise start afresh
    #[arg(long = "continue", requires = "checkpoint", conflicts_with = "overwrite")]
    continues: bool,
    /// Replace a checkpoint that this run does not resume from
    #[arg(long, requires = "checkpoint")]
    overwrite: bool,
    /// Go on from a checkpoint, which takes the place of --init
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
}

fn shape(text: &str) -> Result<Box<[usize]>, &'static str> {
    let extents = text.split(['x', 'X', '×', '*', ',']).map(|extent| extent.trim().parse());
    match extents.collect::<Result<Box<[usize]>, _>>() {
        Ok(shape) if shape.contains(&0) => Err("each axis has at least 1 cell"),
        Ok(shape) if shape.len() <= 3 => Ok(shape),
        _ => Err("give 1 to 3 whole numbers, such as 256x256 or 64x64x64"),
    }
}

fn steps(text: &str) -> Result<u64, &'static str> {
    Some(count(text)?).filter(|&steps| steps < 1 << 63).ok_or("it must be below 2^63")
}

fn period(text: &str) -> Result<u64, &'static str> {
    Some(count(text)?).filter(|&steps| steps > 0).ok_or("it must be at least 1")
}

pub(super) fn run(flags: &Flags, json: bool) -> Result<ExitCode> {
    let world = flags.compute.builder().build()?;
    let mut files = Files::new(&world);
    let start = check_files(&mut files, flags)?;
    let report = match flags.compute.precision {
        Precision::F64 => run_in::<f64>(&world, flags, start, json),
        Precision::F32 => run_in::<f32>(&world, flags, start, json),
    };
    output::print_once(&world, &report?).map(|()| ExitCode::SUCCESS)
}

/// Refuses now what would lose a file or the results of a long run, and finds where the run starts.
fn check_files<'a>(files: &mut Files, flags: &'a Flags) -> Result<Start<'a>> {
    let is_known =
        |out: &&PathBuf| ["npy", "vti", "png"].iter().any(|ending| has_extension(out, ending));
    if let Some(out) = flags.out.as_ref().filter(|out| !is_known(out)) {
        let cause = format!("--out {}: the name must end in .npy, .vti or .png", out.display());
        return Err(Error::Input(cause));
    }
    let start = match (&flags.resume, &flags.init) {
        (Some(path), _) => Start::Checkpoint(path),
        (None, Some(path)) => Start::Array(path),
        (None, None) => Start::Bump,
    };
    let resumes_its_own = match flags.resume.as_ref().zip(flags.checkpoint.as_ref()) {
        Some((resumed, own)) => files.ask(own, || is_same_file(resumed, own))?,
        None => false,
    };
    files.input("--init", flags.init.as_deref())?;
    files.input("--resume", flags.resume.as_deref().filter(|_| !resumes_its_own))?;
    files.output("--out", flags.out.as_deref())?;
    let Some(path) = &flags.checkpoint else { return Ok(start) };
    files.checkpoint("--checkpoint", path)?;
    // A file that cannot be looked at may well be there.
    let is_there = files.ask(path, || path.try_exists().unwrap_or(true))?;
    if !is_there || resumes_its_own || flags.overwrite {
        Ok(start)
    } else if flags.continues {
        Ok(Start::Checkpoint(path))
    } else {
        Err(Error::Input(format!(
            "--checkpoint {} exists, and this run does not resume from it; add --continue to go on \
             from it, or --overwrite to replace it",
            path.display()
        )))
    }
}

fn run_in<T: Float>(world: &World, flags: &Flags, start: Start, json: bool) -> Result<String> {
    let mut model = Model::<T>::new(world, flags.model, &flags.grid, flags.boundary, start)?;
    super::same::require_one_command(world)?;
    let (first, last) = (model.steps, flags.steps);
    if first > last {
        return Err(Error::Input(format!(
            "the checkpoint is already at step {first}, past --steps {last}, which counts from the \
             start of the first run"
        )));
    }
    let seconds = advance(world, &mut model, flags)?.as_secs_f64();
    flags.out.iter().try_for_each(|path| model.u.save(path))?;

    let (digest, shards) = (model.u.digest()?.to_string(), model.u.layout().shards());
    let hardware = output::hardware(world);
    if json {
        let report = json!({
            "steps": last, "digest": digest, "seconds": seconds, "shards": shards,
            "first_step": first, "hardware": hardware,
        });
        return Ok(report.to_string());
    }
    let grid = Vec::from_iter(flags.grid.iter().map(usize::to_string)).join("x");
    let (precision, boundary) = (word(flags.compute.precision), word(flags.boundary));
    let mut time = format!("{seconds:.3} s");
    if last > first {
        let each = seconds / (last - first) as f64;
        let cells = model.u.layout().points() as f64 / each / 1e6;
        time += &format!(" ({:.1} µs a step, {cells:.0} million cells a second)", each * 1e6);
    }
    let lines = [
        ("model", format!("{} on {grid} in {precision}, boundary {boundary}", word(flags.model))),
        ("ran on", hardware),
        ("memory", output::memory(&shards)),
        ("steps", if first == 0 { last.to_string() } else { format!("{last}, from step {first}") }),
        ("time", time),
        ("digest", digest),
    ];
    Ok(output::table(lines.map(|(key, value)| [key.into(), value])))
}

/// Steps to the end and writes the checkpoints. Returns the time of the steps alone.
fn advance<T: Float>(world: &World, model: &mut Model<T>, flags: &Flags) -> Result<Duration> {
    world.prepare(|| world.repeat(flags.steps - model.steps, || model.step()).map(drop))?;
    world.sync()?;
    // Several ranks would have to agree on where to pause, and a launcher hides the terminal.
    let bar =
        if world.ranks() == 1 { ProgressBar::new(flags.steps) } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{wide_bar} step {pos} of {len}, {eta} left");
    let bar = bar.with_style(style.expect("a valid template")).with_position(model.steps);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    bar.reset_eta();

    let (mut stride, mut time) = (if bar.is_hidden() { u64::MAX } else { 1 }, Duration::ZERO);
    let mut saved_at = None;
    loop {
        let to_checkpoint = flags.every.map_or(u64::MAX, |every| every - model.steps % every);
        let (steps, start) =
            (stride.min(to_checkpoint).min(flags.steps - model.steps), Instant::now());
        model.run(steps)?;
        time += start.elapsed();
        if steps == stride && start.elapsed() < REFRESH {
            stride *= 2;
        }
        bar.set_position(model.steps);
        let is_last = model.steps == flags.steps;
        let overflow = || overflow(model.steps, flags.checkpoint.as_deref().zip(saved_at));
        if is_last && !max(model.u.abs()).get()?.is_finite() {
            return Err(overflow());
        }
        if let Some(path) = flags.checkpoint.as_ref().filter(|_| is_last || steps == to_checkpoint)
        {
            model.checkpoint(overflow()).save(path)?;
            saved_at = Some(model.steps);
        }
        if is_last {
            return Ok(time);
        }
    }
}

/// `saved` is the latest checkpoint of this run, and its step.
fn overflow(step: u64, saved: Option<(&Path, u64)>) -> Error {
    let kept = match saved {
        Some((path, step)) => format!("{} still holds step {step}", path.display()),
        None => "no file was written".into(),
    };
    Error::Check(format!(
        "u has overflowed by step {step}, and {kept}; scale the first values down, or use f64"
    ))
}
