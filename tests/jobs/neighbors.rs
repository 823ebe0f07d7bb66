//! What is particular to the exchange with neighbours. The sweeps over all collectives check its data.

use std::time::Duration;

use allhands::{Call, ErrorKind, Neighbors, Result};

use crate::harness::job;
use crate::messages::{pass_on_every_transport, ring};

/// Each graph has ranks without neighbours, and others with the same number of blocks as in the graph before.
#[test]
fn the_graph_may_change_from_call_to_call() {
    let job = job(|context| {
        let world = context.world();
        let me = world.rank();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200 {
            let edges = (0..random.usize(..5)).map(|_| [(); 2].map(|()| random.usize(..world.size())));
            let edges: Vec<_> = edges.enumerate().collect();
            let outgoing = || edges.iter().filter(|(_, [from, _])| *from == me);
            let incoming = || edges.iter().filter(|(_, [_, to])| *to == me);
            let block = |(edge, _): &(usize, _)| vec![edge + round; 1 + round % 3 * 9000];
            let targets: Vec<_> = outgoing().map(|(_, [_, to])| *to).collect();
            let sources: Vec<_> = incoming().map(|(_, [from, _])| *from).collect();
            let (src, expected) =
                (Vec::from_iter(outgoing().flat_map(block)), Vec::from_iter(incoming().flat_map(block)));
            let mut dst = vec![usize::MAX; expected.len()];
            world.run(Call::neighbor_alltoall(&src, &mut dst, Neighbors::new(&targets, &sources)))?;
            assert!(dst == expected, "round {round}");
        }
        Ok(())
    });
    pass_on_every_transport(&job);
}

#[test]
fn bad_lists_are_refused() {
    job(|context| {
        let world = context.world();
        let (me, other) = (world.rank(), 1 - world.rank());
        let refused = |outcome: Result<()>, words: &str| {
            let error = outcome.unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
        };
        let (src, mut dst) = ([1, 2, 3], [0; 3]);
        refused(world.run(Call::neighbor_alltoall(&src, &mut dst, &[2])), "neighbour 2 is outside a team of 2");
        refused(world.run(Call::neighbor_alltoall(&src, &mut dst, &[other; 2])), "3 elements do not divide among 2");
        refused(world.run(Call::neighbor_alltoall(&src, &mut dst, &[0; 0])), "3 elements do not divide among 0");
        refused(world.run(Call::neighbor_alltoall(&src, &mut dst, Neighbors::new(&[me], &[other]))), "its own targets");
        refused(
            world.run(Call::neighbor_alltoallv(&src, &[1, 2], &mut dst, &[3], &[other])),
            "2 counts were given for 1",
        );
        refused(world.run(Call::neighbor_alltoallv(&src, &[4], &mut dst, &[3], &[other])), "neighbour 0's block of 4");
        world.run(Call::neighbor_alltoall(&src, &mut dst, &[other]))?;
        assert_eq!(dst, src);
        Ok(())
    })
    .pass_on(&["2"]);
}

#[test]
fn a_block_of_another_size_is_a_mismatch() {
    let job = job(|context| {
        for (usual, odd) in [(2, 3), (300_000, 299_999), (1, 300_000)] {
            let team = context.world().duplicate()?;
            let (next, previous) = ring(&team);
            let src = vec![0u32; if team.rank() == 1 { odd } else { usual }];
            let outcome =
                team.run(Call::neighbor_alltoall(&src, &mut vec![0; usual], Neighbors::new(&[next], &[previous])));
            let error = outcome.and_then(|()| team.barrier()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
        }
        context.world().barrier()
    });
    job.env("ALLHANDS_TIMEOUT", 20).pass_on(&["3", "1+1+1"]);
}

#[test]
fn a_stall_on_lists_that_do_not_match_points_at_them() {
    let job = job(|context| {
        let world = context.world();
        let sources = [1 - world.rank()];
        let mut dst = [0];
        let call = Call::neighbor_alltoall(&[0; 0], &mut dst, Neighbors::new(&[], &sources));
        let error = world.run(call.timeout(Duration::from_secs(1))).unwrap_err();
        assert!(error.to_string().contains("counts or neighbours do not match"), "{error}");
        Ok(())
    });
    job.pass_on(&["2"]);
}
