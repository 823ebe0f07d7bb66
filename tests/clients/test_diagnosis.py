"""A job that cannot finish ends soon and names the rank at fault."""

import re

import pytest
from harness import PEERS, mpirun

pytestmark = pytest.mark.alone

FAULTS = PEERS / "bin/faults.ompi"


@pytest.mark.parametrize("layout", [3, "2,1"])
@pytest.mark.parametrize("floats", [4, 1 << 18], ids=["small", "1 MiB"])
@pytest.mark.parametrize("misuse", ["count", "datatype", "op", "root", "collective", "absent"])
def test_misuse_names_the_odd_rank(misuse, floats, layout):
    outcome = mpirun(layout, FAULTS, misuse, floats, ALLHANDS_TIMEOUT="2", limit=15)
    assert outcome.code != 0
    assert re.search(r"\brank 2\b", outcome.diagnosis())
    assert "WROTE PAST THE BUFFER" not in outcome.output
    assert outcome.seconds < 5


def test_a_root_that_open_mpi_keeps_from_the_library_is_named(programs):
    outcome = mpirun(3, programs, "derived_type_at_the_root", ALLHANDS_TIMEOUT="2", limit=15)
    assert outcome.code != 0
    assert re.search(r"\brank 0\b", outcome.diagnosis())


def test_survivors_of_a_kill_get_an_error_within_a_second():
    outcome = mpirun(3, "--with-ft", "ulfm", FAULTS, "kill", ALLHANDS_ON_ERROR="return", limit=15)
    delays = dict(re.findall(r"\[(\d)\] MPI_ERR.*, (-?[\d.]+) s after the kill", outcome.output))
    assert sorted(delays) == ["0", "1"]
    assert all(float(delay) < 1 for delay in delays.values())
    assert re.search(r"\brank 2\b", outcome.diagnosis())
