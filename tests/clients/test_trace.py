"""Records under ALLHANDS_TRACE_DIR, and what `allhands trace` makes of them."""

import itertools
import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from background import Background, until
from harness import ALLHANDS, HERE, compile_for_ompi, mpirun, run

pytestmark = pytest.mark.alone

RECORD = {"ALLHANDS_TRACE_DIR": "traces"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Rank 2 of an MPI program on two hosts dawdles for 30 ms before each of 20 allreduces."""
    folder = tmp_path_factory.mktemp("laggard")
    program = compile_for_ompi(folder / "laggard", HERE / "mpi/laggard.c", "-lmpi")
    mpirun("2,2", program, ALLHANDS_TRACE_DIR=str(folder / "traces")).served(4, allreduce=20)
    return folder / "traces"


@pytest.fixture
def files(recorded):
    return sorted(shutil.copytree(recorded, Path("traces")).iterdir())


def summary(*flags):
    return run(ALLHANDS, "trace", "traces", *flags).succeeded().output


def assert_points_at_rank_2(text):
    rank, millis = re.search(r"Last to arrive:\n +(rank \d on \w+) \(pid \d+\):.* ([\d.]+) ms", text).groups()
    assert rank == "rank 2 on host2"
    assert float(millis) > 200


@pytest.mark.usefixtures("files")
def test_it_points_at_the_slow_rank():
    text = summary()
    assert re.search(r"^allreduce +4 KiB +20 ", text, re.MULTILINE)
    assert not re.search("Not finished|cut short", text)
    assert_points_at_rank_2(text)


def test_a_wrong_clock_does_not_shift_the_blame(files):
    for file in files[2:]:
        header, rest = file.read_text().split("\n", 1)
        fields = header.split("\t")
        fields[5] = str(int(fields[5]) - 5 * 10**9)
        file.write_text("\t".join(fields) + "\n" + rest)
    assert_points_at_rank_2(summary())


def test_a_file_opens_wherever_it_is_cut(files):
    """Within, just before the end of, and just after the first, a middle and the last line of each kind."""
    lines = files[1].read_bytes().splitlines(keepends=True)
    ends = list(itertools.accumulate(map(len, lines)))
    lengths = {0, 9}
    for kind in b"allhands-trace", b"group", b"post", b"stage", b"end":
        places = [place for place, line in enumerate(lines) if line.startswith(kind)]
        for place in places[0], places[len(places) // 2], places[-1]:
            lengths |= {ends[place] - len(lines[place]) // 2, ends[place] - 1, ends[place]}
    for length in sorted(lengths - {ends[-1]}):
        files[1].write_bytes(b"".join(lines)[:length])
        text = summary("--timeline", "timeline.json")
        assert re.search("rank 1 .*cut short|ends before its first record|still running on rank 1", text), length
        assert json.loads(Path("timeline.json").read_text())["traceEvents"]


def test_a_trace_of_the_first_release_opens_whole():
    """cc307d5 wrote it: `allhands perftest --ranks 3 --nodes 2 -b 1k -n 2 -w 0`."""
    shutil.copytree(HERE / "traces/cc307d5", "traces")
    found = json.loads(summary("--json", "--timeline", "timeline.json"))
    lines = [line.split("\t") for file in Path("traces").iterdir() for line in file.read_text().splitlines()]
    [team] = found["teams"]
    assert 3 * sum(row["calls"] for row in team["collectives"]) == sum(line[0] == "post" for line in lines)
    assert (team["members"], found["notes"], found["unfinished"], found["build"]) == ([0, 1, 2], [], [], None)
    events = json.loads(Path("timeline.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == sum(line[0] in ("post", "stage") for line in lines)
    assert re.search(r"Last to arrive:\n  rank \d on node: last in", summary())


def test_line_ends_from_another_system_change_nothing(files):
    before = summary()
    files[0].write_bytes(files[0].read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert summary() == before


def test_other_files_are_refused_or_escaped(files):
    text = files[0].read_text()
    files[0].write_text(text.replace("host1", "\x1b[31m"))
    assert "\x1b" not in summary()
    for content, message in (text.replace("trace\t1", "trace\t2", 1), "format version 2"), ("hello\n", "not an Allhands trace"):
        files[0].write_text(content)
        assert message in run(ALLHANDS, "trace", "traces").diagnosis()
    assert "holds no trace" in run(ALLHANDS, "trace", ".").diagnosis()


def test_the_timeline_shows_fragments_overlapping(files):
    env = RECORD | {"UCC_CL_HIER_TUNE": "allreduce:@rab", "UCC_CL_HIER_ALLREDUCE_RAB_PIPELINE": "thresh=64k:fragsize=256k:pdepth=4:ordered"}
    run(ALLHANDS, "perftest", "--ranks", 4, "--nodes", 2, "-b", "1M", "-n", 1, "-w", 0, env=env).succeeded()
    assert "--job takes" in summary("--timeline", "timeline.json")
    assert_points_at_rank_2(summary("--job", files[0].name.split("-")[0]))

    events = [event for event in json.loads(Path("timeline.json").read_text())["traceEvents"] if event["pid"] == 1]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = [event for event in events if event["ph"] == "X" and event["args"]["bytes"] == 4 << 20]
    call = next(event for event in slices if event["name"] == "allreduce")
    parts = [event for event in slices if event["args"]["call"] == call["args"]["call"] and event is not call]
    assert sorted((part["name"], tracks[part["tid"]][:7]) for part in parts) == sorted(
        (f"fragment {fragment}", f"stage {stage}") for fragment in range(16) for stage in range(3)
    )
    assert all(call["ts"] <= part["ts"] <= part["ts"] + part["dur"] <= call["ts"] + call["dur"] + 0.001 for part in parts)
    overlaps = [(a, b) for a, b in itertools.permutations(parts, 2) if a["ts"] <= b["ts"] < a["ts"] + a["dur"]]
    assert any(a["name"] != b["name"] and tracks[a["tid"]] != tracks[b["tid"]] for a, b in overlaps)
    assert all(a["tid"] != b["tid"] for a, b in overlaps)


def test_a_stuck_job_can_be_read_while_it_is_stuck():
    with Background(ALLHANDS, "perftest", "--ranks", 3, "-b", "1M", "-n", 100000, env=RECORD) as job:
        until(lambda: sum(file.stat().st_size > 1000 for file in Path("traces").glob("*")) == 3)
        job.signal_rank(1, signal.SIGSTOP)
        until(lambda: re.search(r"Not finished:(\n.*)*still running on ranks? [02]", summary()))
        job.signal_rank(1, signal.SIGKILL)


def test_a_job_runs_on_if_it_cannot_record():
    Path("traces").touch()
    assert "warning: no trace: traces" in run(ALLHANDS, "perftest", "--ranks", 2, "-n", 1, env=RECORD).succeeded().diagnosis()
