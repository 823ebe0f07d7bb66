"""The MPIs that the preloaded library is tested under: how to build for each, and how to launch it."""

import functools
import re
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from harness import ALLHANDS, BENCH, HERE, OMPI, PEERS, compile_c, rank_count, run

SOURCES = HERE / "preload"
MULTIARCH = sysconfig.get_config_var("MULTIARCH")
DEBIAN = PEERS / "debian-ompi/usr"
DEBIAN_LIB = DEBIAN / "lib" / MULTIARCH
MPICH = PEERS / "mpich"
INTEL = PEERS / "impi"
INTEL_HEADERS = PEERS / "impi-devel/include"
BUILD = tempfile.TemporaryDirectory()
LEFT = re.compile(r"^allhands: left to the MPI: (\d+) calls? of (\w+) with (\d+) bytes: (.*)", re.MULTILINE)


@dataclass(eq=False)
class Mpi:
    name: str
    launcher: list
    include: Path
    lib: Path
    # For TCP between fake hosts.
    on_hosts: list = field(default_factory=list)
    on_one_host: list = field(default_factory=list)
    link: list = field(default_factory=lambda: ["-lmpi"])
    fortran: list = field(default_factory=list)
    env: dict = field(default_factory=dict)

    def __str__(self):
        return self.name

    @property
    def flags(self):
        return ["-isystem", self.include, f"-L{self.lib}", f"-Wl,-rpath,{self.lib}", f"-Wl,-rpath-link,{self.lib}", *self.link]

    @functools.cache  # noqa: B019
    def build(self, *names):
        output = Path(BUILD.name) / f"{Path(names[0]).stem}.{self.name}"
        lenient = ["-Wno-unused-function", "-Wno-stringop-overflow"]
        return compile_c(output, *lenient, f"-I{BENCH}", *(SOURCES / name for name in names), *self.flags)

    def run(self, layout, *command, wrapper=(ALLHANDS, "mpirun", "--launcher"), flags=(), before=(), limit=30, **env):
        """`layout` is a number of ranks, or the ranks on each fake host, such as "2,1"."""
        hosts = [BENCH / "hosts", layout, "--"] if isinstance(layout, str) else []
        launcher = [*self.launcher, *(self.on_hosts if hosts else self.on_one_host), *flags, "-n", rank_count(layout)]
        paths = {"LD_LIBRARY_PATH": ":".join(filter(None, [str(self.lib), env.pop("LD_LIBRARY_PATH", "")]))}
        env = {"ALLHANDS_SUMMARY": "y", "OMP_NUM_THREADS": "1", **paths, **self.env, **env}
        return run(*hosts, *before, *wrapper, *launcher, *command, env=env, limit=limit)


def left_to_the_mpi(outcome):
    """{(function, reason): (calls, bytes)}"""
    return {(function, reason): (int(calls), int(size)) for calls, function, size, reason in LEFT.findall(outcome.output)}


OPEN_MPI_FLAGS = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
OPEN_MPI_FORTRAN = ["-lmpi_usempif08", "-lmpi_usempi_ignore_tkr", "-lmpi_mpifh"]
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
FORK = ["-launcher", "fork", "-iface", "lo"]
MPICH_LAUNCH = {"launcher": [MPICH / "bin/mpiexec"], "on_one_host": FORK, "include": MPICH / "include", "lib": MPICH / "lib"}
MPICH_ENV = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "UCX_TLS": "sm,self,tcp"}

OMPI5 = Mpi(
    "ompi5",
    [OMPI / "bin/mpirun", *OPEN_MPI_FLAGS],
    OMPI / "include",
    OMPI / "lib",
    on_hosts=["--mca", "btl", "self,sm,tcp"],
    on_one_host=["--mca", "btl", "self,sm"],
    fortran=[f"-I{OMPI}/include", f"-I{OMPI}/lib", *OPEN_MPI_FORTRAN],
    env=YIELDING,
)
OMPI4 = Mpi(
    "ompi4",
    [DEBIAN / "bin/orterun", *OPEN_MPI_FLAGS],
    DEBIAN_LIB / "openmpi/include",
    DEBIAN_LIB,
    on_hosts=["--mca", "btl", "self,vader,tcp", "--mca", "plm_rsh_agent", "/run/rsh", "--hostfile", "/run/hostfile.prte"],
    on_one_host=["--mca", "btl", "self,vader", "--mca", "plm", "isolated"],
    link=["-l:libmpi.so.40"],
    fortran=[
        f"-I{DEBIAN_LIB}/openmpi/include",
        f"-I{DEBIAN_LIB}/fortran/gfortran-mod-15/openmpi",
        *(f"-l:lib{flag[2:]}.so.40" for flag in OPEN_MPI_FORTRAN),
    ],
    env=YIELDING
    | {
        "OPAL_DESTDIR": str(DEBIAN.parent),
        "PMIX_DESTDIR": str(DEBIAN.parent),
        "OMPI_MCA_orte_launch_agent": str(DEBIAN / "bin/orted"),
    },
)
MPICH5 = Mpi("mpich", **MPICH_LAUNCH, fortran=[f"-I{MPICH}/include", "-lmpifort"], env=MPICH_ENV)
STANDARD_ABI = Mpi("abi", **MPICH_LAUNCH, link=["-DMPI_ABI", "-lmpi_abi"], env=MPICH_ENV)
INTEL_MPI = Mpi(
    "intel",
    [INTEL / "bin/mpiexec.hydra"],
    INTEL_HEADERS,
    INTEL / "lib",
    on_hosts=["-machinefile", "/run/hostfile.hydra", "-genv", "I_MPI_FABRICS", "shm:ofi"],
    on_one_host=[*FORK, "-genv", "I_MPI_FABRICS", "shm"],
    fortran=[f"-I{INTEL_HEADERS}/mpi/gfortran/15.1.0", f"-I{INTEL_HEADERS}", "-lmpifort"],
    env={"I_MPI_ROOT": str(INTEL), "I_MPI_PIN": "0", "FI_PROVIDER": "tcp", "FI_PROVIDER_PATH": str(INTEL / "lib")},
)
WITH_BINDINGS = [OMPI5, OMPI4, MPICH5, INTEL_MPI]
ALL = [*WITH_BINDINGS, STANDARD_ABI]
