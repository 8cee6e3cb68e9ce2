//! The shards of a job, and this rank's devices for its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::Transport;
use super::cells::Arena;
use super::ledger::{Ledger, Pool};
use crate::backend::comm::{Call, Comm};
use crate::backend::device::{Buffer, Cpu, Device, Identity, Mark, gpu_count, open_gpu};
use crate::error::{Error, Result, Site};

/// What the user may choose about the devices.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    /// A GPU's number, or `None` for the CPU, for each shard of this rank.
    pub devices: Option<Vec<Option<usize>>>,
    pub threads: Option<usize>,
    pub memory: Option<u64>,
    pub transport: Transport,
    /// Keeps scalars on the host even with one GPU alone.
    pub hosted: bool,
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
    /// The memory for scalars, if the job is one GPU alone. Otherwise the host keeps them, since it
    /// has to merge the shards' reductions anyway.
    pub(super) arena: Option<Rc<Arena>>,
    /// Memory that other ranks may have mapped until they next meet this one.
    pub(super) retired: Rc<RefCell<Vec<Buffer>>>,
    pub comm: Comm,
}

impl Machine {
    pub fn open(comm: Comm, choice: &Choice, site: Site) -> Result<Self> {
        let call = Call::new("opening the devices", site);
        let opened = {
            let _watched = comm.enter_call(call);
            open_devices(&comm, choice)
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
        let transport = all[0].1;
        let of_rank = |(rank, (identities, _)): (usize, (Vec<Identity>, _))| {
            identities.into_iter().map(move |identity| Shard { rank, identity })
        };
        let shards: Vec<_> = all.into_iter().enumerate().flat_map(of_rank).collect();
        let first = shards.partition_point(|shard| shard.rank < comm.rank());
        let resident = shards.len() == 1 && shards[0].is_gpu() && !choice.hosted;
        comm.agree(call, transport.check(&comm))?;
        let (mut ledger, room) = (ledger(&comm, &shards), cpu.identity().free_bytes);
        ledger.idle_cpu = (comm.size() == 1).then(|| room.min(choice.memory.unwrap_or(room)));
        Ok(Self {
            local: first..first + devices.len(),
            ledger: Rc::new(ledger),
            arena: resident.then(|| Rc::new(Arena::new(devices[0].clone()))),
            retired: Rc::default(),
            shards,
            devices,
            cpu,
            transport,
            comm,
        })
    }

    /// Whether scalars and the loops' gate are on the GPU.
    pub fn is_resident(&self) -> bool {
        self.arena.is_some()
    }

    /// This rank's shards by their number in the job.
    pub fn own(&self) -> impl Iterator<Item = (usize, &Rc<dyn Device>)> {
        self.local.clone().zip(&self.devices)
    }

    /// Starts the queued work of all devices, and marks its end on each.
    pub fn mark(&self) -> Result<Vec<Mark>> {
        self.devices.iter().map(|device| device.mark()).collect()
    }

    /// Waits under the deadline for a mark of this rank's `local`th shard.
    pub fn wait(&self, call: Call, local: usize, mark: Mark) -> Result<()> {
        let device = &self.devices[local];
        let Some(gpu) = device.gpu() else { return Ok(()) };
        let what = || format!("{} on {}", gpu.unfinished(), device.identity().name);
        self.comm.poll(call, &what, &mut || device.reached(mark))
    }

    pub fn wait_for_all(&self, call: Call, marks: &[Mark]) -> Result<()> {
        marks.iter().enumerate().try_for_each(|(local, &mark)| self.wait(call, local, mark))
    }

    /// Waits until this rank's devices are idle.
    pub fn drain(&self, call: Call) -> Result<()> {
        self.wait_for_all(call, &self.mark()?)
    }
}

type Opened = (Rc<Cpu>, Vec<Rc<dyn Device>>);

fn open_devices(comm: &Comm, choice: &Choice) -> Result<Opened> {
    let (place, ranks) = (comm.node_rank(), comm.node_size());
    let cpu = Rc::new(Cpu::new(choice.threads.unwrap_or_else(|| share_of_cores(ranks)))?);
    let wanted = choice.devices.clone().unwrap_or_else(|| bind(gpu_count(), place, ranks));
    let open = |device: Option<usize>| -> Result<Rc<dyn Device>> {
        device.map_or_else(|| Ok(Rc::new(cpu.another()) as _), open_gpu)
    };
    let devices = wanted.into_iter().map(open).collect::<Result<_, Error>>()?;
    Ok((cpu, devices))
}

/// The devices of the rank at `place` among `ranks` on a node where it sees `gpus`.
fn bind(gpus: usize, place: usize, ranks: usize) -> Vec<Option<usize>> {
    match gpus {
        0 => vec![None],
        _ if gpus < ranks => vec![Some(place * gpus / ranks)],
        _ => (place * (gpus / ranks)..(place + 1) * (gpus / ranks)).map(Some).collect(),
    }
}

/// A launcher may have bound this rank to some cores, which other ranks may or may not share.
fn share_of_cores(ranks: usize) -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: `sysconf` only reads.
    let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
    allowed.min(online / ranks).max(1)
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

#[cfg(test)]
mod tests {
    use super::bind;

    #[test]
    fn ranks_take_gpus_by_their_place_on_the_node() {
        assert_eq!(bind(0, 1, 2), [None]);
        assert_eq!(bind(4, 0, 1), [0, 1, 2, 3].map(Some));
        assert_eq!(bind(4, 1, 2), [Some(2), Some(3)]);
        assert_eq!([0, 1, 2, 3].map(|place| bind(2, place, 4)[0]), [0, 0, 1, 1].map(Some));
        // A scheduler that shows each rank its own GPU alone.
        assert_eq!(bind(1, 3, 4), [Some(0)]);
    }
}
