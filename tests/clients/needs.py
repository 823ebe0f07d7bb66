"""What a test needs beyond the build. Without it the test is left out, except in CI, where it fails."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/ucc-peers"))
IS_CI = os.environ.get("CI") == "true"
PREFIX = "needs "


@dataclass
class Need:
    description: str
    is_here: Callable[[], bool]
    # What implies it, in a command or its variables.
    pattern: str | None = None


def installed(step):
    return lambda: (PEERS / f".{step}.installed").exists()


def on_path(program):
    return lambda: shutil.which(program) is not None


def succeeds(*command):
    return lambda: subprocess.run(command, capture_output=True, timeout=60).returncode == 0


peers = re.escape(str(PEERS))
NEEDS = {
    "root": Need("root, for namespaces", succeeds(ROOT / "tests/has-root"), r"/bench/hosts\b|\bunshare\b"),
    "mpi": Need("the MPIs, which micromamba installs", installed("peers"), rf"{peers}/(ompi|mpich|impi|bin)\b|/bench/with-ucc\b"),
    "applications": Need("LAMMPS and HPC Challenge from Debian", installed("debian"), rf"{peers}/debian/"),
    "ucx": Need("UCX 1.13 from Debian", installed("debian-ucx"), rf"{peers}/debian-ucx\b"),
    "ompi4": Need("Open MPI 4.1 from Debian", installed("debian-ompi"), rf"{peers}/debian-ompi\b"),
    "impi-devel": Need("Intel MPI's headers", installed("impi-devel"), rf"{peers}/impi-devel\b"),
    "gfortran": Need("gfortran, which micromamba installs", installed("gfortran"), rf"{peers}/gfortran\b"),
    "mpi4py": Need("mpi4py's test suite", installed("mpi4py"), rf"{peers}/mpi4py\b"),
    "torch": Need("PyTorch 2.14, which micromamba installs", installed("torch"), rf"{peers}/torch\b"),
    "old-torch": Need("PyTorch 2.9, which micromamba installs", installed("old-torch"), rf"{peers}/old-torch\b"),
    "cmake": Need("CMake", on_path("cmake"), r"^cmake "),
    "pkg-config": Need("pkg-config", on_path("pkg-config"), r"^pkg-config "),
    "libclang": Need("libclang", lambda: any(Path("/usr/lib").glob("llvm-*/lib/libclang*.so*"))),
    "git": Need("a Git checkout", lambda: on_path("git")() and (ROOT / ".git").exists()),
}


@functools.cache
def is_met(name):
    return NEEDS[name].is_here()


def require(*names):
    for name in names:
        if not is_met(name):
            pytest.skip(PREFIX + NEEDS[name].description)


def require_for(command, env):
    """A command that names a peer or the fake hosts needs them, so most tests declare nothing."""
    text = " ".join(map(str, [*command, *(env or {}).values()]))
    require(*(name for name, need in NEEDS.items() if need.pattern and re.search(need.pattern, text)))
