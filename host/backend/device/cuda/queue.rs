//! Gathers the work of a rank's GPU shards, and starts it as one graph if it has come before.
//!
//! Each shard has a stream of its own. Between two starts all work hangs on the first shard's.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::OnceLock;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::batch::{Action, Batch, Lane, Submission};
use super::card::{Card, Function, Leftover};
use super::driver::get;
use super::driver::{Current, Event, Failure, Graph, NOT_READY, Outcome, Replay, Stream};
use super::pool::Pool;
use super::sys;
use crate::backend::device::{Mark, Queue};
use crate::error::{Error, Result};

/// Fewer actions than this are not worth a graph.
const FEWEST: usize = 4;
const MOST_GRAPHS: usize = 128;
const MOST_SEEN: usize = 4096;
/// A mark that is set again only makes those wait longer who still hold it.
const MOST_MARKS: usize = 64;

pub(super) struct Streams {
    /// One for each lane.
    pub cards: Vec<Rc<Card>>,
    /// That of each lane's card, if it can have one.
    pub pools: Vec<Option<Rc<Pool>>>,
    lanes: Vec<Lane>,
    pub waiting: RefCell<Batch>,
    /// The events of the stamps among the waiting work.
    pub stamps: RefCell<Vec<Rc<Event>>>,
    /// The direction of each lane's latest long pass. It is reset at a start, so that graphs recur.
    backwards: Vec<Cell<bool>>,
    seen: RefCell<FxHashSet<u64>>,
    graphs: RefCell<FxHashMap<Batch, Replay>>,
    marks: RefCell<VecDeque<Event>>,
    /// The kernels since the streams were last seen idle, and the mark that follows them all.
    running: RefCell<Vec<Rc<Function>>>,
    end: Cell<usize>,
    /// Why another thread could not start some work.
    refused: OnceLock<Failure>,
    _handles: Vec<(Stream, Event)>,
}

impl Streams {
    pub fn open(cards: Vec<Rc<Card>>) -> Result<Self> {
        let mut handles = Vec::new();
        let mut lanes = Vec::new();
        for card in &cards {
            let _current = card.enter();
            let stream = Stream::new().map_err(|failure| card.explain(failure))?;
            let arrived = Event::new(false).map_err(|failure| card.explain(failure))?;
            let Card { context, overlaps, .. } = **card;
            lanes.push(Lane { context, stream: stream.0, arrived: arrived.0, overlaps });
            handles.push((stream, arrived));
        }
        let mut pools: Vec<Option<Rc<Pool>>> = Vec::new();
        for card in &cards {
            let peers = cards.iter().filter(|peer| peer.peers.borrow().contains(&card.name));
            let earlier = cards.iter().zip(&pools).find(|(other, _)| Rc::ptr_eq(other, card));
            pools.push(match earlier {
                Some((_, pool)) => pool.clone(),
                None => Pool::new(card, peers.map(|peer| &**peer)).ok().map(Rc::new),
            });
        }
        Ok(Self {
            pools,
            backwards: vec![Cell::new(false); cards.len()],
            cards,
            lanes,
            waiting: RefCell::default(),
            stamps: RefCell::default(),
            seen: RefCell::default(),
            graphs: RefCell::default(),
            marks: RefCell::default(),
            running: RefCell::default(),
            end: Cell::new(0),
            refused: OnceLock::new(),
            _handles: handles,
        })
    }

    /// Returns whether a lane's next long pass runs backwards.
    pub fn turn_round(&self, lane: usize) -> bool {
        !self.backwards[lane].replace(!self.backwards[lane].get())
    }

    pub fn note(&self, function: &Rc<Function>) {
        let mut running = self.running.borrow_mut();
        if !running.iter().any(|known| Rc::ptr_eq(known, function)) {
            running.push(function.clone());
        }
        self.end.set(0);
    }

    /// A failure shows in all contexts, so this looks for the card whose kernel has panicked.
    pub fn explain(&self, failure: Failure) -> Error {
        self.cards
            .iter()
            .find(|card| card.has_panicked())
            .unwrap_or(&self.cards[0])
            .explain(failure)
    }

    /// Starts the waiting work, and has `call` add to a lane's stream before all later work.
    pub fn in_order<R>(
        &self,
        lane: usize,
        call: impl FnOnce(sys::CUstream) -> Outcome<R>,
    ) -> Result<R> {
        self.start()?;
        let mut streams = Submission::new(&self.lanes);
        let ordered = || {
            streams.order(0, lane)?;
            let result = call(streams.stream(lane)?)?;
            streams.order(lane, 0).map(|()| result)
        };
        ordered().map_err(|failure| self.cards[lane].explain(failure))
    }

    /// Gives something of a lane's back, once all work so far has ended.
    pub fn retire(&self, lane: usize, leftover: Leftover) {
        // A failure here has killed the context, whose memory goes with it, and shows again.
        let _ = self.in_order(lane, |stream| {
            let after = Event::new(false)?;
            // SAFETY: both handles are alive.
            unsafe { sys::cuEventRecord(after.0, stream)? };
            self.cards[lane].retire(leftover, after);
            Ok(())
        });
    }

    /// Shows `act` the waiting work, if there is any, and drops it.
    fn take(&self, act: impl FnOnce(&Batch) -> Result<()>) -> Result<()> {
        if self.waiting.borrow().actions.is_empty() {
            return Ok(());
        }
        let mut batch = self.waiting.take();
        let outcome = act(&batch);
        batch.actions.clear();
        batch.words.clear();
        self.waiting.replace(batch);
        self.stamps.borrow_mut().clear();
        self.backwards.iter().for_each(|backwards| backwards.set(false));
        outcome
    }

