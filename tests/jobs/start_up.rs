//! Ranks find each other without MPI, or say why not.

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use allhands::settings::Settings;
use allhands::{Config, Context, ErrorKind, Identity, Oob, Op, Rendezvous, Result};

use crate::harness::{Job, argument, bare_job, job, say};
use crate::side_by_side;
use crate::strangers::{garbage, reply_to, silent_crowd};

/// Meets as one rank of a job that only this test knows.
fn meet(name: &str, rank: usize, size: usize, endpoint: Option<String>, seconds: u64) -> Result<Rendezvous> {
    let identity =
        Identity { rank, size, job: format!("{name}-{}", std::process::id()), spans_hosts: false, first_host: None };
    Rendezvous::meet(
        &identity,
        &Settings { rendezvous: endpoint, start_timeout: Duration::from_secs(seconds), ..Settings::default() },
    )
}

/// Runs this test's body in a network namespace of its own, where every port is the test's.
fn in_private_network(job: Job) {
    job.under(&["unshare", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).pass();
}

/// Starts the ranks as another launcher would. `$r` stands for the rank.
fn as_launched_by(job: &Job, variables: &str) -> Job {
    let script = format!(
        r#"r=$ALLHANDS_RANK j=$ALLHANDS_JOB; unset ALLHANDS_RANK ALLHANDS_SIZE ALLHANDS_JOB; {variables} exec "$@""#
    );
    job.under(&["sh", "-c", &script, "sh"])
}

#[test]
fn each_launchers_variables_start_two_jobs_that_never_mix() {
    let job = job(|context| {
        assert_eq!(context.world().allgather_one(argument::<usize>())?, [argument::<usize>(); 3]);
        Ok(())
    });
    for variables in [
        "ALLHANDS_RANK=$r ALLHANDS_SIZE=3 ALLHANDS_JOB=$j",
        "OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE=$j SLURM_STEP_NUM_TASKS=1",
        "PMI_RANK=$r PMI_SIZE=3 MPI_LOCALNRANKS=3 I_MPI_HYDRA_UUID=$j",
        "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=3 SLURM_JOB_ID=7 SLURM_STEP_ID=$j PMI_RANK=9",
        "RANK=$r WORLD_SIZE=3 LOCAL_WORLD_SIZE=3 TORCHELASTIC_RUN_ID=$j MASTER_ADDR=localhost MASTER_PORT=29500",
        "RANK=$r WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=$j",
        "RANK=$r WORLD_SIZE=3 ALLHANDS_JOB=$j SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1",
        "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=3 SLURM_STEP_ID=$j RANK=0 WORLD_SIZE=1 PMIX_RANK=$r",
        "PMI_RANK=$r PMI_SIZE=3 PMI_JOBID=$j",
        "FLUX_TASK_RANK=$r FLUX_JOB_SIZE=3 FLUX_JOB_NNODES=1 FLUX_JOB_ID=$j PMI_RANK=$r PMI_SIZE=3",
        "JSM_NAMESPACE_RANK=$r JSM_NAMESPACE_SIZE=3 JSM_NAMESPACE_LOCAL_SIZE=3 PMIX_NAMESPACE=$j PMIX_RANK=$r",
        "MV2_COMM_WORLD_RANK=$r MV2_COMM_WORLD_SIZE=3 MV2_COMM_WORLD_LOCAL_SIZE=3 MPIRUN_ID=$j PMI_ID=$r",
        "PALS_RANKID=$r PALS_APID=$j ALLHANDS_SIZE=3",
    ] {
        side_by_side(&[1, 2], 2, |number| as_launched_by(&job, variables).with(number).pass_on(&["3"]));
    }
}

#[test]
fn torchruns_nodes_meet_although_they_have_counted_other_restarts() {
    let variables = "RANK=$r WORLD_SIZE=2 TORCHELASTIC_RUN_ID=$j TORCHELASTIC_RESTART_COUNT=$r";
    as_launched_by(&job(|context| context.world().barrier()), variables)
        .env("ALLHANDS_START_TIMEOUT", 20)
        .pass_on(&["2"]);
}

#[test]
fn a_launcher_that_tells_too_little_never_gives_jobs_of_one_rank() {
    let job = job(|_| Ok(())).on("2");
    for (variables, words) in [
        ("PMI_RANK=$r", "has set PMI_RANK, but does not say how many ranks there are; set ALLHANDS_SIZE"),
        ("PMIX_RANK=$r", "has set PMIX_RANK"),
        ("PMIX_RANK=$r PRTE_LAUNCHED=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", "has set PMIX_RANK"),
        ("PMI_ID=$r", "has set PMI_ID"),
        ("PALS_RANKID=$r", "has set PALS_RANKID"),
        ("ALPS_APP_PE=$r", "has set ALPS_APP_PE"),
        ("LOCAL_RANK=$r WORLD_SIZE=2", "RANK is not set"),
        ("RANK=$r WORLD_SIZE=2", "set ALLHANDS_JOB"),
        ("PMI_RANK=$r PMI_SIZE=2", "set ALLHANDS_JOB"),
        ("FLUX_TASK_RANK=$r FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=2", "set ALLHANDS_RENDEZVOUS"),
    ] {
        as_launched_by(&job, variables).run().expect_errors(2, words);
    }
}

#[test]
fn without_a_local_size_the_master_address_tells_whether_a_job_spans_hosts() {
    for (master, spans_hosts) in [("localhost", false), ("::1", false), ("node7", true)] {
        let variables = HashMap::from([("RANK", "1"), ("WORLD_SIZE", "2"), ("MASTER_ADDR", master)]);
        let identity = Identity::from_variables(|name| variables.get(name).map(Into::into)).unwrap();
        assert_eq!((identity.spans_hosts, identity.first_host.as_deref()), (spans_hosts, Some(master)));
    }
}

#[test]
fn missing_or_bad_variables_are_named() {
    let job = job(|_| Ok(()));
    for (variables, words) in [
        ("ALLHANDS_RANK=0", "ALLHANDS_SIZE is not set"),
        ("ALLHANDS_SIZE=2", "ALLHANDS_RANK is not set"),
        ("ALLHANDS_RANK=one ALLHANDS_SIZE=2", "ALLHANDS_RANK is 'one', not a number"),
        ("ALLHANDS_RANK=2 ALLHANDS_SIZE=2", "no rank 2 in a job of 2"),
        ("ALLHANDS_RANK=1 ALLHANDS_SIZE=2", "set ALLHANDS_JOB"),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE='2(x2)'", "set ALLHANDS_RENDEZVOUS"),
    ] {
        as_launched_by(&job, variables).run().expect_errors(1, words);
    }
    as_launched_by(&job, "SLURM_PROCID=0 SLURM_NTASKS=4").pass();
}

#[test]
#[ignore = "needs root"]
fn torchrun_across_hosts_needs_no_settings_although_its_port_is_taken() {
    let job = bare_job(|| {
        let _store = (Identity::from_env()?.rank == 0).then(|| TcpListener::bind("127.0.0.1:29500").unwrap());
        assert_eq!(Context::from_env()?.world().allreduce_one(1, Op::Sum)?, 2);
        Ok(())
    });
    let script = r#"ip link set lo up; unset ALLHANDS_RANK ALLHANDS_SIZE; RANK=0 "$@" & RANK=1 "$@"; wait"#;
    let variables =
        [("WORLD_SIZE", "2"), ("LOCAL_WORLD_SIZE", "1"), ("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "29500")];
    let job = variables.iter().fold(job.env("TORCHELASTIC_RUN_ID", "none"), |job, (name, value)| job.env(name, value));
    job.under(&["unshare", "--net", "sh", "-c", script, "sh"]).run().expect_done(2);
}

#[test]
fn a_timeout_lists_the_ranks_that_never_came() {
    side_by_side(&[0, 1, 3], 3, |rank| {
        let error = meet("late", *rank, 8, None, 2).unwrap_err();
        assert!(
            error.kind() == ErrorKind::TimedOut && error.to_string().contains("ranks 2, 4-7 never came"),
            "{error}"
        );
    });
    assert!(meet("headless", 1, 2, None, 1).unwrap_err().to_string().contains("rank 0 never came"));
}

#[test]
fn a_doubled_rank_or_another_size_is_refused() {
    for (ranks, words) in
        [(&[(0, 3), (1, 3), (1, 3)][..], "two processes are rank 1"), (&[(0, 3), (1, 4)], "has 4 ranks")]
    {
        side_by_side(ranks, 3, |(rank, size)| {
            let error = meet("confused", *rank, *size, None, 30).unwrap_err();
            assert!(error.kind() == ErrorKind::Mismatch && error.to_string().contains(words), "{error}");
        });
    }
}

#[test]
fn a_rank_that_dies_while_others_are_awaited_fails_the_rest() {
    let job = bare_job(|| {
        let identity = Identity { size: 4, ..Identity::from_env()? };
        say("calling");
        Rendezvous::meet(&identity, &Settings::default()).map(drop)
    });
    let mut running = job.on("3").start();
    (0..3).for_each(|_| assert_eq!(running.line(), "calling"));
    std::thread::sleep(Duration::from_secs(1));
    running.ranks.children()[2].kill().unwrap();
    running.finish().expect_errors(2, "rank 2 has died");
}

#[test]
fn a_taken_port_is_an_error_that_says_so() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = taken.local_addr().unwrap().to_string();
    let error = meet("taken", 0, 2, Some(endpoint.clone()), 30).unwrap_err().to_string();
    assert!(error.contains(&endpoint) && error.contains("the port is taken"), "{error}");
}

#[test]
#[ignore = "needs root"]
fn an_automatic_port_passes_over_a_taken_one_and_writes_nothing_to_it() {
    in_private_network(bare_job(|| {
        let endpoint = || Some("127.0.0.1:0".to_owned());
        let alone = meet("automatic", 0, 2, endpoint(), 0).unwrap_err().to_string();
        let squatter = TcpListener::bind(alone.split(' ').find(|word| word.starts_with("127.0.0.1:")).unwrap())?;
        side_by_side(&[0, 1], 2, |rank| {
            assert_eq!(meet("automatic", *rank, 2, endpoint(), 30).unwrap().allgather(&[*rank as u8]).unwrap(), [0, 1]);
        });
        assert_eq!(std::io::read_to_string(squatter.accept()?.0)?, "");
        Ok(())
    }));
}

#[test]
#[ignore = "needs root"]
fn ranks_meet_at_an_automatic_port_though_their_ucx_port_ranges_differ() {
    in_private_network(bare_job(|| {
        side_by_side(&[(0, "11000-11100"), (1, "12000-12100")], 2, |&(rank, range)| {
            let variables = [
                ("ALLHANDS_RENDEZVOUS", "127.0.0.1:0"),
                ("ALLHANDS_START_TIMEOUT", "10"),
                ("UCX_TCP_PORT_RANGE", range),
            ];
            let settings = Config::from_vars(variables, None, None).unwrap().settings();
            assert!(settings.port_range.is_some());
            let identity = Identity { rank, size: 2, job: "ranges".to_owned(), spans_hosts: true, first_host: None };
            assert_eq!(Rendezvous::meet(&identity, &settings).unwrap().allgather(&[rank as u8]).unwrap(), [0, 1]);
        });
        Ok(())
    }));
}

#[test]
#[ignore = "needs root"]
fn strangers_and_other_jobs_at_the_port_do_no_harm() {
    in_private_network(bare_job(|| {
        let (port, endpoint) = (7000, || Some("localhost:7000".to_owned()));
        let hub = std::thread::spawn(move || meet("ours", 0, 2, endpoint(), 60)?.allgather(b"a"));
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            std::thread::yield_now();
        }
        let _crowd = silent_crowd(port);
        [24, 25, 100_000].into_iter().for_each(|len| assert!(reply_to(port, &garbage(len)).len() <= 12));
        assert!(meet("theirs", 1, 2, endpoint(), 1).unwrap_err().to_string().contains("rank 0 never came"));
        assert_eq!(meet("ours", 1, 2, endpoint(), 60)?.allgather(b"b")?, b"ab");
        assert_eq!(hub.join().unwrap()?, b"ab");
        Ok(())
    }));
}

#[test]
#[ignore = "needs root"]
fn another_user_cannot_join_on_the_local_socket() {
    in_private_network(bare_job(|| {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::{SocketAddr, UnixStream};
        let hub = std::thread::spawn(|| meet("private", 0, 2, None, 60).map(drop));
        let find = || {
            Some(std::fs::read_to_string("/proc/self/net/unix").ok()?.split_once(" @")?.1.lines().next()?.to_owned())
        };
        let address = SocketAddr::from_abstract_name(std::iter::repeat_with(find).flatten().next().unwrap())?;
        let as_nobody = move || {
            // SAFETY: the call takes no pointers. Unlike libc's wrapper, it changes only this thread.
            assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, -1, 65_534, -1) }, 0);
            std::io::read_to_string(
                std::iter::repeat_with(|| UnixStream::connect_addr(&address)).flatten().next().unwrap(),
            )
        };
        assert_eq!(std::thread::spawn(as_nobody).join().unwrap()?, "");
        meet("private", 1, 2, None, 60).and(hub.join().unwrap())
    }));
}

