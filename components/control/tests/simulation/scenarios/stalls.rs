//! Calls that do not finish though nobody is lost: stall reports, deadlocks, timeouts and `allhands status`.

use allhands_control::Event;

use super::*;
use crate::job::WORLD;

pub(super) const GO_ON: &str = "the calls go on waiting";

pub(super) fn start_with_reports(setup: Setup) -> Job {
    Job::start(Setup { stall_report: Some(seconds(1.0)), ..setup })
}

pub(super) fn lines(lines: &[&str]) -> String {
    lines.join("\n  ")
}

fn all_wait_for(job: &Job, rank: Rank, call: &str) -> String {
    format!("{} wait for rank {rank} in {call} on team \"world\"", listed(&job.all_but(&[rank])))
}

/// The job's reports, with `N` for the seconds, which depend on how long the survey took.
pub(super) fn reports(job: &Job) -> Vec<String> {
    let without_seconds = |report: &str| {
        let (kind, rest) = report.split_once(" for ").unwrap();
        let (count, rest) = rest.split_once(" s: ").unwrap();
        assert!((1..=job.now.as_secs()).contains(&count.parse().unwrap()), "{report}");
        format!("{kind} for N s: {rest}")
    };
    job.reports().into_iter().map(without_seconds).collect()
}

fn report_of_absence(job: &Job, rank: Rank, activity: &str, call: &str) -> String {
    let name = job.name(rank);
    let headline = format!("stall for N s: {name} has not arrived");
    lines(&[&headline, &format!("{name} {activity}"), &all_wait_for(job, rank, call), GO_ON])
}

#[test]
fn each_stall_is_reported_once() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let call = Step::Call(allreduce(setup, WORLD));
        let (first, second) = (job.any_rank(), job.any_rank());
        let delay = |is_late| compute(if is_late { 2.0 } else { 0.0 });
        job.run(|rank| vec![delay(rank == first), call, delay(rank == second), call]);
        job.pass(seconds(5.0));
        job.assert_finished();
        let last_did = format!("last did {FIRST_ALLREDUCE} on team \"world\"");
        let mut expected = [
            report_of_absence(&job, first, "has made no call", FIRST_ALLREDUCE),
            report_of_absence(&job, second, &last_did, &FIRST_ALLREDUCE.replace("call 1", "call 2")),
        ];
        let mut printed = reports(&job);
        expected.sort();
        printed.sort();
        assert_eq!(printed, expected);
    });
}

#[test]
fn ranks_that_join_a_stall_later_bring_no_second_report() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let mut random = job.random.fork();
        for rank in 1..setup.size {
            let pair = job.create_team(None, [0, rank]);
            job.run_on(rank, vec![compute(20.0 * random.f64()), Step::Call(allreduce(setup, pair))]);
        }
        job.pass(seconds(60.0));
        let printed = reports(&job);
        assert_eq!(printed.len(), 1, "{printed:#?}");
        assert!(printed[0].starts_with(&format!("stall for N s: {} has not arrived\n", job.name(0))));
    });
}

#[test]
fn a_stall_is_followed_through_a_chain_of_teams() {
    at_every_size(|setup| {
        let mut job = start_with_reports(setup);
        let (stuck, middle, last) = (setup.size - 1, setup.size / 2, 1);
        let inner = job.create_team(None, [middle, stuck]);
        let outer = job.create_team(Some("outer"), [last, middle]);
        let rest = job.create_team(Some("rest"), job.all_but(&[middle, stuck]));
        job.call_on(&[middle], allreduce(setup, inner));
        job.call_on(&[last], allreduce(setup, outer));
        let others = job.all_but(&[stuck, middle, last]);
        job.call_on(&others, allreduce(setup, rest));
        job.pass(seconds(2.5));
        let expected = lines(&[
            &format!("stall for N s: {} has not arrived", job.name(stuck)),
            &format!("{} has made no call", job.name(stuck)),
            &format!("rank {middle} waits for rank {stuck} in {FIRST_ALLREDUCE} on team 1 (ranks {middle}, {stuck})"),
            &format!("rank {last} waits for rank {middle} in {FIRST_ALLREDUCE} on team \"outer\""),
            &format!("{} wait for rank {last} in {FIRST_ALLREDUCE} on team \"rest\"", listed(&others)),
            GO_ON,
        ]);
        assert_eq!(reports(&job), [expected]);
        job.assert_no_failure();
        job
    });
}

