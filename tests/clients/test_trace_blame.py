"""Whom `allhands trace` blames: in a real job, and in traces with exact times."""

import json
import re
from pathlib import Path

import pytest
from harness import ALLHANDS, HERE, compile_for_ompi, mpirun, run

MILLISECOND = 10**6


def write(calls, names=()):
    """Each call is (team, collective, {rank: (start, end)}), in ms. A team is its members' digits, with zeros before them for a copy."""
    ranks = 1 + max(int(digit) for team, _, _ in calls for digit in team)
    Path("traces").mkdir()
    for rank in range(ranks):
        lines = [f"allhands-trace\t1\tab\t{rank}\t{ranks}\t0\tnode\tpid={100 + rank}"]
        for number, (team, collective, spans) in enumerate(calls):
            if rank in spans:
                (start, end), name = spans[rank], f"\tname={names[team]}" if team in names else ""
                lines.append(f"group\t1{team}\t{','.join(sorted(set(team)))}{name}")
                lines.append(f"post\t{number}\t{start * MILLISECOND}\t1{team}\t{collective}\t8\tknomial")
                lines += [] if end is None else [f"end\t{number}\t{end * MILLISECOND}\t0"]
        Path(f"traces/ab-{rank}.trace").write_text("\n".join(lines) + "\n")


def text():
    return run(ALLHANDS, "trace", "traces").succeeded().output


def document():
    return json.loads(run(ALLHANDS, "trace", "traces", "--json").succeeded().output)


def together(team, *starts):
    """An allreduce, which all leave when the last has come."""
    return team, "allreduce", {int(rank): (start, max(starts)) for rank, start in zip(sorted(set(team)), starts, strict=True)}


def stuck(team, *ranks):
    return team, "allreduce", dict.fromkeys(ranks, (1, None))


CASES = {
    "a chain of teams": ([together("23", 0, 30), together("12", 0, 30), together("01", 0, 30)], {3: 90}),
    "with equal work between the calls": ([together("23", 0, 30), together("12", 100, 130), together("01", 200, 230)], {3: 90}),
    "with a delay of its own": ([together("12", 0, 30), together("01", 0, 50)], {2: 60, 1: 20}),
    "a wait that the other had too": ([together("02", 0, 30), together("13", 0, 30), together("01", 30, 50)], {2: 30, 3: 30, 1: 20}),
    "a wait from before both were in step": ([together("12", 0, 30), together("01", 30, 30), together("01", 30, 70)], {2: 30, 1: 40}),
    "arriving just after the cause": ([together("12", 0, 30), together("012", 0, 31, 30)], {2: 61}),
    "a root that waited for a leaf": ([("012", "reduce", {0: (0, 30), 1: (0, 1), 2: (30, 30)}), together("012", 31, 1, 30)], {2: 60}),
    "a receiver that nobody waits for": ([("012", "bcast", {0: (10, 11), 1: (0, 11), 2: (50, 51)})], {0: 10}),
    "two waits at once": ([together("12", 0, 30), together("112", 0, 30), together("01", 0, 60)], {2: 90, 1: 30}),
}


@pytest.mark.parametrize(("calls", "millis"), CASES.values(), ids=CASES)
def test_a_delay_is_followed_to_its_first_cause(calls, millis):
    write(calls)
    assert {late["rank"]: round(late["caused_us"] / 1000) for late in document()["late"]} == millis


@pytest.mark.alone
def test_a_real_job_blames_only_the_slow_rank_and_keeps_its_teams_apart(tmp_path):
    program = compile_for_ompi(tmp_path / "chain", HERE / "mpi/chain.c", "-lmpi")
    mpirun("2,2", program, ALLHANDS_TRACE_DIR=str(tmp_path / "traces")).served(4, allreduce=10)
    assert re.search(r"Last to arrive:\n  rank 3 on host2 \(pid \d+\): .*\n .* only passed on by ranks (0|1)-2\n", text())
    worst, *others = document()["late"]
    assert worst["indirect_us"] > 1.5e6
    assert all(late["caused_us"] < worst["caused_us"] / 5 for late in others)
    assert sorted(team["members"] for team in document()["teams"]) == [[0, 1], [0, 1, 2, 3], [0, 1, 2, 3], [1, 2], [2, 3]]


def test_a_team_goes_by_its_name_or_else_by_its_members():
    write([together("01", 0, 3), together("001", 4, 6), together("0001", 7, 8)], names={"01": "a=b\x1b[0m"})
    labels = re.findall(r"Calls of (.*):", text())
    assert re.fullmatch(r'team "a=b\\.*" \(ranks 0-1\)', labels[0])
    assert labels[1:] == ["the team of ranks 0-1", "the team of ranks 0-1 #2"]
    assert [(team["name"] is None, team["collectives"][0]["max_us"]) for team in document()["teams"]] == [
        (False, 3000),
        (True, 2000),
        (True, 1000),
    ]


def test_a_stuck_chain_ends_at_the_rank_that_is_in_no_call():
    write([stuck("01", 0), stuck("12", 1), stuck("23", 2)])
    assert re.findall(r"held up by (.*)", text()) == ["rank 3 on node (pid 103)"] * 3
    assert [(call["absent"], call["deadlock"]) for call in document()["unfinished"]] == [([1], False), ([2], False), ([3], False)]


def test_a_cycle_is_called_a_deadlock():
    write([stuck("01", 0), stuck("001", 1)])
    assert text().count("deadlock") == 2
    assert "held up" not in text()
