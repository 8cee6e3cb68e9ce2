//! Hands walked commands to the shards.
//!
//! The GPUs get all of theirs first. Then the host goes through the same commands for its own part:
//! the launches of CPU shards, and the messages that it passes on while the GPUs' later work stays
//! queued. So a stream waits for the host only during a dispatch, in which nothing is compiled or
//! allocated and none of the program's own code runs.

use std::time::{Duration, Instant};

use super::Executor;
use crate::backend::comm::Call;
use crate::backend::device::{Gpu, Queue};
use crate::engine::check::Kind;
use crate::engine::schedule::{Command, Meeting, Relay};
use crate::engine::store::{Machine, Way};
use crate::error::Result;

/// How long the host waits for a GPU's flag before it also asks whether that GPU has failed.
const TRUSTING: Duration = Duration::from_millis(20);

impl Executor {
    pub(super) fn dispatch(&self) -> Result<()> {
        let mut walked = self.walked.take();
        let commands = walked.iter().flat_map(|commands| &commands.list);
        let outcome = match self.machine.queue() {
            // A timeline would show the rehearsal, and its stamps keep graphs from being used.
            _ if self.is_rehearsing() && self.timeline().is_some() => Ok(()),
            Some(queue) => {
                or_release(&self.machine, || self.dispatch_with(queue, &Vec::from_iter(commands)))
            }
            None => self.serve(commands),
        };
        walked.clear();
        self.walked.replace(walked);
        outcome
    }

    fn dispatch_with(&self, queue: &dyn Queue, commands: &[&Command]) -> Result<()> {
        let mut served = 0;
        // Whether the GPUs' queue holds a wait for the host.
        let mut is_waiting = false;
        for (place, command) in commands.iter().enumerate() {
            if let Command::Leave(meeting) = command
                && let Some(relay) = &meeting.relay
            {
                if is_by_cuda_aware_mpi(relay) {
                    // That MPI uses the GPU itself, and might queue its work behind a wait.
                    self.serve_beside(queue, &commands[served..=place], is_waiting)?;
                    (served, is_waiting) = (place + 1, false);
                } else if !std::mem::replace(&mut is_waiting, true) {
                    self.start()?;
                }
            }
            self.queue(queue, command)?;
        }
        // Otherwise the work may wait for more, with which it makes a better graph.
        let is_awaited = self.machine.gpus().count() < self.machine.devices.len()
            || self.machine.comm.size() > 1
                && commands.iter().any(|c| matches!(c, Command::Arrive(_)));
        if is_waiting || is_awaited {
            return self.serve_beside(queue, &commands[served..], is_waiting);
        }
        self.serve(commands[served..].iter().copied())
    }

    /// Starts the GPUs' work, or in a rehearsal makes its graph.
    pub(super) fn start(&self) -> Result<()> {
        let start =
            |queue: &dyn Queue| if self.is_rehearsing() { queue.rehearse() } else { queue.start() };
        self.machine.queue().map_or(Ok(()), start)
    }

    /// Starts the GPUs' work, and does the host's part meanwhile.
    fn serve_beside(
        &self,
        queue: &dyn Queue,
        commands: &[&Command],
        is_waiting: bool,
    ) -> Result<()> {
        if !is_waiting || self.is_rehearsing() {
            return self.start().and_then(|()| self.serve(commands.iter().copied()));
        }
        queue.start_beside(&mut || {
            or_release(&self.machine, || self.serve(commands.iter().copied()))
        })
    }

    /// The GPUs' part of a command.
    fn queue(&self, queue: &dyn Queue, command: &Command) -> Result<()> {
        let machine = &self.machine;
        let gpu = |local: usize| machine.devices[local].gpu().expect("the command is for a GPU");
        let flags = |meeting: &Meeting, side: usize, act: &dyn Fn(&dyn Gpu, &[u64])| {
            let each =
                machine.gpus().zip(&meeting.flags).filter(|(_, flags)| !flags[side].is_empty());
            each.for_each(|((_, gpu), flags)| act(gpu, &flags[side]));
        };
        // SAFETY: the commands were bound to memory that their schedule keeps, and whoever recorded
        // a raw launch vouched for its kernel and its arguments.
        unsafe {
            match command {
                Command::Launch(local, launch) if machine.devices[*local].gpu().is_some() => {
                    machine.devices[*local].launch(launch)?;
                }
                Command::Foreign { .. } if self.is_rehearsing() => self.start()?,
                Command::Foreign { local, entry, args, shape } => {
                    let launch = || gpu(*local).launch_foreign(entry, args, *shape);
                    match self.timeline() {
                        Some(timeline) => {
                            timeline.work(*local, (Kind::Kernel, &entry.entry, 0), launch)?
                        }
                        None => launch()?,
                    }
                }
                Command::Align => {
                    queue.arrive();
                    queue.join();
                }
                // The driver does not see what orders the flags. With all signals of this rank before
                // any of its waits, it cannot put one behind a wait that depends on it.
                Command::Arrive(meeting) => {
                    let neighbours = machine.neighbours().filter(|_| !self.is_rehearsing());
                    neighbours.inspect(|all| all.note_meeting(meeting.call, meeting.signature));
                    flags(meeting, 0, &|gpu, flags| gpu.signal(flags));
                    queue.arrive();
                }
                Command::Leave(meeting) => {
                    queue.join();
                    flags(meeting, 1, &|gpu, flags| gpu.wait_for(flags));
                }
                Command::Open => {
                    let gates = machine.gates()?;
                    machine
                        .gpus()
                        .for_each(|(local, _)| machine.devices[local].open(gates.of(local)));
                }
                Command::Begin(_) | Command::Launch(..) | Command::Post(_) => {}
            }
        }
        Ok(())
    }

