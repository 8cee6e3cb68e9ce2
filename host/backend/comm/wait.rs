//! The one loop in which a rank waits, for other ranks or for a device.

use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use super::probe::{Lane, Prober};
use super::state::{Cause, Need, Wait};
use super::{Call, Comm, Job, Neighbours};
use crate::error::Result;

/// The tests with which a wait starts, unless a timeline wants to know its length.
const QUICK: u32 = 64;
/// A wait spins this long before it lets other threads have the core between its tests.
const SPIN: Duration = Duration::from_micros(50);
/// After this long a wait is slow: it shows itself to the watchdog and listens to other ranks.
const SLOW: Duration = Duration::from_millis(10);
/// A longer gap between two looks at the clock means that the process was suspended. That time
/// does not count against the deadline, so a job survives being stopped and resumed as a whole.
pub(super) const LONGEST_GAP: Duration = Duration::from_secs(1);

/// Something that a rank can wait for.
pub(super) trait Awaited {
    fn is_done(&mut self) -> Result<bool>;

    /// What is still missing, and a few words on the operation.
    fn need(&self) -> (Need, String);

    /// One entry for each message that has yet to arrive.
    fn receives(&self) -> Vec<Lane> {
        Vec::new()
    }
}

/// A wait that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Waited {
    pub call: Call,
    /// Otherwise it was for a device.
    pub is_for_ranks: bool,
    pub time: Duration,
}

struct Device<'a> {
    job: &'a Job,
    /// The ranks whose GPUs the device may be waiting for.
    neighbours: Option<Rc<Neighbours>>,
    what: &'a dyn Fn() -> String,
    ready: &'a mut dyn FnMut() -> Result<bool>,
}

impl Awaited for Device<'_> {
    fn is_done(&mut self) -> Result<bool> {
        let is_ready = (self.ready)()?;
        let is_sound =
            self.neighbours.as_ref().map_or(Ok(true), |others| others.check(self.job))?;
        Ok(is_ready && is_sound)
    }

    fn need(&self) -> (Need, String) {
        let peers = self.neighbours.as_ref().map(|others| others.awaited());
        let need = match peers.filter(|peers| !peers.is_empty()) {
            Some(peers) => Need::Messages { peers },
            None => Need::Device { what: (self.what)() },
        };
        (need, String::new())
    }
}

impl Comm {
    /// Waits under the deadline until `ready`. `what` names the kernel and the device.
    ///
    /// After a failure of the job this still succeeds if the device is ready soon.
    pub fn poll(
        &self,
        call: Call,
        what: &dyn Fn() -> String,
        ready: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<()> {
        let neighbours = self.job.neighbours.borrow().upgrade();
        let time = self.job.wait(&call, &mut Device { job: &self.job, neighbours, what, ready })?;
        self.job.report(&call, false, time);
        Ok(())
    }
}

impl Job {
    /// Counts one more collective of a communicator, and returns its number.
    #[inline]
    pub(super) fn count(&self, group: u64) -> u64 {
        let mut entered = self.entered.borrow_mut();
        let entry = entered.iter_mut().find(|(id, _)| *id == group);
        let (_, count) = entry.expect("a communicator is listed until it is dropped");
        *count += 1;
        *count
    }

    #[inline]
    pub(super) fn wait_for_ranks(&self, call: &Call, awaited: &mut impl Awaited) -> Result<()> {
        let time = self.wait(call, awaited)?;
        self.report(call, true, time);
        Ok(())
    }

    #[inline]
    fn report(&self, call: &Call, is_for_ranks: bool, time: Duration) {
        if let Some(look) = self.observer.get().filter(|_| !time.is_zero()) {
            look(Waited { call: *call, is_for_ranks, time });
        }
    }

    /// Returns how long it took. The clock is read only while there is nothing else to do.
    #[inline]
    fn wait(&self, call: &Call, awaited: &mut impl Awaited) -> Result<Duration> {
        if awaited.is_done()? {
            return Ok(Duration::ZERO);
        }
        if !self.is_watched.get() {
            while !awaited.is_done()? {
                self.cores.get().is_crowded.then(thread::yield_now);
            }
            return Ok(Duration::ZERO);
        }
        // Most waits end within these tests, and reading the clock would delay them.
        let quick =
            if self.cores.get().is_crowded || self.observer.get().is_some() { 0 } else { QUICK };
        for _ in 0..quick {
            if awaited.is_done()? {
                return Ok(Duration::ZERO);
            }
        }
        let spin = if self.cores.get().is_crowded { Duration::ZERO } else { SPIN };
        let (start, mut time) = (Instant::now(), Duration::ZERO);
        while time < spin {
            if awaited.is_done()? {
                return Ok(time);
            }
            time = start.elapsed();
        }
        while !awaited.is_done()? {
            if start.elapsed() > SLOW {
                let outcome = self.wait_slowly(call, awaited);
                self.watch.show(None);
                outcome?;
                break;
            }
            thread::yield_now();
        }
        Ok(start.elapsed())
    }

    #[cold]
    fn wait_slowly(&self, call: &Call, awaited: &mut dyn Awaited) -> Result<()> {
        let mut prober = Prober::default();
        let (mut time, mut looked) = (SLOW, Instant::now());
        loop {
            self.watch.check()?;
            let wait = self.describe_wait(call, awaited.need());
            self.watch.show(Some(wait.clone()));
            let probes = self.listen();
            let overdue = self.watch.deadline().is_some_and(|deadline| time >= deadline);
            let cause = if prober.proves_deadlock(self, &wait, &awaited.receives(), probes, time) {
                Some(Cause::Deadlock)
            } else {
                self.watch.board().alarm().or(overdue.then_some(Cause::Deadline))
            };
            if let Some(cause) = cause {
                return Err(self.roll_call(cause, &wait));
            }
            // Naps stay a small part of the time already spent, so they barely lengthen the wait.
            let nap = (time / 500).min(Duration::from_millis(2));
            while looked.elapsed() < SLOW.max(nap * 10) {
                thread::sleep(nap);
                if awaited.is_done()? {
                    return Ok(());
                }
            }
            let now = Instant::now();
            time += (now - looked).min(LONGEST_GAP);
            looked = now;
        }
    }

    pub(super) fn describe_wait(&self, call: &Call, (need, note): (Need, String)) -> Wait {
        Wait { call: call.to_string(), note, need, entered: self.entered.borrow().clone() }
    }
}
