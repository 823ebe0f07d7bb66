//! Calls whose counts change every time, and so share resized plans.

use allhands::{Blocks, Call, InPlace, Op, Result, Team};

use crate::harness::job;

/// The elements that go from one rank to another. They straddle every length at which a plan changes.
fn count(round: usize, from: usize, to: usize) -> usize {
    let mut random = fastrand::Rng::with_seed((round << 16 | from << 8 | to) as u64);
    let longest = [1, 40, 200, 2_100, 17_000, 70_000][round % 6];
    if random.u8(..4) == 0 { 0 } else { random.usize(..=longest) }
}

fn block(round: usize, from: usize, to: usize, len: usize) -> impl Iterator<Item = u32> {
    (0..len).map(move |index| (round << 24 | from << 20 | to << 17 | index) as u32)
}

/// Each rank's block in turn, and the blocks' lengths.
fn blocks(team: &Team, round: usize, ends: impl Fn(usize) -> (usize, usize, usize)) -> (Vec<u32>, Vec<usize>) {
    let all = || (0..team.size()).map(&ends);
    (all().flat_map(|(from, to, len)| block(round, from, to, len)).collect(), all().map(|(_, _, len)| len).collect())
}

fn round_of_calls(team: &Team, round: usize) -> Result<()> {
    let me = team.rank();
    let root = round / 6 % team.size().min(2);
    let (sent, sent_counts) = blocks(team, round, |peer| (me, peer, count(round, me, peer)));
    let (expected, counts) = blocks(team, round, |peer| (peer, me, count(round, peer, me)));
    let own = |from, to| block(round, from, to, count(round, from, to)).collect::<Vec<_>>();
    let mut received = vec![0; expected.len()];
    let mut gathered = vec![0; expected.len()];
    let mut scattered = vec![0; count(round, root, me)];
    let to_root = own(me, root);

    // All three run at once, so each needs a plan of its own.
    allhands::scope(|scope| {
        let exchange = Call::alltoallv(&sent, Blocks::new(&sent_counts), &mut received, Blocks::new(&counts));
        let exchange = team.start(scope, exchange)?;
        let gather = team.start(scope, Call::gatherv(&to_root, &mut gathered, Blocks::new(&counts), root))?;
        let scatter = team.start(scope, Call::scatterv(&sent, Blocks::new(&sent_counts), &mut scattered, root))?;
        scatter.wait().and(gather.wait()).and(exchange.wait()).map(drop)
    })?;
    assert!(
        received == expected && scattered == own(root, me) && (me != root || gathered == expected),
        "round {round}"
    );

    let both_ways = |peer: usize| count(round, me.min(peer), me.max(peer));
    let (mut values, counts) = blocks(team, round, |peer| (me, peer, both_ways(peer)));
    team.run(Call::alltoallv(InPlace, Blocks::new(&counts), &mut values, Blocks::new(&counts)))?;
    assert!(values == blocks(team, round, |peer| (peer, me, both_ways(peer))).0, "round {round}, in place");
    Ok(())
}

fn round_with_shared_counts(team: &Team, round: usize) -> Result<()> {
    let me = team.rank();
    let (all, counts) = blocks(team, round, |owner| (owner, 0, count(round, owner, 0)));
    let own: Vec<_> = block(round, me, 0, counts[me]).collect();
    let terms: Vec<_> = all.iter().map(|value| value ^ me as u32).collect();
    let sum = |value: &u32| (0..team.size() as u32).fold(0u32, |sum, rank| sum.wrapping_add(value ^ rank));
    let mut gathered = vec![0; all.len()];
    let mut reduced = vec![0; own.len()];
    allhands::scope(|scope| {
        let gather = team.start(scope, Call::allgatherv(&own, &mut gathered, Blocks::new(&counts)))?;
        let reduce = team.start(scope, Call::reduce_scatterv(&terms, &counts, &mut reduced, Op::Sum))?;
        reduce.wait().and(gather.wait()).map(drop)
    })?;
    assert!(gathered == all && reduced.iter().copied().eq(own.iter().map(sum)), "round {round}");

    // The ranks so resize plans that were first made for different counts.
    let mut values = vec![0; all.len()];
    if (round / 6 + me).is_multiple_of(2) {
        values[counts[..me].iter().sum()..][..own.len()].copy_from_slice(&own);
        team.run(Call::allgatherv(InPlace, &mut values, Blocks::new(&counts)))?;
    } else {
        team.run(Call::allgatherv(&own, &mut values, Blocks::new(&counts)))?;
    }
    assert!(values == all, "round {round}, in place");
    Ok(())
}

#[test]
fn changing_shared_counts_give_right_results() {
    let job = job(|context| (0..120).try_for_each(|round| round_with_shared_counts(&context.world(), round)));
    job.pass_on(&["1", "3", "2+2", "3+2", "1+1+1"]);
    job.env("UCC_CL_BASIC_TUNE", "allgatherv,reduce_scatterv:inf:@ring").pass_on(&["4", "2+1"]);
    job.env("UCC_CL_HIER_TUNE", "allgatherv,reduce_scatterv:@relay").pass_on(&["3+2"]);
}

#[test]
fn a_rule_parts_counts_that_would_share_a_plan() {
    let job = job(|context| {
        let mut all = [0u8; 1000];
        for count in [300, 400, 300, 450] {
            context.world().run(Call::allgatherv(InPlace, &mut all[..], Blocks::new(&[count; 2])))?;
        }
        Ok(())
    });
    let text = job.env("UCC_CL_BASIC_TUNE", "allgatherv:700-850:@ring").env("UCC_COLL_TRACE", "info").on("2").pass();
    let traced = text.lines().filter(|line| line.contains("coll_init"));
    assert_eq!(Vec::from_iter(traced.map(|line| line.contains("ring"))), [false, true, false, false], "{text}");
}

#[test]
fn threads_resize_plans_side_by_side() {
    job(|context| {
        let teams = [context.world().duplicate()?, context.world().duplicate()?];
        std::thread::scope(|threads| {
            let run = |team: &Team, first: usize| {
                (first..first + 40).try_for_each(|round| {
                    round_of_calls(team, round).and_then(|()| round_with_shared_counts(team, round))
                })
            };
            let [first, second] = &teams;
            let other = threads.spawn(move || run(second, 41));
            run(first, 0).and(other.join().unwrap())
        })
    })
    .pass_on(&["2", "2+1"]);
}

#[test]
fn changing_counts_give_right_results() {
    job(|context| (0..120).try_for_each(|round| round_of_calls(&context.world(), round)))
        .pass_on(&["1", "3", "2+2", "3+2"]);
}
