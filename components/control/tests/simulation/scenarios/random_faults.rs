//! Many small jobs, each with its own mix of faults that must harm nothing.

use std::ops::Range;

use allhands_control::{Event, PeerState};

use super::*;
use crate::job::WORLD;
use crate::network::{Cut, Filter};

fn random_setup(seed: u64) -> Setup {
    let mut random = fastrand::Rng::with_seed(seed);
    Setup {
        ranks_per_host: random.u32(1..=4),
        longest_latency: seconds(random.choice([0.0002, 0.002, 0.02]).unwrap()),
        link_timeout: seconds(random.choice([1.0, 5.0, 30.0]).unwrap()),
        stall_report: Some(seconds(2.0)),
        ..setup(random.u32(2..=24), seed)
    }
}

/// Runs each seed's job twice: with blocking calls, and with several calls outstanding.
fn on_random_programs(seeds: impl Iterator<Item = u64>, mut scenario: impl FnMut(Job)) {
    for seed in seeds {
        for posts in [Posts::Never, Posts::Often] {
            run((random_setup(seed), posts), |(setup, posts)| {
                let mut job = Job::start(setup);
                run_correct_program(&mut job, posts);
                scenario(job);
            });
        }
    }
}

/// Whether ranks post calls without waiting for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Posts {
    Never,
    Often,
}

/// Calls on overlapping teams, which all ranks make in the same order, with a late rank now and then.
fn run_correct_program(job: &mut Job, posts: Posts) {
    let mut teams = vec![(WORLD, job.all_but(&[]))];
    for _ in 0..3 {
        let mut members = job.all_but(&[]);
        job.random.shuffle(&mut members);
        members.truncate(job.random.usize(2..=members.len()));
        teams.push((job.create_team(None, members.clone()), members));
    }
    for _ in 0..20 {
        let (team, members) = job.random.choice(&teams).unwrap();
        let root = job.random.usize(..members.len());
        let flat = [Algorithm::FlatBroadcast { root }, Algorithm::FlatGather { root }];
        let algorithm = job.random.choice([Algorithm::RecursiveDoubling, Algorithm::Tree, flat[0], flat[1]]).unwrap();
        for rank in members {
            let pause = Step::Compute(random_pause(job));
            let call = Call { untested_for: random_pause(job), ..Call::new(*team, algorithm) };
            let is_posted = posts == Posts::Often && job.random.u32(..3) > 0;
            job.run_on(*rank, vec![pause, if is_posted { Step::Post(call) } else { Step::Call(call) }]);
        }
    }
    job.run(|_| vec![Step::WaitForAll, Step::Close]);
}

fn random_pause(job: &mut Job) -> Duration {
    let longest = if job.random.u32(..2 * job.setup.size) == 0 { 8.0 } else { 0.02 };
    seconds(longest * job.random.f64())
}

fn cause_harmless_fault(job: &mut Job) {
    let (rank, other) = (job.any_rank(), job.any_rank());
    let short = job.setup.link_timeout.mul_f64(0.99 * job.random.f64());
    match job.random.u32(..5) {
        0 | 1 => {
            let cuts = [Cut::Around(job.setup.host_of(rank)), Cut::Around(0..rank), Cut::Between(rank, other)];
            let cut = job.random.choice(cuts).unwrap();
            let filter = job.random.choice([Filter::Drop, Filter::Reject, Filter::Reset]).unwrap();
            job.set_filter(filter);
            job.cut(cut);
            job.pass(short);
            job.reconnect();
        }
        2 => {
            job.set_stopped(rank, true);
            job.pass(2 * short);
            job.set_stopped(rank, false);
        }
        3 => {
            job.set_lack_of_descriptors(rank, true);
            job.pass(short);
            job.set_lack_of_descriptors(rank, false);
        }
        _ => job.tell(rank, Event::AskStatus),
    }
    // Outages with less than a redial between them look like one. A rank that has closed takes no dial, so only the
    // retransmission of its last data shows that the way is free.
    let has_any_closed = job.ranks().any(|rank| job.reactor(rank).has_exited);
    let pause = seconds(if has_any_closed { 6.5 } else { 2.5 } + 2.0 * job.random.f64());
    job.pass(pause);
}

#[test]
fn harmless_faults_fail_no_team() {
    let mut reports = 0;
    // With the added seed, a late rank sends its last data into an outage and closes.
    on_random_programs(seeds(150).chain([759]), |mut job| {
        for _ in 0..10 {
            cause_harmless_fault(&mut job);
        }
        job.pass(seconds(300.0));
        job.assert_finished();
        for rank in job.ranks() {
            assert!(job.log(rank).peer_states.values().all(|state| *state != PeerState::Dead), "on rank {rank}");
        }
        for report in job.reports() {
            assert!(report.starts_with("stall for ") && !report.contains("died"), "{report}");
            reports += 1;
        }
    });
    assert!(reports > 0);
}

#[test]
fn a_report_names_a_rank_that_really_was_away() {
    let mut reports = 0;
    // With the added seeds, a stall ends during its own survey.
    on_random_programs(seeds(80).chain([307, 591]), |mut job| {
        job.pass(seconds(300.0));
        job.assert_finished();
        for (at, report) in job.ranks().flat_map(|rank| &job.log(rank).reports) {
            let Some(named) = job.ranks().find(|rank| report.contains(&format!(" s: {}", job.name(*rank)))) else {
                panic!("no rank is named: {report}");
            };
            // The survey may have taken half a second, and the rank may have come back in that time.
            let held_others_up = |absence: &Range<Time>| {
                absence.start < *at && *at < absence.end + seconds(0.8) && absence.end > absence.start + seconds(0.1)
            };
            assert!(job.application(named).absences.iter().any(held_others_up), "at {at:?}: {report}");
            reports += 1;
        }
    });
    assert!(reports > 0);
}

#[test]
fn after_harmless_faults_a_stall_and_a_death_are_still_explained() {
    for seed in seeds(50) {
        run(random_setup(seed), |setup| {
            let mut job = Job::start(setup);
            let call = Step::Call(allreduce(setup, WORLD));
            for _ in 0..4 {
                job.run(|_| vec![compute(0.5), call]);
                cause_harmless_fault(&mut job);
            }
            job.pass(seconds(60.0));
            job.assert_finished();
            let earlier: Vec<_> = job.ranks().map(|rank| job.log(rank).reports.len()).collect();

            let stuck = job.any_rank();
            let others = job.all_but(&[stuck]);
            job.call_on(&others, allreduce(setup, WORLD));
            job.pass(seconds(10.0));
            let reports: Vec<_> =
                job.ranks().flat_map(|rank| &job.log(rank).reports[earlier[rank as usize]..]).collect();
            let cause = format!(" s: {} has not arrived\n", job.name(stuck));
            assert!(reports.len() == 1 && reports[0].1.contains(&cause), "{reports:#?}");

            job.kill(stuck);
            job.pass(seconds(1.0));
            let message = format!("lost a peer on team \"world\": {} has died", job.name(stuck));
            job.assert_error(&others, WORLD, ErrorKind::PeerLost, stuck, &message);
        });
    }
}
