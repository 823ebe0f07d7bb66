//! A rank under Hydra's `-pmi-port` makes one connection to its proxy, and ends it with `finalize`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use allhands::settings::Settings;
use allhands::{ErrorKind, Identity, Rendezvous};

use crate::harness::{Job, bare_job, die, say};

/// Rank 1 of 4, by Hydra's variables alone.
fn identity() -> allhands::Result<Identity> {
    Identity::from_variables(|name| std::env::var_os(name).filter(|_| !name.starts_with("ALLHANDS_")))
}

/// The commands that the rank sends. The proxy refuses a second connection.
fn commands_of(job: &Job, ranks_on_host: usize, last_words: &str) -> Vec<String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let job = job.env("PMI_PORT", listener.local_addr().unwrap()).env("PMI_ID", 1);
    let proxy = std::thread::spawn(move || {
        let rank = listener.accept().unwrap().0;
        drop(listener);
        let answer = |line: String| {
            let command = line.split(['=', ' ']).nth(1).unwrap().to_owned();
            let reply = match command.as_str() {
                "initack" => "cmd=initack\ncmd=set size=4\ncmd=set rank=1\ncmd=set debug=0\n",
                _ => "cmd=reply rc=0 kvsname=store value=first\n",
            };
            (&rank).write_all(reply.as_bytes()).unwrap();
            command
        };
        BufReader::new(&rank).lines().map_while(Result::ok).map(answer).collect()
    });
    let report = job.env("MPI_LOCALNRANKS", ranks_on_host).env("I_MPI_HYDRA_UUID", "job").run();
    assert!(report.text.contains(last_words), "{report}");
    proxy.join().unwrap()
}

#[test]
fn one_connection_tells_the_size_and_the_first_host() {
    let job = bare_job(|| identity()?.find_first_host(Duration::from_secs(30)).map(|host| say(format!("at {host}."))));
    assert_eq!(
        commands_of(&job, 2, "at first."),
        ["initack", "init", "get_my_kvsname", "barrier_in", "get", "finalize"]
    );
    assert_eq!(commands_of(&job, 4, &format!("at {}.", allhands_tl::os::host_name())), ["initack", "finalize"]);
}

#[test]
fn a_rank_that_only_asks_for_the_size_finalizes_at_its_exit() {
    let job = bare_job(|| identity().map(|identity| say(format!("of {}", identity.size))));
    assert_eq!(commands_of(&job, 2, "of 4"), ["initack", "finalize"]);
}

#[test]
fn a_rank_that_is_told_where_to_meet_finalizes_before_it_does() {
    let job = bare_job(|| {
        let silent = TcpListener::bind("127.0.0.1:0")?;
        let rendezvous = Some(silent.local_addr()?.to_string());
        let settings = Settings { rendezvous, start_timeout: Duration::from_millis(100), ..Settings::default() };
        assert_eq!(Rendezvous::meet(&identity()?, &settings).unwrap_err().kind(), ErrorKind::TimedOut);
        say("gave up");
        die()
    });
    assert_eq!(commands_of(&job, 2, "gave up"), ["initack", "finalize"]);
}
