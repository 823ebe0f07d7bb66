//! The one table of settings. A new setting takes a row here and a field in `settings.rs`.

use allhands_schedule::Collective;

use crate::values::keywords::{boolean, boolean_or_auto};
use crate::values::numbers::{deadline, parse_size, seconds};
use crate::values::transports::{self, Layer};
use crate::values::{network, optional, placement, radix, rule};
use crate::{Invalid, Settings};

/// Parses a value into its field.
type Apply = fn(&mut Settings, &str) -> Result<(), Invalid>;

pub(crate) struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    pub apply: Apply,
    /// A short name that sets this setting too.
    pub inherits: Option<&'static str>,
    /// The parts of a valid value that mean something only to UCC.
    pub ignored_parts: fn(&str) -> Vec<&str>,
    /// The parts of a valid value that are probably mistakes.
    pub doubtful_parts: fn(&str) -> Vec<Invalid>,
}

const fn row(name: &'static str, default: &'static str, help: &'static str, apply: Apply) -> Setting {
    Setting {
        name,
        default,
        help,
        apply,
        inherits: None,
        ignored_parts: |_| Vec::new(),
        doubtful_parts: |_| Vec::new(),
    }
}

impl Setting {
    const fn inheriting(self, short_name: &'static str) -> Self {
        Self { inherits: Some(short_name), ..self }
    }

    const fn ignoring(self, ignored_parts: fn(&str) -> Vec<&str>) -> Self {
        Self { ignored_parts, ..self }
    }

    const fn listing_transports(self) -> Self {
        Self { ignored_parts: transports::lacking, doubtful_parts: transports::unknown, ..self }
    }
}

/// An [`Apply`] that stores what a parser returns in a field.
macro_rules! store {
    ($($field:ident).+ = $parse:expr) => {
        |settings, text| $parse(text).map(|value| settings.$($field).+ = value)
    };
}

macro_rules! tune {
    ($name:literal, $field:ident, $what:literal) => {
        row($name, "", concat!("Tuning rules for ", $what, "."), store!(tuning.$field = rule::list))
            .inheriting("UCC_TUNE")
    };
}

macro_rules! pipeline {
    ($name:literal, $field:ident, $what:literal) => {
        row($name, "auto", concat!("Pipelining of ", $what, "."), store!(tuning.$field = str::parse))
    };
}

macro_rules! radix {
    ($name:literal, $collective:ident) => {
        row($name, "auto", "Radix of this collective's k-nomial algorithm: at least 2, or `auto`.", |settings, text| {
            radix::one(text).map(|radix| settings.tuning.radix[Collective::$collective as usize] = radix)
        })
        .ignoring(radix::ranges)
    };
}

fn enable_layers(settings: &mut Settings, text: &str) -> Result<(), Invalid> {
    let layers = transports::enabled_layers(text)?;
    settings.tuning.basic = layers.basic;
    settings.tuning.hier = layers.hier;
    Ok(())
}

fn allow_transports(settings: &mut Settings, text: &str) -> Result<(), Invalid> {
    settings.transports.set_overall(text);
    Ok(())
}

fn narrow_transports(settings: &mut Settings, layer: Layer, text: &str) -> Result<(), Invalid> {
    let is_enabled = match layer {
        Layer::Basic => settings.tuning.basic,
        Layer::Hier => settings.tuning.hier,
    };
    settings.transports.set_layer(layer, is_enabled, text);
    Ok(())
}

pub(crate) const CONFIG_FILE: &str = "UCC_CONFIG_FILE";
pub(crate) const PORT_RANGE: &str = "ALLHANDS_PORT_RANGE";

