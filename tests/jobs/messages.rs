//! Sends and receives deliver the right data in the right order, over every transport and in every way of running.

use std::time::Duration;

use allhands::{AnySource, Bools, Call, ErrorKind, InPlace, Op, Received, Result, Sender, Team};

use crate::dawdle;
use crate::harness::{Job, job};
use crate::ucx::over_ucx;

const UNTOUCHED: u32 = 0xdead_beef;
/// Around the limits of a slot, of a short message and of a chunk.
const LENGTHS: [usize; 9] = [0, 1, 96, 97, 4096, 4097, 40_000, 262_145, 2_500_000];

/// On one node, over TCP, on a mix of both and over UCX; each also with no budget for early messages.
pub fn pass_on_every_transport(job: &Job) {
    for job in [job.clone(), job.env("ALLHANDS_UNEXPECTED_LIMIT", 0)] {
        job.pass_on(&["3", "1+1+1", "0,1,0,1"]);
        over_ucx(job).inspect(|job| job.pass_on(&["2+1"]));
    }
}

pub fn ring(team: &Team) -> (usize, usize) {
    ((team.rank() + 1) % team.size(), (team.rank() + team.size() - 1) % team.size())
}

fn message(sender: usize, round: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (index * 31 + sender * 1009 + round) as u32).collect()
}

#[track_caller]
fn check(Received { buffer, receipt }: &Received<impl AsRef<[u32]>>, sender: usize, round: usize, len: usize) {
    assert_eq!((receipt.source, receipt.len), (sender, len));
    let (data, rest) = buffer.as_ref().split_at(len);
    assert!(data == message(sender, round, len) && rest.iter().all(|it| *it == UNTOUCHED), "{len} in round {round}");
}

fn pass_round_a_ring(team: &Team) -> Result<()> {
    let (me, (next, previous)) = (team.rank(), ring(team));
    for (round, len) in LENGTHS.into_iter().enumerate() {
        let from = if round % 2 == 0 { AnySource } else { Sender::Member(previous) };
        let (src, fresh, tag) = (message(me, round, len), || vec![UNTOUCHED; len + round], u64::MAX - round as u64);

        let mut buffer = fresh();
        let receipt = team.sendrecv(&src, next, &mut buffer, from, tag)?;
        check(&Received { buffer, receipt }, previous, round, len);

        let mut buffer = fresh();
        allhands::scope(|scope| {
            let receiving = team.start(scope, Call::recv(&mut buffer, from, tag))?;
            team.send(&src, next, tag)?;
            check(&receiving.wait()?, previous, round, len);
            Ok(())
        })?;

        let sending = team.submit(Call::send(src.clone(), next, tag))?;
        check(&team.submit(Call::recv(fresh(), from, tag))?.wait()?.1, previous, round, len);
        assert!(sending.wait()?.0 == src);

        let mut request = team.persistent(Call::sendrecv(src, next, fresh(), from, tag))?;
        for round in 0..3 {
            request.src()?.copy_from_slice(&message(me, round, len));
            request.start()?;
            check(request.dst()?, previous, round, len);
        }
    }
    Ok(())
}

#[test]
fn every_length_arrives_in_all_four_ways() {
    let job = job(|context| pass_round_a_ring(&context.world()));
    job.pass_on(&["1", "2"]);
    pass_on_every_transport(&job);
}

#[test]
fn paired_messages_keep_their_order_and_their_tags() {
    pass_on_every_transport(&job(|context| {
        let team = context.world().split(0, 100 - context.rank())?;
        let (next, previous) = ring(&team);
        let send =
            |(round, len)| team.submit(Call::paired_send(message(team.rank(), round, len), next, round as u16 % 2));
        let sends = LENGTHS.into_iter().enumerate().map(send).collect::<Result<Vec<_>>>()?;
        team.barrier()?;
        for round in (1..LENGTHS.len()).step_by(2).chain((0..LENGTHS.len()).step_by(2)) {
            let mut buffer = vec![UNTOUCHED; LENGTHS[round]];
            team.run(Call::paired_recv(&mut buffer, previous, round as u16 % 2))?;
            assert!(buffer == message(previous, round, LENGTHS[round]), "round {round}");
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))
    }));
}

#[test]
fn a_paired_message_of_another_length_fails_the_team() {
    job(|context| {
        let world = context.world();
        let outcome = match world.rank() {
            0 => world.run(Call::paired_send(&[1, 2], 1, 0)).and_then(|()| world.barrier()),
            _ => world.run(Call::paired_recv(&mut [0; 3], 0, 0)),
        };
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Mismatch);
        Ok(())
    })
    .pass_on(&["2", "1+1"]);
}

#[test]
fn ranks_are_those_of_the_team() {
    job(|context| pass_round_a_ring(&context.world().split(context.rank() % 2, 100 - context.rank())?))
        .pass_on(&["3+3"]);
}

#[test]
fn short_and_long_messages_with_one_tag_keep_their_order() {
    let job = job(|context| {
        let world = context.world();
        let (me, (next, previous)) = (world.rank(), ring(&world));
        let len_in = |round: usize| LENGTHS[round * round % 7];
        let mut random = fastrand::Rng::with_seed(me as u64);
        let send = |round| world.submit(Call::send(message(me, round, len_in(round)), next, round as u64 % 2));
        let sends = (0..300).map(send).collect::<Result<Vec<_>>>()?;
        // Each tag has its own order.
        for round in (1..300).step_by(2).chain((0..300).step_by(2)) {
            dawdle(&mut random, 20);
            let mut buffer = vec![UNTOUCHED; 40_000];
            let from = if random.bool() { AnySource } else { previous.into() };
            let receipt = world.recv(&mut buffer, from, round as u64 % 2)?;
            check(&Received { buffer, receipt }, previous, round, len_in(round));
        }
        sends.into_iter().try_for_each(|send| send.wait().map(drop))
    });
    pass_on_every_transport(&job);
}

