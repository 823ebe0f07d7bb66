//! What Hydra, the launcher of MPICH and Intel MPI, puts in no variable.
//!
//! The job's name is on the command line of Hydra's proxy. The proxy tells the rest over PMI-1: under `-pmi-port` the
//! job's size, and through its key-value store the host of rank 0. It takes one connection from a rank, and ends the job if
//! that closes without `finalize`. So it is asked nothing twice, and nothing in a process that has an MPI.
//!
//! A rank must not connect a second time. The proxy knows a rank by its descriptor, even after `finalize` has closed that.
//! So it would count the barrier of the next rank that gets this descriptor for the first, and never end it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, process};

use allhands_tl::os;

use super::error::{failure, refusal};
use super::timed::TimedSocket;
use crate::settings::printable;
use crate::{ErrorKind, Result, processes};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 4096;
const FIRST_HOST_KEY: &str = "allhands-first-host";

/// The connection that has told the size, until [`first_host`] or [`finalize`] ends it, and the process that made it.
static CONNECTION: Mutex<Option<(Proxy, u32)>> = Mutex::new(None);

/// A name for the job. The proxy that starts a host's ranks is told where `mpiexec` listens.
pub(super) fn job(spans_hosts: bool) -> Option<String> {
    let proxy = processes::ancestors().find(|process| process.program.ends_with("pmi_proxy"))?;
    let control_port = proxy.arguments.into_iter().skip_while(|word| word != "--control-port").nth(1);
    control_port.or((!spans_hosts).then(|| format!("hydra proxy {}", proxy.pid)))
}

/// The number of ranks, from the proxy at `endpoint`, which is asked only once. The connection stays open.
pub(super) fn size(endpoint: &str, id: usize) -> Result<usize> {
    static KNOWN: Mutex<Option<usize>> = Mutex::new(None);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(size) = *known {
        return Ok(size);
    }
    // The proxy keeps one connection for a rank, so ours would displace that of an MPI.
    if processes::has_mpi() {
        return Err(refusal("PMI_PORT is for this program's MPI; set ALLHANDS_SIZE, or leave -pmi-port out"));
    }
    let (proxy, size) = Proxy::connect(endpoint, id, REPLY_TIMEOUT).map_err(|cause| {
        failure(ErrorKind::Io, format!("Hydra at {} (PMI_PORT) does not tell the size: {cause}", printable(endpoint)))
    })?;
    *CONNECTION.lock().unwrap_or_else(PoisonError::into_inner) = Some((proxy, process::id()));
    // SAFETY: the handler takes no arguments, and does not unwind.
    unsafe { libc::atexit(finalize) };
    Ok(*known.insert(size))
}

/// Ends the connection that has told the size, if it is still open.
pub(super) extern "C" fn finalize() {
    if let Some(proxy) = take_connection() {
        // A proxy that does not answer ends the job itself.
        let _ = proxy.ask("finalize");
    }
}

/// A forked process leaves it to its parent.
fn take_connection() -> Option<Proxy> {
    let (proxy, owner) = CONNECTION.lock().unwrap_or_else(PoisonError::into_inner).take()?;
    (owner == process::id()).then_some(proxy)
}

/// Rank 0 puts its host's name, all ranks pass a barrier, and all get the name. A failure leaves `finalize` out, so that
/// Hydra ends the ranks that have not come.
pub(super) fn first_host(rank: usize, timeout: Duration) -> io::Result<String> {
    let proxy = match (take_connection(), env::var("PMI_PORT"), env::var_os("PMI_ID")) {
        (Some(Proxy(socket)), ..) => Proxy(TimedSocket { timeout, ..socket }),
        (None, Ok(endpoint), Some(_)) => Proxy::connect(&endpoint, rank, timeout)?.0,
        _ => Proxy::inherit(timeout)?,
    };
    proxy.ask("init pmi_version=1 pmi_subversion=1")?;
    let store = field(&proxy.ask("get_my_kvsname")?, "kvsname")?;
    if rank == 0 {
        proxy.ask(&format!("put kvsname={store} key={FIRST_HOST_KEY} value={}", os::host_name()))?;
    }
    proxy.ask("barrier_in")?;
    let reply = proxy.ask(&format!("get kvsname={store} key={FIRST_HOST_KEY}"))?;
    proxy.ask("finalize")?;
    field(&reply, "value")
}

/// Speaks the PMI-1 protocol.
struct Proxy(TimedSocket);

impl Proxy {
    /// Under `-pmi-port` a rank makes the connection itself and says who it is. It is told the job's size.
    fn connect(endpoint: &str, id: usize, timeout: Duration) -> io::Result<(Self, usize)> {
        let proxy = Self(TimedSocket::new(TcpStream::connect(endpoint)?.into(), timeout)?);
        proxy.ask(&format!("initack pmiid={id}"))?;
        let size = field(&proxy.reply()?, "size")?.parse().map_err(io::Error::other)?;
        Ok((proxy, size))
    }

    fn inherit(timeout: Duration) -> io::Result<Self> {
        let descriptor = env::var("PMI_FD").ok().and_then(|text| text.parse().ok());
        // SAFETY: the call takes no pointers, and only fails if the descriptor is not open.
        let copy = unsafe { libc::fcntl(descriptor.unwrap_or(-1), libc::F_DUPFD_CLOEXEC, 0) };
        if copy < 0 {
            return Err(io::Error::other("PMI_FD names no open descriptor"));
        }
        // SAFETY: nothing else knows the copy.
        TimedSocket::new(unsafe { OwnedFd::from_raw_fd(copy) }.into(), timeout).map(Self)
    }

    fn ask(&self, command: &str) -> io::Result<String> {
        (&self.0).write_all(format!("cmd={command}\n").as_bytes())?;
        self.reply()
    }

    fn reply(&self) -> io::Result<String> {
        let mut reply = String::new();
        // A byte at a time, so that nothing of the next reply is lost.
        let mut lines = BufReader::with_capacity(1, (&self.0).take(MAX_REPLY_BYTES));
        // Further settings follow the size.
        while lines.read_line(&mut reply)? > 0 && reply.starts_with("cmd=set ") && field(&reply, "size").is_err() {
            reply.clear();
        }
        if reply.is_empty() || field(&reply, "rc").is_ok_and(|code| code != "0") {
            return Err(io::Error::other(format!("it answers {reply:?}")));
        }
        Ok(reply)
    }
}

fn field(reply: &str, name: &str) -> io::Result<String> {
    let value = reply.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.map(str::to_owned).ok_or_else(|| io::Error::other(format!("its answer {reply:?} has no {name}")))
}
