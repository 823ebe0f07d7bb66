//! How a team's calls on streams run, once its ranks have [agreed](setup) on that. Each rank then enqueues its own
//! share of a call, and none needs a word from another.
//!
//! The calls of a route run one after another, in the order of their posts. A rank that posts one of them plainly
//! *joins* it on the route's own stream.

mod hierarchy;
mod labels;
mod nccl;
mod order;
pub(super) mod setup;
mod undecided;
mod windowed;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use allhands_control::Participation;
use allhands_cuda::{self as cuda, Allocation, Context, Enqueuer, Error, HostCopy, Kernel, Status, Stream, Ticket};
use allhands_schedule::Rank;
use allhands_settings::Memory;
use hierarchy::Hierarchy;
pub(super) use labels::Labelled;
use labels::{Labels, label_of};
use nccl::{Nccl, NcclCall};
use order::Order;
pub(super) use undecided::UndecidedPost;
use undecided::UndecidedPosts;
use windowed::Windowed;

use super::ability::Ability;
use super::host_steps::HostSteps;
use super::image::{Image, Part, block_to_move, extents_of};
use super::pools::Pools;
use super::rail::{self, Rail};
use crate::digest::mix;
use crate::job::Job;
use crate::plan::{Post, Prepared};
use crate::team::{Layout, TeamState};

/// How a route serves one call.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Windows(Kernel),
    Nccl(Option<cuda::nccl::Function>),
    Hierarchy(Kernel),
}

pub(super) struct Route {
    job: Arc<Job>,
    pub team: Arc<TeamState>,
    pub layout: Arc<Layout>,
    nccl: Option<Nccl>,
    /// Of the whole team, or with a `rail`, of its ranks on this node.
    windowed: Option<Windowed>,
    rail: Option<Rail>,
    pub stream: Arc<Stream>,
    pub status: Arc<Status>,
    order: Mutex<Order>,
    labels: Mutex<Labels>,
    undecided_posts: UndecidedPosts,
}

/// A call to enqueue.
pub(super) struct RouteCall<'a> {
    pub post: &'a Post,
    pub way: Way,
    /// Where the input and the output begin, if on a GPU.
    pub starts: [Option<Allocation>; 2],
    pub pools: &'a Pools,
}

/// What is left to do and to keep once a call has been enqueued, wholly or in part.
#[derive(Default)]
pub(super) struct Remainder {
    pub host: HostSteps,
    pub host_copy: Option<HostCopy>,
    /// Set once the status is sure to show it.
    pub ticket: Option<Ticket>,
}

impl Way {
    /// Its transport and its algorithm, as coll-trace names them.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Windows(_) => ("TL_CUDA", "windows"),
            Self::Nccl(_) => ("TL_NCCL", "nccl"),
            Self::Hierarchy(_) => ("TL_CUDA", "split_rail"),
        }
    }
}

impl Route {
    pub fn context(&self) -> &Arc<Context> {
        self.stream.context()
    }

    /// It is the same on all ranks. `None` if the call must go through the host.
    pub fn way_for(&self, prepared: &Prepared, channel: u64) -> Option<Way> {
        let ability = Ability::of(prepared, channel, Memory::Cuda);
        let by_kernel = match (&self.windowed, &self.rail, ability.kernel.filter(|_| ability.cuda_score > 0)) {
            (Some(_), None, kernel) => kernel.map(Way::Windows),
            (Some(_), Some(_), kernel) if rail::serves(prepared.call.shape) => kernel.map(Way::Hierarchy),
            _ => None,
        };
        let prefers_nccl = self.nccl.is_some() && ability.nccl_score > by_kernel.map_or(0, |_| ability.cuda_score);
        if prefers_nccl { Some(Way::Nccl(ability.nccl)) } else { by_kernel }
    }

    /// Puts a call on a caller's stream.
    ///
    /// # Safety
    /// The post's buffers stay valid until the remainder is done, or in a capture, for as long as the graph is used.
    pub unsafe fn enqueue(&self, call: &RouteCall, stream: &Enqueuer, remainder: &mut Remainder) -> Result<(), Error> {
        let order = &mut lock(&self.order);
        if stream.context().id() == self.context().id() {
            // SAFETY: the caller's promise.
            return unsafe { self.enqueue_in_order(order, call, stream, remainder) };
        } else if stream.capture().is_some() {
            return Err(Error::Invalid(
                "a captured call must be on the GPU of its team's first call on a stream".into(),
            ));
        }
        let gate = remainder.host.gate(call.pools, stream)?;
        let mark = gate.mark(stream)?;
        // SAFETY: the route has the stream, and the caller vouches for the buffers.
        unsafe {
            let own = Enqueuer::of(&self.stream)?;
            gate.follow(mark, &own)?;
            self.enqueue_in_order(order, call, &own, remainder)?;
        }
        remainder.ticket.map_or(Ok(()), |ticket| self.status.follow(stream, ticket))
    }

