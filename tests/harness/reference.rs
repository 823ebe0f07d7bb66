//! Any collective on any team, with fresh data, poisoned outputs and guards, checked against its serial definition.
#![allow(dead_code, reason = "each test binary uses its own part")]

use allhands::{
    Blocks, Buffer, BufferMut, Call, InPlace, Neighbors, Op, Persistent, Result, Scope, Source, Team, View,
};
use allhands_core::Collective::{self, *};

const POISON: u32 = 0xdead_beef;
const GUARD_LEN: usize = 5;
/// How far ahead each block of a neighbour exchange goes. In small teams a rank is listed twice, or lists itself.
const OFFSETS: [isize; 4] = [1, -1, 3, 0];

/// A buffer between two runs of poison.
#[derive(Debug, Default)]
pub struct Guarded(Vec<u32>);

// SAFETY: the view is a part of the vector's.
unsafe impl Buffer for Guarded {
    type Item = u32;

    fn view(&self) -> View {
        View::new(self.0.as_ptr().wrapping_add(GUARD_LEN), self.0.len() - 2 * GUARD_LEN)
    }
}

// SAFETY: as above.
unsafe impl BufferMut for Guarded {
    fn view_mut(&mut self) -> View {
        View::new(self.0.as_mut_ptr().wrapping_add(GUARD_LEN).cast_const(), self.0.len() - 2 * GUARD_LEN)
    }
}

/// What all ranks pass alike. A v-form's blocks have up to twice `count` elements, and some have none.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub collective: Collective,
    pub count: usize,
    pub root: usize,
    pub in_place: bool,
}

/// Where a buffer's blocks lie.
#[derive(Clone, Default)]
struct Layout {
    counts: Vec<usize>,
    starts: Vec<usize>,
    len: usize,
}

impl Layout {
    /// Scattered blocks are in reverse order, with gaps.
    fn new(counts: Vec<usize>, is_scattered: bool) -> Self {
        let (mut starts, mut len) = (vec![0; counts.len()], 0);
        for place in 0..counts.len() {
            let block = if is_scattered { counts.len() - 1 - place } else { place };
            starts[block] = len + usize::from(is_scattered);
            len = starts[block] + counts[block];
        }
        Self { counts, starts, len }
    }

    fn blocks(&self) -> Blocks<'_> {
        Blocks::new(&self.counts).at(&self.starts)
    }

    fn poisoned(&self) -> Guarded {
        Guarded(vec![POISON; self.len + 2 * GUARD_LEN])
    }

    /// A block's elements are an arithmetic sequence, and so is a sum of blocks.
    fn write(&self, buffer: &mut Guarded, block: usize, (first, step): (u32, u32)) {
        let elements = buffer.0[GUARD_LEN + self.starts[block]..][..self.counts[block]].iter_mut();
        elements.zip(0u32..).for_each(|(element, index)| *element = first.wrapping_add(step.wrapping_mul(index)));
    }
}

fn data(rank: usize, block: usize, round: u64) -> (u32, u32) {
    let mut random = fastrand::Rng::with_seed(round << 24 ^ (rank as u64) << 12 ^ block as u64);
    (random.u32(..), random.u32(..) | 1)
}

/// A case on one rank.
#[derive(Clone)]
pub struct Trial {
    case: Case,
    team: Team,
    input: Layout,
    output: Layout,
    targets: [usize; 4],
    sources: [usize; 4],
}

/// Evaluates `$body` with the trial's call, whose type differs from case to case.
macro_rules! with_call {
    ($trial:expr, $src:expr, $dst:expr, |$call:ident| $body:expr) => {
        match ($trial.case.collective, $trial.case.root) {
            (Barrier, _) => with_call!(Call::barrier(), $call, $body),
            (Fanin, root) => with_call!(Call::fanin(root), $call, $body),
            (Fanout, root) => with_call!(Call::fanout(root), $call, $body),
            (Bcast, root) => with_call!(Call::bcast($dst, root), $call, $body),
            (NeighborAlltoallv, _) => with_call!($trial.exchange($src, $dst), $call, $body),
            _ if $trial.case.in_place => with_call!($trial.call(InPlace, $dst), $call, $body),
            _ => with_call!($trial.call($src, $dst), $call, $body),
        }
    };
    ($value:expr, $call:ident, $body:expr) => {{
        let $call = $value;
        $body
    }};
}

impl Case {
    pub fn new(collective: Collective, count: usize) -> Self {
        Self { collective, count, root: 0, in_place: false }
    }