    /// The graph of a batch, which is made if the batch has come before or `will_recur`.
    fn graph(&self, batch: &Batch, will_recur: bool) -> Result<Option<usize>> {
        if batch.actions.len() < FEWEST || !self.stamps.borrow().is_empty() {
            return Ok(None);
        }
        let mut graphs = self.graphs.borrow_mut();
        if let Some(graph) = graphs.get(batch) {
            return Ok(Some(graph.0 as usize));
        }
        let mut seen = self.seen.borrow_mut();
        if seen.len() == MOST_SEEN {
            seen.clear();
        }
        if seen.insert(FxBuildHasher.hash_one(batch)) && !will_recur {
            return Ok(None);
        }
        if graphs.len() == MOST_GRAPHS {
            graphs.clear();
            seen.clear();
        }
        let graph = self.capture(batch).map_err(|failure| self.explain(failure))?;
        Ok(Some(graphs.entry(batch.clone()).or_insert(graph).0 as usize))
    }

    fn capture(&self, batch: &Batch) -> Outcome<Replay> {
        let _current = self.cards[0].enter();
        let stream = self.lanes[0].stream;
        let mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mut graph = null_mut();
        // SAFETY: captured work does not run.
        unsafe {
            sys::cuStreamBeginCapture_v2(stream, mode)?;
            let submitted = batch.submit(&self.lanes);
            let ended = sys::cuStreamEndCapture(stream, &raw mut graph);
            submitted.and(ended)?;
            let graph = Graph(graph);
            let replay = Replay(get!(cuGraphInstantiateWithFlags(graph.0, 0))?);
            sys::cuGraphUpload(replay.0, stream).map(|()| replay)
        }
    }
}

fn start(lanes: &[Lane], batch: &Batch, graph: Option<usize>) -> Outcome {
    // SAFETY: memory is given back only after the waiting work has been started, so the batch's
    // addresses are valid. A graph holds exactly the actions of its key.
    unsafe {
        let Some(graph) = graph else { return batch.submit(lanes) };
        let _current = Current::enter(lanes[0].context);
        sys::cuGraphLaunch(graph as sys::CUgraphExec, lanes[0].stream)
    }
}

impl Queue for Streams {
    fn arrive(&self) {
        if self.lanes.len() > 1 {
            self.waiting.borrow_mut().push(0, Action::Arrive, &[]);
        }
    }

    fn join(&self) {
        if self.lanes.len() > 1 {
            self.waiting.borrow_mut().push(0, Action::Join, &[]);
        }
    }

    fn start(&self) -> Result<()> {
        self.take(|batch| {
            let graph = self.graph(batch, false)?;
            start(&self.lanes, batch, graph).map_err(|failure| self.explain(failure))
        })
    }

    /// A launch may wait for the work before it, as it does under a sanitizer, or when the driver
    /// has to find more local memory. So another thread makes these.
    fn start_beside(&self, host: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        assert!(!self.waiting.borrow().actions.is_empty(), "the waits have been started already");
        self.take(|batch| {
            let graph = self.graph(batch, false)?;
            let (lanes, refused) = (&self.lanes[..], &self.refused);
            let submit = || start(lanes, batch, graph).map_err(|failure| refused.set(failure));
            std::thread::scope(|scope| {
                let spawned = std::thread::Builder::new().spawn_scoped(scope, submit);
                spawned
                    .map_err(|cause| Error::Device(format!("cannot start a thread: {cause}")))?;
                host()
            })?;
            refused.get().map_or(Ok(()), |&failure| Err(self.explain(failure)))
        })
    }

    fn rehearse(&self) -> Result<()> {
        self.take(|batch| self.graph(batch, true).map(drop))
    }

    fn mark(&self) -> Result<Mark> {
        self.in_order(0, |stream| {
            let mut marks = self.marks.borrow_mut();
            let oldest = if marks.len() == MOST_MARKS { marks.pop_front() } else { None };
            let event = marks.push_back_mut(oldest.map_or_else(|| Event::new(false), Ok)?);
            self.end.set(event.0 as usize);
            // SAFETY: both handles are alive.
            unsafe { sys::cuEventRecord(event.0, stream) }.map(|()| Mark(event.0 as usize))
        })
    }

    fn reached(&self, mark: Mark) -> Result<bool> {
        let _current = self.cards[0].enter();
        // SAFETY: a mark is an event that lives as long as the queue.
        match unsafe { sys::cuEventQuery(mark.0 as sys::CUevent) } {
            Ok(()) if mark.0 == self.end.get() => {
                self.running.borrow_mut().clear();
                self.cards.iter().for_each(|card| card.reap());
                Ok(true)
            }
            Ok(()) => Ok(true),
            Err(NOT_READY) => Ok(false),
            Err(failure) => Err(self.explain(failure)),
        }
    }

    fn check(&self) -> Result<()> {
        let query = |lane: &Lane| {
            let _current = Current::enter(lane.context);
            // SAFETY: the stream is alive.
            unsafe { sys::cuStreamQuery(lane.stream) }.err().filter(|&failure| failure != NOT_READY)
        };
        let failure = self.refused.get().copied().or_else(|| self.lanes.iter().find_map(query));
        failure.map_or(Ok(()), |failure| Err(self.explain(failure)))
    }

    fn unfinished(&self) -> String {
        let running = self.running.borrow();
        let mut names = Vec::new();
        for name in running.iter().map(|function| format!("`{}`", function.name)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let mut cards = Vec::from_iter(self.cards.iter().map(|card| &*card.name));
        cards.dedup();
        let work = match &names[..] {
            [] => "a copy".into(),
            [name] => format!("the kernel {name}"),
            _ => format!("one of the kernels {}", names.join(", ")),
        };
        format!("{work} on {}", cards.join(" or "))
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.cards.iter().for_each(|card| card.reap());
    }
}
