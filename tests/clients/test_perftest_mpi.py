"""`allhands perftest --mpi`: the launcher's own MPI, timed beside us."""

import os
import re
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from background import Background, until
from harness import ALLHANDS, HERE, compile_c, document, run
from mpis import INTEL_MPI, MPICH5, OMPI4, OMPI5, STANDARD_ABI

PERFTEST = [ALLHANDS, "perftest", "-n", 2, "-w", 1]
# The timed calls, the warm-up and the two checks.
CALLS_FOR_EACH_SIZE = 2 + 1 + 2
VERSIONS = {OMPI5: "Open MPI v5.", OMPI4: "Open MPI v4.", MPICH5: "MPICH Version: 5.", INTEL_MPI: "Intel(R) MPI"}


def plainly(mpi, layout, *flags, **options):
    return mpi.run(layout, *PERFTEST, *flags, wrapper=(), **options)


def assert_only_our_column_was_ours(outcome, ranks):
    """Every library of ours in a process prints a summary, and these add up. The benchmark itself needs no bcast."""
    assert [outcome.summary()[rank, "bcast"] for rank in range(ranks)] == [(CALLS_FOR_EACH_SIZE, 0)] * ranks


@pytest.mark.parametrize(
    ("mpi", "layout", "flags"),
    [
        (OMPI5, "2,1", "--mpi"),
        (OMPI4, 3, "--mpi -i -r 2 -d int32 -o max"),
        (MPICH5, "1,1", "--mpi -i -d uint8 -o bxor"),
        (INTEL_MPI, 2, "--mpi -r 1 -d float64 -o prod"),
        (STANDARD_ABI, 2, f"--mpi-library {STANDARD_ABI.lib}/libmpi_abi.so.1 -i -d int64"),
    ],
    ids=["ompi5", "ompi4", "mpich", "intel", "abi"],
)
def test_every_collective_is_checked_and_timed_on_both(mpi, layout, flags):
    # A launcher would mix the summaries into a long document.
    to_file = ["sh", "-c", 'exec "$@" >>output.json', "sh"]
    outcome = mpi.run(layout, *to_file, *PERFTEST, *flags.split(), "-c", "all", "-b", 3000, "--json", wrapper=()).succeeded()
    rows = document(Path("output.json").read_text())["rows"]
    nodes = len(str(layout).split(","))
    assert [(row["library"], row["nodes"], row["algorithm"] is None) for row in rows] == [
        ("allhands", nodes, False),
        ("MPI", nodes, True),
    ] * 19
    assert rows[1]["library_version"].startswith(VERSIONS.get(mpi, "MPICH"))
    assert_only_our_column_was_ours(outcome, rows[0]["ranks"])


@pytest.mark.parametrize(
    ("mpi", "route", "other"),
    [(OMPI5, [], OMPI4), (OMPI5, ["--ucc"], OMPI4), (MPICH5, [], INTEL_MPI), (INTEL_MPI, [], MPICH5)],
    ids=["ompi5", "ompi5 ucc", "mpich", "intel"],
)
def test_the_launchers_mpi_keeps_its_calls_under_allhands_mpirun(mpi, route, other):
    # The loader's own search would find another MPI's library of the same name.
    Path("other").mkdir()
    for library in other.lib.glob("libmpi.so.[14][20]"):
        Path("other", library.name).symlink_to(library)
    command = ["env", f"LD_LIBRARY_PATH={Path.cwd()}/other", *PERFTEST, "--mpi", "-c", "bcast"]
    outcome = mpi.run(2, *command, wrapper=(ALLHANDS, "mpirun", *route, "--launcher")).succeeded()
    assert re.search(rf"^MPI: +{re.escape(VERSIONS[mpi])}", outcome.output, re.MULTILINE)
    assert_only_our_column_was_ours(outcome, 2)


def faulty_mpi():
    library = compile_c(Path.cwd() / "faulty.so", "-shared", "-fPIC", HERE / "mpi/faulty_bcast.c", "-Wl,--no-as-needed", *OMPI5.flags)
    return ["--mpi-library", library, "-c", "bcast"]