/// Each of these ranks is a thread, and the highest comes first.
fn meet_as(ranks: impl DoubleEndedIterator<Item = usize>, task: impl Fn(&usize) + Sync) {
    let ranks = Vec::from_iter(ranks.rev());
    side_by_side(&ranks, ranks.len(), task);
}

#[test]
fn rank_0_of_a_large_job_needs_few_descriptors() {
    const SIZE: usize = 300;
    let job = bare_job(|| {
        let Identity { rank: process, job, .. } = Identity::from_env()?;
        if process == 0 {
            let limit = rustix::process::Rlimit { current: Some(32), maximum: Some(32) };
            rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        }
        let rendezvous = Some(argument::<String>()).filter(|endpoint| !endpoint.is_empty());
        let settings = Settings { rendezvous, ..Settings::default() };
        meet_as(if process == 0 { 0..1 } else { 1..SIZE }, |&rank| {
            let identity = Identity { rank, size: SIZE, job: job.clone(), spans_hosts: false, first_host: None };
            let all = Rendezvous::meet(&identity, &settings).unwrap().allgather(&rank.to_le_bytes()).unwrap();
            assert!(all.into_iter().eq((0..SIZE).flat_map(usize::to_le_bytes)));
        });
        Ok(())
    });
    job.with("").on("2").pass();
    job.with("127.0.0.1:0").on("2").pass();
}

