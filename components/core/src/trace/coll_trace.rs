//! Coll-trace: UCC's line for each call, followed by the algorithm and its pipeline. Each line is a `tracing` event,
//! which also has its facts as fields.

use std::fmt::Write;

use allhands_cl::{Aliasing, Layer, NodeCounts};
use allhands_control::Record;
use allhands_schedule::{Collective, Slot};
use allhands_settings::{Level, Memory};

use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::log::COLL;
use crate::operation::Operation;
use crate::plan::Prepared;
use crate::team::TeamState;

/// What a line says about a call on GPU memory.
#[derive(Clone, Copy)]
pub(crate) struct OnDevice {
    /// Where the input and the output are.
    pub memory: [Memory; 2],
    /// The transport and the algorithm that are tried first, unless they are the host's.
    pub route: Option<(&'static str, &'static str)>,
}

pub(crate) fn context(job: &Job) {
    if job.rank != 0 {
        return;
    }
    let ranks = job.size();
    let nodes = job.locations.iter().enumerate().filter(|(rank, location)| location[0] as usize == *rank).count();
    let network = job.network.map_or("none", |network| network.name());
    let version = env!("CARGO_PKG_VERSION");
    let kernels = allhands_kernels::instruction_set();
    job.log.with(|| {
        tracing::info!(
            version,
            ranks,
            nodes,
            network,
            "allhands {version}: {ranks} ranks on {nodes} nodes, network {network}, {kernels} kernels"
        );
    });
}

/// At level info only the team's first rank speaks. `request` is the address of its handle.
#[cold]
pub(crate) fn init(
    job: &Job,
    team: &TeamState,
    operation: &Operation,
    prepared: &Prepared,
    request: usize,
    device: Option<OnDevice>,
) {
    let is_verbose = job.log.traces(Level::Debug);
    if prepared.layout.me != 0 && !is_verbose {
        return;
    }
    let memory = device.map_or([Memory::Host; 2], |device| device.memory);
    let mut line = format!("{}: {}", title(operation), buffers(operation, prepared, memory));
    line.truncate(line.trim_end_matches([':', ' ']).len());
    let route = device.and_then(|device| device.route);
    let is_hierarchical = route.is_none() && prepared.choice.algorithm.layer == Layer::Hier;
    let layer = if is_hierarchical { "CL_HIER" } else { "CL_BASIC" };
    let transports = route.map_or_else(|| transports(job, prepared), |(transport, _)| transport.to_owned());
    let algorithm = route.map_or_else(|| prepared.choice.to_string(), |(_, algorithm)| algorithm.to_owned());
    let pipeline = if route.is_none() { pipeline(prepared) } else { String::new() };
    let _ = write!(line, "; {layer} {{{transports}}}, team_id {}", team.id);
    if is_verbose {
        let _ = write!(line, " rank {}, ctx_rank {}, req {request:#x}", team.rank(), job.rank);
    }
    job.log.with(|| {
        tracing::info!(
            target: COLL,
            collective = operation.collective.name(),
            bytes = operation.bytes,
            algorithm,
            team_id = team.id,
            team_rank = team.rank(),
            "coll_init: {line}; algorithm {algorithm}{pipeline}"
        );
    });
}

/// A call on device buffers has not got the route that its init announced.
#[cfg(feature = "cuda")]
#[cold]
pub(crate) fn fallback(job: &Job, team: &TeamState, prepared: &Prepared, record: Record, reason: &str) {
    if !job.log.traces(Level::Info) {
        return;
    }
    let team_id = team.id;
    let team_rank = team.rank();
    let call = record.place();
    job.log.with(|| {
        tracing::info!(
            target: COLL,
            team_id,
            team_rank,
            call,
            reason,
            "coll fallback: team_id {team_id} rank {team_rank}, {call} is staged through host memory: {reason}; \
             algorithm {}{}",
            prepared.choice,
            pipeline(prepared),
        );
    });
}

/// The plain posts of a call's ranks will not try this transport again.
#[cfg(feature = "cuda")]
#[cold]
pub(crate) fn ruled_out(job: &Job, team: &TeamState, transport: &str, reason: &str) {
    if !job.log.traces(Level::Info) {
        return;
    }
    let team_id = team.id;
    let team_rank = team.rank();
    job.log.with(|| {
        tracing::info!(
            target: COLL,
            team_id,
            team_rank,
            transport,
            reason,
            "coll route: team_id {team_id} rank {team_rank}, {transport} is ruled out for plain posts: {reason}"
        );
    });
}