    /// Puts a call on the route's own stream if the turn of `ticket` has come, and says whether it has.
    ///
    /// # Safety
    /// As for [`enqueue`](Self::enqueue).
    pub unsafe fn join(&self, call: &RouteCall, ticket: Ticket, remainder: &mut Remainder) -> Result<bool, Error> {
        let mut order = match self.order.try_lock() {
            Ok(order) => order,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Ok(false),
        };
        if !order.next.has_reached(ticket) {
            return Ok(false);
        }
        // SAFETY: the route has the stream, and the caller vouches for the buffers.
        unsafe { self.enqueue_in_order(&mut order, call, &Enqueuer::of(&self.stream)?, remainder) }.map(|()| true)
    }

    /// The label of the call that the GPU waits in, and the ranks that it waits for.
    pub fn current_wait(&self) -> Option<(u32, Vec<Rank>)> {
        if let Some(label) = self.status.call_awaiting_all() {
            return Some((
                label,
                self.layout.members().iter().copied().filter(|rank| *rank != self.job.rank).collect(),
            ));
        }
        let windowed = self.windowed.as_ref()?;
        let silent = (0..windowed.members().len()).filter(|member| !windowed.windows.has_signalled(*member));
        let waits: Vec<_> = silent
            .filter_map(|member| Some((self.status.call_awaiting(member)?, windowed.members()[member])))
            .collect();
        Some((waits.first()?.0, waits.iter().map(|(_, rank)| *rank).collect()))
    }

    /// The ranks that the GPU waits for in one call.
    pub fn awaited_by(&self, ticket: Ticket) -> Vec<Rank> {
        self.current_wait().filter(|(label, _)| *label == label_of(ticket)).map(|(_, ranks)| ranks).unwrap_or_default()
    }

    pub fn call_of(&self, label: u32) -> Option<Labelled> {
        lock(&self.labels).find(label)
    }

    pub fn has_captured_calls(&self) -> bool {
        lock(&self.labels).has_captured()
    }

    /// The rank that a kernel means by a member.
    pub fn rank_of(&self, member: usize) -> Rank {
        self.windowed.as_ref().map_or(self.layout.members(), Windowed::members)[member]
    }

    pub fn check_network(&self) -> Result<(), Error> {
        self.nccl.as_ref().map_or(Ok(()), Nccl::check)
    }

    pub fn window_bytes(&self) -> usize {
        self.windowed.as_ref().map_or(0, |windowed| windowed.windows.geometry().window_bytes())
    }

    /// Ends all waits on the GPU, now and later. It calls no CUDA function on this thread.
    pub fn abort(&self) {
        self.status.abort();
        if let Some(windowed) = &self.windowed {
            windowed.windows.abort();
        }
        if let Some(nccl) = &self.nccl {
            nccl.abort();
        }
    }

    unsafe fn enqueue_in_order(
        &self,
        order: &mut Order,
        call: &RouteCall,
        stream: &Enqueuer,
        remainder: &mut Remainder,
    ) -> Result<(), Error> {
        let post = call.post;
        let ticket = order.begin(stream, &self.status)?;
        let label =
            lock(&self.labels).add(ticket, Labelled { record: post.record, timeout: post.timeout }, &self.status);
        if let Some(ticket) = ticket {
            self.team.participations().insert(post.record.id, Participation::OnRoute(ticket.0));
        }
        // SAFETY: the caller's promise.
        let mut outcome = unsafe { self.enqueue_work(call, stream, label, ticket, remainder) };
        // Also after an error, since some of the work may be on the stream.
        if let Some(ticket) = ticket.filter(|_| remainder.ticket.is_none()) {
            let finished = self.status.finish(stream, ticket);
            remainder.ticket = finished.is_ok().then_some(ticket);
            outcome = outcome.and(finished);
        }
        outcome?;
        remainder.host_copy.iter().for_each(|copy| copy.share_with_later_calls(stream));
        order.end(stream)
    }

