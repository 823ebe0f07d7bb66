//! Runs the host's plan for a plain post on GPU memory.
//!
//! A large call is copied to pinned memory as a whole, so that the plan runs as fast as on host buffers. Any other goes
//! through the worker's cache of pages, chunk by chunk.

use allhands_cuda::{Allocation, Copies, Error, HostCopy, StagedExecutor};
use allhands_schedule::{Executor, Fault, PointToPoint, Progress};
use allhands_settings::TransportName;

use super::error::PostError;
use super::image::{Image, extents_of};
use super::marker::Marker;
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
    copying: Marker,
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
        let mut staging =
            Self { means: Means::Pages(Copies::default()), copying: Marker::default(), has_plan_finished: false };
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
        let Some(copy) = state.host_copy(placement.worker, image.bytes())? else { return Ok(staging) };
        let worker = &mut state.workers[placement.worker];
        // SAFETY: the copy is this post's alone, and the run waits for the worker's stream before it ends.
        unsafe {
            image.inputs(copy.address()).try_for_each(|part| worker.copy(part.original, part.copy, part.len))?;
            steps.replace_buffers(image.regions(copy.address()));
        }
        staging.copying = Marker::new(state, placement.worker)?;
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
        if !self.copying.has_passed(state)? {
            return Ok(Progress::Blocked);
        }
        if self.has_plan_finished {
            return Ok(Progress::Finished);
        }
        match &mut self.means {
            Means::Pages(copies) => {
                // A reduction reads everything on the host anyway. Once streams are held, work in the caller's
                // context may be held up, and that is where a transport would do its own.
                let may_expose = !steps.reduces() && state.stream_posts.is_zero() && !placement.is_beside_streams();
                match through_pages(state, placement, copies, may_expose, host, |staged| steps.advance(staged))? {
                    Progress::Finished => state.workers[placement.worker].write_back(placement.view().owner)?,
                    progress => return Ok(progress),
                }
            }
            Means::Whole { image, copy } => match steps.advance(host)? {
                Progress::Finished => {
                    for part in image.outputs(copy.address()) {
                        // SAFETY: as for the inputs.
                        unsafe { state.workers[placement.worker].copy(part.copy, part.original, part.len) }?;
                    }
                }
                progress => return Ok(progress),
            },
        }
        self.copying = Marker::new(state, placement.worker)?;
        self.has_plan_finished = true;
        Ok(Progress::Moved)
    }
}

/// Gives a plan on GPU memory one turn through the cache of pages. What it writes stays there until it is written back.
pub(super) fn through_pages<Host: Executor>(
    state: &mut DeviceState,
    placement: &BufferPlacement,
    copies: &mut Copies,
    may_expose: bool,
    host: &mut Host,
    turn: impl FnOnce(&mut StagedExecutor<Host>) -> Result<Progress, Fault>,
) -> Result<Progress, PostError> {
    let worker = &mut state.workers[placement.worker];
    let mut executor = StagedExecutor { host, worker, view: placement.view(), copies, may_expose, error: None };
    let progress = turn(&mut executor);
    match executor.error {
        Some(error) => Err(error.into()),
        None => Ok(progress?),
    }
}