/// Rank 0 has never had a connection to any of them.
#[test]
fn a_receive_from_any_source_hears_from_all() {
    let job = job(|context| {
        let world = context.world();
        if world.rank() > 0 {
            return (0..50).try_for_each(|round| world.send(message(world.rank(), round, LENGTHS[round % 8]), 0, 5));
        }
        let mut rounds = vec![0; world.size()];
        for _ in 0..50 * (world.size() - 1) {
            let mut buffer = vec![UNTOUCHED; 300_000];
            let receipt = world.recv(&mut buffer, AnySource, 5)?;
            let round = rounds[receipt.source];
            check(&Received { buffer, receipt }, receipt.source, round, LENGTHS[round % 8]);
            rounds[receipt.source] += 1;
        }
        Ok(())
    });
    pass_on_every_transport(&job);
    job.pass_on(&["4+4+4"]);
}

#[test]
fn messages_take_no_part_in_the_order_of_collectives_and_stay_in_their_team() {
    let job = job(|context| {
        let world = context.world();
        let other = world.duplicate()?;
        let (me, (next, previous)) = (world.rank(), ring(&world));
        for round in 0..30 {
            let sends = [(&other, 0), (&world, 1)].map(|(team, value)| team.submit(Call::send(vec![value], next, 0)));
            let sum = (round % world.size() == me).then(|| world.submit(Call::allreduce(InPlace, vec![1], Op::Sum)));
            for (team, expected) in [(&world, 1), (&other, 0)] {
                let mut value = -1;
                team.recv(&mut value, previous, 0)?;
                assert_eq!(value, expected);
            }
            let sum = sum.unwrap_or_else(|| world.submit(Call::allreduce(InPlace, vec![1], Op::Sum)));
            assert_eq!(sum?.wait()?.1, [world.size()]);
            sends.into_iter().try_for_each(|send| send?.wait().map(drop))?;
        }
        Ok(())
    });
    pass_on_every_transport(&job);
}

#[test]
fn threads_exchange_side_by_side() {
    let job = job(|context| {
        let world = &context.world();
        let (me, (next, previous)) = (world.rank(), ring(world));
        std::thread::scope(|threads| {
            for tag in 0..3 {
                threads.spawn(move || {
                    for round in 0..100 {
                        let (len, mut buffer) = (LENGTHS[(round + tag) % 7], vec![UNTOUCHED; 40_000]);
                        let receipt = world.sendrecv(&message(me, round, len), next, &mut buffer, previous, tag as u64);
                        check(&Received { buffer, receipt: receipt.unwrap() }, previous, round, len);
                    }
                });
            }
        });
        Ok(())
    });
    pass_on_every_transport(&job);
}

#[test]
fn a_large_message_arrives_while_both_ends_sleep() {
    let job = job(|context| {
        let world = context.world();
        let (me, (next, previous)) = (world.rank(), ring(&world));
        let call = Call::sendrecv(message(me, 0, 1 << 20), next, vec![0; 1 << 20], AnySource, 0);
        world.barrier()?;
        let request = world.submit(call)?;
        std::thread::sleep(Duration::from_secs(1));
        assert!(request.test()?);
        check(&request.wait()?.1, previous, 0, 1 << 20);
        Ok(())
    });
    job.pass_on(&["2", "1+1"]);
    over_ucx(job).inspect(|job| job.pass_on(&["1+1"]));
}

#[test]
fn a_message_outlives_its_sender() {
    let job = job(|context| {
        let world = context.world();
        if world.rank() > 0 {
            return world.send(&[world.rank()], 0, 0);
        }
        std::thread::sleep(Duration::from_secs(1));
        for from in [Sender::Member(2), AnySource] {
            let mut sender = 0usize;
            assert_eq!(world.recv(&mut sender, from, 0)?.source, sender);
        }
        Ok(())
    });
    job.pass_on(&["3", "1+1+1"]);
    over_ucx(job).inspect(|job| job.pass_on(&["1+1+1"]));
}

#[test]
fn bad_arguments_are_refused_and_send_nothing() {
    job(|context| {
        let world = context.world();
        let other = 1 - world.rank();
        let refused = |outcome: Result<()>, words: &str| {
            let error = outcome.unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words), "{error}");
        };
        world.sendrecv(&[0], other, &mut [0], other, 0)?;
        refused(world.send(&[1], 2, 0), "rank 2 is outside a team of 2");
        refused(world.recv(&mut [1], usize::MAX, 0).map(drop), "is outside a team of 2");
        refused(world.sendrecv(&[1], other, &mut [1], 2, 0).map(drop), "rank 2 is outside a team of 2");
        refused(world.recv(Bools(&mut [true]), other, 0).map(drop), "recv: dst cannot hold bools");
        refused(world.run(Call::paired_send(&[1], 2, 0)), "paired_send: rank 2 is outside a team of 2");
        refused(world.run(Call::paired_recv(&mut [1], world.rank(), 0)), "is this rank");
        refused(world.run(Call::paired_recv(Bools(&mut [true]), other, 0)), "paired_recv: dst cannot hold bools");
        let mut value = [0];
        world.sendrecv(&[2], other, &mut value, other, 0)?;
        assert_eq!(value, [2]);
        Ok(())
    })
    .pass_on(&["2"]);
}