/// A call on a stream takes its team's route, by this transport and algorithm.
#[cfg(feature = "cuda")]
pub(crate) fn on_route(
    job: &Job,
    team: &TeamState,
    prepared: &Prepared,
    record: Record,
    (transport, algorithm): (&str, &str),
    is_captured: bool,
) {
    if !job.log.traces(if prepared.layout.me == 0 { Level::Info } else { Level::Debug }) {
        return;
    }
    let team_id = team.id;
    let team_rank = team.rank();
    let call = record.place();
    let verb = if is_captured { "is captured from" } else { "runs on" };
    job.log.with(|| {
        tracing::info!(
            target: COLL,
            team_id,
            team_rank,
            call,
            algorithm,
            is_captured,
            "coll stream: team_id {team_id} rank {team_rank}, {call} {verb} a stream; CL_BASIC {{{transport}}}; \
             algorithm {algorithm}"
        );
    });
}

#[cold]
pub(crate) fn declined(job: &Job, team: &TeamState, operation: &Operation, reason: &Error) {
    let team_id = team.id;
    let team_rank = team.rank();
    let is_same_everywhere = reason.kind() == ErrorKind::Unsupported;
    if team_rank == 0 || !is_same_everywhere || job.log.traces(Level::Debug) {
        job.log.with(|| {
            tracing::info!(
                target: COLL,
                collective = operation.collective.name(),
                team_id,
                team_rank,
                %reason,
                "coll_init: {}; team_id {team_id} rank {team_rank}, declined: {reason}",
                title(operation),
            );
        });
    }
}

/// At level debug only the team's first rank speaks.
#[cold]
pub(crate) fn step(step: &str, job: &Job, team: &TeamState, record: Record, request: usize) {
    let team_rank = team.rank();
    if team_rank == 0 || job.log.traces(Level::Trace) {
        let call = record.place();
        job.log.with(|| {
            tracing::debug!(
                target: COLL,
                team_id = team.id,
                team_rank,
                call,
                "coll {step}: rank {team_rank} req {request:#x}, {call}"
            );
        });
    }
}

/// Such as `Reduce sum root 0 inplace`.
fn title(operation: &Operation) -> String {
    let Operation { collective, op, root, .. } = *operation;
    let mut title = collective.name()[..1].to_uppercase() + &collective.name()[1..];
    let parts = [
        (collective.reduces(), op.to_string()),
        (collective.is_rooted(), format!("root {root}")),
        (operation.aliasing != Aliasing::Separate, "inplace".to_owned()),
        (operation.is_persistent, "persistent".to_owned()),
    ];
    for (_, part) in parts.into_iter().filter(|(applies, _)| *applies) {
        title += &format!(" {part}");
    }
    title
}

fn buffers(operation: &Operation, prepared: &Prepared, memory: [Memory; 2]) -> String {
    let datatype = operation.element;
    let count = |bytes: usize| (bytes / operation.element.size()).to_string();
    let dst_name = if operation.collective == Collective::Bcast { "src" } else { "dst" };
    let slots = [(Slot::Src, "src", operation.src), (Slot::Dst, dst_name, operation.dst)];
    let described = slots.into_iter().filter(|(.., region)| region.address() != 0).map(|(slot, name, region)| {
        let blocks = [operation.src_blocks, operation.dst_blocks]
            .into_iter()
            .find(|list| list.first().is_some_and(|block| block.slot == slot));
        let counts = blocks.map_or(count(prepared.extents[slot as usize]), |blocks| {
            format!("[{}]", blocks.iter().map(|block| count(block.len)).collect::<Vec<_>>().join(", "))
        });
        let memory = memory[slot as usize];
        format!("{name}={{{:p}, {counts}, {datatype}, {memory:?}}}", region.start())
    });
    described.collect::<Vec<_>>().join(", ")
}

fn transports(job: &Job, prepared: &Prepared) -> String {
    let NodeCounts { nodes, most_on_a_node } = prepared.layout.topology.node_counts();
    let network = job.network.filter(|_| nodes > 1).map(|network| format!("TL_{}", network.name().to_uppercase()));
    let used: Vec<_> = (most_on_a_node > 1).then(|| "TL_SHM".to_owned()).into_iter().chain(network).collect();
    if used.is_empty() { "TL_SELF".to_owned() } else { used.join(", ") }
}

/// The plan's stages and fragments, if it has several. Each part starts with a comma.
fn pipeline(Prepared { plan, .. }: &Prepared) -> String {
    let mut text = String::new();
    if let stages @ [_, _, ..] = plan.graph(0).stages() {
        let _ =
            write!(text, ", stages {}", stages.iter().map(|stage| &stage.label[..]).collect::<Vec<_>>().join(" > "));
    }
    if plan.fragments() > 1 {
        let fragments = plan.fragments();
        let pipeline = plan.pipeline();
        let order = pipeline.order.name();
        let _ = write!(
            text,
            ", {fragments} fragments of {} bytes, depth {}, {order}",
            pipeline.fragment_bytes, pipeline.depth
        );
    }
    text
}