/// Rows are applied from top to bottom, so a row may rely on those above it.
#[rustfmt::skip]
pub(crate) static TABLE: &[Setting] = &[
    row(CONFIG_FILE, "auto",
        "The configuration file: a path, empty for none, or `auto` for `~/ucc.conf` if it exists. Environment only.",
        |_, _| Ok(())),
    row("UCC_CLS", "basic,hier", "The layers to use: `basic` (flat algorithms), `hier` (hierarchical ones) or `all`.",
        enable_layers).ignoring(transports::lacking),
    row("UCC_TLS", "all",
        "The transports to use: `all`, a list of `self`, `shm`, `tcp`, `ucp`, `mpi`, `cuda` and `nccl`, or `^list` to exclude.",
        allow_transports).listing_transports(),
    row("UCC_CL_BASIC_TLS", "all", "Narrows `UCC_TLS`, for the `hier` layer too unless that has a list of its own.",
        |settings, text| narrow_transports(settings, Layer::Basic, text))
        .inheriting("UCC_TLS").listing_transports(),
    row("UCC_CL_HIER_TLS", "all", "Narrows `UCC_TLS`. A transport is used if either enabled layer allows it.",
        |settings, text| narrow_transports(settings, Layer::Hier, text))
        .inheriting("UCC_TLS").listing_transports(),
    row("UCC_LOG_LEVEL", "warn", "How much to log: `fatal`, `error`, `warn`, `diag`, `info`, `debug` or `trace`.",
        store!(log_level = str::parse)),
    row("UCC_COLL_TRACE", "warn", "The log level for collectives: from `info` on, calls are logged.",
        store!(coll_trace = str::parse)),
    row("UCC_LOG_FILE", "", "A file for the log.", store!(log_file = optional)),

    row("UCC_TUNE", "", "Tuning rules for every component that has none of its own.",
        |_, text| rule::list(text).map(drop)),
    tune!("UCC_CL_BASIC_TUNE", basic_rules, "flat algorithms"),
    tune!("UCC_CL_HIER_TUNE", hier_rules, "hierarchical algorithms"),
    tune!("UCC_TL_SHM_TUNE", shm_rules, "shared memory"),
    tune!("UCC_TL_TCP_TUNE", tcp_rules, "TCP"),
    tune!("UCC_TL_UCP_TUNE", ucp_rules, "point-to-point algorithms"),
    tune!("UCC_TL_CUDA_TUNE", cuda_rules, "CUDA"),
    tune!("UCC_TL_NCCL_TUNE", nccl_rules, "NCCL"),

    pipeline!("UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE", rab, "the `rab` allreduce"),
    pipeline!("UCC_CL_HIER_ALLREDUCE_SPLIT_RAIL_PIPELINE", split_rail, "the `split_rail` allreduce"),
    pipeline!("UCC_CL_HIER_BCAST_2STEP_PIPELINE", bcast_2step, "the `2step` broadcast"),
    pipeline!("UCC_CL_HIER_REDUCE_2STEP_PIPELINE", reduce_2step, "the `2step` reduce"),
    pipeline!("UCC_TL_UCP_ALLREDUCE_SRA_KN_PIPELINE", allreduce_sra, "the `sra_knomial` allreduce"),
    pipeline!("UCC_TL_UCP_REDUCE_SRG_KN_PIPELINE", reduce_srg, "the `srg` reduce"),

    radix!("UCC_TL_UCP_ALLGATHER_KN_RADIX", Allgather),
    radix!("UCC_TL_UCP_ALLREDUCE_KN_RADIX", Allreduce),
    radix!("UCC_TL_UCP_BARRIER_KN_RADIX", Barrier),
    radix!("UCC_TL_UCP_BCAST_KN_RADIX", Bcast),
    radix!("UCC_TL_UCP_FANIN_KN_RADIX", Fanin),
    radix!("UCC_TL_UCP_FANOUT_KN_RADIX", Fanout),
    radix!("UCC_TL_UCP_GATHER_KN_RADIX", Gather),
    radix!("UCC_TL_UCP_REDUCE_KN_RADIX", Reduce),
    radix!("UCC_TL_UCP_REDUCE_SCATTER_KN_RADIX", ReduceScatter),
    radix!("UCC_TL_UCP_SCATTER_KN_RADIX", Scatter),
    row("UCC_TL_UCP_KN_RADIX", "0", "If not 0, the radix of every k-nomial algorithm, whatever its own setting says.",
        |settings, text| radix::override_all(&mut settings.tuning.radix, text)),

    row("ALLHANDS_REPRODUCIBLE", "n", "Use only reductions that give the same bits from run to run.",
        store!(tuning.reproducible = boolean)),
    row("ALLHANDS_SUMMARY", "n", "Print the number of served and declined calls at the end.",
        store!(summary = boolean)),
    row("ALLHANDS_PROGRESS_THREAD", "auto",
        "Whether a thread moves started calls along while the program does not. `auto` is `y` in Rust, `n` in the C ABI, and under a preloaded MPI `y` unless that is Open MPI.",
        store!(progress_thread = boolean_or_auto)),
    row("ALLHANDS_TRACE_DIR", "", "A directory for timelines of the collectives.", store!(trace_dir = optional)),
    row("ALLHANDS_NODES", "",
        "Pretend nodes: `2` (even blocks of consecutive ranks), `3+1` (ranks on each node) or `0,1,0,1` (each rank's node).",
        store!(nodes = optional)),
    row("ALLHANDS_TOPOLOGY", "",
        "Pretend levels in each node, up to three: `2x4` is 2 sockets of 4 cache domains each, and `1` is flat.",
        store!(topology = placement::topology)),
    row("ALLHANDS_NET", "", "The interfaces that TCP may use, by name or CIDR prefix: `ib0,10.1.0.0/16`.",
        store!(net = network::interfaces)),
    row(PORT_RANGE, "auto",
        "The TCP ports to listen on, such as `11000-11100`, or `any`; `auto` is `UCX_TCP_PORT_RANGE` if that is set.",
        store!(port_range = network::port_range)),
    row("ALLHANDS_UCX_LIBRARY", "", "The path of the `libucp.so.0` to load; empty for the one that the loader finds.",
        store!(ucx_library = optional)),
    row("ALLHANDS_UCX_FORCE_GPU", "n", "Give UCX the GPU buffers of calls that do not reduce, also without RDMA.",
        store!(ucx_force_gpu = boolean)),
    row("ALLHANDS_RENDEZVOUS", "", "The `host:port` of rank 0, where ranks that start without MPI meet; port 0 is automatic.",
        store!(rendezvous = network::endpoint)),
    row("ALLHANDS_TIMEOUT", "none", "Seconds after which an unfinished collective fails; `none` or 0 for never.",
        store!(timeout = deadline)),
    row("ALLHANDS_STALL_REPORT", "60", "Seconds after which an unfinished collective is reported; 0 for never.",
        store!(stall_report = deadline)),
    row("ALLHANDS_LINK_TIMEOUT", "30", "Seconds after which a dead network link is an error; at least 1.",
        store!(link_timeout = |text| seconds(text, 1.0))),
    row("ALLHANDS_START_TIMEOUT", "120", "Seconds that start-up without MPI may take.",
        store!(start_timeout = |text| seconds(text, 0.001))),
    row("ALLHANDS_ON_ERROR", "abort", "When a collective fails in the C ABI: `abort` the process or `return` the status.",
        store!(on_error = str::parse)),
    row("ALLHANDS_UNEXPECTED_LIMIT", "1g", "The most bytes held that have arrived before their call, for each transport. Past it, senders wait.",
        store!(unexpected_limit = parse_size)),
    row("ALLHANDS_SINGLE_COPY", "auto",
        "Whether large messages within a node are read from the sender with `process_vm_readv`, where that is allowed. `auto` times it now and then, `y` tries it even under a seccomp filter, and with `n` the call is never made.",
        store!(single_copy = boolean_or_auto)),
    row("ALLHANDS_CUDA_STAGING", "256m",
        "The most pinned host memory through which plain posts copy GPU buffers; at least 128k is used.",
        store!(cuda_staging = parse_size)),
    row("ALLHANDS_CUDA_WINDOW", "32m",
        "The GPU memory that each rank of a team takes for calls on streams; 0 sends those through the host. Any other value also limits the window of a plain post, which has at least 512k.",
        store!(cuda_window = parse_size)),
    row("ALLHANDS_CUDA_MAPPED", "512m",
        "The most GPU memory of a rank that a peer may map for plain posts, and so keep taken after it is freed. Other buffers go through a window, which is slower. With 0, all memory is free at once.",
        store!(cuda_mapped = parse_size)),
    row("ALLHANDS_CUDA_PRIVATE_CONTEXT", "y",
        "Serve plain posts that run beside calls on streams from a CUDA context of our own, which no free can block.",
        store!(cuda_private_context = boolean)),
];
