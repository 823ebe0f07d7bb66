"""Valid MPI programs that other libraries have got wrong, and hard surroundings."""

import re

import pytest
from harness import PEERS, mpirun, rank_count

FAULTS = PEERS / "bin/faults.ompi"


@pytest.mark.parametrize(
    ("program", "layout", "served"),
    [
        ("empty_nonblocking", 4, {"allgather": 1, "alltoallv": 1, "allreduce": 1}),
        ("ignored_arguments", "3,3", {"allgather": 1, "gather": 1, "reduce": 1, "may_decline": ["scatter"]}),
        ("in_place_reduce_scatter", 3, {"allreduce": 1}),
        ("negative_displacements", 3, {"allgatherv": 1}),
        ("scatter_columns", 3, {"allreduce": 1, "may_decline": ["scatter"]}),
        ("nonblocking_duplicate", 4, {"allreduce": 40, "allgather": 20}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_program(programs, program, layout, served):
    mpirun(layout, programs, program).served(rank_count(layout), **served)


@pytest.mark.parametrize("layout", [3, "2,1"])
@pytest.mark.parametrize(
    ("scenario", "expected", "allreduces"),
    [
        ("sizes", "correct up to 4194304 floats", 12),
        ("no-cma", "correct up to 4194304 floats", 12),
        ("outstanding", "] 0 wrong of 1000,", 1000),
        ("threads", "] 0 wrong of 4 x 1000,", 4000),
    ],
)
def test_stress_gives_right_results(scenario, expected, allreduces, layout):
    outcome = mpirun(layout, FAULTS, scenario).served(3, allreduce=allreduces)
    assert expected in outcome.output
    assert not re.search(r"WRONG|[1-9]\d* wrong", outcome.output)


def test_reproducible_sums_depend_on_neither_size_nor_placement():
    heads = []
    for layout in 6, "3,3", "1,4,1":
        output = mpirun(layout, FAULTS, "bits", ALLHANDS_REPRODUCIBLE="y").served(6, allreduce=10).output
        heads += re.findall(r"head (\w+) whole \w+, ranks agree, positions agree", output)
    assert len(heads) == 3 * 5
    assert len(set(heads)) == 1


FILL_SHM = ["sh", "-c", '$HOSTS_RSH host1 "head -c 1M /dev/zero >/dev/shm/filler" && exec "$@"', "sh"]


@pytest.mark.parametrize("before", [[], FILL_SHM], ids=["tiny", "full"])
def test_dev_shm_does_not_matter(programs, before):
    elsewhere = {"OMPI_MCA_btl_sm_backing_directory": "/run/tmp"}  # Open MPI itself needs room.
    outcome = mpirun("8", programs, "many_large_communicators", rig=["--shm", "1m"], before=before, limit=120, **elsewhere)
    outcome.served(8, allreduce=50)
