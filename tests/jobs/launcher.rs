//! The launcher leaves no process behind. Each holds a pipe, which ends only when all have.

use std::io::{BufRead, BufReader, PipeReader, Read};
use std::process::Command;
use std::time::Duration;

use allhands::launch::{Launcher, Ranks};

use crate::harness::{bare_job, die};

/// Shells that each write a line, and then run `script`.
fn shells(launcher: Launcher, script: &str) -> (Ranks, BufReader<PipeReader>) {
    let (reader, writer) = std::io::pipe().unwrap();
    let ranks = launcher.start(|_| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdout(writer.try_clone().unwrap());
        command
    });
    (ranks.unwrap(), BufReader::new(reader))
}

/// A process that was left would write to the pipe before it ends.
const LINGER: &str = "(echo started; sleep 60; echo survived) & wait";

fn assert_none_left(mut output: impl Read) {
    assert!(!std::io::read_to_string(&mut output).unwrap().contains("survived"));
}

#[test]
fn one_failure_ends_the_others_and_their_children() {
    let launcher = Launcher::new(3).grace(Duration::from_secs(1));
    let (mut ranks, output) = shells(launcher, &format!("[ $ALLHANDS_RANK = 1 ] && exit 5; {LINGER}"));
    let outcome = ranks.wait().unwrap();
    assert_eq!((outcome.first_failure, outcome.exit_code(), outcome.timed_out), (Some(1), 5, false));
    assert_none_left(output);
}

#[test]
fn the_time_limit_ends_a_job() {
    let (mut ranks, output) = shells(Launcher::new(2).time_limit(Duration::from_secs(1)), LINGER);
    assert_eq!(ranks.wait().unwrap().exit_code(), 124);
    assert_none_left(output);
}

#[test]
fn ranks_outlive_the_starting_thread_but_not_their_handle() {
    let (mut ranks, mut output) = std::thread::spawn(|| shells(Launcher::new(2), LINGER)).join().unwrap();
    assert_eq!((&mut output).lines().take(2).count(), 2);
    std::thread::sleep(Duration::from_millis(200));
    assert!(ranks.children().iter_mut().all(|child| child.try_wait().unwrap().is_none()));
    drop(ranks);
    assert_none_left(output);
}

#[test]
fn ranks_die_with_a_killed_launcher() {
    let job = bare_job(|| {
        let _ranks = Launcher::new(2).start(|_| {
            let mut command = Command::new("bash");
            command.args(["-c", "read -t 60 <> <(:); echo survived >&2"]);
            command
        })?;
        die()
    });
    let report = job.run();
    assert!(report.outcome.exit_code() == 128 + 9 && report.text.is_empty(), "{report}");
}

#[test]
fn what_cannot_start_is_named() {
    let error = |launcher: Launcher| launcher.start(|_| Command::new("/no/such\nprogram")).unwrap_err().to_string();
    assert!(error(Launcher::new(2)).starts_with("cannot start /no/such\\nprogram: No such file"));
    assert!(error(Launcher::new(0)).contains("at least one rank"));
    assert!(error(Launcher::new(3).nodes("2+2".parse().unwrap())).contains("add up to 3"));
}
