//! Who this process is, according to whatever launched it.

use std::ffi::OsString;
use std::net::IpAddr;

use super::conventions::{Convention, Hosts, INNER, OUTER, SRUN_RANKS, Size};
use super::error::refusal;
use super::hydra;
use crate::Result;
use crate::processes::{self, Ancestor};
use crate::settings::printable;

/// A process's place in its job.
///
/// ```
/// let identity = allhands::Identity::from_env()?;
/// assert!(identity.rank < identity.size);
/// # Ok::<(), allhands::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// This process's number, from zero.
    pub rank: usize,
    /// The number of processes.
    pub size: usize,
    /// Equal on all ranks, and different for every other job that runs at the same time; empty if unknown.
    pub job: String,
    /// Whether the launcher says that the job has ranks on other hosts.
    pub spans_hosts: bool,
    /// The host of rank 0, if the launcher says.
    pub first_host: Option<String>,
}

impl Identity {
    /// Reads `ALLHANDS_RANK` and `ALLHANDS_SIZE`, or else the variables of a launcher such as torchrun, `mpirun` or
    /// `srun`. With none of them it is the only rank, and with too few it fails. `ALLHANDS_JOB` is added to the
    /// launcher's name for the job.
    ///
    /// Under Hydra's `-pmi-port` on several hosts, a connection to the launcher stays open until the ranks meet or the
    /// process exits. Hydra ends the job if an `exec` or an `_exit` comes first.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// The same as [`from_env`](Self::from_env), with the variables that `lookup` gives.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let variables = Variables(&lookup);
        let Some(launcher) = variables.launcher()? else {
            return Ok(Self { rank: 0, size: 1, job: String::new(), spans_hosts: false, first_host: None });
        };
        let rank = variables.number(launcher.rank)?;
        let size = variables.size(launcher, rank)?;
        let spans_hosts = variables.spans_hosts(launcher.hosts, size);
        if !spans_hosts {
            hydra::finalize();
        }
        let mut names: Vec<_> = launcher.job.iter().filter_map(|name| variables.text(name)).collect();
        if names.is_empty() && launcher.markers.contains(&"MPI_LOCALNRANKS") {
            names.extend(hydra::job(spans_hosts));
        }
        names.extend(variables.text("ALLHANDS_JOB"));
        let first_host = variables.text("MASTER_ADDR").filter(|_| launcher.hosts == Hosts::Torch);
        Ok(Self { rank, size, job: names.join("/"), spans_hosts, first_host })
    }

    /// The job's name as a number (FNV-1a), which is the same in every build.
    pub(super) fn digest(&self) -> u128 {
        let step = |digest: u128, byte| (digest ^ u128::from(byte)).wrapping_mul(0x0100_0000_0000_0000_0000_013b);
        self.job.bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step)
    }

    /// The part of the digest that rank 0 sends to whoever connects.
    pub(super) fn short_digest(&self) -> u32 {
        (self.digest() % u128::from(u32::MAX)) as u32
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    /// The launcher that started this process, if any did.
    fn launcher(&self) -> Result<Option<&'static Convention>> {
        let found = match INNER.iter().find(|launcher| self.shows(launcher)) {
            Some(launcher) => Some(launcher),
            None => self.outer_launcher()?,
        };
        if self.text("ALLHANDS_SIZE").is_some() && found.is_none_or(|launcher| launcher.has_own_size()) {
            self.number("ALLHANDS_RANK")?;
        }
        Ok(found)
    }

    fn outer_launcher(&self) -> Result<Option<&'static Convention>> {
        let is_in_srun_shell = self.is_in_srun_shell();
        let mut largest: Option<(&Convention, usize)> = None;
        for launcher in OUTER.iter().filter(|launcher| self.shows(launcher)) {
            if is_in_srun_shell && SRUN_RANKS.contains(&launcher.rank) && self.is(launcher.rank, "0") {
                continue;
            }
            let size = match launcher.size {
                Size::Variable(name) => self.number(name)?,
                Size::HydraPort | Size::Unknown => 0,
            };
            if largest.is_none_or(|(_, most)| size > most) {
                largest = Some((launcher, size));
            }
        }
        Ok(largest.map(|(launcher, _)| launcher))
    }

    /// Only the first task of `srun --pty bash` reads what is typed, so a command there runs once. The variables alone
    /// cannot tell: `srun --pty ./program` has them too, and so has a further `srun` from that shell.
    fn is_in_srun_shell(&self) -> bool {
        self.text("SLURM_PTY_PORT").is_some()
            && processes::ancestors()
                .take_while(|process| !process.program.contains("slurmstepd"))
                .any(|process| is_interactive_shell(&process))
    }

    fn size(&self, launcher: &Convention, rank: usize) -> Result<usize> {
        match launcher.size {
            Size::Variable(name) => self.number(name),
            _ if self.text("ALLHANDS_SIZE").is_some() => self.number("ALLHANDS_SIZE"),
            Size::HydraPort => hydra::size(&self.text("PMI_PORT").unwrap_or_default(), rank),
            Size::Unknown => Err(refusal(format!(
                "a launcher has set {}, but does not say how many ranks there are; set ALLHANDS_SIZE",
                launcher.rank
            ))),
        }
    }

    fn spans_hosts(&self, hosts: Hosts, size: usize) -> bool {
        let differs = |name, expected: usize| self.text(name).map(|text| text != expected.to_string());
        match hosts {
            Hosts::LocalSize(name) => differs(name, size).unwrap_or(false),
            Hosts::Count(name) => differs(name, 1).unwrap_or(false),
            Hosts::Torch => differs("LOCAL_WORLD_SIZE", size)
                .unwrap_or_else(|| size > 1 && self.text("MASTER_ADDR").is_some_and(|host| !is_loopback(&host))),
            Hosts::Unknown => false,
        }
    }

    fn shows(&self, launcher: &Convention) -> bool {
        launcher.markers.iter().all(|name| self.text(name).is_some())
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.text(name).is_some_and(|text| text == value)
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(self.0(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn number(&self, name: &str) -> Result<usize> {
        let text = self.text(name).ok_or_else(|| refusal(format!("{name} is not set")))?;
        text.parse().map_err(|_| refusal(format!("{name} is '{}', not a number", printable(&text))))
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether this is a shell that was given neither a script nor a command.
fn is_interactive_shell(process: &Ancestor) -> bool {
    const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];
    // A login shell has a dash before its name.
    let name = process.program.rsplit(['/', '-']).next().unwrap_or_default();
    SHELLS.contains(&name) && process.arguments.iter().all(|word| word.starts_with('-'))
}
