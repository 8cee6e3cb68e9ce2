//! What a launcher such as `mpirun` or `srun` says about this process before MPI is started.

/// The variables for the rank and the number of ranks, the most specific launcher first.
/// `SLURM_NTASKS` is not among them, because a batch script has it without `srun`.
const VARIABLES: [(&str, &str); 6] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
];
/// The same for the processes of one node.
const LOCAL: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
];
/// Launchers that give only the rank.
const RANK_ONLY: [&str; 3] = ["PMIX_RANK", "PALS_RANKID", "PMI_ID"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Launch {
    pub rank: usize,
    pub size: Option<usize>,
    /// The variable that gave it away.
    pub variable: &'static str,
}

impl Launch {
    pub fn detect() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(get: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| get(name)?.trim().parse().ok();
        let full = VARIABLES.iter().find_map(|&(rank, variable)| {
            Some(Self { rank: number(rank)?, size: Some(number(variable)?), variable })
        });
        // One task of Slurm is also how an interactive shell runs, where MPI may be unable to start.
        full.filter(|launch| launch.size != Some(1) || launch.variable != "SLURM_STEP_NUM_TASKS")
            .or_else(|| {
                let rank_only =
                    |&variable| Some(Self { rank: number(variable)?, size: None, variable });
                RANK_ONLY.iter().find_map(rank_only).filter(|_| full.is_none())
            })
    }

    /// The job has at least this many ranks.
    pub fn least_size(&self) -> usize {
        self.size.unwrap_or(0).max(self.rank + 1)
    }
}

/// A process's place among those of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub place: usize,
    pub count: usize,
}

impl Seat {
    /// Among all that the launcher has started there, whether or not they are ranks of one job.
    pub fn among_processes() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub(super) fn from_variables(get: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| get(name)?.trim().parse::<usize>().ok();
        let seat = |(place, count)| Some(Self { place: number(place)?, count: number(count)? });
        // Slurm lists the tasks of each node like this: 4(x2),3
        let of_slurm = || {
            let list = get("SLURM_STEP_TASKS_PER_NODE")?;
            let mut counts = list.split(',').flat_map(|item| {
                let (count, nodes) =
                    item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
                std::iter::repeat_n(count, nodes.parse().unwrap_or(1))
            });
            let count = counts.nth(number("SLURM_NODEID")?)?.parse().ok()?;
            Some(Self { place: number("SLURM_LOCALID")?, count })
        };
        LOCAL.into_iter().find_map(seat).or_else(of_slurm).filter(|seat| seat.place < seat.count)
    }
}

/// A name that the ranks of a node share without having talked, as long as one launcher started them.
pub(super) fn job_name() -> String {
    let namespace = std::env::var("PMIX_NAMESPACE");
    let hash = namespace.map(|name| super::call::mix_text(0, &name));
    format!("start-{:x}", hash.unwrap_or(std::os::unix::process::parent_id().into()))
}
