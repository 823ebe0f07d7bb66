//! Tells whether a name is a setting of ours, one that only UCC has, or neither.

use crate::components::{COMPONENTS, component_prefix};
use crate::table::{Setting, TABLE};

/// The process that `allhands exec` has become.
pub const EXEC_PID: &str = "ALLHANDS_EXEC_PID";

/// Hints that clients always pass, what launchers tell a rank, what only Python reads, and what environment modules export.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "UCC_ESTIMATED_NUM_EPS", "UCC_ESTIMATED_NUM_PPN", "UCC_NODE_LOCAL_ID",
    "ALLHANDS_RANK", "ALLHANDS_SIZE", "ALLHANDS_JOB", EXEC_PID, "ALLHANDS_REPLACE_GLOO",
    "UCC_DIR", "UCC_HOME", "UCC_ROOT", "UCC_VERSION",
];

/// What `ProcessGroupUCC` reads after `TORCH_UCC_`, besides its `*BLOCKING_WAIT`.
#[rustfmt::skip]
const PYTORCH: &[&str] = &[
    "USE_FUTURE", "PROFILING_ENABLE", "SHARED_COMM", "USE_ALLGATHERV", "ENABLE_HEALTH_CHECK", "ENABLE_COMMS_LOGGER",
    "COMMS_TRACE_OUTPUT_DIR",
];

/// The settings of UCC 1.8's host build that have no counterpart here.
#[rustfmt::skip]
const LACKING: &[&str] = &[
    "UCC_PROFILE_MODE", "UCC_PROFILE_FILE", "UCC_PROFILE_LOG_SIZE", "UCC_LOG_FILE_SIZE", "UCC_LOG_FILE_ROTATE",
    "UCC_LOG_BUFFER", "UCC_LOG_DATA_SIZE", "UCC_LOG_PRINT_ENABLE", "UCC_LOG_LEVEL_TRIGGER", "UCC_CHECK_ASYMMETRIC_DT",
    "UCC_LOCK_FREE_PROGRESS_Q", "UCC_TEAM_IDS_POOL_SIZE", "UCC_INTERNAL_OOB", "UCC_THROTTLE_PROGRESS",
    "UCC_NET_DEVICES", "UCC_USE_TUNING", "UCC_MIN_TEAM_SIZE",
    "UCC_CL_HIER_NODE_SBGP_TLS", "UCC_CL_HIER_NODE_LEADERS_SBGP_TLS", "UCC_CL_HIER_NET_SBGP_TLS",
    "UCC_CL_HIER_FULL_SBGP_TLS", "UCC_CL_HIER_ALLTOALLV_SPLIT_NODE_THRESH", "UCC_TL_SELF_TUNE",
    "UCC_TL_UCP_ALLGATHER_BATCHED_NUM_POSTS", "UCC_TL_UCP_ALLTOALL_PAIRWISE_NUM_POSTS",
    "UCC_TL_UCP_ALLTOALLV_PAIRWISE_NUM_POSTS", "UCC_TL_UCP_ALLTOALLV_HYBRID_NUM_SCRATCH_SENDS",
    "UCC_TL_UCP_ALLTOALLV_HYBRID_NUM_SCRATCH_RECVS", "UCC_TL_UCP_ALLTOALLV_HYBRID_PAIRWISE_NUM_POSTS",
    "UCC_TL_UCP_ALLTOALLV_HYBRID_BUFF_SIZE", "UCC_TL_UCP_ALLTOALLV_HYBRID_CHUNK_BYTE_LIMIT",
    "UCC_TL_UCP_ALLTOALL_ONESIDED_PERCENT_BW", "UCC_TL_UCP_ALLTOALL_ONESIDED_ALG",
    "UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_BUF_SIZE", "UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_PUT_WINDOW_SIZE",
    "UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_NUM_GET_BUFS", "UCC_TL_UCP_ALLREDUCE_SRA_KN_RADIX",
    "UCC_TL_UCP_BCAST_SAG_KN_RADIX", "UCC_TL_UCP_REDUCE_SRG_KN_RADIX", "UCC_TL_UCP_GATHERV_LINEAR_NUM_POSTS",
    "UCC_TL_UCP_SCATTER_KN_ENABLE_RECV_ZCOPY", "UCC_TL_UCP_SCATTERV_LINEAR_NUM_POSTS", "UCC_TL_UCP_REDUCE_AVG_PRE_OP",
    "UCC_TL_UCP_REDUCE_SCATTER_RING_BIDIRECTIONAL", "UCC_TL_UCP_REDUCE_SCATTERV_RING_BIDIRECTIONAL",
    "UCC_TL_UCP_USE_TOPO", "UCC_TL_UCP_RANKS_REORDERING", "UCC_TL_UCP_PRECONNECT", "UCC_TL_UCP_NPOLLS",
    "UCC_TL_UCP_OOB_NPOLLS", "UCC_TL_UCP_PRE_REG_MEM", "UCC_TL_UCP_SERVICE_WORKER",
    "UCC_TL_UCP_SERVICE_THROTTLING_THRESH", "UCC_TL_UCP_LOCAL_COPY_TYPE", "UCC_TL_UCP_MEMTYPE_COPY_ENABLE",
    "UCC_TL_UCP_EXPORTED_MEMORY_HANDLE",
    "UCC_MC_CPU_LOG_LEVEL", "UCC_MC_CPU_MPOOL_ELEM_SIZE", "UCC_MC_CPU_MPOOL_MAX_ELEMS", "UCC_EC_CPU_LOG_LEVEL",
];

