//! The parsed settings.

use std::{path::PathBuf, time::Duration};

use crate::{Level, OnError, Pipelining, Placement, PortRange, Rule, Transports};

/// Declares a struct and its `blank()`, which the table fills in, so that defaults need not be repeated here.
macro_rules! with_blank {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $kind:ty,)* }) => {
        $(#[$meta])*
        pub struct $name { $($(#[$doc])* pub $field: $kind,)* }

        impl $name {
            pub(crate) fn blank() -> Self {
                Self { $($field: Default::default(),)* }
            }
        }
    };
}

with_blank! {
    /// Everything that a user can set.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Settings {
        /// What decides a call's plan.
        pub tuning: Tuning,
        /// The transports that may be used.
        pub transports: Transports,
        /// How much to log.
        pub log_level: Level,
        /// How much to log about each collective.
        pub coll_trace: Level,
        /// Where the log goes, as the user wrote it.
        pub log_file: Option<String>,
        /// Whether to count served and declined calls at the end.
        pub summary: bool,
        /// Whether a thread moves calls along in the background. Unset, the way in decides.
        pub progress_thread: Option<bool>,
        /// Pretend nodes.
        pub nodes: Option<Placement>,
        /// Pretend levels within a node, outermost first: `[2, 4]` is 2 sockets of 4 cache domains, `[1]` is flat.
        pub topology: Option<Vec<u32>>,
        /// Interface names and CIDR prefixes that TCP may use; empty for any.
        pub net: Vec<String>,
        /// The TCP ports to listen on, if not just any.
        pub port_range: Option<PortRange>,
        /// The copy of UCX to load.
        pub ucx_library: Option<PathBuf>,
        /// Whether UCX gets GPU buffers also without RDMA.
        pub ucx_force_gpu: bool,
        /// How long a collective may take.
        pub timeout: Option<Duration>,
        /// How long a collective may wait before it is reported.
        pub stall_report: Option<Duration>,
        /// How long a network link may be dead.
        pub link_timeout: Duration,
        /// How long start-up without MPI may take.
        pub start_timeout: Duration,
        /// The `host:port` where ranks meet without MPI.
        pub rendezvous: Option<String>,
        /// What the C ABI does when a collective fails.
        pub on_error: OnError,
        /// The most bytes held that have arrived before their call, for each transport.
        pub unexpected_limit: usize,
        /// Whether large messages within a node are read from the sender's process. Unset, timings decide.
        pub single_copy: Option<bool>,
        /// The most pinned host memory for copies to and from each GPU.
        pub cuda_staging: usize,
        /// The GPU memory that each rank of a team takes for calls on streams, and the most for the window of a plain post.
        pub cuda_window: usize,
        /// The most GPU memory of a rank that a peer may map.
        pub cuda_mapped: usize,
        /// Whether plain posts that run beside calls on streams get a CUDA context of the library's own.
        pub cuda_private_context: bool,
        /// Where timelines are written.
        pub trace_dir: Option<PathBuf>,
    }
}

with_blank! {
    /// Everything that decides which plan a call gets. The ranks of a team must agree on it.
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    pub struct Tuning {
        /// Whether flat algorithms are enabled.
        pub basic: bool,
        /// Whether hierarchical algorithms are enabled.
        pub hier: bool,
        /// `UCC_CL_BASIC_TUNE`.
        pub basic_rules: Vec<Rule>,
        /// `UCC_CL_HIER_TUNE`.
        pub hier_rules: Vec<Rule>,
        /// `UCC_TL_SHM_TUNE`.
        pub shm_rules: Vec<Rule>,
        /// `UCC_TL_TCP_TUNE`.
        pub tcp_rules: Vec<Rule>,
        /// `UCC_TL_UCP_TUNE`.
        pub ucp_rules: Vec<Rule>,
        /// `UCC_TL_CUDA_TUNE`.
        pub cuda_rules: Vec<Rule>,
        /// `UCC_TL_NCCL_TUNE`.
        pub nccl_rules: Vec<Rule>,
        /// Pipelining of the reduce, allreduce, broadcast hierarchy.
        pub rab: Pipelining,
        /// Pipelining of the split-rail allreduce.
        pub split_rail: Pipelining,
        /// Pipelining of the hierarchical broadcast.
        pub bcast_2step: Pipelining,
        /// Pipelining of the hierarchical reduce.
        pub reduce_2step: Pipelining,
        /// Pipelining of the scatter-reduce, allgather allreduce.
        pub allreduce_sra: Pipelining,
        /// Pipelining of the scatter-reduce, gather reduce.
        pub reduce_srg: Pipelining,
        /// The k-nomial radix, at least 2, indexed by `Collective as usize`; `None` leaves the choice to the library.
        pub radix: [Option<u32>; 16],
        /// Whether reductions must give the same bits from run to run.
        pub reproducible: bool,
    }
}

impl Default for Tuning {
    // Not taken from the table, because filling the table in starts from this value.
    fn default() -> Self {
        Self { basic: true, hier: true, ..Self::blank() }
    }
}
