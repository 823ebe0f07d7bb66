//! Runs the host's plan for a plain post on GPU memory.
//!
//! A large call is copied to pinned memory as a whole, so that the plan runs as fast as on host buffers. Any other goes
//! through the worker's cache of pages, chunk by chunk.

use allhands_cuda::{Allocation, Copies, Error, Event, HostCopy, StagedExecutor, Worker};
use allhands_schedule::{Executor, PointToPoint, Progress};
use allhands_settings::TransportName;

use super::error::PostError;
use super::image::{Image, extents_of};
use super::placement::BufferPlacement;
use super::state::DeviceState;
use crate::plan::{Post, Steps};

/// A smaller call needs only a page or two.
const SMALLEST_WHOLE_COPY: usize = 256 << 10;

enum Means {
    Pages(Copies),
    Whole { image: Image, copy: HostCopy },
}

pub(super) struct Staging {
    means: Means,
    /// The copies that must arrive before it can go on.
    copying: Option<Event>,
    has_plan_finished: bool,
}

impl Staging {
    pub fn start(
        state: &mut DeviceState,
        placement: &BufferPlacement,
        post: &Post,
        starts: [Option<Allocation>; 2],
        steps: &mut Steps,
    ) -> Result<Self, Error> {
        let mut staging = Self { means: Means::Pages(Copies::default()), copying: None, has_plan_finished: false };
        let Some(prepared) = post.prepared.as_deref() else { return Ok(staging) };
        let extents = extents_of(prepared);
        let is_on_gpu =
            !placement.has_host_blocks && extents.iter().zip(starts).all(|(len, start)| *len == 0 || start.is_some());
        // UCX may take data that is only moved straight from the GPU.
        let may_be_direct = !steps.reduces() && state.job.network == Some(TransportName::Ucp);
        if !is_on_gpu || may_be_direct || extents[0].max(extents[1]) < SMALLEST_WHOLE_COPY {
            return Ok(staging);
        }
        let image = Image::new(post, [true; 2]);
        let limit = state.job.settings.cuda_staging - state.page_cache_bytes();
        let worker = &mut state.workers[placement.worker];
        let Some(copy) = state.pools.host_copies.within(limit, worker.context(), image.bytes())? else {
            return Ok(staging);
        };
        // SAFETY: the copy is this post's alone, and the run waits for the worker's stream before it ends.
        unsafe {
            image.inputs(copy.address()).try_for_each(|part| worker.copy(part.original, part.copy, part.len))?;
            steps.replace_buffers(image.regions(copy.address()));
        }
        staging.copying = Some(worker.mark()?);
        staging.means = Means::Whole { image, copy };
        Ok(staging)
    }

    pub fn advance(
        &mut self,
        state: &mut DeviceState,
        placement: &BufferPlacement,
        mut steps: Steps,
        host: &mut impl Executor<Transport: PointToPoint>,
    ) -> Result<Progress, PostError> {
        let worker = &mut state.workers[placement.worker];
        if !self.copying.as_ref().map_or(Ok(true), Event::has_passed)? {
            return Ok(Progress::Blocked);
        }
        self.note_idle(worker);
        if self.has_plan_finished {
            return Ok(Progress::Finished);
        }
        match &mut self.means {
            Means::Pages(copies) => {
                // A reduction reads everything on the host anyway. Once streams are held, work in the caller's
                // context may be held up, and that is where a transport would do its own.
                let may_expose =
                    !steps.reduces() && state.stream_posts.is_zero() && placement.worker == placement.caller_worker;
                let view = placement.view();
                let mut executor = StagedExecutor { host, worker, view, copies, may_expose, error: None };
                let progress = steps.advance(&mut executor);
                match (executor.error, progress) {
                    (Some(error), _) => return Err(error.into()),
                    (None, Ok(Progress::Finished)) => worker.write_back(view.owner)?,
                    (None, progress) => return Ok(progress?),
                }
            }
            Means::Whole { image, copy } => match steps.advance(host)? {
                Progress::Finished => {
                    for part in image.outputs(copy.address()) {
                        // SAFETY: as for the inputs.
                        unsafe { worker.copy(part.copy, part.original, part.len) }?;
                    }
                }
                progress => return Ok(progress),
            },
        }
        self.copying = Some(worker.mark()?);
        self.has_plan_finished = true;
        Ok(Progress::Moved)
    }

    /// The worker has done all the copies so far.
    pub fn note_idle(&mut self, worker: &mut Worker) {
        if let Some(event) = self.copying.take() {
            worker.recycle(event);
        }
    }
}
