//! Calls whose counts change every time, and so share resized plans.

use allhands::{Blocks, Call, InPlace, Result, Team};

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

#[test]
fn changing_counts_give_right_results() {
    job(|context| (0..120).try_for_each(|round| round_of_calls(&context.world(), round)))
        .pass_on(&["1", "3", "2+2", "3+2"]);
}
