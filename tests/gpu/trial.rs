//! One collective in one form. The same call on host buffers is the oracle, for the bytes around the result too.

use std::fmt;

use allhands::cuda::ForeignBuffer;
use allhands::{Blocks, BufferMut, Call, Datatype, InPlace, Op, Raw, Source, Team};
use allhands_core::Collective::{self, *};

use crate::driver::{Graph, Stream};
use crate::rank::{Bytes, Rank, noise};

const MARGIN: usize = 64;
/// Many staging pages and chunks, and a multiple of neither.
pub const LARGE: usize = 150_001;

#[derive(Clone, Copy)]
pub enum Posting<'a> {
    Plain,
    OnStream(&'a Stream),
    /// The stream is synchronised before anything polls.
    OnStreamAlone(&'a Stream),
    /// The graph is replayed on other data first.
    InGraph(&'a Stream),
}

impl<'a> Posting<'a> {
    /// Makes a call, and gives its graph if it is captured.
    pub fn run<S: Source<D::Item>, D: BufferMut>(self, team: &Team, call: Call<S, D>) -> Option<Graph> {
        let Some(stream) = self.stream() else { return team.run(call).map(|()| None).unwrap() };
        self.around(|| {
            allhands::scope(|scope| team.start_on(scope, stream.raw(), call).map(|_| self.after_post())).unwrap()
        })
    }

    fn stream(self) -> Option<&'a Stream> {
        match self {
            Self::Plain => None,
            Self::OnStream(stream) | Self::OnStreamAlone(stream) | Self::InGraph(stream) => Some(stream),
        }
    }

    fn around(self, calls: impl FnOnce()) -> Option<Graph> {
        if let Self::InGraph(stream) = self {
            return Some(stream.capture_locally(calls));
        }
        calls();
        None
    }

    fn after_post(self) {
        if let Self::OnStreamAlone(stream) = self {
            stream.synchronize();
        }
    }
}

impl fmt::Debug for Posting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "plain",
            Self::OnStream(_) | Self::OnStreamAlone(_) => "on a stream",
            Self::InGraph(_) => "in a graph",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trial<'a> {
    pub collective: Collective,
    pub count: usize,
    pub is_in_place: bool,
    pub is_persistent: bool,
    /// Whether the input and the output are on the GPU.
    pub on_device: [bool; 2],
    pub posting: Posting<'a>,
}

pub fn trials<'a>(counts: &[usize]) -> impl Iterator<Item = Trial<'a>> {
    let with_data = Collective::ALL.into_iter().filter(|collective| !collective.is_dataless());
    with_data.flat_map(move |collective| {
        let forms = counts.iter().flat_map(|count| (0..4).map(move |form| (*count, form & 1 == 1, form & 2 == 2)));
        let forms = forms.filter(move |(_, is_in_place, _)| !is_in_place || collective != NeighborAlltoallv);
        forms.map(move |(count, is_in_place, is_persistent)| Trial {
            collective,
            count,
            is_in_place,
            is_persistent,
            on_device: [true; 2],
            posting: Posting::Plain,
        })
    })
}