#[test]
fn a_stopped_process_is_a_stall_and_never_a_failure() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let stopped = job.any_rank();
        job.set_stopped(stopped, true);
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(setup.link_timeout + seconds(1.0));
        job.set_stopped(stopped, false);
        job.pass(seconds(10.0));
        job.assert_finished();
        assert!(job.is_idle());
        let cause = format!("{} does not answer", job.name(stopped));
        let waits = all_wait_for(&job, stopped, FIRST_ALLREDUCE);
        assert_eq!(reports(&job), [lines(&[&format!("stall for N s: {cause}"), &cause, &waits, GO_ON])]);
    });
}

#[test]
fn a_process_that_is_stopped_twice_is_reported_twice() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        for count in 1..=2 {
            job.set_stopped(3, true);
            job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
            job.pass(seconds(3.0));
            job.set_stopped(3, false);
            job.pass(seconds(3.0));
            let headline = format!("stall for N s: {} does not answer\n", job.name(3));
            assert_eq!(reports(&job).iter().filter(|report| report.starts_with(&headline)).count(), count);
        }
    });
}

#[test]
fn a_rank_that_does_not_test_its_call_is_named() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let call = allreduce(setup, WORLD);
        job.call_on(&[0], Call { untested_for: seconds(2.0), ..call });
        job.call_on(&job.all_but(&[0]), call);
        job.pass(seconds(3.0));
        job.assert_finished();
        let printed = reports(&job);
        let start = lines(&[
            &format!("stall for N s: {} has arrived, but does not make progress", job.name(0)),
            &format!("{} last did {FIRST_ALLREDUCE} on team \"world\"", job.name(0)),
        ]);
        assert!(printed.len() == 1 && printed[0].starts_with(&start), "{printed:#?}");
    });
}

#[test]
fn calls_on_two_teams_in_opposite_orders_are_a_deadlock() {
    at_every_size(|setup| {
        let mut job = start_with_reports(setup);
        let (one, other) = (2, setup.size - 1);
        let rows = job.create_team(Some("rows"), [one, other]);
        let columns = job.create_team(Some("columns"), [one, other]);
        for (rank, teams) in [(one, [rows, columns]), (other, [columns, rows])] {
            job.run_on(rank, teams.map(|team| Step::Call(allreduce(setup, team))).into());
        }
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(seconds(2.0));
        let others = listed(&job.all_but(&[one, other]));
        let expected = lines(&[
            &format!("deadlock for N s: {} and {} wait for each other", job.name(other), job.name(one)),
            &format!("rank {one} waits for rank {other} in {FIRST_ALLREDUCE} on team \"rows\""),
            &format!("rank {other} waits for rank {one} in {FIRST_ALLREDUCE} on team \"columns\""),
            &format!("{others} wait for ranks {one}, {other} in {FIRST_ALLREDUCE} on team \"world\""),
            GO_ON,
        ]);
        assert_eq!(reports(&job), [expected]);
        job.assert_no_failure();
        job
    });
}

#[test]
fn a_call_that_a_rank_has_stopped_testing_makes_no_deadlock() {
    on_small_jobs(|setup| {
        for tenths in 5..15 {
            let mut job = start_with_reports(setup);
            let (busy, other, late) = (0, 1, 2);
            let teams = [[busy, other], [busy, other], [busy, late]].map(|members| job.create_team(None, members));
            let [first, second, third] = teams.map(|team| allreduce(setup, team));
            // The busy rank tests the first call only while it waits for the third.
            job.run_on(busy, vec![Step::Post(first), Step::Call(third), compute(3.0), Step::Call(second)]);
            job.run_on(busy, vec![Step::WaitForAll]);
            job.run_on(other, vec![Step::Call(second), Step::Call(first)]);
            job.run_on(late, vec![compute(0.1 * f64::from(tenths)), Step::Call(third)]);
            job.pass(seconds(5.0));
            job.assert_finished();
            let printed = reports(&job);
            assert!(printed.iter().all(|report| report.starts_with("stall for ")), "{printed:#?}");
            assert!(!printed.is_empty());
        }
    });
}

#[test]
fn a_rank_that_makes_other_calls_is_in_no_deadlock() {
    on_small_jobs(|setup| {
        for (pause, count) in [(0.02, 250), (0.5, 10)] {
            let mut job = start_with_reports(setup);
            let (busy, other, partner) = (0, 1, 2);
            let teams = [[busy, other], [busy, other], [busy, partner]].map(|members| job.create_team(None, members));
            let [first, second, third] = teams.map(|team| allreduce(setup, team));
            let other_calls = [compute(pause), Step::Call(third)].repeat(count);
            job.run_on(
                busy,
                [&[Step::Post(first)], &other_calls[..], &[Step::Call(second), Step::WaitForAll]].concat(),
            );
            job.run_on(partner, other_calls);
            job.run_on(other, vec![Step::Call(second), Step::Call(first)]);
            job.pass(seconds(7.0));
            job.assert_finished();
            let printed = reports(&job);
            let headline = format!("stall for N s: {} has not arrived\n", job.name(busy));
            assert!(printed.len() == 1 && printed[0].starts_with(&headline), "{printed:#?}");
        }
    });
}

