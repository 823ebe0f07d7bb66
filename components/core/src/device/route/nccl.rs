//! Puts a call on an NCCL communicator.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use allhands_cl::{self as cl, Aliasing, Policy, Shape};
use allhands_cuda::nccl::{Comm, Function, Message, Work};
use allhands_cuda::{Enqueuer, Error, Ticket};
use allhands_schedule::Collective::{Allgather, Alltoall, Alltoallv};
use allhands_schedule::{CallId, Graph, Input, Lane, Region, Slot, Span};
use allhands_tl::os::spawn_without_signals;
use crossbeam_channel::Receiver;

use crate::device::host_steps::{HostWork, OtherPlan};
use crate::device::image::extents_of;
use crate::digest::mix;
use crate::plan::Prepared;

/// An abort also waits until the caller has destroyed its graphs, which a closing context must not.
const ABORT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Nccl {
    /// Gone once it has been aborted.
    comm: Arc<Mutex<Option<Comm>>>,
    /// Set by the abort, and disconnected when that has ended.
    aborting: OnceLock<Receiver<()>>,
}

/// A call in NCCL's terms.
pub(super) struct NcclCall<'a> {
    prepared: &'a Prepared,
    policy: Policy<'a>,
    form: Form,
}

enum Form {
    Collective(Function),
    /// The direct plan of a call that only moves data.
    Messages(Graph),
}

impl<'a> NcclCall<'a> {
    pub fn new(policy: Policy<'a>, prepared: &'a Prepared, function: Option<Function>) -> Self {
        let messages = || Form::Messages(policy.plan_direct(prepared.layout.group(), &prepared.call, None).graph);
        Self { prepared, policy, form: function.map_or_else(messages, Form::Collective) }
    }

    /// NCCL compares no arguments, so the hosts do: they exchange their tickets under the call's signature. Where only
    /// its two ends know a message's length, a digest of those is mixed in.
    pub fn check_on_host(&self, id: CallId, ticket: Ticket) -> HostWork {
        let layout = &self.prepared.layout;
        let mut words = vec![u64::from(ticket.0); layout.members().len()];
        let mut expected = words.clone();
        let mut collective = Allgather;
        if let Form::Messages(graph) = &self.form {
            collective = Alltoall;
            for task in graph.tasks() {
                let add = |digests: &mut [u64], lane: Lane| {
                    digests[layout.member_of(lane.rank)] ^= mix(lane.number.into(), task.len as u64);
                };
                task.targets.iter().for_each(|lane| add(&mut words, *lane));
                task.sources().for_each(|lane| add(&mut expected, lane));
            }
        }
        let call = Shape { aliasing: Aliasing::InPlace, ..Shape::new(collective, size_of::<u64>()) }.into();
        let plan = self.policy.plan_stage(layout.group(), &call).plan;
        // SAFETY: the words stay where they are for as long as the work that has them.
        let data = unsafe { Region::new(words.as_mut_ptr().cast(), size_of_val(&words[..])) };
        HostWork::Check { exchange: OtherPlan { plan, id, data }, words, expected }
    }
}

impl Nccl {
    pub fn new(comm: Comm) -> Self {
        Self { comm: Arc::new(Mutex::new(Some(comm))), aborting: Default::default() }
    }

    /// `go_on` can end a wait for the peers.
    ///
    /// # Safety
    /// The buffers suit the call, and stay valid until the stream has passed it.
    pub unsafe fn enqueue(
        &self,
        stream: &Enqueuer,
        call: &NcclCall,
        buffers: [usize; 2],
        go_on: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut comm = lock(&self.comm);
        let comm = comm.as_mut().ok_or_else(|| Error::Failed("the NCCL communicator has been aborted".into()))?;
        let Prepared { layout, call: cl::Call { shape, .. }, .. } = call.prepared;
        let address_of = |span: &Span| if span.len == 0 { 0 } else { buffers[span.slot as usize] + span.offset };
        let graph = match &call.form {
            Form::Messages(graph) => graph,
            Form::Collective(function) => {
                let [inputs, outputs] = call.prepared.call.blocks(layout.me, layout.members().len());
                let [src, dst] = [&inputs[0], &outputs[0]].map(address_of);
                let work = Work { function: *function, src, dst, bytes: shape.bytes, root: shape.root as usize };
                // SAFETY: the caller's promise.
                return unsafe { comm.enqueue(stream, &work, go_on) };
            }
        };
        // `snapshot` is where a copy of the output goes, if what is sent from there is overwritten meanwhile.
        let mut exchange = |snapshot: Option<usize>| {
            let mut messages = Vec::new();
            for task in graph.tasks() {
                let message = |is_send, rank, address| Message {
                    is_send,
                    peer: layout.member_of(rank),
                    address,
                    bytes: task.len,
                };
                let output = task.output.as_ref().map(address_of);
                match &task.inputs[0] {
                    Input::Peer(lane) => messages.extend(output.map(|output| message(false, lane.rank, output))),
                    Input::Local(span) => {
                        let copy = snapshot.map(|snapshot| snapshot + span.offset);
                        for to in output.into_iter().chain(copy) {
                            // SAFETY: the caller's promise.
                            unsafe { stream.copy(address_of(span), to, task.len) }?;
                        }
                        let from = copy.unwrap_or(address_of(span));
                        messages.extend(task.targets.iter().map(|lane| message(true, lane.rank, from)));
                    }
                }
            }
            // SAFETY: as above.
            unsafe { comm.exchange(stream, &messages, go_on) }
        };
        if matches!(shape.collective, Alltoall | Alltoallv) && shape.aliasing != Aliasing::Separate {
            stream.with_temporary(extents_of(call.prepared)[Slot::Dst as usize], |snapshot| exchange(Some(snapshot)))
        } else {
            exchange(None)
        }
    }

    /// Reports a failure of the network, unless a post is using the communicator.
    pub fn check(&self) -> Result<(), Error> {
        let Ok(mut comm) = self.comm.try_lock() else { return Ok(()) };
        comm.as_mut().map_or(Ok(()), |comm| comm.is_busy().map(drop))
    }

    /// Ends its kernels. That takes long, so a thread does it.
    pub fn abort(&self) -> &Receiver<()> {
        self.aborting.get_or_init(|| {
            let (done, aborting) = crossbeam_channel::bounded(0);
            let comm = self.comm.clone();
            let _ = spawn_without_signals("allhands-nccl", move || {
                let taken = lock(&comm).take();
                drop((taken, done));
            });
            aborting
        })
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        let _ = self.abort().recv_timeout(ABORT_TIMEOUT);
    }
}

fn lock(comm: &Mutex<Option<Comm>>) -> MutexGuard<'_, Option<Comm>> {
    comm.lock().unwrap_or_else(PoisonError::into_inner)
}
