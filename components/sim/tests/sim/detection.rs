//! Each check of the simulator can fail: broken schedules and broken plans are caught.

use allhands_schedule::Collective::{self, *};
use allhands_schedule::Input::{Local, Peer};
use allhands_schedule::{Builder, Order, Plan, Rank, Sabotage, Schedule, Slot, Span, Streaming};
use allhands_settings::{AlgorithmId, Tuning};
use allhands_sim::Violation::{self, *};
use allhands_sim::{Delivery, Error, Job, Layout, Operation, Protocol, Simulation, Spacing};

use crate::cases::pipelined;

const SRC: Span = Span::new(Slot::Src, 0, 8);
const DST: Span = Span::new(Slot::Dst, 0, 8);

/// In how many of 20 seeded runs of a pipelined hierarchical allreduce something is found wrong.
fn caught(order: Order, posts: usize, schedule: fn(u32) -> Schedule) -> usize {
    let layout = Layout::of_sizes(&[2, 2]);
    let tuning = pipelined(Tuning::default(), 64, 2, order);
    let jobs = [Job::on_all(&layout, Operation::new(Allreduce, 100, 4), &tuning).unwrap()];
    assert_eq!((jobs[0].choice.algorithm.id, jobs[0].plans[0].fragments()), (AlgorithmId::Rab, 7));
    (0..20)
        .filter(|seed| Simulation { posts, schedule, ..Simulation::seeded(*seed) }.run(&layout, &jobs).is_err())
        .count()
}

fn sabotaged(owner: u32, sabotage: Sabotage) -> Schedule {
    let mut schedule = Schedule::of(owner);
    schedule.sabotage = Some(sabotage);
    schedule
}

#[test]
fn fragments_that_do_not_wait_for_schedule_start() {
    for order in Order::ALL {
        assert_eq!(caught(order, 3, Schedule::of), 0);
        assert_eq!(caught(order, 3, |owner| sabotaged(owner, Sabotage::NoStartDependency)), 20);
    }
}

#[test]
fn counters_that_are_not_reloaded() {
    for order in Order::ALL {
        assert_eq!(caught(order, 1, |owner| sabotaged(owner, Sabotage::NoCounterReload)), 0);
        assert_eq!(caught(order, 2, |owner| sabotaged(owner, Sabotage::NoCounterReload)), 20);
    }
}

/// What is wrong with plans for two ranks that `write` makes, given the builder and the peer.
fn violation_in(operation: Operation, delivery: Delivery, write: impl Fn(&mut Builder, Rank)) -> Option<Violation> {
    let layout = Layout::even(2, 1);
    let mut job = Job::on_all(&layout, operation, &Tuning::default()).unwrap();
    for (plan, peer) in job.plans.iter_mut().zip([1, 0]) {
        let mut builder = Builder::default();
        builder.begin_stage(String::new(), Streaming { chunk: 8, window: 2 });
        write(&mut builder, peer);
        *plan = Plan::plain(builder.finish());
    }
    match (Simulation { delivery, posts: 2, ..Simulation::PROMPT }).run(&layout, &[job]) {
        Ok(_) => None,
        Err(Error::Wrong { violation, .. }) => Some(violation),
        Err(other) => panic!("{other}"),
    }
}

fn violation(collective: Collective, write: impl Fn(&mut Builder, Rank)) -> Option<Violation> {
    violation_in(Operation::new(collective, 2, 4), Delivery::PROMPT, write)
}

/// A right allreduce.
fn exchange(b: &mut Builder, peer: Rank, src: Span, dst: Span) {
    b.send(src, [peer]);
    b.fold(if peer == 1 { [Local(src), Peer(peer)] } else { [Peer(peer), Local(src)] }, dst, []);
}

