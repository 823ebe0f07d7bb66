"""The Python API, and the wheel that it comes in."""

import re
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ALLHANDS, ROOT, run
from mpis import MPICH5, OMPI5, SOURCES
from package import EXAMPLES, NEW_TORCH, PIP, PROGRAMS, installed, torchrun, wheel

CASES = ["collectives", "counts", "dtypes", "overlaps", "bad_arguments", "messages", "dropped_requests", "teams"]
KMEANS = "90000 points on 3 ranks have the centres [[0.0, 0.0], [5.0, 0.0], [0.0, 5.0]]"


def run_cases(nodes, *cases):
    command = sys.executable, PROGRAMS / "arrays.py", *cases
    outcome = run(ALLHANDS, "run", "--ranks", 3, "--nodes", nodes, *command, env=installed()).succeeded()
    assert outcome.output.splitlines() == [f"{case} ok" for case in cases]


@pytest.mark.parametrize("nodes", ["1", "2+1"])
def test_calls(nodes):
    run_cases(nodes, *CASES)


@pytest.mark.parametrize("nodes", ["1", "2+1"])
def test_failures(nodes):
    run_cases(nodes, "failures", "interrupts", "forks", "death")


def test_device_buffers(fake_gpu):
    run(ALLHANDS, "run", "--ranks", 2, sys.executable, PROGRAMS / "cuda_arrays.py", env=installed() | fake_gpu).served(2, allreduce=5)


def test_a_rank_that_ends_without_closing_harms_nobody():
    run_cases("1", "early_exit")


def test_every_launcher_starts_the_example():
    example = EXAMPLES / "kmeans.py"
    assert KMEANS in torchrun(NEW_TORCH, 3, example).succeeded().output
    for mpi, layout in (OMPI5, "2,1"), (MPICH5, 3):
        assert KMEANS in mpi.run(layout, sys.executable, example, wrapper=(), **installed()).succeeded().output


def test_the_wheel_is_for_every_python_and_links_nothing():
    assert re.fullmatch(r"allhands-[\d.]+-cp311-abi3-linux_\w+\.whl", wheel().name)
    assert {"allhands/py.typed", "allhands/_native.pyi"} <= set(zipfile.ZipFile(wheel()).namelist())
    [module] = Path(installed()["PYTHONPATH"]).glob("allhands/_native*.so")
    assert not re.search("torch|python", run("readelf", "-d", module).succeeded().output.replace("allhands_python", ""))


def test_the_stubs_match_the_module():
    run(sys.executable, "-m", "mypy.stubtest", "allhands._native", env=installed()).succeeded()


def assert_is_a_whole_installation(source, **env):
    run(sys.executable, "-m", "venv", "--without-pip", "fresh").succeeded()
    pip, bin = [*PIP, "--python", "fresh/bin/python", "install", "-q"], Path("fresh/bin").absolute()
    run(*pip, source, env=env, limit=900).succeeded()
    run(bin / "python", "-c", "import allhands, sys; allhands.world().barrier(); assert 'numpy' not in sys.modules").succeeded()
    run(*pip, "--only-binary", ":all:", "numpy", "mpi4py", "mpich", limit=300).succeeded()

    assert KMEANS in run(bin / "allhands", "run", "--ranks", 3, bin / "python", EXAMPLES / "kmeans.py").succeeded().output
    assert re.search(r"^ +128 +512 +\d", run(bin / "allhands", "perftest", "--ranks", 2, "-n", 10).succeeded().output, re.MULTILINE)
    assert f"# Library: {bin.parent}/lib/allhands/libucc.so.1\n" in run(bin / "allhands", "info", "-b").succeeded().output
    mpirun = bin / "allhands", "mpirun", "--launcher", bin / "mpiexec", "-launcher", "fork", "-iface", "lo", "-n", 2
    outcome = run(*mpirun, bin / "python", SOURCES / "arrays.py", env={"ALLHANDS_SUMMARY": "y", "UCX_TLS": "sm,self"})
    outcome.served(2, may_decline=["allreduce"], allreduce=1, allgatherv=1)


def test_the_wheel_in_a_fresh_environment():
    assert_is_a_whole_installation(wheel())


@pytest.mark.needs("git")
def test_pip_install_from_git():
    unoptimised = {f"CARGO_PROFILE_DEV_{key}": "0" for key in ("OPT_LEVEL", "DEBUG")}
    env = {"CARGO_TARGET_DIR": str(ALLHANDS.parents[1] / "away"), "CARGO_INCREMENTAL": "0", "MATURIN_PEP517_ARGS": "--profile dev"}
    assert_is_a_whole_installation(f"git+{ROOT.as_uri()}", **env, **unoptimised)
