//! The shards of a job, and this rank's devices for its own.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::arena::Arena;
use super::ledger::{Ledger, Pool};
use super::meetings::Meetings;
use super::{Transport, binding};
use crate::backend::comm::{Call, Comm, leave_before_the_driver};
use crate::backend::device::{Cpu, Device, Gpu, Identity, Mark, Queue, open_gpus};
use crate::error::{Result, Site};

/// What the user may choose about the devices.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    /// A GPU's number, or `None` for the CPU, for each shard of this rank.
    pub devices: Option<Vec<Option<usize>>>,
    pub threads: Option<usize>,
    pub memory: Option<u64>,
    pub transport: Transport,
}

pub(crate) struct Shard {
    pub rank: usize,
    pub identity: Identity,
}

impl Shard {
    pub fn is_gpu(&self) -> bool {
        self.identity.name != "cpu"
    }
}

pub(crate) struct Machine {
    /// All shards of the job, rank by rank.
    pub shards: Vec<Shard>,
    /// The numbers of this rank's shards.
    pub local: Range<usize>,
    /// One for each of this rank's shards.
    pub devices: Vec<Rc<dyn Device>>,
    pub cpu: Rc<Cpu>,
    pub ledger: Rc<Ledger>,
    pub transport: Transport,
    pub(super) arena: Rc<Arena>,
    pub meetings: Meetings,
    /// About how many launches each shard has been given since the latest mark.
    pub unmarked: Cell<usize>,
    pub comm: Comm,
}

impl Machine {
    pub fn open(comm: Comm, choice: &Choice, site: Site) -> Result<Self> {
        let call = Call::new("opening the devices", site);
        let wanted = binding::devices(&comm, call, choice.devices.as_deref())?;
        let opened = {
            let _watched = comm.enter_call(call);
            open_devices(&wanted, choice.threads.unwrap_or(comm.threads()))
        };
        let (cpu, devices) = comm.agree(call, opened)?;
        let mut mine: Vec<_> = devices.iter().map(|device| device.identity().clone()).collect();
        for identity in &mut mine {
            identity.free_bytes = identity.free_bytes.min(choice.memory.unwrap_or(u64::MAX));
        }
        let names = mine.iter().map(|identity| &*identity.name).collect::<Vec<_>>().join(",");
        let models = mine.iter().map(|identity| &*identity.model).collect::<Vec<_>>().join("; ");
        comm.describe(call, &names, &format!("{models}; transport {}", choice.transport))?;

        let all = comm.all_gather(call, &(mine, choice.transport))?;
        let asked = all[0].1;
        let of_rank = |(rank, (identities, _)): (usize, (Vec<Identity>, _))| {
            identities.into_iter().map(move |identity| Shard { rank, identity })
        };
        let shards: Vec<_> = all.into_iter().enumerate().flat_map(of_rank).collect();
        let first = shards.partition_point(|shard| shard.rank < comm.rank());
        let transport = asked.for_job(&comm, &shards);
        let (mut ledger, room) = (ledger(&comm, &shards), cpu.identity().free_bytes);
        ledger.idle_cpu = (comm.size() == 1).then(|| room.min(choice.memory.unwrap_or(room)));
        let mut machine = Self {
            local: first..first + devices.len(),
            ledger: Rc::new(ledger),
            arena: Rc::default(),
            meetings: Meetings::default(),
            unmarked: Cell::new(0),
            shards,
            devices,
            cpu,
            transport,
            comm,
        };
        machine.open_ipc(call)?;
        machine.log_ways();
        Ok(machine)
    }

    /// The place of a shard among those of this rank, if it is one of them.
    pub fn local_of(&self, shard: usize) -> Option<usize> {
        self.local.contains(&shard).then(|| shard - self.local.start)
    }

    /// This rank's GPUs by their place among its shards.
    pub fn gpus(&self) -> impl Iterator<Item = (usize, &dyn Gpu)> {
        self.devices.iter().enumerate().filter_map(|(local, device)| Some((local, device.gpu()?)))
    }

    pub fn queue(&self) -> Option<&dyn Queue> {
        self.gpus().next().map(|(_, gpu)| gpu.queue())
    }

    /// This rank's shards by their number in the job.
    pub fn own(&self) -> impl Iterator<Item = (usize, &Rc<dyn Device>)> {
        self.local.clone().zip(&self.devices)
    }

    /// Starts the queued work of the GPUs, and marks its end.
    pub fn mark(&self) -> Result<Mark> {
        self.begin_batch();
        self.queue().map_or(Ok(Mark::default()), Queue::mark)
    }

    /// Notes that all shards of this rank end their work so far before any goes on. Unless other
    /// ranks keep count too, the turns can then start afresh, which makes graphs recur.
    pub fn begin_batch(&self) {
        self.unmarked.set(0);
        if !self.uses_ipc() {
            self.meetings.turn.set(0);
        }
    }

    /// Waits under the deadline.
    pub fn wait(&self, call: Call, mark: Mark) -> Result<()> {
        let Some(queue) = self.queue() else { return Ok(()) };
        self.comm.poll(call, &|| queue.unfinished(), &mut || queue.reached(mark))
    }

    /// Waits until this rank's devices are idle.
    pub fn drain(&self, call: Call) -> Result<()> {
        self.wait(call, self.mark()?)
    }
}

/// Nothing could release a GPU that still waited for another rank afterwards.
impl Drop for Machine {
    fn drop(&mut self) {
        if self.neighbours().is_some() && !std::thread::panicking() && !self.comm.is_broken() {
            // The shutdown, which follows, reports a failure.
            let _ = self.drain(Call::new("closing the devices", std::panic::Location::caller()));
        }
    }
}

type Opened = (Rc<Cpu>, Vec<Rc<dyn Device>>);

fn open_devices(wanted: &[Option<usize>], threads: usize) -> Result<Opened> {
    let cpu = Rc::new(Cpu::new(threads)?);
    let mut gpus = open_gpus(&Vec::from_iter(wanted.iter().flatten().copied()))?.into_iter();
    if gpus.len() > 0 {
        leave_before_the_driver();
    }
    let device = |wanted: &Option<usize>| wanted.and_then(|_| gpus.next()).unwrap_or(cpu.clone());
    let devices = wanted.iter().map(device).collect();
    Ok((cpu, devices))
}

fn ledger(comm: &Comm, shards: &[Shard]) -> Ledger {
    let several_hosts = (0..comm.size()).any(|rank| comm.host_of(rank) != comm.host_of(0));
    let (mut pools, mut known) = (Vec::<Pool>::new(), BTreeMap::new());
    let pool_of = shards.iter().map(|shard| {
        let (host, Identity { name, hardware, free_bytes, .. }) =
            (comm.host_of(shard.rank), &shard.identity);
        let pool = *known.entry((host, hardware)).or_insert_with(|| {
            let label = if several_hosts { format!("{name} on {host}") } else { name.clone() };
            pools.push(Pool {
                label,
                gpu: shard.is_gpu().then(|| name.clone()),
                capacity: u64::MAX,
            });
            pools.len() - 1
        });
        pools[pool].capacity = pools[pool].capacity.min(*free_bytes);
        pool
    });
    let pool_of = pool_of.collect();
    Ledger::new(pools, pool_of)
}