    pub fn random(random: &mut fastrand::Rng, ranks: usize, counts: &[usize]) -> Self {
        let (collective, count) =
            (Collective::ALL[random.usize(..Collective::ALL.len())], counts[random.usize(..counts.len())]);
        Self { collective, count, root: random.usize(..ranks), in_place: random.bool() }
    }

    pub fn on(mut self, team: &Team) -> Trial {
        self.in_place = self.in_place && self.collective != NeighborAlltoallv || self.collective == Bcast;
        let (collective, me, is_root) = (self.collective, team.rank(), team.rank() == self.root);
        let partner = if collective == Alltoallv { me } else { 1 };
        let count = |rank| if collective.is_uneven() { (rank + partner) % 3 * self.count } else { self.count };
        let is_scattered = collective.is_uneven() && collective != ReduceScatterv && self.count > 0;
        let one = || Layout::new(vec![count(me)], false);
        let all = || Layout::new((0..team.size()).map(count).collect(), is_scattered);
        let at_root = |layout| if is_root { layout } else { Layout::default() };
        let along = |direction: isize| {
            OFFSETS.map(|offset| (me as isize + direction * offset).rem_euclid(team.size() as isize) as usize)
        };
        let (targets, sources) = (along(1), along(-1));
        let sent_by = |senders: [usize; 4]| {
            Layout::new((0..4).map(|block| count(senders[block] + block)).collect(), is_scattered)
        };
        let (input, output) = match collective {
            NeighborAlltoallv => (sent_by([me; 4]), sent_by(sources)),

            Barrier | Fanin | Fanout => Default::default(),
            Allreduce | Scan | Exscan => (one(), one()),
            Reduce => (one(), at_root(one())),
            Bcast => (at_root(one()), one()),
            Allgather | Allgatherv => (one(), all()),
            Gather | Gatherv => (one(), at_root(all())),
            Scatter | Scatterv => (at_root(all()), one()),
            ReduceScatter | ReduceScatterv => (all(), one()),
            Alltoall | Alltoallv => (all(), all()),
        };
        Trial { case: self, team: team.clone(), input, output, targets, sources }
    }
}

