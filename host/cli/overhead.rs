//! `kernweave overhead`: one solve with and without the watch for hangs, in turns.
//!
//! Without the watch the ranks send the same data by the same MPI calls, but keep no ring, compare
//! no signatures, count no messages, do not meet before a read, and never look at a clock.

use std::panic::Location;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use super::output;
use super::problem::Problem;
use crate::backend::comm::Call;
use crate::{BiCgStab, Error, Format, Result, Solver, World};

#[derive(clap::Args)]
pub(super) struct Flags {
    /// A matrix, as for solve
    #[arg(default_value = "convdiff:16")]
    matrix: PathBuf,
    /// How many pairs of solves are timed
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(6..=1_000_000))]
    pairs: u32,
}

pub(super) fn run(flags: &Flags, json: bool) -> Result<ExitCode> {
    let world = World::from_env()?;
    let (comm, problem) = (&world.0.machine().comm, Problem::open(&world, &flags.matrix)?);
    let (a, b) = problem.system::<f64>(2, Format::Auto, None, None)?;
    let mut x = b.zeros_like()?;
    let (mut solver, mut first) = (Solver::new(BiCgStab, &x)?, None);
    let mut solve = |is_watched: bool| -> Result<f64> {
        x.fill(0.0);
        world.sync()?;
        comm.set_watched(is_watched);
        let start = Instant::now();
        let solved = solver.attempt(&mut x, &a, &b, None).map(drop);
        let seconds = start.elapsed().as_secs_f64();
        comm.set_watched(true);
        solved?;
        let result = (solver.report()?.iterations, x.digest()?);
        match *first.get_or_insert(result) == result {
            true => Ok(seconds),
            false => {
                Err(Error::Check("the solves that are compared give different results".into()))
            }
        }
    };
    (0..3).try_for_each(|_| solve(true).map(drop))?;

    let (start, before) = (Instant::now(), watch_thread_seconds());
    let (mut bare, mut percents) = (Vec::new(), Vec::new());
    for pair in 0..flags.pairs {
        let order = [pair % 2 == 0, pair % 2 == 1];
        let times = [solve(order[0])?, solve(order[1])?];
        let [with, without] = order.map(|is_first| times[usize::from(!is_first)]);
        bare.push(without);
        percents.push(100.0 * (with / without - 1.0));
    }
    // The thread runs on both sides of each pair, so its share of a core comes on top.
    let thread = watch_thread_seconds().zip(before).map(|(now, before)| now - before);
    let thread = thread.map(|seconds| 100.0 * seconds / start.elapsed().as_secs_f64());
    let threads = comm.all_gather(Call::new("overhead", Location::caller()), &thread)?;
    let thread = threads.into_iter().flatten().reduce(f64::max);

    let ([seconds, ..], [percent, low, high]) = (median(bare), median(percents));
    let (iterations, _) = first.expect("there were solves");
    let text = if json {
        serde_json::json!({
            "iterations": iterations, "seconds": seconds, "percent": percent,
            "interval": [low, high], "thread_percent": thread,
        })
        .to_string()
    } else {
        format!(
            "{} on {}\n{iterations} iterations of BiCGSTAB take {:.3} ms without the watch\n\
             the watch adds {percent:.2}% (95% interval {low:.2} to {high:.2}), and its thread uses {} of a core",
            flags.matrix.display(),
            output::hardware(&world),
            seconds * 1e3,
            thread.map_or("an unknown part".into(), |percent| format!("{percent:.2}%")),
        )
    };
    output::print_once(&world, &text).map(|()| ExitCode::SUCCESS)
}

/// The median, and the ends of its 95% confidence interval by the sign test.
fn median(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let count = values.len();
    let low = (count / 2).saturating_sub((count as f64).sqrt().ceil() as usize);
    [count / 2, low, count - 1 - low].map(|place| values[place])
}

/// The time that the watch thread has run, as Linux counts it.
fn watch_thread_seconds() -> Option<f64> {
    let threads = std::fs::read_dir("/proc/self/task").ok()?.flatten().map(|thread| thread.path());
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let thread =
        threads.into_iter().find(|it| read(it.join("comm")).trim() == "kernweave watch")?;
    Some(read(thread.join("schedstat")).split(' ').next()?.parse::<f64>().ok()? / 1e9)
}
