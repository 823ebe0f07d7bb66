"""Under the preloaded library, reports name the MPI function, the communicator and the caller."""

import json
import re

import pytest
from background import while_stuck
from harness import ALLHANDS, run
from mpis import MPICH5, OMPI5

pytestmark = pytest.mark.alone

SITE = r"MPI_Allreduce in share_residual \(cases.c:\d+\)"


@pytest.mark.parametrize(
    ("mpi", "layout", "case"),
    [(OMPI5, 3, "mismatch"), (OMPI5, 3, "repeated_mismatch"), (OMPI5, "2,1", "mismatch"), (MPICH5, 3, "mismatch")],
    ids=str,
)
def test_a_mismatch(mpi, layout, case):
    outcome = mpi.run(layout, mpi.build("cases.c"), case, limit=20)
    assert outcome.code != 0
    assert re.search(r"mismatch on .*solver.*rank 2\b", outcome.diagnosis())
    assert re.search(rf"rank 2\b.* 2 float64.*, from {SITE}", outcome.output)


def test_a_stall_and_the_status():
    ask = while_stuck(f"{ALLHANDS} status")
    outcome = OMPI5.run(2, OMPI5.build("cases.c"), "stuck", before=ask, ALLHANDS_STALL_REPORT="1").served(2, allreduce=1)
    assert len(re.findall(rf"rank 0 waits for rank 1 in .*solver.*, from {SITE}", outcome.output)) == 2
    assert re.search(r"^rank 1 .* last did .*solver.*, from MPI_Barrier in \w+ \(cases.c:\d+\)", outcome.output, re.MULTILINE)


def test_the_trace_gives_each_sites_share():
    OMPI5.run(2, OMPI5.build("cases.c"), "one_slow_site", ALLHANDS_TRACE_DIR="traces").served(2, allreduce=5)
    summary = json.loads(run(ALLHANDS, "trace", "traces", "--json").succeeded().output)
    [slow, quick] = summary["sites"]
    assert re.fullmatch(SITE, slow["site"])
    assert (slow["calls"], quick["calls"], summary["teams"][0]["name"]) == (5, 5, "solver")
    assert slow["total_us"] > 200_000
    assert slow["share"] == pytest.approx(slow["total_us"] / summary["run_us"])
    assert re.search(rf"\d% .* 5 calls  {SITE}", run(ALLHANDS, "trace", "traces").output)