impl Trial<'_> {
    pub fn check(self, rank: &Rank) {
        let expected = Self { on_device: [false; 2], posting: Posting::Plain, ..self }.outcome(rank, &rank.control);
        assert!(self.outcome(rank, &rank.team) == expected, "rank {} is wrong after {self:?}", rank.me);
    }

    fn outcome(self, rank: &Rank, team: &Team) -> [Vec<u8>; 2] {
        // Odd counts leave the buffers aligned only to their elements, and differently on each rank.
        let (lens, offset) = (self.lens(rank).map(|count| 4 * count), MARGIN + 4 * (self.count % 2 * rank.me));
        let data = |side: usize, salt: usize| noise((2 * rank.me + side + salt) as u64, offset + lens[side] + MARGIN);
        let salt = if matches!(self.posting, Posting::InGraph(_)) { 100 } else { 0 };
        let [mut src, mut dst] =
            [0, 1].map(|side| Bytes::new(self.on_device[side].then_some(&rank.gpu), data(side, salt)));
        // Where ranks are threads, a free would wait for a peer's kernel that waits for this rank.
        let wait_for_threads = || rank.are_threads.then(|| rank.control.barrier().unwrap());
        wait_for_threads();
        // SAFETY: the parts fit, and the call ends before they are read.
        let (input, output) =
            unsafe { (src.part(offset, lens[0], Datatype::Int32), dst.part(offset, lens[1], Datatype::Int32)) };
        let graph = if self.is_in_place {
            self.run(rank, team, InPlace, output)
        } else if self.collective == NeighborAlltoallv {
            self.finish(
                team,
                Call::neighbor_alltoall(input, output, &[1, rank.size - 1].map(|far| (rank.me + far) % rank.size)),
            )
        } else {
            self.run(rank, team, input, output)
        };
        if let (Some(graph), Posting::InGraph(stream)) = (&graph, self.posting) {
            for salt in [100, 0] {
                src.write(&data(0, salt));
                dst.write(&data(1, salt));
                wait_for_threads();
                stream.replay(graph);
                stream.synchronize();
            }
        }
        wait_for_threads();
        let mut after = [src.to_vec(), dst.to_vec()];
        if self.is_in_place && matches!(self.collective, ReduceScatter | ReduceScatterv) {
            after[1].truncate(offset + 4 * self.counts(rank)[rank.me]);
        }
        after
    }

    /// Each rank's block. In a v-form these differ, and in alltoallv they are the same in both directions.
    fn counts(self, rank: &Rank) -> Vec<usize> {
        let skew = if self.collective == Alltoallv { rank.me } else { 0 };
        (0..rank.size)
            .map(|peer| self.count + if self.collective.is_uneven() { 3 * (peer + skew) } else { 0 })
            .collect()
    }

    /// The blocks of a v-form lie in reverse order, with a gap after each.
    fn displacements(self, rank: &Rank) -> Vec<usize> {
        let counts = self.counts(rank);
        (0..rank.size).map(|peer| counts[peer + 1..].iter().map(|count| count + 1).sum()).collect()
    }

    fn lens(self, rank: &Rank) -> [usize; 2] {
        let (counts, is_root) = (self.counts(rank), rank.me == self.root(rank));
        let has_gaps = self.collective.is_uneven() && self.collective != ReduceScatterv;
        let (one, all) = (counts[rank.me], counts.iter().sum::<usize>() + usize::from(has_gaps) * rank.size);
        let [src, dst] = match self.collective {
            Allgather | Allgatherv => [one, all],
            Gather | Gatherv if is_root => [one, all],
            Scatter | Scatterv if is_root => [all, one],
            ReduceScatter | ReduceScatterv => [all, one],
            Alltoall | Alltoallv => [all, all],
            NeighborAlltoallv => [2 * self.count; 2],
            _ => [one, one],
        };
        [src, if self.is_in_place { src.max(dst) } else { dst }]
    }

    fn root(self, rank: &Rank) -> usize {
        (self.count + usize::from(self.is_persistent)) % rank.size
    }

    fn run<S: Source<Datatype> + 'static>(
        self,
        rank: &Rank,
        team: &Team,
        src: S,
        dst: Raw<ForeignBuffer<u8>>,
    ) -> Option<Graph> {
        let (counts, displacements, root) = (self.counts(rank), self.displacements(rank), self.root(rank));
        let blocks = Blocks::new(&counts).at(&displacements);
        let call = match self.collective {
            Bcast => return self.finish(team, Call::bcast(dst, root)),
            Allgather => Call::allgather(src, dst),
            Allgatherv => Call::allgatherv(src, dst, blocks),
            Allreduce => Call::allreduce(src, dst, Op::Sum),
            Alltoall => Call::alltoall(src, dst),
            Alltoallv => Call::alltoallv(src, blocks, dst, blocks),
            Gather => Call::gather(src, dst, root),
            Gatherv => Call::gatherv(src, dst, blocks, root),
            Reduce => Call::reduce(src, dst, Op::Sum, root),
            ReduceScatter => Call::reduce_scatter(src, dst, Op::Sum),
            ReduceScatterv => Call::reduce_scatterv(src, &counts, dst, Op::Sum),
            Scatter => Call::scatter(src, dst, root),
            Scatterv => Call::scatterv(src, blocks, dst, root),
            Scan => Call::scan(src, dst, Op::Sum),
            Exscan => Call::exscan(src, dst, Op::Sum),
            Barrier | Fanin | Fanout | NeighborAlltoallv => unreachable!(),
        };
        self.finish(team, call)
    }

    fn finish<S: Source<Datatype> + 'static>(
        self,
        team: &Team,
        call: Call<S, Raw<ForeignBuffer<u8>>>,
    ) -> Option<Graph> {
        if !self.is_persistent {
            return self.posting.run(team, call);
        }
        let mut request = team.persistent(call).unwrap();
        let posts = if self.overwrites_unread_input() { 1 } else { 3 };
        self.posting.around(|| {
            for _ in 0..posts {
                match self.posting.stream() {
                    Some(stream) => request.start_on(stream.raw()).unwrap(),
                    None => request.start().unwrap(),
                }
                self.posting.after_post();
                request.wait().unwrap();
            }
        })
    }

    /// What it leaves past the result is undefined, and no fused kernel serves it.
    pub fn overwrites_unread_input(self) -> bool {
        self.is_in_place && matches!(self.collective, ReduceScatter | ReduceScatterv)
    }

    pub fn is_always_staged(self) -> bool {
        self.overwrites_unread_input() || matches!(self.collective, Scan | Exscan | NeighborAlltoallv)
    }

    /// Checks the trial, and that only this one of the routes served it.
    pub fn check_route(self, rank: &Rank, route: usize) {
        let before = rank.routes();
        self.check(rank);
        let used = [0, 1, 2].map(|route| rank.routes()[route] > before[route]);
        assert_eq!(used, [0, 1, 2].map(|other| other == route), "{self:?}");
    }
}