#[test]
fn a_failure_reaches_all_ranks_of_a_tree() {
    meet_as((0..140).filter(|rank| ![70, 71, 139].contains(rank)), |&rank| {
        let error = meet("gaps", rank, 140, None, 5).unwrap_err().to_string();
        assert!(error.contains("ranks 70-71, 139 never came"), "{error}");
    });
    meet_as((0..140).filter(|rank| *rank != 66), |&rank| {
        let error = meet("no relay", rank, 140, None, 5).unwrap_err().to_string();
        assert!(error.contains("rank 66 never came") || error.contains("given up before rank 66 came"), "{error}");
    });
    meet_as(0..140, |&rank| {
        let mut rendezvous = meet("leaver", rank, 140, None, 30).unwrap();
        if rank != 100 {
            assert!(rendezvous.allgather(b"x").unwrap_err().to_string().contains("rank 100 has died"));
        }
    });
}

#[test]
fn a_silent_rank_is_named_and_not_its_relay() {
    let all_have_failed = std::sync::Barrier::new(67);
    meet_as(0..67, |&rank| {
        let mut rendezvous = meet("silent", rank, 67, None, 5).unwrap();
        let outcome = (rank != 30).then(|| rendezvous.allgather(b"x"));
        all_have_failed.wait();
        if let Some(error) = outcome.map(Result::unwrap_err) {
            assert!(error.to_string().contains("rank 30 came, but no longer answers"), "{error}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_relay_on_one_of_the_automatic_ports_is_not_taken_for_rank_0() {
    in_private_network(
        bare_job(|| {
            let variables = [
                ("ALLHANDS_RENDEZVOUS", "127.0.0.1:0"),
                ("ALLHANDS_PORT_RANGE", "7000-7001"),
                ("ALLHANDS_START_TIMEOUT", "20"),
            ];
            let settings = Config::from_vars(variables, None, None)?.settings();
            let join = |rank| {
                let identity =
                    Identity { rank, size: 67, job: "range".to_owned(), spans_hosts: false, first_host: None };
                Rendezvous::meet(&identity, &settings).unwrap();
            };
            let await_listener = |port: u16| {
                while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
                    std::thread::sleep(Duration::from_millis(10));
                }
            };
            // In one of the two rounds the relay has the port that ranks try first.
            for (first_port, relay_port) in [(7000, 7001), (7001, 7000)] {
                std::thread::scope(|scope| {
                    let other_program = TcpListener::bind((Ipv4Addr::LOCALHOST, relay_port)).unwrap();
                    scope.spawn(|| join(0));
                    await_listener(first_port);
                    drop(other_program);
                    scope.spawn(|| join(1));
                    await_listener(relay_port);
                    meet_as(2..67, |&rank| join(rank));
                });
            }
            Ok(())
        })
        .on("1"),
    );
}

/// Ranks 1 to 65 are a subtree, which is complete by then. Rank 66 never comes.
const SUBTREE_COMPLETE: Duration = Duration::from_secs(4);

#[test]
fn a_second_process_for_a_rank_of_a_complete_subtree_fails_the_job() {
    meet_as(0..67, |&rank| {
        if rank == 66 {
            std::thread::sleep(SUBTREE_COMPLETE);
        }
        let error = meet("twins", if rank == 66 { 30 } else { rank }, 67, None, 20).unwrap_err().to_string();
        assert!(error.contains("two processes are rank 30"), "{error}");
    });
}

#[test]
fn a_death_in_a_complete_subtree_is_reported_at_once() {
    meet_as(0..66, |&rank| {
        let error =
            meet("early", rank, 67, None, if rank == 30 { SUBTREE_COMPLETE.as_secs() } else { 20 }).unwrap_err();
        assert!(rank == 30 || error.to_string().contains("rank 30 has died or given up"), "{error}");
    });
}
