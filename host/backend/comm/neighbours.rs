//! Shared memory through which the GPUs of a node's ranks meet, and their hosts check the meetings.
//!
//! A GPU sets a flag for each GPU of the other ranks, and waits for theirs. No host takes part. But
//! each writes down what it has queued, and compares that with the others before it trusts a result.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::state::{Cause, Need};
use super::{Call, Comm, Job, Release};
use crate::error::{Error, Result};

/// More meetings than a host can be ahead of its GPUs.
const KEPT: usize = 4096;

/// What one rank tells the others.
#[repr(C, align(128))]
struct Page {
    /// Set before its waits are released, after which its GPUs send rubbish.
    has_failed: AtomicU32,
    /// Set while it is behind a closed gate, and will queue no more meetings there.
    has_stopped: AtomicU32,
    /// The number of the latest collective before which it had queued all its meetings.
    collectives: AtomicU64,
    meetings: AtomicU64,
    signatures: [AtomicU64; KEPT],
}

#[repr(C, align(8))]
struct Flag {
    signal: AtomicU32,
    is_waived: AtomicU32,
}

/// Zeroed at first: a [`Page`] for each rank, and then two [`Flag`]s for each pair of GPU shards.
pub(crate) struct Mapping {
    pub address: u64,
    pub bytes: usize,
}

impl Mapping {
    fn of(file: &File, bytes: usize) -> std::io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let descriptor = file.as_raw_fd();
        // SAFETY: a new mapping overlaps nothing, and all its pages exist once they are allocated.
        unsafe {
            if let code @ 1.. = libc::posix_fallocate(descriptor, 0, bytes as libc::off_t) {
                return Err(std::io::Error::from_raw_os_error(code));
            }
            match libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, descriptor, 0) {
                libc::MAP_FAILED => Err(std::io::Error::last_os_error()),
                address => Ok(Self { address: address as u64, bytes }),
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this undoes the mapping.
        unsafe { libc::munmap(self.address as *mut _, self.bytes) };
    }
}

/// A rank of this node that has GPU shards.
struct Member {
    /// In the whole job.
    rank: usize,
    /// The numbers of its GPU shards among those of the node.
    seats: Range<usize>,
    /// The meetings whose signatures have been compared with its own.
    compared: Cell<u64>,
}

pub(crate) struct Neighbours {
    release: Option<Release>,
    pub memory: Rc<Mapping>,
    members: Vec<Member>,
    /// This rank's place among the members.
    own: usize,
    /// The communicator whose collectives are counted.
    group: u64,
    /// This rank's latest meetings, each at the place of its signature.
    calls: RefCell<Vec<Call>>,
}

impl Comm {
    /// Joins the other ranks of this node that have GPU shards, if this one has some and there are
    /// any. `gpus` is their number for each rank. A collective call.
    pub fn neighbours(&self, call: Call, gpus: &[usize]) -> Result<Option<Rc<Neighbours>>> {
        let ranks = (0..self.size()).filter(|&rank| gpus[rank] > 0 && self.same_node(rank));
        let ranks = Vec::from_iter(ranks);
        let own = ranks.iter().position(|&rank| rank == self.rank()).filter(|_| ranks.len() > 1);
        let refuse = |cause| Error::Device(format!("cannot share memory in /dev/shm: {cause}"));
        let create = || tempfile::Builder::new().prefix("kernweave").tempfile_in("/dev/shm");
        let file = (own == Some(0)).then(create).transpose().map_err(refuse);
        let file = self.agree(call, file)?;
        let paths = self.all_gather(call, &file.as_ref().map(|file| PathBuf::from(file.path())))?;

        let mut seats = 0;
        let members = Vec::from_iter(ranks.iter().map(|&rank| {
            seats += gpus[rank];
            let seats = seats - gpus[rank]..seats;
            Member { rank: self.group.members[rank], seats, compared: Cell::new(0) }
        }));
        let bytes = members.len() * size_of::<Page>() + 2 * seats * seats * size_of::<Flag>();
        let map = |_| {
            let path = paths[ranks[0]].as_ref().expect("the first has made the file");
            Mapping::of(&File::options().read(true).write(true).open(path)?, bytes)
        };
        let memory = self.agree(call, own.map(map).transpose().map_err(refuse))?;
        let Some((own, memory)) = own.zip(memory) else { return Ok(None) };
        let mut this = Neighbours {
            release: None,
            memory: Rc::new(memory),
            members,
            own,
            group: self.group.id,
            calls: RefCell::new(vec![call; KEPT]),
        };
        let waivers = this.others().flat_map(|other| this.flags(other, own));
        let words = [&this.page(own).has_failed].into_iter().chain(waivers.map(|f| &f.is_waived));
        let words = words.map(|word| word.as_ptr() as u64).collect();
        // SAFETY: the release is dropped before the memory.
        this.release = Some(unsafe { self.release_at_the_end(words) });
        let this = Rc::new(this);
        self.job.neighbours.replace(Rc::downgrade(&this));
        Ok(Some(this))
    }
}

