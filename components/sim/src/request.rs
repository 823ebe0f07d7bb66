//! One rank's persistent request: the caller's side of a schedule.
//!
//! The simulation polls it before each `start`, when it must do nothing, and then until it has finished. Its inputs are
//! valid only in between, so a read that is early or late is caught.

use allhands_cl::Precision;
use allhands_matching::Endpoint;
use allhands_schedule::{Buffers, CallId, Plan, Progress, Schedule, Slot};

use crate::data::{Contributions, Run, Runs};
use crate::executor::SimulatedExecutor;
use crate::link::SimulatedLink;
use crate::memory::Memory;
use crate::reference::{Role, Source};
use crate::world::World;
use crate::{Job, Protocol, Sum, Violation};

/// For each stretch of a result that was computed in one way, its first byte and that way.
pub(crate) type Sums = Vec<(usize, Sum)>;

/// One post of a job.
pub(crate) struct Post {
    pub call: CallId,
    /// For each member, its input together with all before it.
    prefixes: Vec<Contributions>,
}

impl Post {
    pub fn new(job: usize, post: usize, ranks: usize) -> Self {
        let name = ((job as u64) << 32) + post as u64 + 1;
        let add = |sum: &mut Contributions, member| {
            *sum = sum.plus(Contributions::of(name, member));
            Some(*sum)
        };
        Self {
            call: CallId { team: job as u64, name, signature: !name },
            prefixes: (0..ranks).scan(Contributions::default(), add).collect(),
        }
    }
}

pub(crate) struct Request<'a> {
    pub schedule: Schedule,
    pub job: &'a Job,
    pub member: usize,
    /// How the latest result was computed.
    pub sums: Option<Sums>,
    pub is_started: bool,
    /// The polls that are still to take the fast path, as in a real post.
    fast_path_polls: usize,
    /// The current post and those to come.
    posts: &'a [Post],
    buffers: Buffers,
}

impl<'a> Request<'a> {
    pub fn new(job: &'a Job, member: usize, posts: &'a [Post], schedule: Schedule, memory: &mut Memory) -> Self {
        let role = &job.roles[member];
        let plan = &job.plans[member];
        let [src, dst] = role.call.extents(member, job.members.len());
        let outputs = role.outputs.iter().map(|output| output.span.offset..output.span.end());
        let buffers = Buffers::new(
            memory.allocate_guarded(src, Vec::new()),
            memory.allocate_guarded(dst, outputs.filter(|range| !range.is_empty()).collect()),
            memory.allocate(plan.scratch_bytes()),
        );
        let mut request =
            Self { schedule, job, member, sums: None, is_started: false, fast_path_polls: 0, posts, buffers };
        request.schedule.arm(plan, buffers);
        request
    }

    pub fn is_done(&self) -> bool {
        self.posts.is_empty()
    }

    /// Only now do the inputs become valid.
    pub fn start(&mut self, memory: &mut Memory) {
        let call = self.posts[0].call;
        for slot in [Slot::Src, Slot::Dst] {
            let spans = self.role().inputs.iter().filter(|span| span.slot == slot && span.len > 0);
            let mut runs: Runs =
                spans.map(|span| Run::input(call.name, self.member, span.offset..span.end())).collect();
            runs.sort_unstable_by_key(|run| run.start);
            memory.fill(self.buffers.slot(slot), runs);
        }
        self.schedule.start(self.plan(), call);
        self.is_started = true;
        // Ranks and posts leave the fast path at different points.
        self.fast_path_polls = (self.member + self.posts.len()) % 4 * 3;
    }

    /// Polls the schedule, started or not. Once it finishes, checks the result and arms it for the next post.
    pub fn poll(&mut self, endpoint: &mut Endpoint<SimulatedLink>) -> Result<Progress, Violation> {
        let world = endpoint.link().world.clone();
        // The fast path never lets a peer read in place, so it would hide what that mode is there to find.
        let is_in_place = world.borrow().network.delivery.protocol == Protocol::InPlace;
        let may_take_fast_path = self.is_started && self.plan().has_fast_path() && !is_in_place;
        let mut executor = SimulatedExecutor { endpoint, element: self.job.operation.grain() };
        let progress = match self.fast_path_polls.checked_sub(1).filter(|_| may_take_fast_path) {
            None => self.schedule.advance(self.plan(), &mut executor),
            // A blocked fast path is no sign of a deadlock, since the run goes on to `advance`.
            Some(fewer) => {
                self.fast_path_polls = fewer;
                let progress = self.schedule.advance_fast_path(self.plan(), &mut executor, &mut 1);
                progress.map(|progress| if progress == Progress::Blocked { Progress::Moved } else { progress })
            }
        };
        let world = &mut *world.borrow_mut();
        if let Some(violation) = world.violation.take() {
            return Err(violation);
        }
        let progress = progress.map_err(Violation::Fault)?;
        if progress == Progress::Finished {
            if !self.is_started {
                return Err(Violation::Premature);
            }
            self.check(world)?;
            // The caller has its buffers back. Scratch keeps its stale data.
            for slot in [Slot::Src, Slot::Dst] {
                world.memory.fill(self.buffers.slot(slot), Runs::new());
            }
            self.posts = &self.posts[1..];
            self.is_started = false;
            self.schedule.arm(self.plan(), self.buffers);
        }
        Ok(progress)
    }

    fn check(&mut self, world: &mut World) -> Result<(), Violation> {
        let post = &self.posts[0];
        let mut sums = Sums::new();
        let divisions = u8::from(self.job.operation.is_average() && self.job.members.len() > 1);
        for output in self.role().outputs.iter().filter(|output| output.span.len > 0) {
            let region = self.buffers.slot(Slot::Dst).part(output.span.offset, output.span.len);
            let runs = world.memory.peek(region);
            match output.source {
                Source::Member(member) => output.check(&runs, Contributions::of(post.call.name, member), 0)?,
                Source::First(members) => {
                    output.check(&runs, post.prefixes[members - 1], divisions)?;
                    let must_keep_order = self.job.operation.precision == Precision::NonCommutative;
                    if must_keep_order && runs.iter().any(|run| run.value.in_order.is_none()) {
                        return Err(Violation::OutOfOrder);
                    }
                    sums.extend(runs.iter().map(|run| (run.origin, run.value.sum)));
                }
            }
            world.traffic.count_paths(runs.iter().map(|run| run.value.hops));
        }
        sums.dedup_by_key(|(_, sum)| *sum);
        let earlier = self.sums.replace(sums);
        if earlier.is_some() && earlier != self.sums { Err(Violation::OrderDiffers) } else { Ok(()) }
    }

    fn role(&self) -> &'a Role {
        &self.job.roles[self.member]
    }

    fn plan(&self) -> &'a Plan {
        &self.job.plans[self.member]
    }
}
