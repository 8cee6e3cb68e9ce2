//! Makes sure that the ranks of a job were given one command.
//!
//! The lockstep checks see calls and layouts, but not values. Two problems of one size, or two
//! tolerances, would pass them.

use std::panic::Location;

use clap::CommandFactory;

use super::Cli;
use crate::backend::comm::Call;
use crate::{Error, Result, World};

/// Only `--devices` may differ. Call it once the input has been read, so that a rank with a bad
/// file ends the job with that message.
pub(super) fn require_one_command(world: &World) -> Result<()> {
    let mut cli = Cli::command();
    let matches = cli.get_matches_mut();
    let (name, given) = matches.subcommand().expect("a command is running");
    let arguments = cli.find_subcommand(name).into_iter().flat_map(|it| it.get_arguments());
    let arguments = arguments.filter(|argument| argument.get_id() != "devices").map(|argument| {
        let values = given.try_get_raw(argument.get_id().as_str()).into_iter().flatten().flatten();
        let values = Vec::from_iter(values.map(|value| value.to_string_lossy())).join(",");
        match argument.get_long() {
            Some(flag) if values.is_empty() => format!("no --{flag}"),
            Some(flag) => format!("--{flag} {values}"),
            None => values,
        }
    });
    let call = Call::new("comparing the commands", Location::caller());
    let all = world.0.machine().comm.all_gather(call, &Vec::from_iter(arguments))?;
    for (rank, theirs) in all.iter().enumerate() {
        if let Some((first, other)) = all[0].iter().zip(theirs).find(|(a, b)| a != b) {
            return Err(Error::Ranks(format!(
                "the ranks disagree on the command `{name}`: rank 0 has {first} and rank {rank} has \
                 {other}; only --devices may differ, unless KERNWEAVE_ALONE=1 makes each a job of its own"
            )));
        }
    }
    Ok(())
}
