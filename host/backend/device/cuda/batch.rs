//! Work for the streams of some shards, as plain data that is the key of its own graph.

use std::ffi::c_void;
use std::ptr::null_mut;

use super::driver::{Config, Current, FlagOp, OVERLAP, Outcome};
use super::sys;

/// The handles of one shard's stream.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub context: sys::CUcontext,
    pub stream: sys::CUstream,
    /// Where the other lanes find how far this one has come.
    pub arrived: sys::CUevent,
    /// Whether a launch can start while the one before it ends.
    pub overlaps: bool,
}

// SAFETY: the driver's handles serve any thread.
unsafe impl Sync for Lane {}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Action {
    /// Blocks, threads and bytes of shared memory. Its words are the function's one argument.
    Launch {
        function: usize,
        shape: [u32; 7],
    },
    /// Writes 32 bits of zeros.
    Clear(u64),
    /// Its words are the flags, as are those of `Wait`.
    Signal,
    Wait,
    /// Records an event.
    Stamp(usize),
    /// This and `Join` are for all lanes.
    Arrive,
    Join,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Batch {
    /// Each with its lane and the number of its words.
    pub actions: Vec<(usize, Action, usize)>,
    pub words: Vec<u64>,
}

impl Batch {
    pub fn push(&mut self, lane: usize, action: Action, words: &[u64]) {
        self.actions.push((lane, action, words.len()));
        self.words.extend_from_slice(words);
    }

    /// Hands the actions to the streams. They follow the first lane's work, and that lane's later
    /// work follows them. Their addresses must be valid until then.
    pub unsafe fn submit(&self, lanes: &[Lane]) -> Outcome {
        let mut streams = Submission::new(lanes);
        let mut words = &self.words[..];
        (1..lanes.len()).try_for_each(|lane| streams.order(0, lane))?;
        for &(lane, action, count) in &self.actions {
            let own = words.split_off(..count).expect("each action has its words");
            // SAFETY: the caller's promise.
            unsafe { streams.take(lane, action, own)? };
        }
        (1..lanes.len()).try_for_each(|lane| streams.order(lane, 0))
    }
}

/// The lanes while they are given work.
pub(super) struct Submission<'a> {
    lanes: &'a [Lane],
    context: sys::CUcontext,
    _current: Current,
    /// For each lane, whether its next launch follows nothing but a launch of its own.
    follows_a_launch: Vec<bool>,
    has_arrived: bool,
}

impl<'a> Submission<'a> {
    pub fn new(lanes: &'a [Lane]) -> Self {
        Self {
            lanes,
            context: lanes[0].context,
            _current: Current::enter(lanes[0].context),
            follows_a_launch: vec![lanes.len() == 1; lanes.len()],
            has_arrived: false,
        }
    }

    /// A lane's stream, whose context is then current.
    pub fn stream(&mut self, lane: usize) -> Outcome<sys::CUstream> {
        let Lane { context, stream, .. } = self.lanes[lane];
        if std::mem::replace(&mut self.context, context) != context {
            // SAFETY: the context is retained for the life of the process.
            unsafe { sys::cuCtxSetCurrent(context)? };
        }
        Ok(stream)
    }

    /// Makes the work of the lane `after` follow that of `before` so far.
    pub fn order(&mut self, before: usize, after: usize) -> Outcome {
        if before == after {
            return Ok(());
        }
        self.arrive(before).and_then(|()| self.follow(before, after))
    }

    fn arrive(&mut self, lane: usize) -> Outcome {
        // SAFETY: both handles are alive.
        unsafe { sys::cuEventRecord(self.lanes[lane].arrived, self.stream(lane)?) }
    }

    fn follow(&mut self, before: usize, after: usize) -> Outcome {
        self.follows_a_launch[after] = false;
        // SAFETY: both handles are alive.
        unsafe { sys::cuStreamWaitEvent(self.stream(after)?, self.lanes[before].arrived, 0) }
    }

    /// An arrival in an earlier batch needs no wait, since this batch follows all of that one.
    fn join(&mut self) -> Outcome {
        let lanes = 0..if std::mem::take(&mut self.has_arrived) { self.lanes.len() } else { 0 };
        for after in lanes.clone() {
            let mut others = lanes.clone().filter(|&before| before != after);
            others.try_for_each(|before| self.follow(before, after))?;
        }
        Ok(())
    }

    unsafe fn take(&mut self, lane: usize, action: Action, words: &[u64]) -> Outcome {
        let stream = self.stream(lane)?;
        let overlaps = self.lanes[lane].overlaps && self.follows_a_launch[lane];
        if action != Action::Arrive {
            self.follows_a_launch[lane] = matches!(action, Action::Launch { .. });
        }
        let write = |value| words.iter().map(move |&flag| FlagOp::write(flag, value));
        // SAFETY: the caller's promise. An entry takes one array of words, which the driver copies.
        unsafe {
            match action {
                Action::Launch { function, shape } => {
                    let mut params = [words.as_ptr() as *mut c_void];
                    launch(stream, function as sys::CUfunction, shape, &mut params, overlaps)
                }
                Action::Clear(address) => sys::cuMemsetD32Async(address, 0, 1, stream),
                Action::Signal => operate(stream, write(1)),
                Action::Wait => {
                    operate(stream, words.iter().map(|&flag| FlagOp::wait(flag)).chain(write(0)))
                }
                Action::Stamp(event) => sys::cuEventRecord(event as sys::CUevent, stream),
                Action::Arrive => {
                    self.has_arrived = true;
                    (0..self.lanes.len()).try_for_each(|lane| self.arrive(lane))
                }
                Action::Join => self.join(),
            }
        }
    }
}

/// The flags must lie in memory that the GPU reaches.
unsafe fn operate(stream: sys::CUstream, operations: impl Iterator<Item = FlagOp>) -> Outcome {
    const MOST_AT_ONCE: usize = 255;
    // SAFETY: the caller's promise.
    Vec::from_iter(operations).chunks(MOST_AT_ONCE).try_for_each(|some| unsafe {
        sys::cuStreamBatchMemOp_v2(stream, some.len() as u32, some.as_ptr(), 0)
    })
}

/// `params` must point to the function's arguments. If it `overlaps` the launch before, the
/// function must wait for that one itself.
pub(super) unsafe fn launch(
    stream: sys::CUstream,
    function: sys::CUfunction,
    shape: [u32; 7],
    params: &mut [*mut c_void],
    overlaps: bool,
) -> Outcome {
    let params = params.as_mut_ptr();
    let [bx, by, bz, tx, ty, tz, shared] = shape;
    let config = Config { shape, stream, attributes: &OVERLAP, attribute_count: 1 };
    // SAFETY: the caller's promise.
    unsafe {
        if overlaps {
            return sys::cuLaunchKernelEx(&raw const config, function, params, null_mut());
        }
        sys::cuLaunchKernel(function, bx, by, bz, tx, ty, tz, shared, stream, params, null_mut())
    }
}
