"""The suite itself: what cannot run is left out and listed, and in CI that is a failure."""

import sys
from pathlib import Path

import pytest
from harness import HERE, LIBRARY, run

NEEDS_MPI = "from harness import mpirun\ndef test_it(): mpirun(2, 'true')"


def suite(source, ci):
    """Runs one test where no peer is installed."""
    Path("test_sample.py").write_text(source)
    env = {"PEERS": str(Path("no-peers").resolve()), "CI": ci, "PYTHONPATH": str(HERE), "ALLHANDS_TEST_LIB": str(LIBRARY)}
    return run(sys.executable, "-m", "pytest", "-p", "conftest", "test_sample.py", env=env)


@pytest.mark.parametrize("source", [NEEDS_MPI, "import pytest\n@pytest.mark.needs('mpi')\ndef test_it(): pass"], ids=["command", "marker"])
def test_a_missing_peer_is_listed_and_in_ci_is_a_failure(source):
    assert "since they need the MPIs, which micromamba installs:\n  test_sample.py: test_it\n" in suite(source, "").succeeded().output
    assert suite(source, "true").code == 1


def test_any_other_skip_is_a_failure():
    outcome = suite("import pytest\ndef test_it(): pytest.skip('slow')", "")
    assert (outcome.code, "not allowed" in outcome.output) == (1, True)
