//! A post whose work is on a stream, from then until the GPU is done with its buffers.

use std::sync::Arc;
use std::time::Duration;

use allhands_cuda::{Allocation, Enqueuer, Error, HeldStream, Stream};
use allhands_schedule::{Executor, PointToPoint, Progress, Rank};
use allhands_tl::os::coarse_clock;

use super::error::PostError;
use super::host_steps::HostWork;
use super::image::Image;
use super::pools::Pools;
use super::route::{Remainder, Route, Way};
use crate::plan::{Post, Steps};

/// After a fault a stream stands still without a word, so the driver is asked this often.
const FAULT_CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Enqueued {
    pub remainder: Remainder,
    /// `None` if the post goes through the host.
    pub on_route: Option<(Arc<Route>, Way)>,
    /// A stream of the library's in the context of the work.
    witness: Option<Arc<Stream>>,
    next_fault_check: Option<Duration>,
    _held: Option<HeldStream>,
}

impl Enqueued {
    /// For work that the caller is about to put on the route.
    pub fn on_route(route: &Arc<Route>, way: Way, held: Option<HeldStream>) -> Self {
        Self {
            on_route: Some((route.clone(), way)),
            witness: Some(route.stream.clone()),
            _held: held,
            ..Self::default()
        }
    }

    /// Has the stream copy the input to pinned memory, wait for the host's plan, and copy the output back. `starts` says
    /// which buffers are on a GPU.
    ///
    /// # Safety
    /// The post's buffers stay valid until this has finished or is drained.
    pub unsafe fn go_through_host(
        &mut self,
        post: &Post,
        starts: [Option<Allocation>; 2],
        stream: &Enqueuer,
        pools: &Pools,
    ) -> Result<(), Error> {
        self.witness = Some(pools.idle_stream(stream.context())?);
        let Remainder { host, host_copy, .. } = &mut self.remainder;
        host.gate(pools, stream)?;
        let image = Image::new(post, starts.map(|start| start.is_some()));
        if image.bytes() == 0 {
            host.add_after(pools, stream, HostWork::Own(None))?;
            return host.gate(pools, stream)?.hold(stream);
        }
        let own_copy = host_copy.insert(pools.host_copies.for_stream(stream, image.bytes())?);
        let base = own_copy.address();
        // One stream may block a copy queue. The driver's copies are faster where processes take turns on a GPU.
        let is_one_of_several = pools.host_copies.serves_other_streams(own_copy, stream);
        let is_in_reach = |start: &Allocation| start.is_reachable_from(stream.context().device());
        let takes_kernel = is_one_of_several && starts.iter().flatten().all(is_in_reach);
        let kernel = if takes_kernel { pools.copy_kernel(stream.context()) } else { None };
        // SAFETY: the caller's promise. The copy is kept as long, and the calls that share it follow each other.
        let copy = |from, to, len| unsafe {
            match &kernel {
                Some(kernel) => kernel.copy(stream, from, to, len),
                None => stream.copy(from, to, len),
            }
        };
        let mut enqueue = || {
            image.inputs(base).try_for_each(|part| copy(part.original, part.copy, part.len))?;
            // SAFETY: as above.
            host.add_after(pools, stream, HostWork::Own(Some(unsafe { image.regions(base) })))?;
            host.gate(pools, stream)?.hold(stream)?;
            image.outputs(base).try_for_each(|part| copy(part.copy, part.original, part.len))
        };
        // The last mark is needed after an error too, since some copies may be on the stream.
        let outcome = enqueue();
        outcome.and(host.gate(pools, stream)?.mark(stream).map(drop))?;
        host_copy.iter().for_each(|copy| copy.share_with_later_calls(stream));
        Ok(())
    }

    pub fn advance(
        &mut self,
        mut steps: Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, PostError> {
        // A kernel that has given up leaves no data to work on. The monitor sees to it that the team fails.
        let has_failed = |this: &Self| this.on_route.as_ref().is_some_and(|(route, _)| route.status.has_failed());
        let progress =
            if has_failed(self) { Progress::Blocked } else { self.remainder.host.advance(&mut steps, host)? };
        match progress {
            Progress::Moved => Ok(Progress::Moved),
            Progress::Finished if self.has_stream_passed() && !has_failed(self) => Ok(Progress::Finished),
            Progress::Finished | Progress::Blocked => Ok(self.check_for_fault().map(|()| Progress::Blocked)?),
        }
    }

    /// A quick look that spares most turns the locks: whether it only waits for the GPU, and needs no check.
    pub fn only_waits(&self) -> bool {
        self.remainder.host.is_empty()
            && !self.has_stream_passed()
            && self.next_fault_check.is_some_and(|due| coarse_clock() < due)
    }

    pub fn has_left_stream(&self) -> bool {
        !self.remainder.host.holds_stream() && self.has_stream_passed()
    }

    /// Ends a post that has failed, and says whether nothing can touch its buffers any more. The transport must be done.
    pub fn drain(&mut self) -> bool {
        if let Some((route, _)) = &self.on_route {
            route.abort();
        }
        self.remainder.host.release_stream();
        self.has_stream_passed() || self.check_for_fault().is_err()
    }

    /// The ranks that the GPU waits for.
    pub fn awaited(&self) -> Vec<Rank> {
        self.on_route
            .as_ref()
            .zip(self.remainder.ticket)
            .map(|((route, _), ticket)| route.awaited_by(ticket))
            .unwrap_or_default()
    }

    fn has_stream_passed(&self) -> bool {
        let on_route = self.on_route.as_ref().zip(self.remainder.ticket);
        on_route.is_none_or(|((route, _), ticket)| route.status.has_finished(ticket))
            && self.remainder.host.has_stream_passed()
    }

    fn check_for_fault(&mut self) -> Result<(), Error> {
        let now = coarse_clock();
        if now < *self.next_fault_check.get_or_insert(now + FAULT_CHECK_INTERVAL) {
            return Ok(());
        }
        self.witness.as_ref().map_or(Ok(()), |witness| witness.is_idle().map(drop))?;
        self.next_fault_check = None;
        Ok(())
    }
}