impl Trial {
    fn exchange<S: Buffer<Item = u32>, D: BufferMut<Item = u32>>(&self, src: S, dst: D) -> Call<'_, S, D> {
        let neighbors = Neighbors::new(&self.targets, &self.sources);
        Call::neighbor_alltoallv(src, self.input.blocks(), dst, self.output.blocks(), neighbors)
    }

    fn call<S: Source<u32>, D: BufferMut<Item = u32>>(&self, src: S, dst: D) -> Call<'_, S, D> {
        let (root, input, output) = (self.case.root, self.input.blocks(), self.output.blocks());
        match self.case.collective {
            Allgather => Call::allgather(src, dst),
            Allgatherv => Call::allgatherv(src, dst, output),
            Allreduce => Call::allreduce(src, dst, Op::Sum),
            Alltoall => Call::alltoall(src, dst),
            Alltoallv => Call::alltoallv(src, input, dst, output),
            Gather => Call::gather(src, dst, root),
            Gatherv => Call::gatherv(src, dst, output, root),
            Reduce => Call::reduce(src, dst, Op::Sum, root),
            ReduceScatter => Call::reduce_scatter(src, dst, Op::Sum),
            ReduceScatterv => Call::reduce_scatterv(src, &self.input.counts, dst, Op::Sum),
            Scatter => Call::scatter(src, dst, root),
            Scatterv => Call::scatterv(src, input, dst, root),
            Scan => Call::scan(src, dst, Op::Sum),
            Exscan => Call::exscan(src, dst, Op::Sum),
            Barrier | Bcast | Fanin | Fanout | NeighborAlltoallv => unreachable!("these have no in-place form"),
        }
    }

    /// The input and the output before the call.
    pub fn buffers(&self, round: u64) -> (Guarded, Guarded) {
        let (me, mut src, mut dst) = (self.team.rank(), self.input.poisoned(), self.output.poisoned());
        (0..self.input.counts.len()).for_each(|block| self.input.write(&mut src, block, data(me, block, round)));
        match self.case.collective {
            _ if !self.case.in_place || self.input.counts.is_empty() => (src, dst),
            Allgather | Allgatherv | Gather | Gatherv if !self.output.counts.is_empty() => {
                self.output.write(&mut dst, me, data(me, 0, round));
                (Layout::default().poisoned(), dst)
            }
            _ => (Layout::default().poisoned(), src),
        }
    }

    #[track_caller]
    pub fn check(&self, round: u64, src: Option<&Guarded>, dst: &Guarded) {
        let (Case { collective, root, in_place, .. }, me) = (self.case, self.team.rank());
        let (unchanged, mut expected) = self.buffers(round);
        let add = |a: (u32, u32), b: (u32, u32)| (a.0.wrapping_add(b.0), a.1.wrapping_add(b.1));
        let sum_of_first = |ranks, block| (0..ranks).map(|rank| data(rank, block, round)).fold((0, 0), add);
        let sum = |block| sum_of_first(self.team.size(), block);
        for block in 0..self.output.counts.len() {
            let values = match collective {
                Scatter | Scatterv if in_place && me == root => continue,
                Exscan if me == 0 => continue,
                Exscan => sum_of_first(me, 0),
                Scan => sum_of_first(me + 1, 0),
                NeighborAlltoallv => data(self.sources[block], block, round),
                Allreduce | Reduce => sum(0),
                ReduceScatter | ReduceScatterv => sum(me),
                Bcast => data(root, 0, round),
                Scatter | Scatterv => data(root, me, round),
                Alltoall | Alltoallv => data(block, me, round),
                _ => data(block, 0, round),
            };
            self.output.write(&mut expected, block, values);
        }
        if in_place && matches!(collective, ReduceScatter | ReduceScatterv) {
            let undefined = GUARD_LEN + self.output.len..GUARD_LEN + self.input.len;
            expected.0[undefined.clone()].copy_from_slice(&dst.0[undefined]);
        }
        if dst.0 != expected.0 {
            let at = dst.0.iter().zip(&expected.0).position(|(found, wanted)| found != wanted).unwrap();
            let (index, found, wanted) = (at as isize - GUARD_LEN as isize, dst.0[at], expected.0[at]);
            panic!("{:?} on {:?}, round {round}: element {index} is {found:#x}, not {wanted:#x}", self.case, self.team);
        }
        assert!(src.is_none_or(|src| src.0 == unchanged.0), "{:?} changed its input", self.case);
    }

    /// Runs it as a blocking call.
    pub fn run(&self, round: u64) -> Result<()> {
        let (src, mut dst) = self.buffers(round);
        self.run_on(&src, &mut dst)?;
        self.check(round, Some(&src), &dst);
        Ok(())
    }

    pub fn run_on(&self, src: &Guarded, dst: &mut Guarded) -> Result<()> {
        with_call!(self, src, dst, |call| self.team.run(call))
    }

    /// Starts it in a scope, and gives a way to wait for it.
    pub fn start<'s>(&self, scope: &'s Scope<'s, '_>, (src, dst): &'s mut (Guarded, Guarded)) -> Result<Wait<'s>> {
        with_call!(self, &*src, dst, |call| {
            let pending = self.team.start(scope, call)?;
            Ok(Box::new(|| pending.wait().map(drop)))
        })
    }

    /// Prepares it on data that no round uses.
    pub fn persistent(self) -> Result<Repeated> {
        let (src, dst) = self.buffers(u64::MAX);
        let request: Box<dyn AnyRequest> = with_call!(self, src, dst, |call| Box::new(self.team.persistent(call)?));
        Ok(Repeated { trial: self, request, round: 0 })
    }
}

pub type Wait<'s> = Box<dyn FnOnce() -> Result<()> + 's>;

/// A persistent request of any case.
pub struct Repeated {
    trial: Trial,
    request: Box<dyn AnyRequest>,
    round: u64,
}

impl Repeated {
    pub fn start(&mut self, round: u64) -> Result<()> {
        let (src, dst) = self.trial.buffers(round);
        for (is_output, fresh) in [(false, src), (true, dst)] {
            self.request.buffer(is_output)?.into_iter().for_each(|buffer| buffer.0.copy_from_slice(&fresh.0));
        }
        self.round = round;
        self.request.start()
    }

    /// Waits, and checks the result.
    pub fn finish(&mut self) -> Result<()> {
        let src = self.request.buffer(false)?.map(|src| Guarded(src.0.clone()));
        self.request.buffer(true)?.into_iter().for_each(|dst| self.trial.check(self.round, src.as_ref(), dst));
        Ok(())
    }
}

trait AnyRequest {
    fn start(&mut self) -> Result<()>;
    fn buffer(&mut self, is_output: bool) -> Result<Option<&mut Guarded>>;
}

impl<S: Source<D::Item> + 'static, D: BufferMut + 'static> AnyRequest for Persistent<S, D> {
    fn start(&mut self) -> Result<()> {
        Persistent::start(self)
    }

    fn buffer(&mut self, is_output: bool) -> Result<Option<&mut Guarded>> {
        let buffer: &mut dyn std::any::Any = if is_output { self.dst()? } else { self.src()? };
        Ok(buffer.downcast_mut())
    }
}
