//! What the commands print. Each text goes out in one piece, so that ranks do not garble it.

use std::io::{ErrorKind, Write};
use std::panic::Location;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::backend::comm::{self, Call, Comm};
pub(super) use crate::backend::disk::stream::tell as say;
use crate::{Error, Result, Shard, World};

/// Prints a result and a newline. A reader that has gone, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(format!("{text}\n").as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::Write { path: "standard output".into(), cause: error.to_string() })
        }
        _ => Ok(()),
    }
}

/// Prints the job's result from rank 0. All ranks call it together.
pub(super) fn print_once(world: &World, text: &str) -> Result<()> {
    print_from(&world.0.machine().comm, text)
}

/// The same for a command without a world.
pub(super) fn print_from(comm: &Comm, text: &str) -> Result<()> {
    let printed = if comm.rank() == 0 { print(text) } else { Ok(()) };
    comm.agree(Call::new("printing the result", Location::caller()), printed)
}

/// Writes a line to standard error from rank 0 alone.
pub(super) fn say_once(world: &World, text: &str) {
    if world.rank() == 0 {
        say(text);
    }
}

/// Says why the ranks end, each reason once. They meet for it, since a launcher kills them all as
/// soon as one has left. So every command joins the ranks, and gives its error to all.
pub(super) fn say_farewell(text: &str) {
    let call = Call::new("reporting an error", Location::caller());
    if comm::has_failed() {
        return say(text);
    }
    let Ok(comm) = World::builder().join(call.site) else { return say(text) };
    let Ok(all) = comm.all_gather(call, &text.to_owned()) else { return say(text) };
    if all.iter().position(|theirs| theirs == text) == Some(comm.rank()) {
        say(text);
    }
}

/// A line on rank 0's terminal, if it has one, that shows the time and a message until it is dropped.
pub(super) fn spinner(world: &World) -> ProgressBar {
    let bar = if world.rank() == 0 { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    bar.with_style(style.expect("a valid template")).with_finish(ProgressFinish::AndClear)
}

/// Shows on a terminal what takes the time. `work` must print nothing.
pub(super) fn busy<R>(world: &World, doing: String, work: impl FnOnce() -> R) -> R {
    let bar = spinner(world).with_message(doing);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    work()
}

/// Lines of cells, in aligned columns.
pub(super) fn table<const N: usize>(lines: impl IntoIterator<Item = [String; N]>) -> String {
    let lines = Vec::from_iter(lines);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |cells: &[String; N]| {
        let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    lines.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// What a job runs on, such as `gpu0 (NVIDIA H100)` or `4 ranks: 4 x cpu (AMD EPYC, 8 threads)`.
pub(super) fn hardware(world: &World) -> String {
    let mut kinds = Vec::<(String, usize)>::new();
    for shard in &world.0.machine().shards {
        let kind = format!("{} ({})", shard.identity.name, shard.identity.model);
        match kinds.iter_mut().find(|known| known.0 == kind) {
            Some((_, count)) => *count += 1,
            None => kinds.push((kind, 1)),
        }
    }
    let counted = |(kind, count)| if count == 1 { kind } else { format!("{count} x {kind}") };
    let kinds = kinds.into_iter().map(counted).collect::<Vec<_>>().join(", ");
    if world.ranks() == 1 { kinds } else { format!("{} ranks: {kinds}", world.ranks()) }
}

/// The memory that the shards have held at most, in words.
pub(super) fn memory(shards: &[Shard]) -> String {
    bytesize::ByteSize(shards.iter().map(|shard| shard.bytes).sum()).to_string()
}
