//! Every collective gives the right data, wherever the ranks are.

use std::time::{Duration, SystemTime};

use allhands::{Call, Op, Result, Team};
use allhands_core::Collective::{self, *};

use crate::context_with;
use crate::harness::{bare_job, job, say};
use crate::reference::Case;

/// Each of these collectives at each count, in place and not, with the root moving on.
fn sweep(team: &Team, collectives: &[Collective], counts: &[usize]) -> Result<()> {
    let mut round = 0;
    for &collective in collectives {
        for (&count, in_place) in counts.iter().flat_map(|count| [(count, false), (count, true)]) {
            round += 1;
            Case { collective, count, root: round * 3 / 2 % team.size(), in_place }.on(team).run(round as u64)?;
        }
    }
    Ok(())
}

#[test]
fn all_are_right_on_one_node() {
    job(|context| sweep(&context.world(), &Collective::ALL, &[1, 2, 13, 1000, 70_001]))
        .pass_on(&["1", "2", "3", "5", "8"]);
}

#[test]
fn all_are_right_on_uneven_and_interleaved_nodes() {
    job(|context| {
        assert!((0..context.size()).any(|rank| context.node_of(rank) != Some(0)));
        sweep(&context.world(), &Collective::ALL, &[1, 2, 13, 1000, 70_001])
    })
    .pass_on(&["2+2", "3+1", "1+3", "3+3", "1+1+1", "4+2+1", "0,1,0,1,0"]);
}

#[test]
fn all_are_right_on_two_sockets_of_four_cache_domains() {
    let job = job(|context| sweep(&context.world(), &Collective::ALL, &[3, 20_001]));
    job.env("ALLHANDS_TOPOLOGY", "2x4").pass_on(&["16", "8+3"]);
}

#[test]
fn all_are_right_on_64_ranks_of_16_nodes() {
    job(|context| sweep(&context.world(), &Collective::ALL, &[2, 500])).on(&["4"; 16].join("+")).pass();
}

#[test]
fn every_algorithm_is_right_on_real_transports() {
    let job = bare_job(|| {
        allhands_cl::ALGORITHMS.iter().try_for_each(|algorithm| {
            let collectives: Vec<_> = algorithm.collectives.iter().map(|collective| collective.name()).collect();
            let rule = format!("{}:inf:@{}", collectives.join(","), algorithm.id);
            let context = context_with(&[(&format!("CL_{}_TUNE", algorithm.layer.name()), &rule)])?;
            if context.rank() == 0 {
                say(NEXT_ALGORITHM);
            }
            sweep(&context.world(), algorithm.collectives, &[3, 50_001])
        })
    });
    const NEXT_ALGORITHM: &str = "[next algorithm]";
    let trace = job.on("3+2").env("UCC_COLL_TRACE", "info").pass();
    let sections: Vec<_> = trace.split(NEXT_ALGORITHM).skip(1).collect();
    assert_eq!(sections.len(), allhands_cl::ALGORITHMS.len());
    for (algorithm, section) in allhands_cl::ALGORITHMS.iter().zip(sections) {
        let calls: Vec<_> = section.lines().filter(|line| line.contains("coll_init")).collect();
        assert_eq!(calls.len(), 4 * algorithm.collectives.len(), "{section}");
        for call in calls {
            let name = call.split("; algorithm ").nth(1).and_then(|rest| rest.split(['(', ',']).next());
            let layer = format!("CL_{} ", algorithm.layer.name().to_uppercase());
            assert!(name == Some(algorithm.id.name()) && call.contains(&layer), "{algorithm:?} did not serve: {call}");
        }
    }
}

#[test]
fn rooted_ones_keep_rank_order_at_every_root() {
    job(|context| {
        let world = context.world();
        for (collective, root) in
            Collective::ALL.into_iter().flat_map(|it| (0..world.size()).map(move |root| (it, root)))
        {
            Case { root, ..Case::new(collective, 3) }.on(&world).run(root as u64)?;
        }
        Ok(())
    })
    .pass_on(&["0,1,1,0", "0,1,0,1,0,1,0,1", "3+1", "1+1+1", "4+2+1"]);
}

