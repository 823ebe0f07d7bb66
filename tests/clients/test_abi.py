"""Runs each CASE in abi/ on one node and across pretend nodes, and checks what tracing prints."""

import re

import pytest
from harness import HERE, run_case

CASES = [
    (name, int(ranks))
    for source in sorted(HERE.glob("abi/*.c"))
    for name, ranks in re.findall(r"^CASE\((\w+), (\d+)\)", source.read_text(), re.MULTILINE)
]


def placements(ranks):
    yield pytest.param({}, id="one node")
    if ranks > 1:
        yield pytest.param({"ALLHANDS_NODES": f"{ranks - ranks // 2}+{ranks // 2}"}, id="two nodes")
        yield pytest.param({"ALLHANDS_NODES": f"{ranks - 1}+1", "ALLHANDS_PROGRESS_THREAD": "y"}, id="progress thread")
    if ranks > 2:
        yield pytest.param({"ALLHANDS_NODES": ",".join(str(rank % 2) for rank in range(ranks))}, id="interleaved")


@pytest.mark.parametrize(
    ("case", "env"), [pytest.param(name, *place.values, id=f"{name}-{place.id}") for name, ranks in CASES for place in placements(ranks)]
)
def test_case(abi, case, env):
    run_case(abi, case, **env).succeeded()


def traced(abi, *arguments, **env):
    output = run_case(abi, *arguments, UCC_COLL_TRACE="info", **env).succeeded().output
    return re.findall(r"coll_init: (.*)\n", output)


def test_tracing_gives_one_line_for_each_persistent_allreduce(abi):
    lines = traced(abi, "persistent_allreduce_in_place_and_not", ALLHANDS_NODES="2+2")
    assert ["inplace" in line for line in lines] == [False, True]
    for line in lines:
        assert re.match(r"Allreduce sum.* dst=\{0x\w+, 300000, int32, Host\}.*CL_HIER .*team_id \d+", line)


def test_tracing_survives_an_alltoallv_on_64_ranks(abi):
    [line] = traced(abi, "one_alltoallv", 64)
    assert re.match(r"Alltoallv.*team_id \d+", line)


def test_tracing_survives_empty_collectives(abi):
    assert len({re.match(r"\w+", line)[0] for line in traced(abi, "empty_collectives_complete_and_call_back")}) == 16


def test_a_declined_call_is_counted_and_traced_with_its_reason(abi):
    outcome = run_case(abi, "one_call_served_and_one_declined", UCC_COLL_TRACE="info", ALLHANDS_SUMMARY="y").succeeded()
    assert outcome.summary() == {(0, "allreduce"): (1, 1), (1, "allreduce"): (1, 1)}
    assert re.search(r"declined: .*(band|float32)", outcome.output, re.IGNORECASE)


def test_a_healthy_job_prints_nothing(abi):
    assert run_case(abi, "teams_from_a_map_and_an_id", ALLHANDS_NODES="2+2").succeeded().output == ""


def test_tracing_has_a_line_for_each_repetition(abi):
    assert len(traced(abi, "equal_calls_that_overlap_have_requests_of_their_own")) == 15
