//! The loops and branches of a random program, as `for` and `if`.

use super::{Line, MOST_TRIPS};

/// What runs the other lines.
pub trait Machine {
    fn is_below(&self, s: usize, limit: f64) -> bool;
    fn note_ending(&mut self, done: u64, code: u32);
    /// Begins the body of a `Let` or a `Hold`.
    fn enter(&mut self, line: &Line);
    fn leave(&mut self, line: &Line);
    fn statement(&mut self, line: &Line, counter: u64);
}

/// A stop that has fired.
#[derive(Clone, Copy)]
struct Stopped {
    code: u32,
    /// Whether its trip counts, since no statement has followed it.
    completes: bool,
}

struct Host<'a, M> {
    machine: &'a mut M,
    counter: u64,
    /// The rest of the trip is then host code alone.
    stopped: Option<Stopped>,
}

/// Returns the host's counter.
pub fn run(machine: &mut impl Machine, lines: &[Line]) -> u64 {
    let mut host = Host { machine, counter: 0, stopped: None };
    host.run(lines, 0, false);
    host.counter
}

impl<M: Machine> Host<'_, M> {
    fn is_skipped(&mut self) -> bool {
        self.stopped.as_mut().map(|stopped| stopped.completes = false).is_some()
    }

    fn run(&mut self, lines: &[Line], depth: usize, in_closed: bool) {
        for line in lines {
            match *line {
                Line::Count { resets } if !in_closed => {
                    self.counter = if resets { 0 } else { self.counter + 1 };
                }
                Line::If { below, ref body } if self.counter < below => {
                    self.run(body, depth, in_closed);
                }
                Line::StopIf { s, below, code } if depth > 0 && self.stopped.is_none() => {
                    let fires = self.machine.is_below(s, below);
                    self.stopped = fires.then_some(Stopped { code, completes: true });
                }
                Line::Sync | Line::Count { .. } | Line::If { .. } | Line::StopIf { .. } => {}
                Line::Let { ref body, .. } | Line::Hold { ref body, .. } => {
                    if let Line::Let { .. } = line {
                        self.is_skipped();
                    }
                    self.machine.enter(line);
                    self.run(body, depth, in_closed);
                    self.machine.leave(line);
                }
                _ if self.is_skipped() => {}
                Line::When { s, below, ref body } => {
                    if self.machine.is_below(s, below) {
                        self.run(body, depth, in_closed);
                        self.is_skipped();
                    }
                }
                Line::Repeat { count, is_closed, ref body } => {
                    let count = count.min(MOST_TRIPS[depth]);
                    let stop = (0..count).find_map(|done| {
                        self.run(body, depth + 1, in_closed || is_closed);
                        self.stopped
                            .take()
                            .map(|stop| (done + u64::from(stop.completes), stop.code))
                    });
                    let (done, code) = stop.unwrap_or((count, 0));
                    self.machine.note_ending(done, code);
                }
                _ => self.machine.statement(line, self.counter),
            }
        }
    }
}
