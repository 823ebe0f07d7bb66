//! MPICH's and Intel MPI's launcher keeps a key-value store, which ranks reach with the PMI-1 protocol.
//!
//! Every rank calls `first_host`, once. Rank 0 puts its host's name, all pass a barrier, and all get the name. Each
//! command has one reply. A rank ends with `finalize`, or Hydra takes its exit for a failure and ends the job.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};

const KEY: &str = "allhands-first-host";

pub fn first_host(rank: usize) -> Result<String> {
    let mut server = match (std::env::var("PMI_PORT"), std::env::var_os("PMI_ID")) {
        (Ok(endpoint), Some(_)) => Server::connect(&endpoint, rank)?,
        _ => Server::inherit()?,
    };
    server.ask("init pmi_version=1 pmi_subversion=1")?;
    let store = field(&server.ask("get_my_kvsname")?, "kvsname").context("Hydra names no store")?.to_owned();
    if rank == 0 {
        server.ask(&format!("put kvsname={store} key={KEY} value={}", allhands_tl::os::host_name()))?;
    }
    server.ask("barrier_in")?;
    let reply = server.ask(&format!("get kvsname={store} key={KEY}"))?;
    server.ask("finalize")?;
    Ok(field(&reply, "value").context("Hydra gives no value")?.to_owned())
}

struct Server(BufReader<File>);

impl Server {
    /// Under `mpiexec -pmi-port` a rank makes the connection itself, and says who it is.
    fn connect(endpoint: &str, rank: usize) -> Result<Self> {
        let socket = TcpStream::connect(endpoint).context("PMI_PORT")?;
        let mut server = Self(BufReader::new(OwnedFd::from(socket).into()));
        server.ask(&format!("initack pmiid={rank}"))?;
        for _setting in ["size", "rank", "debug"] {
            server.reply()?;
        }
        Ok(server)
    }

    fn inherit() -> Result<Self> {
        let descriptor = std::env::var("PMI_FD").context("PMI_FD")?.parse().context("PMI_FD")?;
        // SAFETY: the call takes no pointers, and only fails if the descriptor is not open.
        let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
        ensure!(copy >= 0, "PMI_FD is not open");
        // SAFETY: nothing else knows the copy.
        Ok(Self(BufReader::new(unsafe { File::from_raw_fd(copy) })))
    }

    fn ask(&mut self, command: &str) -> Result<String> {
        self.0.get_mut().write_all(format!("cmd={command}\n").as_bytes())?;
        self.reply()
    }

    fn reply(&mut self) -> Result<String> {
        let mut reply = String::new();
        self.0.read_line(&mut reply)?;
        ensure!(!reply.is_empty() && field(&reply, "rc").is_none_or(|code| code == "0"), "Hydra answers {reply:?}");
        Ok(reply)
    }
}

fn field<'a>(reply: &'a str, name: &str) -> Option<&'a str> {
    reply.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