def test_the_table_and_the_plot_show_the_mpis_own_time():
    output = plainly(OMPI5, 2, *faulty_mpi(), "-b", 1, "-e", 4, "--percentiles", "--algorithms", "--plot", "plot.svg").succeeded().output
    rows = re.findall(r"^ +\d+ +\d+ ([\d. ]+)  (basic .*)", output, re.MULTILINE)
    assert len(rows) == 3
    for figures, _ in rows:
        ours, *_, theirs, ratio, p50, p90, p99 = map(float, figures.split())
        assert theirs >= 20000 and 20000 <= p50 <= p90 <= p99
        assert ours * ratio == pytest.approx(theirs, rel=0.05, abs=0.01 * ours)
    plot = ElementTree.parse("plot.svg")
    texts = {text.text.strip() for text in plot.findall(".//{*}text")}
    assert {"allhands, mean", "p90 to p99 of the slowest rank's time", *(algorithm for _, algorithm in rows)} <= texts
    assert any(text.startswith("MPI (Open MPI v5.") for text in texts)
    lines = [line.get("stroke") for line in plot.findall(".//{*}polyline") if len(line.get("points").split()) == 3]
    bands = [band.get("fill") for band in plot.findall(".//{*}polygon")]
    assert len(set(lines)) == 2 and len(lines) == 4 and sorted(bands) == sorted(lines)


def test_a_wrong_result_of_the_mpi_ends_the_run():
    outcome = plainly(OMPI5, 2, *faulty_mpi(), SKIP_BCAST="y")
    assert outcome.code == 1
    assert "MPI's bcast of 128 float32 is wrong: on rank 1" in outcome.diagnosis()


def test_a_call_that_the_mpi_lacks_is_refused_once_before_any_is_timed():
    outcome = plainly(OMPI5, 2, "--mpi", "-c", "bcast,allreduce", "-o", "avg")
    assert (outcome.code, outcome.output.count("MPI has no avg")) == (1, 1)
    assert "Collective:" not in outcome.output


def test_an_error_is_printed_before_any_rank_leaves():
    # Rank 0 can print only after a while, since its stderr is a full pipe. Open MPI would kill it meanwhile.
    slow_stderr = """[ $OMPI_COMM_WORLD_RANK = 0 ] || { "$@"; touch left; exit 1; }
        { head -c 4M /dev/zero >&2 & "$@"; } 2>&1 | { sleep 3; [ -e left ] || tr -d '\\0'; }"""
    outcome = OMPI5.run(2, "sh", "-c", slow_stderr, "sh", *PERFTEST, "--mpi", "-r", 5, wrapper=(), OMPI_MCA_btl="self,sm")
    assert outcome.output.count("allhands: error:") == 1


def test_an_error_of_the_library_ends_the_run_while_a_rank_is_stopped():
    launcher = [*MPICH5.launcher, *MPICH5.on_one_host, "-n", 2, "sh", "-c", 'echo $$ >pid.$PMI_RANK; exec "$@"', "sh"]
    command = [*launcher, *PERFTEST, "--mpi", "-b", "1M", "-n", 1000000, "--progress"]
    with Background(*command, env=MPICH5.env | {"ALLHANDS_TIMEOUT": "1"}) as job:
        until(lambda: "[1/1]" in job.stderr())
        # Let the ranks reach the timed calls.
        time.sleep(1)
        os.kill(int(Path("pid.1").read_text()), signal.SIGSTOP)
        assert job.process.wait(30) != 0
        assert "allhands: error:" in job.stderr()


def test_an_mpi_that_does_not_understand_the_launcher_is_refused():
    outcome = run(ALLHANDS, "run", "--ranks", 2, "--", *PERFTEST, "--mpi-library", MPICH5.lib / "libmpi.so.12", env=MPICH5.env)
    assert outcome.code == 1
    assert "it sees 1 rank, but the launcher has started 2" in outcome.diagnosis()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mpi-library ./absent.so", r"cannot load an MPI; .*--mpi-library\n  ./absent.so: .*No such file"),
        ("--mpi-library libm.so.6", "cannot use libm.so.6: it is no MPI"),
        ("--mpi --ranks 2", "'--mpi' cannot be used with '--ranks"),
        ("--mpi --nodes 2", "'--mpi' cannot be used with '--nodes"),
    ],
)
def test_a_bad_flag_is_explained(flags, message):
    outcome = run(*PERFTEST, *flags.split(), limit=10)
    assert outcome.code in (1, 2)
    assert re.search(message, outcome.output)