/// Settings that UCC gives every component, and we give none.
const LACKING_IN_EVERY_COMPONENT: [&str; 3] = ["LOG_LEVEL", "USE_TUNING", "MIN_TEAM_SIZE"];

/// Components that only some builds of UCC have. Any name under them is taken to be real.
#[rustfmt::skip]
const OPTIONAL_COMPONENTS: &[&str] = &[
    "UCC_CL_DOCA_UROM_", "UCC_TL_CUDA_", "UCC_TL_NCCL_", "UCC_TL_RCCL_", "UCC_TL_SHARP_", "UCC_TL_MLX5_", "UCC_TL_SHM_",
    "UCC_MC_CUDA_", "UCC_MC_ROCM_", "UCC_EC_CUDA_", "UCC_EC_ROCM_",
];

pub(crate) enum Meaning {
    Ours(&'static Setting),
    /// Accepted in silence.
    Harmless,
    /// UCC has it and we do not.
    Lacking,
    Unknown,
}

pub(crate) fn meaning(name: &str) -> Meaning {
    if let Some(setting) = TABLE.iter().find(|setting| setting.name == name) {
        Meaning::Ours(setting)
    } else if HARMLESS.contains(&name) || name.starts_with("ALLHANDS_TEST_") {
        Meaning::Harmless
    } else if LACKING.contains(&name) || is_in_every_component(name) || is_in_optional_component(name) {
        Meaning::Lacking
    } else {
        Meaning::Unknown
    }
}

/// Whether a name looks like a setting's, as opposed to some other program's variable.
pub(crate) fn is_in_namespace(name: &str) -> bool {
    name.starts_with("UCC_") || name.starts_with("ALLHANDS_")
}

/// Whether PyTorch reads this variable itself.
///
/// Its variables have the prefix that it also passes to `ucc_lib_config_read`.
pub(crate) fn belongs_to_pytorch(variable: &str) -> bool {
    variable.strip_prefix("TORCH_UCC_").is_some_and(|name| PYTORCH.contains(&name) || name.ends_with("BLOCKING_WAIT"))
}

/// The real name most like `name`. The right name in the wrong namespace, or in none, is the best match.
pub(crate) fn nearest(name: &str) -> &'static str {
    // The cost of a comparison grows with the length, and no real name is this long.
    let name: String = name.chars().take(64).collect();
    let ours = TABLE.iter().map(|setting| setting.name);
    ours.chain(HARMLESS.iter().copied())
        .chain(LACKING.iter().copied())
        .min_by_key(|real| strsim::osa_distance(without_namespace(&name), without_namespace(real)))
        .unwrap_or_default()
}

fn without_namespace(name: &str) -> &str {
    name.strip_prefix("UCC_").or(name.strip_prefix("ALLHANDS_")).unwrap_or(name)
}

fn is_in_every_component(name: &str) -> bool {
    COMPONENTS
        .iter()
        .filter_map(|component| name.strip_prefix(&component_prefix(component)))
        .any(|rest| LACKING_IN_EVERY_COMPONENT.contains(&rest))
}

fn is_in_optional_component(name: &str) -> bool {
    OPTIONAL_COMPONENTS.iter().find(|prefix| name.starts_with(**prefix)).is_some_and(|prefix| {
        let is_misspelt = |ours: &Setting| ours.name.starts_with(prefix) && strsim::osa_distance(ours.name, name) <= 2;
        !TABLE.iter().any(is_misspelt)
    })
}
