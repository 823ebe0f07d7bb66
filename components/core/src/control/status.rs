//! Finds this user's running jobs on this host, and asks one what its ranks are doing.
//!
//! Every rank listens on a unix socket whose name the kernel lists. Both ends check that the other is the same user.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use allhands_control::Config;
use allhands_settings::printable;
use allhands_tl::os;
use procfs_core::FromRead;
use procfs_core::net::UnixNetEntries;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::address::{unix_address, unix_name_in};
use super::hello::{ACCEPTED, Hello, Service};
use super::link::split_message;
use crate::error::printable_lines;

/// How long all the ranks together may take to say who they are. A stopped process never does.
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than any survey takes.
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);
/// Ranks are asked this many at a time, to stay within a low limit on open files.
const BATCH: usize = 256;

/// What a rank says about itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    job_id: u64,
    ranks: usize,
    pid: u32,
    program: String,
}

impl Identity {
    pub fn encode(job_id: u64, config: &Config) -> Vec<u8> {
        let program = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
        let identity = Self { job_id, ranks: config.processes.len(), pid: std::process::id(), program };
        postcard::to_stdvec(&identity).expect("it has only plain data")
    }
}

/// A job of this user's that has ranks on this host.
#[derive(Clone, Debug)]
pub struct RunningJob {
    /// Equal to [`Context::job_id`](crate::Context::job_id).
    pub id: u64,
    /// The number of its ranks on all hosts.
    pub ranks: usize,
    /// The program of one of its ranks.
    pub program: String,
    /// Its processes on this host that have answered.
    pub pids: Vec<u32>,
    sockets: Vec<u64>,
}

impl RunningJob {
    /// Who holds the job up, followed by a line for each rank.
    pub fn status(&self) -> io::Result<String> {
        let mut failure = io::Error::from(io::ErrorKind::NotConnected);
        for name in &self.sockets {
            match ask(*name, Service::Status).and_then(|socket| read_reply(socket, Instant::now() + STATUS_TIMEOUT)) {
                Ok(text) => return Ok(printable_lines(&String::from_utf8_lossy(&text))),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(io::ErrorKind::TimedOut.into()),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// The jobs of this user that have a rank in this network namespace, and that rank not stopped.
pub fn running_jobs() -> io::Result<Vec<RunningJob>> {
    let UnixNetEntries(sockets) = UnixNetEntries::from_file("/proc/net/unix").map_err(io::Error::other)?;
    let mut names: Vec<_> = sockets.iter().filter_map(|socket| unix_name_in(socket.path.as_ref()?.to_str()?)).collect();
    names.sort_unstable();
    names.dedup();
    let mut jobs = BTreeMap::new();
    for batch in names.chunks(BATCH) {
        let asked: Vec<_> =
            batch.iter().filter_map(|name| Some((*name, ask(*name, Service::Identity).ok()?))).collect();
        let deadline = Instant::now() + IDENTITY_TIMEOUT;
        for (name, socket) in asked {
            let Ok(reply) = read_reply(socket, deadline) else { continue };
            let Ok(Identity { job_id, ranks, pid, program }) = postcard::from_bytes(&reply) else { continue };
            let program = printable(&program);
            let job = RunningJob { id: job_id, ranks, program, pids: Vec::new(), sockets: Vec::new() };
            let job = jobs.entry(job_id).or_insert(job);
            job.pids.push(pid);
            job.pids.sort_unstable();
            job.sockets.push(name);
        }
    }
    let mut jobs = Vec::from_iter(jobs.into_values());
    jobs.sort_by_key(|job| job.pids[0]);
    Ok(jobs)
}

fn ask(name: u64, service: Service) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&unix_address(name))?;
    if os::peer_user(&socket)? != os::user_id() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    os::send_all(&socket, &Hello { from: 0, service }.encode(Default::default()))?;
    socket.set_nonblocking(false)?;
    Ok(socket)
}

fn read_reply(mut socket: Socket, deadline: Instant) -> io::Result<Vec<u8>> {
    // Zero would mean no limit.
    socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))))?;
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes)?;
    let (body, _) = bytes.strip_prefix(&[ACCEPTED]).and_then(split_message).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(body.to_vec())
}
