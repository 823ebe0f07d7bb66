//! The variables in which launchers describe a job.

/// The variables of one launcher.
pub(super) struct Convention {
    /// The launcher is there if all of these are set.
    pub markers: &'static [&'static str],
    pub rank: &'static str,
    pub size: Size,
    pub hosts: Hosts,
    /// Together they name the job, so each must be equal on all ranks.
    pub job: &'static [&'static str],
}

impl Convention {
    /// Whether a variable tells the size, so that `ALLHANDS_SIZE` alone has nothing to add.
    pub fn has_own_size(&self) -> bool {
        matches!(self.size, Size::Variable(_))
    }
}

/// Where the number of ranks comes from.
#[derive(Clone, Copy)]
pub(super) enum Size {
    Variable(&'static str),
    /// Hydra tells it to a rank that connects to `PMI_PORT`.
    HydraPort,
    /// The user must give it in `ALLHANDS_SIZE`.
    Unknown,
}

/// What shows that a job spans hosts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hosts {
    /// The number of ranks on this host.
    LocalSize(&'static str),
    /// The number of hosts.
    Count(&'static str),
    /// `LOCAL_WORLD_SIZE`, or else a `MASTER_ADDR` that is not loopback.
    Torch,
    Unknown,
}

/// The first of these that is there started the process. The innermost comes first: torchrun may run under mpirun.
pub(super) const INNER: &[Convention] = &[
    Convention {
        markers: &["ALLHANDS_RANK"],
        rank: "ALLHANDS_RANK",
        size: Size::Variable("ALLHANDS_SIZE"),
        hosts: Hosts::Unknown,
        job: &[],
    },
    // Each node counts torchrun's restarts by itself, so that count cannot be in the name.
    Convention {
        markers: &["TORCHELASTIC_RUN_ID"],
        rank: "RANK",
        size: Size::Variable("WORLD_SIZE"),
        hosts: Hosts::Torch,
        job: &["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"],
    },
    Convention {
        markers: &["OMPI_COMM_WORLD_RANK"],
        rank: "OMPI_COMM_WORLD_RANK",
        size: Size::Variable("OMPI_COMM_WORLD_SIZE"),
        hosts: Hosts::LocalSize("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    },
    // This form comes before the next, since a `PMI_RANK` beside it is left over from `srun`.
    Convention {
        markers: &["MPI_LOCALNRANKS", "PMI_ID", "PMI_PORT"],
        rank: "PMI_ID",
        size: Size::HydraPort,
        hosts: Hosts::LocalSize("MPI_LOCALNRANKS"),
        job: &["I_MPI_HYDRA_UUID"],
    },
    Convention {
        markers: &["MPI_LOCALNRANKS"],
        rank: "PMI_RANK",
        size: Size::Variable("PMI_SIZE"),
        hosts: Hosts::LocalSize("MPI_LOCALNRANKS"),
        job: &["I_MPI_HYDRA_UUID"],
    },
    Convention {
        markers: &["PRTE_LAUNCHED", "PMIX_RANK"],
        rank: "PMIX_RANK",
        size: Size::Unknown,
        hosts: Hosts::Unknown,
        job: &["PMIX_NAMESPACE"],
    },
];

/// These repeat each other's job, or start ranks inside each other's tasks. So the one that tells of the most ranks
/// counts, and among equals the first.
pub(super) const OUTER: &[Convention] = &[
    Convention {
        markers: &["SLURM_STEP_NUM_TASKS"],
        rank: "SLURM_PROCID",
        size: Size::Variable("SLURM_STEP_NUM_TASKS"),
        hosts: Hosts::LocalSize("SLURM_STEP_TASKS_PER_NODE"),
        job: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Convention {
        markers: &["FLUX_TASK_RANK"],
        rank: "FLUX_TASK_RANK",
        size: Size::Variable("FLUX_JOB_SIZE"),
        hosts: Hosts::Count("FLUX_JOB_NNODES"),
        job: &["FLUX_JOB_ID"],
    },
    Convention {
        markers: &["JSM_NAMESPACE_RANK"],
        rank: "JSM_NAMESPACE_RANK",
        size: Size::Variable("JSM_NAMESPACE_SIZE"),
        hosts: Hosts::LocalSize("JSM_NAMESPACE_LOCAL_SIZE"),
        job: &["LSB_JOBID", "PMIX_NAMESPACE"],
    },
    Convention {
        markers: &["MV2_COMM_WORLD_RANK"],
        rank: "MV2_COMM_WORLD_RANK",
        size: Size::Variable("MV2_COMM_WORLD_SIZE"),
        hosts: Hosts::LocalSize("MV2_COMM_WORLD_LOCAL_SIZE"),
        job: &["MPIRUN_ID"],
    },
    Convention {
        markers: &["RANK", "WORLD_SIZE"],
        rank: "RANK",
        size: Size::Variable("WORLD_SIZE"),
        hosts: Hosts::Torch,
        job: &["MASTER_ADDR", "MASTER_PORT"],
    },
    Convention {
        markers: &["PMI_RANK", "PMI_SIZE"],
        rank: "PMI_RANK",
        size: Size::Variable("PMI_SIZE"),
        hosts: Hosts::LocalSize("PMI_LOCAL_SIZE"),
        job: &["PMI_JOBID", "PALS_APID"],
    },
    // The rest tell too little to join by. They are here so that their ranks fail, instead of each running alone.
    Convention {
        markers: &["LOCAL_RANK", "WORLD_SIZE"],
        rank: "RANK",
        size: Size::Variable("WORLD_SIZE"),
        hosts: Hosts::Unknown,
        job: &[],
    },
    rank_only(&["PALS_RANKID"], &["PALS_APID"]),
    rank_only(&["PMIX_RANK"], &["PMIX_NAMESPACE"]),
    rank_only(&["PMI_RANK"], &["PMI_JOBID"]),
    rank_only(&["PMI_ID"], &[]),
    rank_only(&["ALPS_APP_PE"], &[]),
];

/// The ranks that `srun` and its MPI plugins give to a task.
pub(super) const SRUN_RANKS: [&str; 4] = ["SLURM_PROCID", "PMI_RANK", "PMIX_RANK", "PALS_RANKID"];

const fn rank_only(rank: &'static [&'static str; 1], job: &'static [&'static str]) -> Convention {
    Convention { markers: rank, rank: rank[0], size: Size::Unknown, hosts: Hosts::Unknown, job }
}
