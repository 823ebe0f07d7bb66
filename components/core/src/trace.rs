//! Coll-trace: UCC's line for each call, followed by the algorithm and its pipeline.

use std::fmt::Write;

use allhands_cl::{Aliasing, Layer};
use allhands_schedule::{Collective, Slot};
use allhands_settings::{Level, Memory};

use crate::bootstrap::Job;
use crate::device::DeviceRun;
use crate::diagnosis::{Case, Record};
use crate::engine::Prepared;
use crate::log::COLL;
use crate::request::Ticket;
use crate::{Element, Error, Operation};

pub(crate) fn context(job: &Job) {
    let nodes = job.locations.iter().enumerate().filter(|(rank, location)| location[0] as usize == *rank).count();
    let (version, kernels) = (env!("CARGO_PKG_VERSION"), allhands_kernels::instruction_set());
    let network = job.network.map_or("none", |network| network.name());
    if job.rank == 0 {
        job.log.with(|| {
            tracing::info!(
                "allhands {version}: {} ranks on {nodes} nodes, network {network}, {kernels} kernels",
                job.size()
            )
        });
    }
}

/// At level info only the team's first rank speaks.
#[cold]
pub(crate) fn init(
    case: &Case,
    operation: &Operation,
    prepared: &Prepared,
    request: &Ticket,
    device: Option<&DeviceRun>,
) {
    let is_verbose = case.job.log.traces(Level::Debug);
    if prepared.layout.me != 0 && !is_verbose {
        return;
    }
    let mut line = format!("{}: {}", title(operation), buffers(operation, prepared, device));
    line.truncate(line.trim_end_matches([':', ' ']).len());
    let layer = if prepared.choice.algorithm.layer == Layer::Hier { "CL_HIER" } else { "CL_BASIC" };
    let (layer, transports, schedule) = match device.and_then(DeviceRun::route) {
        Some((transport, algorithm)) => ("CL_BASIC", transport.to_owned(), format!("algorithm {algorithm}")),
        None => (layer, transports(&case.job, prepared), schedule(prepared)),
    };
    let _ = write!(line, "; {layer} {{{transports}}}, team_id {}", case.log.label);
    if is_verbose {
        let _ = write!(line, " rank {}, ctx_rank {}, req {request:p}", case.team.me, case.job.rank);
    }
    case.job.log.with(|| tracing::info!(target: COLL, "coll_init: {line}; {schedule}"));
}

/// A call on device buffers has not got the route that its init announced.
#[cold]
pub(crate) fn fallback(case: &Case, prepared: &Prepared, record: Record, reason: &str) {
    if case.job.log.traces(Level::Info) {
        let (call, team, rank, plan) = (record.place(), case.log.label, case.team.me, schedule(prepared));
        let line = format!("team_id {team} rank {rank}, {call} is staged through host memory: {reason}; {plan}");
        case.job.log.with(|| tracing::info!(target: COLL, "coll fallback: {line}"));
    }
}

#[cold]
pub(crate) fn declined(case: &Case, operation: &Operation, reason: &Error) {
    let is_same_everywhere = reason.kind() == crate::ErrorKind::Unsupported;
    if case.team.me == 0 || !is_same_everywhere || case.job.log.traces(Level::Debug) {
        let (call, team, rank) = (title(operation), case.log.label, case.team.me);
        case.job
            .log
            .with(|| tracing::info!(target: COLL, "coll_init: {call}; team_id {team} rank {rank}, declined: {reason}"));
    }
}

/// At level debug only the team's first rank speaks.
#[cold]
pub(crate) fn step(what: &str, case: &Case, record: Record, request: &Ticket) {
    if case.team.me == 0 || case.job.log.traces(Level::Trace) {
        let (rank, call) = (case.team.me, record.place());
        case.job.log.with(|| tracing::debug!(target: COLL, "coll {what}: rank {rank} req {request:p}, {call}"));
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
    parts.into_iter().filter(|(applies, _)| *applies).for_each(|(_, part)| title += &format!(" {part}"));
    title
}

fn buffers(operation: &Operation, prepared: &Prepared, device: Option<&DeviceRun>) -> String {
    let datatype = if let Element::Builtin(datatype) = operation.element { datatype.name() } else { "generic" };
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
        let memory = device.map_or(Memory::Host, |device| device.memory(slot));
        format!("{name}={{{:p}, {counts}, {datatype}, {memory:?}}}", region.start())
    });
    described.collect::<Vec<_>>().join(", ")
}

fn transports(job: &Job, prepared: &Prepared) -> String {
    let (nodes, most_on_a_node) = prepared.layout.topology.nodes();
    let network = job.network.filter(|_| nodes > 1).map(|network| format!("TL_{}", network.name().to_uppercase()));
    let used: Vec<_> = (most_on_a_node > 1).then(|| "TL_SHM".to_owned()).into_iter().chain(network).collect();
    if used.is_empty() { "TL_SELF".to_owned() } else { used.join(", ") }
}

fn schedule(Prepared { plan, choice, .. }: &Prepared) -> String {
    let (mut text, pipeline) = (format!("algorithm {choice}"), plan.pipeline());
    if let stages @ [_, _, ..] = plan.graph(0).stages() {
        let _ =
            write!(text, ", stages {}", stages.iter().map(|stage| &stage.label[..]).collect::<Vec<_>>().join(" > "));
    }
    if plan.fragments() > 1 {
        let (fragments, order) = (plan.fragments(), pipeline.order.name());
        let _ = write!(
            text,
            ", {fragments} fragments of {} bytes, depth {}, {order}",
            pipeline.fragment_bytes, pipeline.depth
        );
    }
    text
}
