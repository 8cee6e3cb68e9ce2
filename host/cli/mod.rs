//! The command line: parse, call, print.

mod bench;
mod coordinates;
mod devices;
mod diff;
mod exchanges;
mod files;
mod history;
mod info;
pub(crate) mod models;
mod multigrid;
mod new;
mod output;
mod overhead;
mod problem;
mod records;
mod same;
mod solve;
mod solving;
mod step;
pub(crate) mod systems;
mod vector;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::{Builder, World};

/// GPU kernels in Rust: fused, spread over devices and ranks, with the same bits everywhere.
#[derive(Parser)]
#[command(name = "kernweave", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the host, rank and device of each shard of the job
    Devices(devices::Flags),
    /// Describe a matrix
    Info(info::Flags),
    /// Solve a sparse system Ax = b
    Solve(solve::Flags),
    /// Run a model in time
    Step(step::Flags),
    /// Find the first statement at which two records part
    Diff(diff::Flags),
    /// Measure kernels, solvers and models against the device's copy bandwidth
    Bench(bench::Flags),
    /// Write a new project that uses kernweave
    New(new::Flags),
    /// Measure what the watch for hangs and disagreements adds to a solve
    Overhead(overhead::Flags),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Precision {
    F64,
    F32,
}

/// The flags of every command that computes.
#[derive(Args)]
struct Compute {
    /// The float type
    #[arg(long, value_enum, ignore_case = true, default_value = "f64")]
    precision: Precision,
    /// This rank's shards, such as gpu0,gpu1 or cpu,cpu,gpu0 [default: its GPUs, or else cpu]
    #[arg(long)]
    devices: Option<String>,
    /// A weight for each shard of the job, such as 300,400,350 [default: equal]
    #[arg(long, value_name = "WEIGHTS", value_delimiter = ',')]
    split: Option<Vec<f64>>,
}

impl Compute {
    fn builder(&self) -> Builder {
        let builder = self.devices.iter().fold(World::builder(), Builder::devices);
        self.split.clone().into_iter().fold(builder, Builder::split)
    }
}

/// A whole number, also in the form 1e5.
fn count(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    let float = text.parse::<f64>().ok().filter(|number| *number >= 0.0 && number.fract() == 0.0);
    let number = text.parse().ok().or(float.map(|number| number as u64));
    number.ok_or("it must be a whole number of 0 or more, such as 500 or 1e5")
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    // SAFETY: no handler is involved. A write past `ulimit -f` now fails as on a full disk.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let Cli { command, json } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            output::say_farewell(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let outcome = match command {
        Command::Devices(flags) => devices::run(&flags, json),
        Command::Info(flags) => info::run(&flags, json),
        Command::Solve(flags) => solve::run(&flags, json),
        Command::Step(flags) => step::run(&flags, json),
        Command::Diff(flags) => diff::run(&flags, json),
        Command::Bench(flags) => bench::run(&flags, json),
        Command::New(flags) => new::run(&flags, json),
        Command::Overhead(flags) => overhead::run(&flags, json),
    };
    outcome.unwrap_or_else(|error| {
        output::say_farewell(&format!("error: {error}"));
        error.exit_code().into()
    })
}
