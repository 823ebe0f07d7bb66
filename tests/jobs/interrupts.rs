//! Start-up under a profiler, whose timer interrupts every system call that waits.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::thread::JoinHandleExt;
use std::thread;
use std::time::{Duration, Instant};

use allhands::settings::Settings;
use allhands::{ErrorKind, Identity, Oob, Rendezvous};

use crate::harness::bare_job;

const SAMPLING_INTERVAL: Duration = Duration::from_micros(300);
const DELAY: Duration = Duration::from_millis(200);
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Runs `work` on a thread that gets a signal at every interval. The handler does not ask for calls to be restarted.
fn sampled<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    extern "C" fn sample(_: libc::c_int) {}
    // SAFETY: all zeros are a valid `sigaction`, and the handler does nothing.
    unsafe {
        let action = libc::sigaction { sa_sigaction: sample as *const () as usize, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGPROF, &action, std::ptr::null_mut());
    }
    let started = Instant::now();
    let worker = thread::spawn(work);
    while !worker.is_finished() {
        assert!(started.elapsed() < TIME_LIMIT, "the signals keep a wait from ending");
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(worker.as_pthread_t(), libc::SIGPROF) };
        thread::sleep(SAMPLING_INTERVAL);
    }
    worker.join().unwrap()
}

fn meet(rank: usize, rendezvous: Option<String>, seconds: u64) -> allhands::Result<Rendezvous> {
    let job = format!("sampled-{}", std::process::id());
    let identity = Identity { rank, size: 2, job, spans_hosts: false, first_host: None };
    Rendezvous::meet(
        &identity,
        &Settings { rendezvous, start_timeout: Duration::from_secs(seconds), ..Settings::default() },
    )
}

#[test]
fn ranks_meet_and_exchange_more_than_a_socket_holds() {
    let job = bare_job(|| {
        const BYTES: usize = 1 << 20;
        let rank = crate::harness::own_rank();
        let all = sampled(move || {
            thread::sleep(DELAY * rank as u32);
            let mut rendezvous = Rendezvous::meet(&Identity::from_env()?, &Settings::default())?;
            thread::sleep(DELAY * (2 - rank) as u32);
            rendezvous.allgather(&vec![rank as u8; BYTES])
        })?;
        assert!(all == [vec![0; BYTES], vec![1; BYTES], vec![2; BYTES]].concat());
        Ok(())
    });
    job.on("3").pass();
}

#[test]
fn a_silent_port_still_times_out() {
    let job = bare_job(|| {
        let silent = TcpListener::bind("127.0.0.1:0")?;
        let endpoint = silent.local_addr()?.to_string();
        assert_eq!(sampled(|| meet(1, Some(endpoint), 1)).unwrap_err().kind(), ErrorKind::TimedOut);
        Ok(())
    });
    job.pass();
}

#[test]
fn a_rank_that_stops_answering_still_times_out() {
    let job = bare_job(|| {
        let silent_rank = thread::spawn(|| meet(1, None, 20));
        let error = sampled(|| meet(0, None, 3).unwrap().allgather(b"a")).unwrap_err();
        assert!(error.to_string().contains("rank 1 came, but no longer answers"), "{error}");
        silent_rank.join().unwrap().map(drop)
    });
    job.pass();
}

#[test]
fn a_slow_hydra_is_waited_for() {
    let job = bare_job(|| {
        let proxy = TcpListener::bind("127.0.0.1:0")?;
        let endpoint = proxy.local_addr()?.to_string();
        thread::spawn(move || {
            let mut rank = &proxy.accept().unwrap().0;
            for (_, reply) in BufReader::new(rank).lines().zip(["cmd=initack\ncmd=set size=5", "cmd=finalize_ack"]) {
                thread::sleep(DELAY);
                writeln!(rank, "{reply}").unwrap();
            }
        });
        let identity = sampled(move || {
            let variables = HashMap::from([("MPI_LOCALNRANKS", "5"), ("PMI_ID", "1"), ("PMI_PORT", &endpoint)]);
            Identity::from_variables(|name| variables.get(name).map(Into::into))
        })?;
        assert_eq!(identity.size, 5);
        Ok(())
    });
    job.pass();
}
