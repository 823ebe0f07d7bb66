//! What Hydra, the launcher of MPICH and Intel MPI, puts in no variable.
//!
//! `identity` asks here for the job's name, which is on the command line of Hydra's proxy, and under `-pmi-port` for
//! its size, which the proxy tells over PMI-1. The proxy takes one connection from a rank, and ends the job if that
//! closes without `finalize`. So it is asked once at most, and never in a process that has an MPI.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::error::{failure, refusal};
use super::timed::TimedSocket;
use crate::settings::printable;
use crate::{ErrorKind, Result, processes};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: u64 = 4096;

/// A name for the job. The proxy that starts a host's ranks is told where `mpiexec` listens.
pub(super) fn job(spans_hosts: bool) -> Option<String> {
    let proxy = processes::ancestors().find(|process| process.program.ends_with("pmi_proxy"))?;
    let control_port = proxy.arguments.into_iter().skip_while(|word| word != "--control-port").nth(1);
    control_port.or((!spans_hosts).then(|| format!("hydra proxy {}", proxy.pid)))
}

/// The number of ranks, from the proxy at `endpoint`, which is asked only once.
pub(super) fn size(endpoint: &str, id: usize) -> Result<usize> {
    static KNOWN: Mutex<Option<usize>> = Mutex::new(None);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(size) = *known {
        return Ok(size);
    }
    // The proxy keeps one connection for a rank, so ours would displace that of an MPI.
    if has_mpi() {
        return Err(refusal("PMI_PORT is for this program's MPI; set ALLHANDS_SIZE, or leave -pmi-port out"));
    }
    let size = ask_size(endpoint, id).map_err(|cause| {
        failure(ErrorKind::Io, format!("Hydra at {} (PMI_PORT) does not tell the size: {cause}", printable(endpoint)))
    })?;
    Ok(*known.insert(size))
}

fn has_mpi() -> bool {
    let mappings = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&mappings).contains("/libmpi")
}

/// Speaks the PMI-1 protocol.
fn ask_size(endpoint: &str, id: usize) -> io::Result<usize> {
    let mut proxy = &TimedSocket::new(TcpStream::connect(endpoint)?.into(), REPLY_TIMEOUT)?;
    let mut replies = BufReader::new(proxy.take(MAX_REPLY_BYTES)).lines();
    let mut await_reply = |start: &str| loop {
        let reply = replies.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        if let Some(rest) = reply.strip_prefix(start) {
            return io::Result::Ok(rest.trim().to_owned());
        }
    };
    proxy.write_all(format!("cmd=initack pmiid={id}\n").as_bytes())?;
    let size = await_reply("cmd=set size=")?;
    // Hydra ends the job when a rank hangs up without this.
    proxy.write_all(b"cmd=finalize\n")?;
    await_reply("cmd=finalize_ack")?;
    size.parse().map_err(io::Error::other)
}