    unsafe fn enqueue_work(
        &self,
        call: &RouteCall,
        stream: &Enqueuer,
        label: u32,
        ticket: Option<Ticket>,
        remainder: &mut Remainder,
    ) -> Result<(), Error> {
        let RouteCall { post, way, pools, .. } = *call;
        let prepared = post.prepared.as_deref().expect("routes serve only collectives");
        let shape = prepared.call.shape;
        let policy = self.layout.policy(&self.job);
        let image = Image::new(post, self.out_of_reach(call, prepared));
        let shard_bytes = match (way, &self.windowed) {
            (Way::Hierarchy(_), Some(node)) => hierarchy::shard_bytes(shape.bytes, node.members().len()),
            _ => 0,
        };
        let mut base = 0;
        if image.bytes() + shard_bytes > 0 {
            if stream.capture().is_some() {
                return Err(not_capturable("its data goes through the host"));
            }
            let host_copy = pools.host_copies.for_stream(stream, image.bytes() + shard_bytes)?;
            base = remainder.host_copy.insert(host_copy).address();
        }
        // SAFETY: the remainder keeps the copy, and the calls that share it follow each other on this stream.
        let buffers = unsafe { image.regions(base) }.map(|region| region.address());
        let to_move = block_to_move(prepared);
        // A rank that has captured a call takes no ticket, so all must have.
        let signature = mix(mix(post.id.name, post.id.signature), ticket.is_some().into()) as u32;
        let kernels_post = |kernel| cuda::Post { kernel, buffers, signature, label, ticket: None };

        // SAFETY: the caller vouches for the buffers, and those that the GPU cannot use have been replaced.
        unsafe {
            image.inputs(base).try_for_each(|part| self.copy(call, stream, part, part.original, part.copy))?;
            match (way, &self.windowed, &self.nccl, &self.rail) {
                (Way::Windows(kernel), Some(windowed), ..) => {
                    let ticket = ticket.filter(|_| image.bytes() == 0 && to_move.is_none());
                    windowed.enqueue(
                        stream,
                        &self.status,
                        policy,
                        &prepared.call,
                        cuda::Post { ticket, ..kernels_post(kernel) },
                    )?;
                    remainder.ticket = ticket;
                }
                (Way::Nccl(function), _, Some(nccl), _) => {
                    let nccl_call = NcclCall::new(policy, prepared, function);
                    if let Some(ticket) = ticket {
                        remainder.host.add(nccl_call.check_on_host(post.id, ticket));
                    }
                    let go_on = &mut || self.team.error().map_or(Ok(()), |error| Err(Error::Failed(error.to_string())));
                    self.status.around(stream, label, || nccl.enqueue(stream, &nccl_call, buffers, go_on))?;
                }
                (Way::Hierarchy(kernel), Some(node), _, Some(rail)) => {
                    let hierarchy = Hierarchy { node, rail, status: &self.status, policy, shape, id: post.id };
                    hierarchy.enqueue(
                        stream,
                        kernels_post(kernel),
                        base + image.bytes(),
                        pools,
                        &mut remainder.host,
                    )?;
                }
                _ => unreachable!("a route chooses only ways that it has"),
            }
            if let Some(own) = to_move {
                stream.shift(buffers[own.slot as usize] + own.offset, buffers[own.slot as usize], own.len)?;
            }
            image.outputs(base).try_for_each(|part| self.copy(call, stream, part, part.copy, part.original))
        }
    }

    /// Which of the input and the output the route's GPU cannot use where they are.
    fn out_of_reach(&self, call: &RouteCall, prepared: &Prepared) -> [bool; 2] {
        let alignment = match call.way {
            Way::Windows(kernel) | Way::Hierarchy(kernel) => kernel.element_bytes,
            Way::Nccl(function) => function.map_or(1, |function| function.element_bytes),
        };
        let extents = extents_of(prepared);
        [0, 1].map(|slot| {
            let is_here = call.starts[slot].is_some_and(|start| start.is_reachable_from(self.context().device()));
            extents[slot] > 0 && !(is_here && call.post.regions[slot].address().is_multiple_of(alignment))
        })
    }

    /// The driver would read pageable memory at once, and not in the stream's order.
    unsafe fn copy(
        &self,
        call: &RouteCall,
        stream: &Enqueuer,
        part: Part,
        from: usize,
        to: usize,
    ) -> Result<(), Error> {
        if call.starts[part.slot as usize].is_some() {
            // SAFETY: the caller's promise.
            return unsafe { stream.copy(from, to, part.len) };
        }
        let status = self.status.clone();
        stream.run_on_host(move || {
            // What a failed call leaves need not be a value of the buffer's type.
            if !status.has_failed() {
                let from = std::ptr::with_exposed_provenance::<u8>(from);
                // SAFETY: as above, since the stream has not passed this.
                unsafe { from.copy_to_nonoverlapping(std::ptr::with_exposed_provenance_mut(to), part.len) };
            }
        })
    }
}

impl Drop for Route {
    /// Freeing the windows waits for the kernels.
    fn drop(&mut self) {
        self.abort();
    }
}

pub(super) fn not_capturable(reason: &str) -> Error {
    Error::Invalid(format!("this call cannot be captured in a CUDA graph: {reason}"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
