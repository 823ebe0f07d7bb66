//! Who this process is, according to whatever launched it.

use crate::settings::printable;
use crate::{Error, Result, processes};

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

/// The variables of one launcher.
struct Convention {
    /// Tells it from a launcher that sets some of the same variables.
    mark: &'static str,
    rank: &'static str,
    size: &'static str,
    /// The ranks on this host.
    local_size: &'static str,
    job: &'static [&'static str],
}

/// The innermost launcher comes first: torchrun may run under mpirun, and either under Slurm.
#[rustfmt::skip]
const CONVENTIONS: [Convention; 5] = [
    Convention { mark: "ALLHANDS_RANK", rank: "ALLHANDS_RANK", size: "ALLHANDS_SIZE", local_size: "ALLHANDS_SIZE",
        job: &[] },
    Convention { mark: "TORCHELASTIC_RUN_ID", rank: "RANK", size: "WORLD_SIZE", local_size: "LOCAL_WORLD_SIZE",
        job: &["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"] },
    Convention { mark: "OMPI_COMM_WORLD_RANK", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE",
        local_size: "OMPI_COMM_WORLD_LOCAL_SIZE", job: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"] },
    Convention { mark: "MPI_LOCALNRANKS", rank: "PMI_RANK", size: "PMI_SIZE", local_size: "MPI_LOCALNRANKS",
        job: &["I_MPI_HYDRA_UUID"] },
    Convention { mark: "SLURM_STEP_NUM_TASKS", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS",
        local_size: "SLURM_STEP_TASKS_PER_NODE", job: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"] },
];

impl Identity {
    /// Reads `ALLHANDS_RANK` and `ALLHANDS_SIZE`, or else the variables of torchrun, Open MPI, Hydra or Slurm's `srun`.
    /// With none of them it is the only rank. `ALLHANDS_JOB` is added to the launcher's name for the job.
    pub fn from_env() -> Result<Self> {
        let is_set = |name| text(name).is_some();
        let Some(launcher) =
            CONVENTIONS.iter().find(|it| is_set(it.mark) || it.size == "ALLHANDS_SIZE" && is_set(it.size))
        else {
            return Ok(Self { rank: 0, size: 1, job: String::new(), spans_hosts: false, first_host: None });
        };
        let (rank, size) = (number(launcher.rank)?, number(launcher.size)?);
        let spans_hosts = text(launcher.local_size).is_some_and(|local| local != size.to_string());
        let mut names: Vec<_> = launcher.job.iter().filter_map(|name| text(name)).collect();
        if launcher.rank == "PMI_RANK" && names.is_empty() {
            names.extend(hydra_job(spans_hosts));
        }
        names.extend(text("ALLHANDS_JOB"));
        let first_host = text("MASTER_ADDR").filter(|_| launcher.job.contains(&"MASTER_ADDR"));
        Ok(Self { rank, size, job: names.join("/"), spans_hosts, first_host })
    }

    /// The job's name as a number (FNV-1a), which is the same in every build.
    pub(super) fn digest(&self) -> u128 {
        let step = |digest: u128, byte| (digest ^ u128::from(byte)).wrapping_mul(0x0100_0000_0000_0000_0000_013b);
        self.job.bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step)
    }

    /// The part of the digest that rank 0 shows to any caller.
    pub(super) fn badge(&self) -> u32 {
        (self.digest() % u128::from(u32::MAX)) as u32
    }
}

fn text(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(name: &str) -> Result<usize> {
    let text = text(name).ok_or_else(|| Error::invalid(format!("start-up failed: {name} is not set")))?;
    text.parse().map_err(|_| Error::invalid(format!("start-up failed: {name} is '{}', not a number", printable(&text))))
}

/// Hydra names the job in no variable, but the proxy that starts a host's ranks is told where `mpiexec` listens.
fn hydra_job(spans_hosts: bool) -> Option<String> {
    let (proxy, words) = processes::ancestors().find(|(_, words)| words[0].ends_with("pmi_proxy"))?;
    let control_port = words.into_iter().skip_while(|word| word != "--control-port").nth(1);
    control_port.or((!spans_hosts).then(|| format!("hydra proxy {proxy}")))
}
