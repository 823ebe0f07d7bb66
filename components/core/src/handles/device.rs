//! What contexts and requests offer for GPUs.

use std::sync::Arc;

use allhands_control::TeamKey;
use allhands_cuda::{Enqueuer, RawStream};
use allhands_schedule::{Collective, Rank, Region};

use super::context::Context;
use super::request::Request;
use super::team::Team;
use crate::device::{Allgather, Caller, DeviceUsage};
use crate::engine::{Engine, Parts};
use crate::error::Error;
use crate::operation::Operation;
use crate::request::{Driver, Requests, Status};
use crate::team::{TeamId, TeamOptions, TeamState};
use crate::waiting::drive_until;

impl Context {
    /// What the context has done with GPUs, and what it holds for them.
    pub fn device_usage(&self) -> DeviceUsage {
        self.engine.with(|parts| parts.requests.device_usage()).unwrap_or_default()
    }

    /// Gives back its pinned memory and unmaps its peers' GPU memory, unless a request is running. Says whether it did.
    pub fn trim_device_memory(&self) -> bool {
        let trim = |parts: &mut Parts| {
            // A free waits for the GPU, which may be waiting for a running request.
            if parts.queue.is_empty() {
                parts.requests.trim_devices();
            }
            parts.queue.is_empty()
        };
        self.engine.with(trim).unwrap_or(true)
    }
}

impl Request {
    /// Posts the call after the work that is in a CUDA stream now, and before the stream's later work. While the stream
    /// is being captured, the call goes into the graph instead, and the request is done on return.
    ///
    /// The first such posts of a team wait for the other ranks, to agree on a route. A call that goes through the host
    /// needs progress, from a progress thread or from someone who polls.
    pub fn post_on(&self, stream: RawStream) -> Result<(), Error> {
        self.catch_up();
        let stream = Enqueuer::new(stream, || self.with_requests(Requests::home_of).ok()?).map_err(Error::from);
        let stream = stream
            .inspect_err(|error| drop(self.with_requests(|requests, index| requests.fail_on_device(index, error))))?;
        let prepare = |Parts { requests, queue, .. }: &mut Parts| {
            let post = requests.prepare_for_stream(self.0.index, stream.capture().is_some())?;
            // A progress thread that only watched such calls end would contend with the next posts for the lock.
            if !post.may_need_host() && queue.len() == requests.windowed_posts() {
                self.0.owner.count_poll();
            }
            Ok::<_, Error>(post)
        };
        let post = self.0.owner.with(prepare)??;
        // From the post on, a callback may drop the request.
        let engine = self.0.owner.clone();
        self.post().inspect_err(|_| drop(self.with_requests(Requests::forget_stream)))?;
        post.enqueue(&stream, &engine);
        if post.may_need_host() || stream.capture().is_some() {
            // This also waits for the end of a turn in which the request has finished.
            let _ = engine.with(|parts| parts.handover.ask());
            engine.unpark_progress_thread();
        }
        Ok(())
    }
}

impl Caller for Arc<Engine> {
    fn progress_until(&self, is_done: &dyn Fn() -> bool) {
        drive_until(self, Driver::Caller, is_done);
    }

    fn register_unposted_requests(&self, team: TeamKey) {
        let _ = self.with(|parts| parts.requests.attach_device_to_unposted(team));
    }

    /// Nothing watches an internal team, but the post that waits meanwhile fails its own if a rank dies.
    fn allgather<'a>(&'a self, team: &'a TeamState, members: &[Rank], key: u64) -> Result<Allgather<'a>, Error> {
        let options = TeamOptions { id: TeamId::Unique(key), is_reproducible: false };
        let internal = Team::new(self, members.to_vec(), options, true)?;
        Ok(Box::new(move |mine| {
            let mut all = vec![0; mine.len() * internal.size()];
            // SAFETY: the request is dropped before either.
            let (src, dst) =
                unsafe { (Region::new(mine.as_ptr(), mine.len()), Region::new(all.as_mut_ptr(), all.len())) };
            let request =
                internal.init(&Operation { src, dst, bytes: mine.len(), ..Operation::new(Collective::Allgather) })?;
            request.post()?;
            self.progress_until(&|| request.status() != Status::Running || team.error().is_some());
            team.error().cloned().map_or_else(|| request.wait(), Err)?;
            drop(request);
            Ok(all)
        }))
    }
}
