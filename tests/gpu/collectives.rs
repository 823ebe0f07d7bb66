//! Every collective on each route. The same call on host buffers is the oracle, for the bytes around the result too.

use std::time::Duration;

use allhands::cuda::ForeignBuffer;
use allhands::{Blocks, Call, Datatype, InPlace, Op, Raw, Source, Team};
use allhands_core::Collective::{self, *};

use crate::rank::{Bytes, Rank, noise, sums, terms};

const MARGIN: usize = 64;
/// Many staging pages and chunks, and a multiple of neither.
const LARGE: usize = 150_001;

#[derive(Clone, Copy, Debug)]
struct Trial {
    collective: Collective,
    count: usize,
    is_in_place: bool,
    is_persistent: bool,
    /// Whether the input and the output are on the GPU.
    on_device: [bool; 2],
}

fn trials(counts: &[usize]) -> impl Iterator<Item = Trial> {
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
        })
    })
}

impl Trial {
    fn check(self, rank: &Rank) {
        let expected = Self { on_device: [false; 2], ..self }.outcome(rank, &rank.control);
        assert!(self.outcome(rank, &rank.team) == expected, "rank {} is wrong after {self:?}", rank.me);
    }

    fn outcome(self, rank: &Rank, team: &Team) -> [Vec<u8>; 2] {
        // Odd counts leave the buffers aligned only to their elements, and differently on each rank.
        let (lens, offset) = (self.lens(rank).map(|count| 4 * count), MARGIN + 4 * (self.count % 2 * rank.me));
        let [mut src, mut dst] = [0, 1].map(|side| {
            let bytes = noise((2 * rank.me + side) as u64, offset + lens[side] + MARGIN);
            Bytes::new(self.on_device[side].then_some(&rank.gpu), bytes)
        });
        // SAFETY: the parts fit, and the call ends before they are read.
        let (input, output) =
            unsafe { (src.part(offset, lens[0], Datatype::Int32), dst.part(offset, lens[1], Datatype::Int32)) };
        if self.is_in_place {
            self.run(rank, team, InPlace, output)
        } else if self.collective == NeighborAlltoallv {
            self.finish(
                team,
                Call::neighbor_alltoall(input, output, &[1, rank.size - 1].map(|far| (rank.me + far) % rank.size)),
            )
        } else {
            self.run(rank, team, input, output)
        }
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

    fn run<S: Source<Datatype> + 'static>(self, rank: &Rank, team: &Team, src: S, dst: Raw<ForeignBuffer<u8>>) {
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
        self.finish(team, call);
    }

    fn finish<S: Source<Datatype> + 'static>(self, team: &Team, call: Call<S, Raw<ForeignBuffer<u8>>>) {
        if !self.is_persistent {
            return team.run(call).unwrap();
        }
        let mut request = team.persistent(call).unwrap();
        (0..if self.overwrites_unread_input() { 1 } else { 3 }).for_each(|_| request.run().unwrap());
    }

    /// What it leaves past the result is undefined, and no kernel serves it.
    fn overwrites_unread_input(self) -> bool {
        self.is_in_place && matches!(self.collective, ReduceScatter | ReduceScatterv)
    }

    fn is_always_staged(self) -> bool {
        self.overwrites_unread_input() || matches!(self.collective, Scan | Exscan | NeighborAlltoallv)
    }

    /// Checks the trial, and that only this one of the routes served it.
    fn check_route(self, rank: &Rank, route: usize) {
        let before = rank.routes();
        self.check(rank);
        let used = [0, 1, 2].map(|route| rank.routes()[route] > before[route]);
        assert_eq!(used, [0, 1, 2].map(|other| other == route), "{self:?}");
    }
}

pub fn fused(rank: &Rank) {
    trials(&[1, 1024, LARGE]).for_each(|trial| trial.check_route(rank, if trial.is_always_staged() { 2 } else { 0 }));
    trials(&[0]).for_each(|trial| trial.check(rank));
}

pub fn staged(rank: &Rank) {
    trials(&[1, LARGE]).for_each(|trial| trial.check_route(rank, 2));
    rank.check_sum(&rank.team, 5_000_000, 1);
}

pub fn nccl(rank: &Rank) {
    let is_nccls = |trial: &Trial| matches!(trial.collective, Allgather | Allreduce | Bcast | Reduce | ReduceScatter);
    for trial in trials(&[1, LARGE]) {
        if is_nccls(&trial) && !trial.overwrites_unread_input() {
            trial.check_route(rank, 1)
        } else {
            trial.check(rank)
        }
    }
}

/// Each rank in turn has host buffers, then only the inputs are the host's, then none is.
pub fn mixed(rank: &Rank) {
    for (turn, trial) in trials(&[5, 30_001]).enumerate() {
        let on_device = match turn % (rank.size + 2) {
            host if host < rank.size => [host != rank.me; 2],
            other => [other > rank.size, true],
        };
        Trial { on_device, ..trial }.check(rank);
    }
}

/// It never waits for the others, and has forgotten the first calls by the time that they ask.
pub fn host_root_runs_ahead(rank: &Rank) {
    for root in [0, 1] {
        let mut buffer = Bytes::new((rank.me != root).then_some(&rank.gpu), vec![0]);
        for step in 0..200 {
            if let Bytes::Host(bytes) = &mut buffer {
                bytes[0] = step;
            }
            // SAFETY: it has one byte, and the call blocks.
            rank.team.run(Call::bcast(unsafe { buffer.part(0, 1, Datatype::Uint8) }, root)).unwrap();
            assert_eq!(buffer.to_vec(), [step]);
        }
    }
    let before = rank.routes();
    rank.check_sum(&rank.team, 10, 0);
    assert_eq!(rank.routes()[0], before[0] + 1, "the ranks did not find back to the fast route");
}

/// More calls at once than a ring has slots, started in opposite orders.
pub fn any_order(rank: &Rank) {
    let request = |seed| {
        let buffer = rank.gpu.upload(&terms(rank.me, 100, seed)).unwrap();
        rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap()
    };
    let mut requests: Vec<_> = (0..100).map(request).collect();
    (0..100).for_each(|turn| requests[if rank.me.is_multiple_of(2) { turn } else { 99 - turn }].start().unwrap());
    for (request, seed) in requests.iter_mut().zip(0..) {
        assert_eq!(request.dst().unwrap().to_vec().unwrap(), sums(rank.size, 100, seed));
    }
}

pub fn late_rank(rank: &Rank) {
    for late in 0..rank.size {
        std::thread::sleep(Duration::from_millis(if rank.me == late { 50 } else { 0 }));
        rank.check_sum(&rank.team, 1000, 0);
    }
    assert_eq!(rank.routes(), [rank.size as u64, 0, 0]);
}

/// The others ask after a rank while it is still finding out where its buffers are, in an init and in a repost.
pub fn slow_driver(rank: &Rank) {
    rank.check_sum(&rank.team, 1000, 0);
    let buffer = rank.gpu.zeros::<i32>(1000).unwrap();
    let mut request = rank.team.persistent(Call::allreduce(InPlace, buffer, Op::Sum)).unwrap();
    (0..3).for_each(|_| request.run().unwrap());
    assert_eq!(rank.routes(), [4, 0, 0]);
}
