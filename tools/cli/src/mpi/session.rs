//! Loads the MPI, starts it and ends it.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use allhands::{Error, ErrorKind, Identity, Oob};
use allhands_core::settings::printable;
use allhands_mpi_abi::abi::{self, Predefined};
use allhands_mpi_abi::{Abi, Code, Handle, library_version, loader, pmpi, resolve};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::library;
use crate::words::{counted, shown};

const REMEDY: &str = "name the library of the launcher's MPI with --mpi-library";

/// A running MPI. Only the thread that has started it may call it, so it cannot be sent.
pub struct Mpi {
    abi: Abi,
    pub(super) world: Handle,
    /// These two serve the barrier before each timed call, where a look-up would disturb the timing.
    pub(super) byte: Handle,
    pub(super) bitwise_or: Handle,
    /// The value of `MPI_IN_PLACE`.
    pub(super) in_place: *mut c_void,
    /// Such as `Open MPI v5.0.11`.
    pub(super) version: String,
    rank: usize,
    size: usize,
}

impl Mpi {
    /// Loads `library`, or else that of the launcher's MPI, and calls `MPI_Init`.
    ///
    /// # Safety
    /// The process has no other thread yet, and calls this once.
    pub unsafe fn start(library: Option<&Path>) -> Result<Self> {
        // Through its UCC component, Open MPI would hand the calls to Allhands after all.
        // SAFETY: the caller's promise.
        unsafe { env::set_var("OMPI_MCA_coll_ucc_enable", "0") };
        let library = load(library)?;
        let refusal = |cause| anyhow!("cannot use {}: {cause}; {REMEDY}", shown(&library));
        let version = library_version().ok_or_else(|| refusal("it is no MPI".to_owned()))?;
        let abi = Abi::identify().map_err(refusal)?;
        let world = predefined(abi, abi::COMM_WORLD)?;
        // Not every launcher tells this in its variables, and `MPI_Init` may add some.
        let launched = Identity::from_env().ok().map(|identity| identity.size).filter(|size| *size > 1);

        let mut rank: c_int = 0;
        let mut size: c_int = 0;
        // SAFETY: `MPI_Init` takes two null pointers, and each of the others writes one `int`.
        unsafe {
            succeed("MPI_Init", pmpi!(Init(0usize, 0usize)))?;
            succeed("MPI_Comm_rank", pmpi!(Comm_rank(world, &mut rank)))?;
            succeed("MPI_Comm_size", pmpi!(Comm_size(world, &mut size)))?;
        }
        let mpi = Self {
            abi,
            world,
            byte: predefined(abi, abi::BYTE)?,
            bitwise_or: predefined(abi, abi::BOR)?,
            in_place: ptr::without_provenance_mut(abi::IN_PLACE.0[abi as usize] as usize),
            version: brief(&version),
            rank: rank as usize,
            size: size as usize,
        };
        // Under another MPI's launcher, each rank takes itself for a whole job.
        if let Some(launched) = launched {
            let seen = counted(mpi.size, "rank");
            ensure!(launched == mpi.size, refusal(format!("it sees {seen}, but the launcher has started {launched}")));
        }
        Ok(mpi)
    }

    /// Calls `MPI_Finalize`, which waits for the other ranks. So a rank that has failed alone leaves this out, and the
    /// launcher then ends the job.
    pub fn finish(self) -> Result<()> {
        // SAFETY: no call is running, and none can follow.
        succeed("MPI_Finalize", unsafe { pmpi!(Finalize()) })
    }

    pub(super) fn handle(&self, name: Predefined) -> Result<Handle> {
        predefined(self.abi, name)
    }
}

/// A launcher talks to each rank only once, and the MPI has had that talk. So our ranks meet through the MPI.
impl Oob for &Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let gather = || {
            let mut all = vec![0u8; mine.len() * self.size];
            let len = c_int::try_from(mine.len())?;
            let byte = self.byte;
            // SAFETY: `all` has room for each rank's bytes.
            let outcome =
                unsafe { pmpi!(Allgather(mine.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, self.world)) };
            succeed("MPI_Allgather", outcome).map(|()| all)
        };
        gather().map_err(|error| Error::new(ErrorKind::Io, error))
    }
}

pub(super) fn succeed(call: &str, outcome: Result<(), Code>) -> Result<()> {
    outcome.map_err(|Code(code)| anyhow!("{call} fails with error code {code}"))
}

fn predefined(abi: Abi, name: Predefined) -> Result<Handle> {
    resolve(abi, name).with_context(|| format!("the MPI has no {}", name.0))
}

/// Gives the file that it has loaded.
fn load(given: Option<&Path>) -> Result<PathBuf> {
    let candidates = given.map_or_else(library::candidates, |path| vec![path.to_owned()]);
    let mut causes = Vec::new();
    for candidate in candidates {
        // SAFETY: it is an MPI, or the user's own choice.
        match unsafe { loader::open(&candidate) } {
            Ok(()) => return Ok(candidate),
            Err(cause) => causes.push(printable(&cause)),
        }
    }
    bail!("cannot load an MPI; {REMEDY}\n  {}", causes.join("\n  "))
}

/// Open MPI goes on with its package and revision, and MPICH pads with tabs.
fn brief(version: &str) -> String {
    let first_part = version.split(',').next().unwrap_or_default();
    printable(&first_part.split_whitespace().collect::<Vec<_>>().join(" "))
}
