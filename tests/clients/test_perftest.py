"""`allhands perftest`: by itself, under other launchers, and when things go wrong."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from background import Background, until
from harness import ALLHANDS, BENCH, OMPI, PEERS, document, run

PERFTEST = [ALLHANDS, "perftest"]
QUICK = ["-n", 2, "-w", 1]
# The first two sizes take a moment, and the third would take many seconds.
ENDLESS = ["-b", 1, "-e", "4M", "-f", 2048, "-n", 2000, "--progress"]
LAUNCHERS = {
    "ompi": [OMPI / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 4],
    "mpich": [PEERS / "mpich/bin/mpirun", "-n", 4],
    "mpich by port": [PEERS / "mpich/bin/mpirun", "-pmi-port", "-n", 4],
}


def table_rows(text):
    return [line.split() for line in text.splitlines() if re.match(r" +(\d+|N/A) ", line)]


@pytest.mark.parametrize(
    "flags",
    [
        "--ranks 4 --nodes 2",
        "--ranks 3 -i -d float16 -o avg -M local",
        "--ranks 5 --nodes 3+2 -p -r 3 -S 2 -N 2 -d int64 -o bxor",
        "--ranks 3 --nodes 0,1,0 -i -p -r 1 -S 1 --seed 5 --port 0",
        "--ranks 4 --nodes 2 -d float64 -o minloc",
        "--ranks 3 -i -d bool -o lxor",
        "--ranks 5 --nodes 2 -r 2 -o compose",
        "--ranks 3 --threads -p -M local",
        "--ranks 4 --threads --nodes 2 -i --port 0",
    ],
)
def test_every_collective(flags):
    rows = document(run(*PERFTEST, *flags.split(), *QUICK, "-c", "all", "-b", 0, "-e", "100k", "-f", 300, "--json").succeeded().output)[
        "rows"
    ]
    assert len({row["collective"] for row in rows}) == (17 if "avg" in flags else 19)  # A scan has no average.
    assert [row["count"] for row in rows if row["collective"] == "scatterv"] == [0, 1, 300, 90000]
    for time in (row["time_us"] for row in rows):
        assert 0 < time["min"] <= time["avg"] + 1e-9 <= time["max"] + 2e-9 <= time["p99"] + 3e-9
        assert time["p50"] <= time["p90"] <= time["p99"]


@pytest.mark.parametrize("flags", ["--ranks 4 --nodes 2", "--ranks 5 --nodes 2 -i -r 3 -d float16", "--ranks 3 -o compose"])
def test_the_algorithm_that_is_shown_is_the_one_that_ran(flags):
    sweep = ["-c", "all", "-b", 3, "-e", "400k", "-f", 350, "-n", 1, "-w", 0, "--json", "--progress"]
    output = run(*PERFTEST, *flags.split(), *sweep, env={"UCC_COLL_TRACE": "info"}).succeeded().output
    # Rank 0 writes both kinds of line, so each size's calls follow its line of progress.
    traces = re.split(r"^\[\d+/\d+\] .*", output, flags=re.MULTILINE)[1:]
    for row, trace in zip(document(output)["rows"], traces, strict=True):
        title = row["collective"].capitalize()
        # The benchmark's own allreduces are on uint64.
        pattern = rf"coll_init: {title}\b(?!.*uint64).* CL_(\w+) .*; algorithm ([\w()]+)(?:.*, (\d+) fragments)?"
        ran = {(layer.lower(), name, int(fragments or 1)) for layer, name, fragments in re.findall(pattern, trace)}
        assert ran == {(row["algorithm"]["layer"], row["algorithm"]["name"], row["algorithm"]["fragments"])}, row


@pytest.mark.parametrize("limit", ["-v", "-f"])
def test_shared_buffers_under_a_limit(limit):
    run("sh", "-c", f"ulimit {limit} 4000000; exec {ALLHANDS} perftest --ranks 2 -n 2 -w 1 -M local -b 1M -e 1M").succeeded()


def test_table_and_plot_under_uccs_name():
    Path("ucc_perftest").symlink_to(ALLHANDS)
    flags = ["--gen", "exp:min=64k@max=256k", "-F", "--percentiles", "-c", "allreduce,barrier,alltoall", "--plot", "plot.svg"]
    rows = table_rows(run("./ucc_perftest", "--ranks", 4, *QUICK, *flags).succeeded().output)
    assert [row[0] for row in rows] == ["65536", "131072", "262144", "N/A", "262144", "524288", "1048576"]
    assert {len(row) for row in rows} == {11}
    for row, factor in (rows[0], 1.5), (rows[-1], 0.75):
        assert float(row[5]) == pytest.approx(factor * int(row[1]) / float(row[2]) / 1e3, abs=0.011)
    plot = ElementTree.parse("plot.svg")
    assert {"allreduce", "alltoall", "1 MiB"} <= {text.text.strip() for text in plot.findall(".//{*}text")}
    assert sum(len(line.get("points").split()) == 3 for line in plot.findall(".//{*}polyline")) == 4


def test_count_and_size_are_uccs_only_in_the_table_under_its_name():
    Path("ucc_perftest").symlink_to(ALLHANDS)
    whole = ["alltoall", "alltoallv", "reduce_scatter", "reduce_scatterv", "scatter", "scatterv"]
    block = ["allgather", "allgatherv", "allreduce", "bcast", "gather", "gatherv", "reduce"]
    flags = ["--ranks", 3, *QUICK, "-b", 1, "-e", 1, "-c", ",".join(whole + block)]
    assert [row[:2] for row in table_rows(run("./ucc_perftest", *flags).succeeded().output)] == [["3", "12"]] * 6 + [["1", "4"]] * 7
    assert [row[:2] for row in table_rows(run(*PERFTEST, *flags).succeeded().output)] == [["1", "4"]] * 13
    rows = document(run("./ucc_perftest", *flags, "--json").succeeded().output)["rows"]
    assert {(row["count"], row["bytes"]) for row in rows} == {(1, 4)}


@pytest.mark.parametrize("hosts", [[], [BENCH / "hosts", "2,2", "--"]], ids=["one host", "two hosts"])
@pytest.mark.parametrize("mpi", LAUNCHERS)
def test_under_mpirun(mpi, hosts):
    [row] = document(run(*hosts, *LAUNCHERS[mpi], *PERFTEST, *QUICK, "--json").succeeded().output)["rows"]
    assert (row["ranks"], row["nodes"]) == (4, 2 if hosts else 1)


@pytest.mark.parametrize(
    ("launcher", "remedy"),
    [
        ([OMPI / "bin/prterun", "--allow-run-as-root", "--map-by", ":oversubscribe"], "ALLHANDS_SIZE"),
        ([PEERS / "mpich/bin/mpiexec.gforker"], "ALLHANDS_JOB"),
    ],
    ids=["prterun", "gforker"],
)
def test_a_launcher_that_tells_too_little_fails_with_a_remedy_that_works(launcher, remedy):
    command = [*launcher, "-n", 3, *PERFTEST, *QUICK, "--json"]
    assert f"set {remedy}" in run(*command).diagnosis()
    value = {"ALLHANDS_SIZE": "3", "ALLHANDS_JOB": os.getcwd()}[remedy]
    assert document(run(*command, env={remedy: value}).succeeded().output)["rows"][0]["ranks"] == 3


def test_hydras_port_is_left_to_an_mpi_in_the_same_process():
    command = [*LAUNCHERS["mpich by port"], "env", f"LD_PRELOAD={PEERS}/mpich/lib/libmpi.so", *PERFTEST, *QUICK]
    assert "set ALLHANDS_SIZE" in run(*command).diagnosis()
    assert re.search(r"Ranks: +4\n", run(*command, env={"ALLHANDS_SIZE": "4"}).succeeded().output)


def srun_pty(**more):
    """The variables of the first task of `srun -n 4 --pty`."""
    slurm = {"JOB_ID": str(os.getpid()), "STEP_ID": "0", "PROCID": "0", "STEP_NUM_TASKS": "4", "PTY_PORT": "40000"}
    return {f"SLURM_{name}": value for name, value in slurm.items()} | {"ALLHANDS_START_TIMEOUT": "20", **more}


@pytest.mark.parametrize("plugin", [{}, {"PMIX_RANK": "0"}, {"PMI_RANK": "0", "PMI_SIZE": "4"}], ids=["none", "pmix", "pmi2"])
def test_a_command_typed_into_the_shell_of_srun_is_no_rank_of_its_step(plugin):
    Path("typed").write_text("".join(f"{ALLHANDS} perftest -n 1 {flags}\n" for flags in ["--ranks 4", "--ranks 2", ""]))
    output = run("sh", "-c", "exec bash --norc <typed", env=srun_pty(**plugin)).succeeded().output
    assert re.findall(r"Ranks: +(\d)", output) == ["4", "2", "1"]


def test_the_tasks_of_an_srun_from_that_shell_are_ranks():
    Path("slurmstepd").symlink_to("/bin/sh")
    Path("step").write_text(f"for rank in 0 1 2 3; do SLURM_PROCID=$rank {ALLHANDS} perftest -n 1 & done; wait")
    Path("typed").write_text("./slurmstepd step\nexit\n")
    output = run("sh", "-c", "exec bash --norc <typed", env=srun_pty()).succeeded().output
    assert re.findall(r"Ranks: +(\d)", output) == ["4"]


@pytest.mark.alone
def test_set_up_is_relayed_across_hosts():
    slurm = {"JOB_ID": "7", "STEP_ID": "0", "STEP_NUM_TASKS": "68", "STEP_TASKS_PER_NODE": "34(x2)", "STEP_NODELIST": "host[1-2]"}
    rank = f"$HOSTS_RSH host$((rank % 2 + 1)) SLURM_PROCID=$rank {ALLHANDS} perftest -n 1 -w 0 --json"
    script = f"for rank in $(seq 67); do {rank} & done; rank=0; {rank} && wait"
    outcome = run(BENCH / "hosts", "1,1", "--", "sh", "-c", script, env={f"SLURM_{name}": value for name, value in slurm.items()})
    [row] = document(outcome.succeeded().output)["rows"]
    assert (row["ranks"], row["nodes"]) == (68, 2)


def test_ranks_overrules_the_variables_of_a_training_container():
    container = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "localhost", "ALLHANDS_START_TIMEOUT": "20"}
    assert re.search(r"Ranks: +2\n", run(*PERFTEST, "--ranks", 2, *QUICK, env=container).succeeded().output)


def test_with_the_variables_of_srun():
    slurm = {"JOB_ID": "7", "STEP_ID": "0", "STEP_NUM_TASKS": "2", "STEP_TASKS_PER_NODE": "1(x2)", "STEP_NODELIST": "host[1-2],other"}
    rank = f"$HOSTS_RSH host$((rank + 1)) SLURM_PROCID=$rank {ALLHANDS} perftest -n 2 --json"
    script = f"rank=1; {rank} & rank=0; {rank} && wait $!"
    outcome = run(BENCH / "hosts", "1,1", "--", "sh", "-c", script, env={f"SLURM_{name}": value for name, value in slurm.items()})
    assert document(outcome.succeeded().output)["rows"][0]["nodes"] == 2


@pytest.mark.alone
@pytest.mark.parametrize("target", ["terminal", "launcher", "group", "rank"])
def test_ctrl_c_keeps_the_finished_rows(target):
    keyboard, terminal = os.openpty()
    flags = ["--ranks", 3, "--nodes", 2, *ENDLESS, "--json", "--plot", "plot.svg"]
    with Background(*PERFTEST, *flags, terminal=terminal) as job:
        until(lambda: "[3/3]" in job.stderr())
        {
            "terminal": lambda: os.write(keyboard, b"\x03"),
            "launcher": lambda: job.process.send_signal(signal.SIGINT),
            "group": lambda: os.killpg(job.process.pid, signal.SIGINT),
            "rank": lambda: job.signal_rank(2, signal.SIGINT),
        }[target]()
        assert job.exit_status() == 130
        result = json.loads(job.stdout())
        assert (result["complete"], [row["count"] for row in result["rows"]]) == (False, [1, 2048])
        assert "error" not in job.stderr()
        assert "allreduce" in Path("plot.svg").read_text()


def test_ctrl_c_stops_ranks_that_are_threads():
    with Background(*PERFTEST, "--ranks", 2, "--threads", *ENDLESS) as job:
        until(lambda: "[3/3]" in job.stderr())
        job.process.send_signal(signal.SIGINT)
        assert job.exit_status() == 130
        assert len(table_rows(job.stdout())) == 2


def test_threads_need_ranks_and_no_launcher():
    assert "--ranks" in run(*PERFTEST, "--threads").output.partition("Usage")[0]
    outcome = run(*PERFTEST, "--threads", "--ranks", 2, env={"ALLHANDS_RANK": "0", "ALLHANDS_SIZE": "2"})
    assert outcome.code == 1 and "leave --threads out" in outcome.diagnosis()


def test_ctrl_c_on_a_rank_of_mpirun():
    with Background(*LAUNCHERS["ompi"], *PERFTEST, *ENDLESS) as job:
        until(lambda: "[3/3]" in job.stderr())
        job.signal_rank(3, signal.SIGINT)
        assert job.exit_status() == 130
        assert len(table_rows(job.stdout())) == 2


@pytest.mark.parametrize("rank", [None, 0], ids=["launcher", "rank"])
def test_a_second_ctrl_c_ends_a_job_that_cannot_stop(rank):
    with Background(*PERFTEST, "--ranks", 2, *ENDLESS) as job:
        until(lambda: "[3/3]" in job.stderr())
        job.signal_rank(1, signal.SIGSTOP)

        def interrupt():
            job.process.send_signal(signal.SIGINT) if rank is None else job.signal_rank(rank, signal.SIGINT)

        interrupt()
        with pytest.raises(subprocess.TimeoutExpired):
            job.process.wait(0.3)
        interrupt()
        assert job.exit_status() == 130
        assert len(table_rows(job.stdout())) == 2


def test_a_killed_rank_is_named():
    with Background(*PERFTEST, "--ranks", 3, *ENDLESS, "--json") as job:
        until(lambda: "[3/3]" in job.stderr())
        job.signal_rank(1, signal.SIGKILL)
        assert job.exit_status() == 128 + signal.SIGKILL
        assert "rank 1 was killed by signal 9" in job.stderr()
        assert len(json.loads(job.stdout())["rows"]) == 2


@pytest.mark.alone
def test_a_taken_port_is_named_and_a_free_one_works():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        outcome = run(*PERFTEST, "--ranks", 2, "--port", port)
    assert outcome.code == 1
    assert re.search(rf"127.0.0.1:{port}.* taken.* 0 for automatic", outcome.diagnosis())
    run(*PERFTEST, "--ranks", 2, "--port", port, *QUICK).succeeded()


def test_a_closed_pipe_ends_it_quietly():
    outcome = run("sh", "-c", f"{ALLHANDS} perftest --ranks 2 -b 1 -e 64M | head -1", limit=20)
    assert outcome.output.split() == ["Collective:", "allreduce"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-c allreduse", "allgather, allgatherv, allreduce"),
        ("-d float", "float16, float32"),
        ("-m rocm", "host"),
        ("-o band", "sum, prod, max, min, maxloc, minloc, avg"),
        ("-b 1x", "such as 128, 4k or 1M"),
        ("-b 8 -e 4", "-b 8 is more than -e 4"),
        ("-n 0", "from 1 to"),
        ("-f 1", "from 2 to"),
        ("-r 2", "0 to 1"),
        ("-T", "needs GPU memory"),
        ("--graph", "--graph needs GPU memory"),
        ("--threads -T", "-T needs GPU memory"),
        ("--threads --nodes 3", "1 to 2"),
        ("--threads --plot missing/plot.svg", "cannot write missing/plot.svg"),
        ("--nodes 3", "1 to 2"),
        ("--port 65536", "0 to 65535"),
        ("--gen file:name=x", "expected exp:min=COUNT"),
        ("--plot plot.png", r"end in \.svg"),
        ("--plot missing/plot.svg", "cannot write missing/plot.svg"),
        ("-e 64G -d int128", "lower -e"),
    ],
)
def test_a_bad_flag_is_explained_once(flags, message):
    outcome = run(*PERFTEST, "--ranks", 2, *flags.split(), limit=10)
    assert outcome.code in (1, 2)
    assert len(re.findall(message, outcome.output)) == 1
