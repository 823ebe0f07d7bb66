"""mpi4py's own suites under the preloaded library."""

import re
import sys

import pytest
from harness import PEERS
from mpis import MPICH5, OMPI5, left_to_the_mpi

pytestmark = pytest.mark.alone

SUITES = PEERS / "mpi4py/test"


@pytest.mark.needs("mpi4py")
@pytest.mark.parametrize("layout", [2, "2,1"])
@pytest.mark.parametrize("mpi", [OMPI5, MPICH5], ids=str)
def test_suites(mpi, layout):
    suites = sorted(path.stem for pattern in ("cco_*", "comm*", "op", "request") for path in SUITES.glob(f"test_{pattern}.py"))
    library = next(mpi.lib.glob("libmpi.so.[0-9][0-9]"))
    # Open MPI 5.0 hangs in it across hosts, also without us.
    skipped = ["-x", "test_comm_inter.*.testSplitTypeShared"] if (mpi, layout) == (OMPI5, "2,1") else []
    # So does MPICH 5.0 over UCX, in MPI_Dist_graph_create.
    env = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "MPI4PY_LIBMPI": str(library)}
    outcome = mpi.run(layout, sys.executable, SUITES / "main.py", *skipped, *suites, limit=240, **env).succeeded()
    assert len(re.findall(r"Ran \d{3,} tests", outcome.output)) == (2 if layout == 2 else 3)
    left = [function for function, reason in left_to_the_mpi(outcome) if reason != "an intercommunicator"]
    assert left == []
    assert all(outcome.summary()[0, name][0] > 100 for name in ("allreduce", "alltoallv", "scatter", "scan", "neighbor_alltoallv"))