#[test]
fn missing_doubled_and_misplaced_contributions() {
    assert_eq!(violation(Allreduce, |b, peer| exchange(b, peer, SRC, DST)), None);
    assert_eq!(violation(Allreduce, |b, _| b.copy(SRC, DST)), Some(Miscounted { at: 0, found: 1, expected: 2 }));
    assert_eq!(violation(Allreduce, |b, _| b.fold([Local(SRC); 2], DST, [])), Some(WrongContributors { at: 0 }));
    let half = |b: &mut Builder, peer| exchange(b, peer, SRC.part(0, 4), DST.part(0, 4));
    assert_eq!(violation(Allreduce, half), Some(Unwritten { at: 4 }));
    let same_half = |b: &mut Builder, peer| {
        for at in [0, 4] {
            exchange(b, peer, SRC.part(0, 4), DST.part(at, 4));
        }
    };
    assert_eq!(violation(Allreduce, same_half), Some(Misplaced { at: 4, found: 0, expected: 4 }));
    let skewed = |b: &mut Builder, _| b.fold([Local(SRC.part(0, 4)), Local(SRC.part(4, 4))], DST.part(0, 4), []);
    assert_eq!(violation(Allreduce, skewed), Some(UnlikeOperands));
}

#[test]
fn wrong_arithmetic() {
    let own_first = |b: &mut Builder, peer| {
        b.send(SRC, [peer]);
        b.fold([Local(SRC), Peer(peer)], DST, []);
    };
    assert_eq!(violation(Allreduce, own_first), Some(OrderDiffers));
    assert_eq!(violation(Allreduce, |b, peer| exchange(b, peer, SRC.part(0, 6), DST.part(0, 6))), Some(SplitElement));
    let average = Operation { average: true, ..Operation::new(Allreduce, 2, 4) };
    let undivided = violation_in(average, Delivery::PROMPT, |b, peer| exchange(b, peer, SRC, DST));
    assert_eq!(undivided, Some(Misdivided { at: 0, found: 0, expected: 1 }));
}

#[test]
fn uninitialised_and_stale_data() {
    assert_eq!(violation(Allreduce, |b, peer| exchange(b, peer, DST, DST)), Some(UninitialisedRead));
    let unfilled = |b: &mut Builder, peer| {
        let scratch = b.scratch(8);
        exchange(b, peer, scratch, DST);
    };
    assert_eq!(violation(Allreduce, unfilled), Some(UninitialisedRead));
    let copied_too_soon = |b: &mut Builder, peer| {
        let scratch = b.scratch(8);
        b.copy(scratch, DST);
        exchange(b, peer, SRC, scratch);
    };
    assert_eq!(violation(Allreduce, copied_too_soon), Some(Unwritten { at: 0 }));
}

#[test]
fn writes_to_inputs_and_gaps() {
    assert_eq!(violation(Allreduce, |b, peer| exchange(b, peer, SRC, SRC)), Some(ForbiddenWrite { at: 0 }));
    let spaced = Operation { spacing: Spacing { gap: 1, reversed: false }, ..Operation::new(Allgatherv, 2, 4) };
    let into_gap = |b: &mut Builder, _| b.copy(SRC, Span { offset: 8, ..DST });
    assert_eq!(violation_in(spaced, Delivery::PROMPT, into_gap), Some(ForbiddenWrite { at: 8 }));
}

#[test]
fn deadlocks_and_stray_chunks() {
    assert_eq!(violation(Allreduce, |b, peer| b.recv(peer, DST)), Some(Deadlock { awaited: vec![1] }));
    let sends_twice = |b: &mut Builder, peer| {
        exchange(b, peer, SRC, DST);
        b.send(SRC, [peer]);
    };
    assert_eq!(violation(Allreduce, sends_twice), Some(Unreceived { from: 1 }));
}

#[test]
fn a_plan_that_counts_on_buffering() {
    // The fold overwrites part of what is being sent, so it asks for nothing until the send is done.
    let send_then_receive = |b: &mut Builder, peer| {
        let scratch = b.scratch(8);
        b.copy(SRC, scratch);
        b.send(scratch, [peer]);
        b.copy(SRC.part(0, 4), scratch.part(0, 4));
        b.fold(if peer == 1 { [Local(scratch), Peer(peer)] } else { [Peer(peer), Local(scratch)] }, DST, []);
    };
    for delivery in Delivery::all() {
        let found = violation_in(Operation::new(Allreduce, 2, 4), delivery, send_then_receive);
        assert_eq!(
            found,
            (delivery.budget == 0 || delivery.protocol != Protocol::Copy).then(|| Deadlock { awaited: vec![1] })
        );
    }
}
