"""Other people's programs and test suites, unchanged, under stock Open MPI."""

import re
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import HERE, INCLUDE, PEERS, compile_c, compile_for_ompi, mpirun, rank_count

DEBIAN = PEERS / "debian/usr"
DEBIAN_LIB = DEBIAN / "lib" / sysconfig.get_config_var("MULTIARCH")
DEBIAN_ENV = {"LD_LIBRARY_PATH": f"{DEBIAN_LIB}:{DEBIAN_LIB}/blas", "OMP_NUM_THREADS": "1"}


@pytest.mark.parametrize("layout", [2, "2,2"])
def test_lammps_melt(layout):
    melt = DEBIAN / "share/lammps/examples/melt/in.melt"
    outcome = mpirun(layout, DEBIAN / "bin/lmp", "-in", melt, "-log", "none", **DEBIAN_ENV)
    outcome.served(rank_count(layout), allreduce=90, bcast=60)
    assert "250 1.6645597 -4.7774327 0 -2.2812174 5.7526089" in " ".join(outcome.output.split())


@pytest.mark.needs("applications")
def test_hpcc():
    sample = (DEBIAN / "share/doc/hpcc/examples/_hpccinf.txt").read_text()
    Path("hpccinf.txt").write_text(re.sub(r"2( +Ps)", r"1\1", re.sub(r"1000( +Ns)", r"300\1", sample)))
    mpirun(2, DEBIAN / "bin/hpcc", **DEBIAN_ENV).served(2, allreduce=100, bcast=100, barrier=100, alltoall=10)
    report = Path("hpccoutf.txt").read_text()
    assert "Success=1" in report
    assert "FAILED" not in report


@pytest.mark.parametrize("env", [{}, {"ALLHANDS_NODES": "2+1"}], ids=["one node", "two nodes"])
def test_openshmem(tmp_path, env):
    program = compile_for_ompi(tmp_path / "shmem", HERE / "mpi/shmem.c", "-loshmem", "-lmpi")
    # Without coll/ucc, whatever is served came through scoll/ucc.
    outcome = mpirun(3, program, OMPI_MCA_coll="^ucc", **env)
    outcome.served(3, barrier=1, allreduce=2, bcast=1, allgather=1, alltoall=1)


FIXED_SIZE = ["allgather", "allreduce", "alltoall", "barrier", "bcast", "gather", "reduce", "reduce_scatter", "reduce_scatterv"]
VECTOR = ["allgatherv", "alltoallv", "gatherv", "scatterv"]
MPI4PY_SUITES = {
    "test_cco_buf": FIXED_SIZE,
    "test_cco_nb_buf": FIXED_SIZE,
    "test_cco_vec": VECTOR,
    "test_cco_nb_vec": VECTOR,
    "test_cco_obj": VECTOR,
    "test_comm": ["allgather", "allreduce"],
    "test_msgzero": ["alltoallv", "gatherv", "scatterv"],
}


def mpi4py(ranks, *arguments, **options):
    return mpirun(ranks, sys.executable, PEERS / "mpi4py/test/main.py", *arguments, limit=120, OMP_NUM_THREADS="1", **options)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("suite", MPI4PY_SUITES)
def test_mpi4py(suite, ranks):
    """These suites use no undefined pair of datatype and op, so only what an MPI relies on being refused may be declined."""
    outcome = mpi4py(ranks, suite).served(ranks, may_decline=["scatter", "alltoall", "alltoallv"], **dict.fromkeys(MPI4PY_SUITES[suite], 1))
    assert len(re.findall(r"Ran [1-9]\d* tests", outcome.output)) == ranks


def test_mpi4py_fails_when_one_result_is_corrupted(tmp_path):
    shim = compile_c(tmp_path / "corrupt.so", "-shared", "-fPIC", f"-I{INCLUDE}", HERE / "mpi/corrupt.c")
    outcome = mpi4py(2, "--failfast", "test_cco_buf", preload=[shim])
    assert "corrupted one result" in outcome.output
    assert "FAIL: testAllreduce" in outcome.output
    assert outcome.code != 0