#[test]
fn a_stall_is_reported_though_its_cause_keeps_moving() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let call = Step::Call(allreduce(setup, job.create_team(None, [0, 1])));
        job.run_on(0, [compute(0.05), call].repeat(200));
        job.run_on(1, [call].repeat(200));
        job.run(|_| vec![Step::Call(allreduce(setup, WORLD))]);
        job.pass(seconds(11.0));
        job.assert_finished();
        let printed = reports(&job);
        let headline = format!("stall for N s: {} and 1 more have not arrived", job.name(0));
        assert!(printed.len() == 1 && printed[0].starts_with(&headline), "{printed:#?}");
    });
}

/// The job has printed one report, which blames this rank, and makes no more surveys.
#[track_caller]
fn assert_reported_once(job: &mut Job, late: Rank) {
    let bystander = job.setup.size - 1;
    let messages = job.log(bystander).messages;
    job.pass(seconds(10.0));
    let printed = reports(job);
    assert!(
        printed.len() == 1 && printed[0].contains(&format!("\n  {} has made no call", job.name(late))),
        "{printed:#?}"
    );
    // A survey reaches a rank on each of its links, and a query only on one.
    assert!(job.log(bystander).messages <= messages + 4, "the surveys go on");
}

#[test]
fn ranks_that_test_their_call_seldom_get_one_report() {
    on_small_jobs(|setup| {
        for (waiters, pause) in [(1, 0.7), (1, 1.5), (1, 4.0), (2, 1.5), (2, 5.0)] {
            let mut job = start_with_reports(setup);
            let call = allreduce(setup, job.create_team(None, 0..=waiters));
            for rank in 1..=waiters {
                job.run_on(rank, vec![compute(pause * f64::from(rank) / f64::from(waiters)), Step::Post(call)]);
                job.run_on(rank, [Step::Test, compute(pause)].repeat(100));
            }
            job.pass(seconds(3.0 + 4.0 * pause));
            assert_reported_once(&mut job, 0);
        }
    });
}

#[test]
fn a_pause_during_the_surveys_only_delays_the_report() {
    on_small_jobs(|setup| {
        for tests in (45..75).step_by(3) {
            let mut job = start_with_reports(setup);
            let call = allreduce(setup, job.create_team(None, [0, 1]));
            let polling = [Step::Test, compute(0.02)].repeat(tests);
            job.run_on(1, [&[Step::Post(call)], &polling[..], &[compute(2.0), Step::WaitForAll]].concat());
            job.pass(seconds(6.0));
            assert_reported_once(&mut job, 0);
        }
    });
}

#[test]
fn a_stall_is_reported_though_the_rank_that_surveys_it_dies() {
    on_small_jobs(|setup| {
        let mut job = start_with_reports(setup);
        let [doomed_call, call] = [[0, 1], [2, 3]].map(|members| allreduce(setup, job.create_team(None, members)));
        job.call_on(&[1], doomed_call);
        job.run_on(3, vec![compute(0.4), Step::Call(call)]);
        job.pass(seconds(1.2));
        job.kill(1);
        job.pass(seconds(5.0));
        assert_reported_once(&mut job, 2);
    });
}

/// Ranks 0 and 1 post calls in opposite orders, and rank 0 does other things before it waits.
fn assert_deadlock_after(setup: Setup, duration: f64, programs: impl Fn(Step) -> [Vec<Step>; 2]) {
    let mut job = start_with_reports(setup);
    let teams = [[0, 1], [0, 1], [0, 2]].map(|members| job.create_team(None, members));
    let [first, second, third] = teams.map(|team| allreduce(setup, team));
    let [own, partners] = programs(Step::Call(third));
    job.run_on(0, [&[Step::Post(first)], &own[..], &[Step::WaitForAll]].concat());
    job.run_on(1, vec![Step::Call(second)]);
    job.run_on(2, partners);
    job.pass(seconds(duration + 4.0));
    let printed = reports(&job);
    let deadlocks = printed.iter().filter(|report| report.starts_with("deadlock for ")).count();
    assert!(deadlocks == 1 && printed.len() <= 2, "after {duration} s: {printed:#?}");
    job.pass(seconds(10.0));
    assert_eq!(reports(&job), printed);
}

#[test]
fn a_deadlock_is_reported_once_a_busy_rank_only_waits() {
    on_small_jobs(|setup| {
        for count in [55, 60, 65, 75, 100, 120, 150, 300] {
            assert_deadlock_after(setup, 0.02 * count as f64, |call| {
                [[compute(0.02), call].repeat(count), [call].repeat(count)]
            });
        }
    });
}

