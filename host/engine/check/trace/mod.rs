//! A timeline of what one rank's host and devices do, which all ranks write to one file at the end.

mod device;
mod file;
mod summary;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::backend::comm::{Call, Waited};
use crate::backend::device::Device;
use crate::engine::store::Machine;
use crate::error::{Result, Site, line_of};
use device::{Queued, Traced};
use file::TraceFile;
use summary::{Figures, Share};

/// A rank keeps this many events, which is about 40 MB of the file. The summary counts all.
const MOST_EVENTS: usize = 300_000;

/// What an event is. Its name is the event's category in the file.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Group,
    Kernel,
    Copy,
    Exchange,
    Message,
    Region,
    Wait,
}

/// All that is the same for the events of one statement.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Label {
    kind: Kind,
    name: String,
    site: Option<Site>,
}

struct Event {
    label: Rc<Label>,
    /// The local shard, or `None` for the host.
    shard: Option<usize>,
    /// In seconds since the [`origin`].
    during: [f64; 2],
    bytes: u64,
}

pub(crate) struct Timeline {
    file: TraceFile,
    begun: f64,
    /// Whether the program has done anything but start, so that an older trace gives way.
    has_spans: Cell<bool>,
    /// This rank's devices, without the wrappers that time them.
    devices: Vec<Rc<dyn Device>>,
    labels: RefCell<FxHashMap<Rc<Label>, Figures>>,
    events: RefCell<Vec<Event>>,
    /// The events that there was no room for.
    lost: Cell<u64>,
    /// The group that is running, whose time the kernels add to.
    group: RefCell<Option<Rc<Label>>>,
    /// Work on GPUs whose times have not been read yet.
    queued: RefCell<Vec<Queued>>,
    /// The seconds spent waiting for devices, and for other ranks.
    waited: [Cell<f64>; 2],
}

/// An event on the host, which ends when this is dropped.
pub(crate) struct Span {
    timeline: Rc<Timeline>,
    label: Rc<Label>,
    start: f64,
    bytes: u64,
}

/// When the ranks first met to start a trace. That aligns hosts whose clocks differ.
fn origin() -> Instant {
    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    *ORIGIN.get_or_init(Instant::now)
}

fn now() -> f64 {
    origin().elapsed().as_secs_f64()
}

impl Timeline {
    /// Starts to follow the machine's devices and waits. A collective call.
    pub(super) fn start(path: &Path, machine: &mut Machine, call: Call) -> Result<Rc<Self>> {
        let file = TraceFile::open(path, &machine.comm, call)?;
        // The ranks leave a second meeting closer together than a first, in which some slept.
        machine.comm.agree(call, Ok(()))?;
        let this = Rc::new(Self {
            file,
            begun: now(),
            has_spans: Cell::new(false),
            devices: machine.devices.clone(),
            labels: RefCell::default(),
            events: RefCell::default(),
            lost: Cell::new(0),
            group: RefCell::default(),
            queued: RefCell::default(),
            waited: Default::default(),
        });
        for (local, device) in machine.devices.iter_mut().enumerate() {
            *device = Rc::new(Traced { timeline: this.clone(), local });
        }
        let weak = Rc::downgrade(&this);
        machine
            .comm
            .after_waits(move |wait| weak.upgrade().iter().for_each(|it| it.add_wait(wait)));
        Ok(this)
    }

    pub fn span(self: &Rc<Self>, kind: Kind, name: &str, site: Site) -> Span {
        self.has_spans.set(true);
        let label = self.label(kind, name, Some(site));
        Span { timeline: self.clone(), label, start: now(), bytes: 0 }
    }

    /// The span of a group that moves this many bytes on this rank.
    pub fn group(self: &Rc<Self>, name: &str, site: Site, bytes: u64) -> Span {
        let mut span = self.span(Kind::Group, name, site);
        span.bytes = bytes;
        self.figures(&span.label, |it| (it.runs, it.bytes) = (it.runs + 1, it.bytes + bytes));
        self.group.replace(Some(span.label.clone()));
        span
    }

    /// Writes the file and prints the summary. A collective call.
    pub fn finish(&self, machine: &Machine, call: Call) -> Result<()> {
        let comm = &machine.comm;
        if !comm.all_gather(call, &self.has_spans.get())?.contains(&true) {
            return Ok(());
        }
        comm.agree(call, self.read_stamps(machine, call))?;
        let labels = self.labels.take().into_iter().filter(|(label, _)| label.kind == Kind::Group);
        let at = |label: &Label| label.site.map(line_of).unwrap_or_default();
        let share = Share {
            groups: labels
                .map(|(label, figures)| ([label.name.clone(), at(&label)], figures))
                .collect(),
            seconds: now() - self.begun,
            waited: self.waited.each_ref().map(Cell::get),
            lost: self.lost.get(),
        };
        self.file.add(machine, &self.events.take(), call)?;
        let shares = comm.all_gather(call, &share)?;
        if comm.rank() == 0 {
            crate::backend::comm::say(&summary::of(&self.file.path, &shares));
        }
        Ok(())
    }

    fn label(&self, kind: Kind, name: &str, site: Option<Site>) -> Rc<Label> {
        let (label, mut labels) =
            (Rc::new(Label { kind, name: name.into(), site }), self.labels.borrow_mut());
        if let Some((known, _)) = labels.get_key_value(&label) {
            return known.clone();
        }
        // A program may give each of its regions a name of its own.
        if kind == Kind::Group || labels.len() < MOST_EVENTS {
            labels.insert(label.clone(), Figures::default());
        }
        label
    }

    fn figures(&self, group: &Label, change: impl FnOnce(&mut Figures)) {
        self.labels.borrow_mut().get_mut(group).map(change);
    }

    fn add(&self, event: Event) {
        match &mut *self.events.borrow_mut() {
            events if events.len() < MOST_EVENTS => events.push(event),
            _ => self.lost.update(|lost| lost + 1),
        }
    }

    fn add_wait(&self, Waited { call, is_for_ranks, time }: Waited) {
        let (end, time) = (now(), time.as_secs_f64());
        self.waited[usize::from(is_for_ranks)].update(|sum| sum + time);
        let whom = if is_for_ranks { "ranks" } else { "a GPU" };
        let label =
            self.label(Kind::Wait, &format!("wait for {whom} in {}", call.name), Some(call.site));
        self.add(Event { label, shard: None, during: [end - time, end], bytes: 0 });
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if self.label.kind == Kind::Group {
            self.timeline.group.take();
        }
        let (label, during) = (self.label.clone(), [self.start, now()]);
        self.timeline.add(Event { label, shard: None, during, bytes: self.bytes });
    }
}
