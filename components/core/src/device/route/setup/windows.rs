//! Makes, maps and tries the windows of a team's ranks on this node.

use std::sync::Arc;
use std::time::Instant;

use allhands_cl::Shape;
use allhands_cuda::{
    self as cuda, Enqueuer, Geometry, Handle, Kernel, MAX_MEMBERS, Status, Stream, Ticket, WindowAddress, Windows,
};
use allhands_schedule::Collective;
use serde::{Deserialize, Serialize};

use super::{Facts, Setup, Stop, TRIAL_TIMEOUT};
use crate::device::caller::beside_progress;
use crate::device::identity::PROCESS;
use crate::device::route::windowed::Windowed;

/// As many as keep the links between GPUs busy. The rest of the GPU is left to the caller's work.
const BLOCKS_ON_OWN_GPU: usize = 32;

#[derive(Serialize, Deserialize)]
struct Offer {
    base: usize,
    #[serde(with = "serde_bytes")]
    handle: Option<Handle>,
    signals: Option<i32>,
}

impl Setup<'_> {
    pub(super) fn windows(&mut self, facts: &[Facts], stream: &Arc<Stream>) -> Result<Windowed, Stop> {
        if !facts.iter().all(|facts| facts.allows_windows) {
            return Err(Stop::Unusable("UCC_TLS leaves cuda out".into()));
        } else if self.layout.topology.node_counts().most_on_a_node > MAX_MEMBERS {
            return Err(Stop::Unusable(format!("windows serve at most {MAX_MEMBERS} ranks of a node")));
        }
        let members = self.layout.members();
        let on_node: Vec<_> = (0..members.len()).filter(|member| !self.job.is_remote(members[*member])).collect();
        let me = on_node.iter().position(|member| *member == self.layout.me).expect("a rank is on its own node");
        let node_facts: Vec<_> = on_node.iter().map(|member| facts[*member]).collect();
        let geometry = geometry_for(&node_facts);
        let is_local = |facts: &Facts| facts.process == *PROCESS;
        let needs_export = !node_facts.iter().all(is_local);

        let own_stream = stream.clone();
        let pools = self.pools.clone();
        let make = move || {
            let made = pools
                .window_kernels(own_stream.context())
                .and_then(|kernels| Windows::new(kernels, &own_stream, geometry, me));
            match made.map_err(|error| error.wanting("a window was wanted", "ALLHANDS_CUDA_WINDOW sets its size")) {
                Ok(mut windows) => (offer(&mut windows, needs_export), Some(windows)),
                Err(error) => (Err(error), None),
            }
        };
        let (own_offer, windows) = beside_progress(self.caller, make)?;
        let (offers, windows) = self.exchange_about(windows, own_offer)?;

        let address_of = |member: &usize| match offers[*member].handle {
            Some(handle) if !is_local(&facts[*member]) => WindowAddress::Exported(handle),
            _ => WindowAddress::Local(offers[*member].base),
        };
        let addresses: Vec<_> = on_node.iter().map(address_of).collect();
        let signals = offers[on_node[0]].signals;
        let mut windows = windows.expect("all ranks have succeeded");
        let connect =
            move || (windows.connect(&addresses, signals).and_then(|()| Status::new(windows.context())), windows);
        let (status, windows) = beside_progress(self.caller, connect)?;
        let is_connected = status.as_ref().map(drop).map_err(Clone::clone);
        let (_, (windows, status)) = self.exchange_about((windows, status), is_connected)?;

        let status = status.expect("all ranks have succeeded");
        let windowed = Windowed::new(windows, status, self.topology_of(&on_node), me);
        let tried = self.try_out(&windowed, stream);
        self.exchange_about(windowed, tried).map(|(_, windowed)| windowed)
    }

    /// A mapping can succeed between GPUs whose writes never arrive, so each rank sends a pattern to all.
    fn try_out(&self, windowed: &Windowed, stream: &Stream) -> Result<(), cuda::Error> {
        let pattern =
            |member: usize| u128::from_le_bytes(std::array::from_fn(|byte| (16 * member + byte) as u8 ^ 0xa5));
        let members = windowed.members().len();
        let status = &windowed.trial_status;
        // SAFETY: the stream outlives this.
        let enqueuer = unsafe { Enqueuer::of(stream) }?;
        let memory = self.pools.host_copies.for_stream(&enqueuer, (1 + members) * size_of::<u128>())?;
        let words = std::ptr::with_exposed_provenance_mut::<u128>(memory.address());
        let buffers = [memory.address(), memory.address() + size_of::<u128>()];
        let post = cuda::Post { kernel: Kernel::COPY, buffers, signature: 0, label: 1, ticket: Some(Ticket::FIRST) };
        let call = Shape::new(Collective::Allgather, size_of::<u128>()).into();
        // SAFETY: the memory has these words, and this waits for the stream before it reads or frees anything.
        let enqueued = unsafe {
            words.write_bytes(0, 1 + members);
            words.write(pattern(windowed.me));
            windowed.enqueue(&enqueuer, status, self.layout.policy(self.job), &call, post)
        };
        let started = Instant::now();
        let team = self.team;
        self.caller.progress_until(&|| {
            let has_stopped = status.fault().is_some() || stream.is_idle() != Ok(false);
            has_stopped || team.error().is_some() || started.elapsed() > TRIAL_TIMEOUT
        });
        let has_finished = status.has_finished(Ticket::FIRST);
        if !has_finished {
            status.abort();
            windowed.windows.abort();
        }
        enqueued.and(stream.synchronize())?;
        // SAFETY: as above.
        let is_right = (0..members).all(|member| unsafe { words.add(1 + member).read() } == pattern(member));
        let is_usable = has_finished && is_right && !status.has_failed();
        is_usable
            .then_some(())
            .ok_or_else(|| cuda::Error::Failed("a pattern did not arrive through the windows".into()))
    }
}

fn offer(windows: &mut Windows, needs_export: bool) -> Result<Offer, cuda::Error> {
    let handle = needs_export.then(|| windows.export()).transpose()?;
    Ok(Offer { base: windows.base(), handle, signals: windows.create_signals()? })
}

/// Kernels of one context run side by side, so all their blocks must fit on the GPU at once. Those of several contexts
/// take turns, and must not spin.
fn geometry_for(facts: &[Facts]) -> Geometry {
    let sharers = |own: &Facts| facts.iter().filter(|other| other.gpu == own.gpu).collect::<Vec<_>>();
    let takes_turns =
        |own: &Facts| sharers(own).iter().any(|other| (other.process, other.context) != (own.process, own.context));
    let waits_between_kernels = facts.iter().any(takes_turns);
    let blocks_of = |own: &Facts| match sharers(own).len() {
        _ if takes_turns(own) || facts.len() == 1 => own.multiprocessors,
        1 => own.multiprocessors.min(BLOCKS_ON_OWN_GPU),
        ranks => own.multiprocessors / ranks,
    };
    let blocks = facts.iter().map(blocks_of).min().unwrap_or(1);
    let bytes = facts.iter().map(|facts| facts.window_bytes).min().unwrap_or(0);
    Geometry::new(facts.len(), blocks, bytes, waits_between_kernels)
}
