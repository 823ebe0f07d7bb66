//! Containers and limits: all ranks fall back together, or fail together with the cause.

use allhands::{Context, Result};
use allhands_core::Collective;

use crate::harness::{DONE, argument, bare_job, job, own_rank, say};
use crate::reference::Case;

/// Runs every collective, and says which ranks share memory.
fn exercise(context: &Context) -> Result<()> {
    for (collective, count) in Collective::ALL.into_iter().flat_map(|it| [(it, 2), (it, 100_000)]) {
        Case::new(collective, count).on(&context.world()).run(0)?;
    }
    say(format_args!("nodes {:?}", Vec::from_iter((0..context.size()).filter_map(|rank| context.node_of(rank)))));
    Ok(())
}

/// Makes one system call fail in this thread and its later children, as a container's filter would.
pub fn deny(call: libc::c_long) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program and its steps outlive the calls.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &raw const program), 0);
    }
}

fn limit(resource: libc::__rlimit_resource_t, most: u64) {
    // SAFETY: the limit outlives the call.
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) }, 0);
}

#[test]
fn a_denied_system_call_on_one_rank_is_worked_around() {
    let job = bare_job(|| {
        if own_rank() == 1 {
            deny(argument());
        }
        exercise(&Context::from_env()?)
    });
    use libc::*;
    let harmless = [SYS_process_vm_readv, SYS_pidfd_open, SYS_mbind, SYS_sched_getaffinity, SYS_madvise, SYS_fallocate];
    for call in harmless.into_iter().chain([SYS_memfd_create, SYS_ftruncate, SYS_getrandom]) {
        let text = job.on("3").with(call).pass();
        assert!(!text.contains("nodes [0, 1, 0]") || text.contains("cannot share memory"), "{call}: {text}");
        assert!(!harmless.contains(&call) || text.matches("nodes [0, 0, 0]").count() == 3, "{call}: {text}");
    }
    job.on("3").with(SYS_recvmsg).run().expect_errors(3, "cannot list the network interfaces");
    job.on("1+1+1").with(SYS_sendmsg).run().expect_errors(3, "may not send");
}

#[test]
fn with_few_descriptors_all_ranks_succeed_or_all_fail() {
    let job = bare_job(|| {
        if own_rank() == 1 {
            limit(libc::RLIMIT_NOFILE, argument());
        }
        let context = Context::from_env()?;
        exercise(&context).and_then(|()| context.world().barrier())
    });
    let passed = std::sync::Mutex::new(Vec::new());
    crate::side_by_side(&Vec::from_iter((4..20).chain([32])), 4, |most| {
        let report = job.on("2+1").with(most).env("ALLHANDS_LINK_TIMEOUT", 2).run();
        match report.text.matches(DONE).count() {
            0 => report.expect_errors(3, "open files"),
            _ => passed.lock().unwrap().push((*most, report.expect_done(3))),
        }
    });
    let passed = passed.into_inner().unwrap();
    assert!(passed.iter().any(|(most, _)| *most == 32) && passed.iter().all(|(most, _)| *most > 4));
}

#[test]
fn limits_on_address_space_and_file_size_are_lived_with() {
    let job = bare_job(|| {
        if own_rank() == 1 {
            limit(argument(), 2 << 30);
        }
        exercise(&Context::from_env()?)
    });
    [libc::RLIMIT_AS, libc::RLIMIT_FSIZE].into_iter().for_each(|resource| job.with(resource).pass_on(&["3"]));
}

#[test]
#[ignore = "needs root"]
fn ranks_in_their_own_pid_ipc_and_mount_namespaces_still_share_memory() {
    let full_shm = r#"mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero >/dev/shm/full && exec "$@""#;
    let wrapper = ["unshare", "--pid", "--ipc", "--mount-proc", "--kill-child", "sh", "-c", full_shm, "sh"];
    let text = job(|context| exercise(&context)).under(&wrapper).on("3").pass();
    assert_eq!(text.matches("nodes [0, 0, 0]").count(), 3, "{text}");
}

#[test]
#[ignore = "needs root"]
fn hosts_with_one_name_are_two_nodes_and_meet_at_an_automatic_port() {
    let script = r#"for rank in 0 1 2 3; do
        $HOSTS_RSH host$((rank % 2 + 1)) "hostname twin && ALLHANDS_RANK=$rank ALLHANDS_SIZE=4 $*" &
    done; wait"#;
    let hosts = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/bench/hosts");
    let job = job(|context| exercise(&context)).under(&[hosts, "2,2", "--", "sh", "-c", script, "sh"]);
    let text = job.env("ALLHANDS_RENDEZVOUS", "host1:0").run().expect_done(4);
    assert_eq!(text.matches("nodes [0, 1, 0, 1]").count(), 4, "{text}");
}

#[test]
#[ignore = "needs root"]
fn ranks_meet_and_work_where_only_their_port_range_is_open() {
    let script = r#"for rank in 0 1 2 3; do
        $HOSTS_RSH host$((rank % 2 + 1)) "ip rule add ipproto tcp sport 20000-60999 dport 20000-60999 unreachable;
            ALLHANDS_RANK=$rank ALLHANDS_SIZE=4 $*" &
    done; wait"#;
    let hosts = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/bench/hosts");
    let job = job(|context| exercise(&context)).under(&[hosts, "2,2", "--", "sh", "-c", script, "sh"]);
    let job = job.env("ALLHANDS_RENDEZVOUS", "host1:0").env("ALLHANDS_START_TIMEOUT", 20);
    job.env("ALLHANDS_PORT_RANGE", "11000-11002").run().expect_done(4);
}

#[test]
#[ignore = "needs root"]
fn a_cut_link_is_an_error_on_both_sides() {
    let job = job(|context| {
        context.world().barrier()?;
        for round in 0.. {
            if (context.rank(), round) == (1, 20) {
                assert!(std::process::Command::new("ip").args(["link", "set", "eth0", "down"]).status()?.success());
            }
            Case::new(Collective::Allreduce, 1000).on(&context.world()).run(round)?;
        }
        Ok(())
    });
    let script =
        r#"for rank in 0 1; do $HOSTS_RSH host$((rank + 1)) "ALLHANDS_RANK=$rank ALLHANDS_SIZE=2 $*" & done; wait"#;
    let job =
        job.under(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tools/bench/hosts"), "1,1", "--", "sh", "-c", script, "sh"]);
    job.env("ALLHANDS_RENDEZVOUS", "host1:0").env("ALLHANDS_LINK_TIMEOUT", 2).run().expect_errors(2, "lost a peer");
}
