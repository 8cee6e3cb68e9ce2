//! Gathers launches, and starts them as a graph if the same ones have come before.

use std::ffi::c_void;
use std::hash::BuildHasher;
use std::ptr::null_mut;

use cust::sys;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::driver::{Config, Graph, LaunchEx, OVERLAP, Outcome, Replay, Stream, cu, get, outcome};

/// Fewer launches than this are not worth a graph, and more than `MOST` are started unasked.
const FEWEST: usize = 4;
const MOST: usize = 256;
const MOST_GRAPHS: usize = 128;
const MOST_SEEN: usize = 4096;

/// Blocks, threads, bytes of shared memory, and words of arguments.
pub(super) type Dimensions = [u32; 8];

pub(super) struct Queue {
    /// For each launch its function, its [`Dimensions`] and its arguments.
    waiting: Vec<u64>,
    count: usize,
    /// The direction of the latest long pass. It is reset at each start, so that graphs recur.
    backwards: bool,
    seen: FxHashSet<u64>,
    graphs: FxHashMap<Vec<u64>, Replay>,
    launch_ex: Option<LaunchEx>,
}

impl Queue {
    pub fn new(launch_ex: Option<LaunchEx>) -> Self {
        let (waiting, count, seen, graphs) = Default::default();
        Self { waiting, count, backwards: false, seen, graphs, launch_ex }
    }

    /// Returns whether the next long pass runs backwards.
    pub fn turn_round(&mut self) -> bool {
        self.backwards ^= true;
        self.backwards
    }

    /// Returns whether the queue is full.
    pub fn push(&mut self, function: sys::CUfunction, shape: [u32; 7], args: [&[u64]; 2]) -> bool {
        let mut dimensions: Dimensions = [(args[0].len() + args[1].len()) as u32; 8];
        dimensions[..7].copy_from_slice(&shape);
        self.waiting.push(function as u64);
        self.waiting.extend(bytemuck::cast::<_, [u64; 4]>(dimensions));
        args.iter().for_each(|words| self.waiting.extend_from_slice(words));
        self.count += 1;
        self.count >= MOST
    }

    /// The arguments of all launches must still be valid.
    pub unsafe fn start(&mut self, stream: &Stream) -> Outcome {
        // SAFETY: the caller's promise. A graph holds exactly the launches of its key.
        let started = unsafe {
            match self.graph(stream) {
                Ok(Some(graph)) => cu!(cuGraphLaunch(graph, stream.0)),
                Ok(None) => self.launch_each(stream),
                Err(failure) => Err(failure),
            }
        };
        self.waiting.clear();
        (self.count, self.backwards) = (0, false);
        started
    }

    fn graph(&mut self, stream: &Stream) -> Outcome<Option<sys::CUgraphExec>> {
        if self.count < FEWEST {
            return Ok(None);
        }
        if let Some(graph) = self.graphs.get(&self.waiting) {
            return Ok(Some(graph.0));
        }
        if self.seen.len() == MOST_SEEN {
            self.seen.clear();
        }
        if self.seen.insert(FxBuildHasher.hash_one(&self.waiting)) {
            return Ok(None);
        }
        if self.graphs.len() == MOST_GRAPHS {
            self.graphs.clear();
            self.seen.clear();
        }
        // SAFETY: captured launches do not run.
        let graph = unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            cu!(cuStreamBeginCapture_v2(stream.0, mode))?;
            let (launched, mut graph) = (self.launch_each(stream), null_mut());
            cu!(cuStreamEndCapture(stream.0, &raw mut graph))?;
            let graph = Graph(graph);
            launched.and_then(|()| get!(cuGraphInstantiateWithFlags(graph.0, 0)))?
        };
        self.graphs.insert(self.waiting.clone(), Replay(graph));
        Ok(Some(graph))
    }

    unsafe fn launch_each(&self, stream: &Stream) -> Outcome {
        let mut rest = &self.waiting[..];
        while let Some((&[function, dimensions @ ..], args)) = rest.split_first_chunk::<5>() {
            let [shape @ .., words]: Dimensions = bytemuck::cast(dimensions);
            let (function, mut params) =
                (function as sys::CUfunction, [args.as_ptr() as *mut c_void]);
            rest = &args[words as usize..];
            // SAFETY: each entry takes one array of words, which the driver copies.
            unsafe {
                let Some(launch_ex) = self.launch_ex else {
                    launch(stream, function, shape, &mut params)?;
                    continue;
                };
                let config =
                    Config { shape, stream: stream.0, attributes: &OVERLAP, attribute_count: 1 };
                outcome(launch_ex(&raw const config, function, params.as_mut_ptr(), null_mut()))?;
            }
        }
        Ok(())
    }
}

/// `params` must point to the function's arguments.
pub(super) unsafe fn launch(
    stream: &Stream,
    function: sys::CUfunction,
    [bx, by, bz, tx, ty, tz, shared]: [u32; 7],
    params: &mut [*mut c_void],
) -> Outcome {
    let params = params.as_mut_ptr();
    // SAFETY: the caller's promise.
    unsafe {
        cu!(cuLaunchKernel(function, bx, by, bz, tx, ty, tz, shared, stream.0, params, null_mut()))
    }
}