    /// The host's part of some commands.
    fn serve<'a>(&self, commands: impl Iterator<Item = &'a Command>) -> Result<()> {
        if self.is_rehearsing() {
            return Ok(());
        }
        let machine = &self.machine;
        let is_cpu = |local: usize| machine.devices[local].gpu().is_none();
        let mut running = None;
        for command in commands {
            match command {
                // A kernel on the CPU cannot be polled, so the watch thread keeps its deadline.
                Command::Begin(call) => {
                    drop(running.take());
                    let is_open = machine.gates()?.closed_at(0).is_none();
                    running =
                        (is_open && machine.comm.is_watched()).then(|| machine.comm.run(*call));
                }
                // SAFETY: as for the GPUs' launches.
                Command::Launch(local, launch) if is_cpu(*local) => unsafe {
                    machine.devices[*local].launch(launch)?;
                },
                Command::Post(meeting) => self.post(meeting)?,
                Command::Leave(meeting) => self.deliver(meeting)?,
                Command::Open => {
                    for local in (0..machine.devices.len()).filter(|&local| is_cpu(local)) {
                        // SAFETY: it is the shard's own gate.
                        unsafe { machine.devices[local].open(machine.gates()?.of(local)) };
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn post(&self, Meeting { call, turn, relay, .. }: &Meeting) -> Result<()> {
        let machine = &self.machine;
        let Some(relay) = relay else { return Ok(()) };
        let gates = machine.gates()?;
        self.wait_until(*call, || machine.gpus().all(|(local, _)| gates.is_ready(local)))?;
        // The gates of all ranks are alike at a meeting, so none sends anything behind a closed one.
        if gates.closed_at(0).is_some() {
            return Ok(());
        }
        match relay {
            Relay::Reductions(codecs) => machine.shares(*call)?.relay(machine, *call, codecs)?,
            Relay::Messages(routes) => {
                routes.iter().for_each(|(route, call)| route.post(machine, *call, *turn));
            }
        }
        Ok(())
    }

    /// Waits for the GPUs to write something into host memory.
    pub(super) fn wait_until(&self, call: Call, has_come: impl Fn() -> bool) -> Result<()> {
        let Some(queue) = self.machine.queue() else { return Ok(()) };
        let start = Instant::now();
        self.machine.comm.poll(call, &|| queue.unfinished(), &mut || {
            if start.elapsed() > TRUSTING && !has_come() {
                queue.check()?;
            }
            Ok(has_come())
        })
    }

    fn deliver(&self, meeting: &Meeting) -> Result<()> {
        let machine = &self.machine;
        let Some(relay) = &meeting.relay else { return Ok(()) };
        if let Relay::Messages(routes) = relay {
            routes.iter().try_for_each(|(route, call)| route.deliver(machine, *call))?;
        }
        let gates = machine.gates()?;
        machine.gpus().for_each(|(local, _)| gates.serve(local));
        Ok(())
    }
}

/// Releases the waits of the GPUs if `work` fails or panics, since nothing will serve them then.
fn or_release(machine: &Machine, work: impl FnOnce() -> Result<()>) -> Result<()> {
    struct Unserved<'a>(&'a Machine);
    impl Drop for Unserved<'_> {
        fn drop(&mut self) {
            self.0.release();
        }
    }
    let unserved = Unserved(machine);
    work().map(|()| std::mem::forget(unserved))
}

fn is_by_cuda_aware_mpi(relay: &Relay) -> bool {
    matches!(relay, Relay::Messages(routes) if routes.iter().any(|(route, _)| route.takes(Way::Aware)))
}