#[test]
fn empty_calls_succeed_in_all_three_ways_and_write_nothing() {
    let job = job(|context| {
        let world = context.world();
        for (collective, in_place) in Collective::ALL.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let trial = Case { collective, count: 0, root: 1, in_place }.on(&world);
            let mut buffers = trial.buffers(0);
            trial.run(0)?;
            allhands::scope(|scope| trial.start(scope, &mut buffers)?())?;
            trial.check(0, Some(&buffers.0), &buffers.1);
            let mut request = trial.persistent()?;
            (0..3).try_for_each(|round| request.start(round).and_then(|()| request.finish()))?;
        }
        assert_eq!(world.allreduce_one(1, Op::Sum)?, 4);
        Ok(())
    });
    job.pass_on(&["4", "2+2"]);
    job.env("UCC_COLL_TRACE", "debug").on("2+2").pass();
}

#[test]
fn in_place_reductions_pass_through_the_hierarchy() {
    job(|context| {
        for (collective, count) in
            [Allreduce, Reduce].into_iter().flat_map(|it| [1, 1000, 1_000_003].map(|count| (it, count)))
        {
            let trial = Case { collective, count, root: 4, in_place: true }.on(&context.world());
            let mut buffers = trial.buffers(2);
            trial.run(1)?;
            allhands::scope(|scope| trial.start(scope, &mut buffers).map(drop))?;
            trial.check(2, None, &buffers.1);
        }
        Ok(())
    })
    .on("3+3")
    .pass();
}

#[test]
fn nobody_leaves_a_synchronisation_early() {
    job(|context| {
        let (world, now) = (context.world(), || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos());
        for late in 0..world.size() {
            let root = (late + 1) % world.size();
            for (call, must_wait) in
                [(Call::barrier(), true), (Call::fanout(late), true), (Call::fanin(root), world.rank() == root)]
            {
                std::thread::sleep(Duration::from_millis(if world.rank() == late { 10 } else { 0 }));
                let entered = now();
                world.run(call)?;
                let left = now();
                assert!(world.allgather_one(entered)?[late] <= left || !must_wait);
            }
        }
        Ok(())
    })
    .pass_on(&["4", "3+2"]);
}

#[test]
fn split_and_subteam_order_their_members() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        let half = world.split(me % 2, 100 - me)?;
        assert_eq!(half.allgather_one(me)?, [4 + me % 2, 2 + me % 2, me % 2]);
        if half.rank() != 1 {
            let pair = half.subteam([2, 0])?;
            assert!(pair.members().eq([me % 2, 4 + me % 2]));
            sweep(&pair, &Collective::ALL, &[5])?;
        }
        sweep(&half, &Collective::ALL, &[5])
    })
    .on("3+3")
    .pass();
}

#[test]
fn shared_and_ordinary_buffers_mix() {
    job(|context| {
        let (world, me) = (context.world(), context.rank());
        for len in [0, 5, 40_000, 1_000_003] {
            let (mut src, mut dst) = (context.allocate_shared::<usize>(len)?, context.allocate_shared(len)?);
            assert!(src.iter().chain(&*dst).all(|element| *element == 0));
            for round in 0..8 {
                src.iter_mut().zip(round + me..).for_each(|(element, value)| *element = value);
                match (round + me * (round / 4)) % 3 {
                    0 => world.run(Call::allreduce(&src, &mut dst, Op::Sum))?,
                    1 => world.run(Call::allreduce(&src.to_vec(), &mut dst, Op::Sum))?,
                    _ => {
                        dst.copy_from_slice(&src);
                        world.run(Call::allreduce(allhands::InPlace, &mut dst, Op::Sum))?;
                    }
                }
                // A peer that still read the input would now see this.
                src.fill(usize::MAX);
                assert!(dst.iter().zip(round..).all(|(sum, value)| *sum == 4 * value + 6), "{len} in round {round}");
                dst.fill(usize::MAX);
            }
        }
        Ok(())
    })
    .pass_on(&["4", "3+1"]);
}
