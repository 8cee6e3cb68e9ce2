//! How values get from one shard to another.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::backend::comm::Comm;
use crate::error::{Error, Result};

/// How messages travel between GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Transport {
    /// The best that each pair has: stores into each other's memory within a process, CUDA IPC within a node,
    /// CUDA-aware MPI if the MPI says that it is, and staging otherwise.
    #[default]
    Auto,
    /// CUDA IPC within a node, with an error if that fails.
    Ipc,
    /// CUDA-aware MPI between all ranks.
    CudaAware,
    /// Pinned host memory for everything, also within a process.
    Staging,
}

impl Transport {
    pub(crate) const ALL: [Self; 4] = [Self::Auto, Self::Ipc, Self::CudaAware, Self::Staging];

    pub(super) fn check(self, comm: &Comm) -> Result<()> {
        if self == Self::CudaAware && !comm.is_cuda_aware() {
            let cause = "the transport cuda-aware was asked for, but this MPI is not CUDA-aware";
            return Err(Error::Input(cause.into()));
        }
        Ok(())
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["auto", "ipc", "cuda-aware", "staging"][*self as usize])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// The sender's kernel writes the memory of a shard in its own process.
    Direct,
    /// The same in another process of the node.
    Ipc,
    /// The host passes it on from host memory to host memory, by MPI or by a plain copy.
    Host,
    /// The host has MPI pass it on from one GPU's memory to another's.
    Aware,
}

impl Way {
    pub fn is_relayed(self) -> bool {
        matches!(self, Self::Host | Self::Aware)
    }

    pub fn name(self, joins_gpus: bool) -> &'static str {
        match self {
            Self::Direct if joins_gpus => "device or peer copy",
            Self::Direct | Self::Host => "host memory",
            Self::Aware => "CUDA-aware MPI",
            Self::Ipc => "CUDA IPC",
        }
    }
}

impl Machine {
    /// That between two shards of the job, of which at least one is on this rank. It is the same in
    /// both directions.
    pub fn way(&self, from: usize, to: usize) -> Way {
        let [sender, receiver] = [from, to].map(|shard| &self.shards[shard]);
        let joins_gpus = sender.is_gpu() && receiver.is_gpu();
        if from == to {
            return Way::Direct;
        } else if sender.rank != receiver.rank {
            let peer = if self.local.contains(&from) { receiver.rank } else { sender.rank };
            return if joins_gpus { self.way_between_gpus(&self.comm, peer) } else { Way::Host };
        }
        let reaches = |from: usize, to: usize| {
            let gpu = self.devices[from - self.local.start].gpu();
            gpu.is_some_and(|gpu| gpu.reaches(&self.shards[to].identity.name))
        };
        let is_reached = sender.identity.hardware == receiver.identity.hardware
            || reaches(from, to) && reaches(to, from);
        let is_staged = joins_gpus && self.transport == Transport::Staging;
        if is_reached && !is_staged { Way::Direct } else { Way::Host }
    }

    /// That between a GPU of this rank and one of another rank of `comm`.
    pub fn way_between_gpus(&self, comm: &Comm, peer: usize) -> Way {
        match self.transport {
            Transport::Staging => Way::Host,
            _ if self.uses_ipc() && comm.same_node(peer) => Way::Ipc,
            _ if comm.is_cuda_aware() => Way::Aware,
            _ => Way::Host,
        }
    }
}