#[test]
fn a_deadlock_is_reported_once_all_busy_ranks_only_wait() {
    on_small_jobs(|setup| {
        for count in [105, 120, 150, 250] {
            let mut job = Job::start(Setup { stall_report: Some(seconds(2.0)), ..setup });
            let teams = [&[0, 1, 2][..], &[0, 1, 2], &[0, 2]].map(|members| job.create_team(None, members.to_vec()));
            let [first, second, third] = teams.map(|team| allreduce(setup, team));
            let other_calls = [compute(0.02), Step::Call(third)].repeat(count);
            for rank in [0, 2] {
                job.run_on(rank, [&[Step::Post(first)], &other_calls[..], &[Step::WaitForAll]].concat());
            }
            job.call_on(&[1], second);
            job.pass(seconds(15.0));
            let printed = reports(&job);
            let deadlocks = printed.iter().filter(|report| report.starts_with("deadlock for ")).count();
            assert!(deadlocks == 1 && printed.len() <= 2, "after {count} calls: {printed:#?}");
        }
    });
}

#[test]
fn a_deadlock_is_reported_once_a_rank_is_back_from_computing() {
    on_small_jobs(|setup| {
        assert_deadlock_after(setup, 5.0, |_| [vec![compute(0.7), Step::Test, compute(4.3)], vec![]])
    });
}

#[test]
fn a_deadlock_is_reported_once_the_call_that_hid_it_has_ended() {
    on_small_jobs(|setup| assert_deadlock_after(setup, 5.0, |call| [vec![call], vec![compute(5.0), call]]));
}

#[test]
fn the_status_shows_every_rank() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        let asked = job.any_rank();
        job.tell(asked, Event::AskStatus);
        job.pass(seconds(0.3));
        let stuck = job.any_rank();
        job.call_on(&job.all_but(&[stuck]), allreduce(setup, WORLD));
        job.pass(seconds(1.0));
        job.tell(asked, Event::AskStatus);
        job.pass(seconds(0.3));

        let table = |activity: &dyn Fn(Rank) -> String| -> String {
            job.ranks().map(|rank| format!("\n{} {}", job.name(rank), activity(rank))).collect()
        };
        let idle = "has made no call".to_owned();
        let waiting = format!("has waited for 1 s in {FIRST_ALLREDUCE} on team \"world\"");
        let summary = lines(&[
            &format!("stall for 1 s: {} has not arrived", job.name(stuck)),
            &format!("{} {idle}", job.name(stuck)),
            &all_wait_for(&job, stuck, FIRST_ALLREDUCE),
        ]);
        let before = format!("no call is blocked\n{}", table(&|_| idle.clone()));
        let after = format!("{summary}\n{}", table(&|rank| if rank == stuck { &idle } else { &waiting }.clone()));
        assert_eq!(job.log(asked).statuses, [before, after]);
        assert_eq!(job.reports(), [""; 0]);
    });
}

#[test]
fn the_status_tells_lost_ranks_apart() {
    on_small_jobs(|setup| {
        let mut job = Job::start(setup);
        job.kill(2);
        job.run_on(5, vec![Step::Close]);
        job.set_stopped(6, true);
        job.pass(seconds(0.1));
        job.tell(0, Event::AskStatus);
        job.pass(seconds(2.0));
        let activity = |rank| match rank {
            2 => "has died",
            5 => "has exited or destroyed its context",
            6 => "does not answer",
            _ => "has made no call",
        };
        let table: String = job.ranks().map(|rank| format!("\n{} {}", job.name(rank), activity(rank))).collect();
        assert_eq!(job.log(0).statuses, [format!("no answer from rank 6; no call of the others is blocked\n{table}")]);
    });
}

#[test]
fn a_timeout_names_the_late_rank() {
    at_every_size(|setup| {
        let mut job = Job::start(setup);
        let late = job.any_rank();
        job.on_error(|_| vec![Step::Exit]);
        job.call_on(&job.all_but(&[late]), Call { timeout: Some(seconds(1.0)), ..allreduce(setup, WORLD) });
        job.pass(seconds(1.0));
        job.assert_no_failure();
        job.pass(seconds(0.5));
        let message = lines(&[
            &format!("timeout on team \"world\" after 1 s in {FIRST_ALLREDUCE}: {} has not arrived", job.name(late)),
            &format!("{} has made no call", job.name(late)),
            &all_wait_for(&job, late, FIRST_ALLREDUCE),
        ]);
        job.assert_error(&job.all_but(&[]), WORLD, ErrorKind::TimedOut, late, &message);
        job
    });
}