impl Neighbours {
    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&member| member != self.own)
    }

    fn page(&self, member: usize) -> &Page {
        // SAFETY: the memory starts with a page for each member.
        unsafe { &*(self.memory.address as *const Page).add(member) }
    }

    fn flag(&self, from: usize, to: usize, turn: usize) -> &Flag {
        let seats = self.members.last().map_or(0, |last| last.seats.end);
        let first = self.memory.address as usize + self.members.len() * size_of::<Page>();
        // SAFETY: two flags for each pair of seats follow the pages.
        unsafe { &*(first as *const Flag).add((to * seats + from) * 2 + turn) }
    }

    /// All that one member sets for another.
    fn flags(&self, from: usize, to: usize) -> impl Iterator<Item = &Flag> {
        let pairs = self.members[from].seats.clone().flat_map(move |from| {
            self.members[to].seats.clone().flat_map(move |to| [(from, to, 0), (from, to, 1)])
        });
        pairs.map(|(from, to, turn)| self.flag(from, to, turn))
    }

    /// The flags that this rank's nth GPU shard sets at a meeting, and those that it waits for.
    pub fn flags_of(&self, gpu: usize, turn: usize) -> [Vec<u64>; 2] {
        let own = self.members[self.own].seats.start + gpu;
        let seats = || self.others().flat_map(|other| self.members[other].seats.clone());
        let address = |from, to| std::ptr::from_ref(self.flag(from, to, turn)) as u64;
        [seats().map(|to| address(own, to)).collect(), seats().map(|of| address(of, own)).collect()]
    }

    /// Writes down a meeting, before it is started.
    pub fn note_meeting(&self, call: Call, signature: u64) {
        let page = self.page(self.own);
        let number = page.meetings.load(SeqCst);
        self.calls.borrow_mut()[number as usize % KEPT] = call;
        page.signatures[number as usize % KEPT].store(signature, SeqCst);
        page.meetings.store(number + 1, SeqCst);
    }

    pub(super) fn note_collective(&self, group: u64, count: u64) {
        if group == self.group {
            self.page(self.own).collectives.store(count, SeqCst);
        }
    }

    /// Reports a meeting that another rank has not queued as this one has. Returns whether the
    /// others' GPUs can be trusted; if not, a verdict is on its way.
    pub(super) fn check(&self, job: &Job) -> Result<bool> {
        let own = self.page(self.own);
        let meetings = own.meetings.load(SeqCst);
        for other in self.others() {
            let (member, page) = (&self.members[other], self.page(other));
            // It cannot leave a collective before this rank enters it, so read this first.
            let is_held = page.collectives.load(SeqCst) > own.collectives.load(SeqCst);
            let is_held = is_held && page.has_stopped.load(SeqCst) == 0;
            let common = page.meetings.load(SeqCst).min(meetings);
            let of =
                |page: &Page, number: u64| page.signatures[number as usize % KEPT].load(SeqCst);
            let mut new = member.compared.replace(common)..common;
            let unlike = new.find(|&number| of(own, number) != of(page, number));
            if let Some(number) = unlike.or((is_held && common < meetings).then_some(common)) {
                job.watch.check()?;
                let call = self.calls.borrow()[number as usize % KEPT];
                let need = (Need::Messages { peers: vec![member.rank] }, String::new());
                return Err(job.raise(Cause::Disagreement, &call, need));
            }
        }
        Ok((0..self.members.len()).all(|member| self.page(member).has_failed.load(SeqCst) == 0))
    }

    /// The ranks whose GPUs have not come to a meeting that those of this rank have come to.
    pub(super) fn awaited(&self) -> Vec<usize> {
        let is_set = |flag: &Flag| flag.signal.load(SeqCst) != 0;
        let is_behind = |&other: &usize| {
            self.flags(self.own, other).any(is_set) && !self.flags(other, self.own).any(is_set)
        };
        self.others().filter(is_behind).map(|other| self.members[other].rank).collect()
    }

    /// Behind a closed gate, lets the others pass the meetings that this rank has not queued.
    pub fn excuse(&self) {
        self.page(self.own).has_stopped.store(1, SeqCst);
        let flags = self.others().flat_map(|other| self.flags(self.own, other));
        flags.for_each(|flag| flag.is_waived.store(1, SeqCst));
    }

    /// Starts afresh, while the GPUs of all ranks are idle and their hosts are between two meetings.
    pub fn reset(&self) {
        let page = self.page(self.own);
        for flag in self.others().flat_map(|other| self.flags(other, self.own)) {
            flag.signal.store(0, SeqCst);
            flag.is_waived.store(0, SeqCst);
        }
        page.meetings.store(0, SeqCst);
        page.has_stopped.store(0, SeqCst);
        self.members.iter().for_each(|member| member.compared.set(0));
        if page.has_failed.load(SeqCst) != 0 {
            self.release();
        }
    }

    pub fn release(&self) {
        self.release.iter().for_each(Release::now);
    }
}
