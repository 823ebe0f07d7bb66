"""`allhands run`, `mpirun`, `info`, `simulate` and `tune`."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from background import Background, until
from harness import ALLHANDS, BENCH, HERE, LIBRARY, OMPI, PEERS, compile_c, compile_for_ompi, run
from mpis import INTEL_MPI, MPICH5, OMPI4, OMPI5

ON_PATH = {"PATH": f"{OMPI}/bin:/usr/bin:/bin:/usr/sbin:/sbin", "OMPI_MCA_mpi_yield_when_idle": "1"}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
UCC_MPIRUN = ["mpirun", "--ucc", *MPIRUN[1:]]
PRELOADED = LIBRARY.with_name("liballhands_mpi.so")
SIZES = [PEERS / "bin/faults.ompi", "sizes"]


def script(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


def test_run_starts_ranks_that_find_each_other():
    output = run(ALLHANDS, "run", "--ranks", 3, "--nodes", "2+1", "--", ALLHANDS, "perftest", "-n", 1).succeeded().output
    assert re.search(r"Ranks: +3\nNodes: +2\n", output)


def test_run_reports_a_failed_rank_and_a_missing_program():
    failed = run(ALLHANDS, "run", "--ranks", 3, "sh", "-c", "test $ALLHANDS_RANK != 2 || exit 7")
    assert (failed.code, failed.diagnosis()) == (7, "allhands: rank 2 exited with status 7")
    assert "cannot start ./absent" in run(ALLHANDS, "run", "--ranks", 2, "./absent").diagnosis()


@pytest.mark.parametrize(("flags", "survivors"), [([], 0), (["--keep-going"], 2)], ids=["default", "keep going"])
def test_run_lets_survivors_live_only_when_asked(flags, survivors):
    outcome = run(ALLHANDS, "run", "--ranks", 3, *flags, "sh", "-c", "test $ALLHANDS_RANK != 1 || kill -9 $$; sleep 6; echo survived")
    assert (outcome.code, outcome.output.count("survived")) == (128 + signal.SIGKILL, survivors)


@pytest.mark.parametrize(("launcher", "env"), [(["run", "--ranks", 2], {}), ([*MPIRUN, "-n", 2], ON_PATH)], ids=["run", "mpirun"])
def test_a_signal_reaches_the_ranks(launcher, env):
    with Background(ALLHANDS, *launcher, "sh", "-c", "echo up; exec sleep 60", env=env) as job:
        until(lambda: job.stdout().count("up") == 2)
        job.process.send_signal(signal.SIGTERM)
        assert job.exit_status() != 0


@pytest.mark.parametrize(
    ("hosts", "programs"),
    [([], ["-n", 1, *SIZES, ":", "-n", 3, *SIZES]), ([BENCH / "hosts", "2,2", "--"], ["--tag-output", "-n", 4, *SIZES])],
    ids=["two programs", "two hosts"],
)
@pytest.mark.parametrize("mpirun", [MPIRUN, UCC_MPIRUN], ids=["preloaded", "ucc"])
def test_mpirun_shows_that_we_served(hosts, programs, mpirun):
    outcome = run(*hosts, ALLHANDS, *mpirun, *programs, env=ON_PATH | {"UCC_COLL_TRACE": "info"}).succeeded()
    assert "correct up to" in outcome.output
    assert ("CL_HIER" in outcome.output) == bool(hosts)
    assert ("TL_MPI" in outcome.output) == (bool(hosts) and mpirun is MPIRUN)
    assert re.fullmatch(r"allhands: on 4 ranks together, served \d+ calls \(allreduce \d\d.*\) and declined none", outcome.diagnosis())
    assert not re.search("^allhands: summary", outcome.output, re.MULTILINE)


@pytest.mark.parametrize(
    ("flags", "env", "preloads"),
    [
        ("-x LD_PRELOAD=libm.so.6 ./show", {}, ["libm.so.6:"]),
        ("--x=LD_PRELOAD=libm.so.6 ./show", {"LD_PRELOAD": "libdl.so.2"}, ["libm.so.6:"]),
        ("-x LD_PRELOAD ./show", {"LD_PRELOAD": "libdl.so.2"}, ["libdl.so.2:"]),
        ("--mca mca_base_env_list A=1;LD_PRELOAD=libm.so.6 ./show", {}, ["libm.so.6:"]),
        ("./show", {"OMPI_MCA_mca_base_env_list": "LD_PRELOAD=libm.so.6"}, ["libm.so.6:"]),
        ("./show -x LD_PRELOAD=libm.so.6", {}, [""]),
        ("-x LD_PRELOAD=libm.so.6 ./show : -n 1 ./show", {}, ["libm.so.6:", "libm.so.6:"]),
        ("./show : -n 1 -x LD_PRELOAD=libm.so.6 ./show", {}, ["", "libm.so.6:"]),
    ],
)
def test_mpirun_keeps_the_users_preload(flags, env, preloads):
    script("show", "echo rank $PMIX_RANK $LD_PRELOAD")
    output = run(ALLHANDS, *MPIRUN, "-n", 1, *flags.split(), env=ON_PATH | env).succeeded().output
    expected = [f"rank {n} {text}{LIBRARY}:{PRELOADED}" for n, text in enumerate(preloads)]
    assert sorted(re.findall(r"^rank \d .*", output, re.MULTILINE)) == expected


@pytest.mark.parametrize("mpi", [MPICH5, INTEL_MPI], ids=str)
@pytest.mark.parametrize(
    ("flags", "env", "preloads"),
    [
        ("-genvnone ./show", {"LD_PRELOAD": "libdl.so.2"}, ["libdl.so.2:"]),
        ("-genv LD_PRELOAD libm.so.6 ./show", {"LD_PRELOAD": "libdl.so.2"}, ["libm.so.6:"]),
        ("-genv LD_PRELOAD=libm.so.6 ./show : -n 1 ./show", {}, ["libm.so.6:", "libm.so.6:"]),
        ("./show : -n 1 -env LD_PRELOAD libm.so.6 ./show", {}, ["", "libm.so.6:"]),
        ("./show -genv LD_PRELOAD libm.so.6", {}, [""]),
    ],
)
def test_mpirun_keeps_the_users_preload_under_hydra(mpi, flags, env, preloads):
    script("show", "echo rank $PMI_RANK $LD_PRELOAD $UCC_CLS")
    output = mpi.run(1, *flags.split(), UCC_CLS="basic", **env).succeeded().output
    expected = [f"rank {n} {text}{PRELOADED} basic" for n, text in enumerate(preloads)]
    assert sorted(re.findall(r"^rank \d .*", output, re.MULTILINE)) == expected


def test_mpirun_leaves_a_programs_arguments_alone():
    assert MPICH5.run(1, "-enable-x", "echo", "-env", "A", "B", "x").succeeded().output.startswith("-env A B x\n")


@pytest.mark.parametrize(
    ("flags", "env", "value"),
    [("--mca mca_base_env_list A=1 ./show", {}, "1 "), ("./show", {"OMPI_MCA_mca_base_env_list": "A=1"}, "1 "), ("--app app", {}, "")],
)
def test_mpirun_exports_through_the_list_under_open_mpi_4(flags, env, value):
    script("show", "echo rank $A $LD_PRELOAD")
    Path("app").write_text("-n 1 ./show\n")
    assert f"rank {value}{LIBRARY}:{PRELOADED}\n" in OMPI4.run(1, *flags.split(), **env).succeeded().output


def test_mpirun_gives_another_launcher_its_environment():
    script("launch", 'exec "$@"')
    output = run(ALLHANDS, "mpirun", "--launcher", "./launch", "printenv", "LD_PRELOAD").succeeded().output
    assert output.startswith(f"{PRELOADED}\nallhands: warning: the job never called Allhands")


def test_mpirun_still_serves_openshmem():
    program = compile_for_ompi("./shmem", HERE / "mpi/shmem.c", "-loshmem", "-lmpi")
    OMPI5.run(3, program, UCX_TLS="sm,self").served(3, barrier=1, allreduce=2, bcast=1, allgather=1, alltoall=1)


def test_mpirun_lets_the_users_exports_beat_the_environment():
    exports = ["-x", "UCC_COLL_TRACE=info", "-x", "ALLHANDS_SUMMARY=y"]
    outcome = run(ALLHANDS, *MPIRUN, *exports, "-n", 2, *SIZES, env=ON_PATH | {"UCC_COLL_TRACE": "warn"})
    assert "coll_init" in outcome.output
    outcome.served(2, allreduce=12)


def test_mpirun_says_when_we_were_never_called():
    outcome = run(ALLHANDS, *UCC_MPIRUN, "--mca", "coll_ucc_enable", 0, "-n", 2, *SIZES, env=ON_PATH).succeeded()
    assert "never called Allhands" in outcome.diagnosis()


def test_mpirun_refuses_what_could_not_work():
    script("plain/mpirun", f'exec {OMPI}/bin/mpirun "$@"')
    script("plain/ompi_info", f'{OMPI}/bin/ompi_info "$@" | grep -v ucc')
    shutil.copy(ALLHANDS, "alone")
    for program, flags, env, message in [
        (ALLHANDS, ["--ucc", "--launcher", "plain/mpirun"], {}, "has no UCC support"),
        (ALLHANDS, ["--library", LIBRARY, "--launcher", PEERS / "mpich/bin/mpirun"], {}, "is not Open MPI"),
        (ALLHANDS, ["--launcher", "absent"], {}, "absent was not found"),
        (ALLHANDS, ["--library", OMPI / "lib/libucc.so.1"], {}, "is not the libucc.so.1 of Allhands"),
        (ALLHANDS, [], {"UCC_CLS": "nonsense"}, "UCC_CLS"),
        ("./alone", ["--ucc"], {}, "libucc.so.1 is not beside this program"),
        ("./alone", [], {}, "liballhands_mpi.so is not beside this program"),
    ]:
        outcome = run(program, "mpirun", *flags, "-n", 2, "true", env=ON_PATH | env)
        assert outcome.code == 1
        assert message in outcome.diagnosis()


def test_info_under_uccs_name():
    Path("ucc_info").symlink_to(ALLHANDS)
    output = run("./ucc_info", "-vbsA", "-caf", env={"UCC_CLS": "basic"}).succeeded().output
    assert output.startswith("# UCC version=1.10.0 ")
    for line in r"# Library: .*libucc\.so", "UCC_CLS=basic", "Default CLs scores: basic=10 hier=50", " +1 : +sra_knomial : .*":
        assert re.search(f"^{line}$", output, re.MULTILINE)


def test_info_says_why_a_transport_is_missing():
    output = run(ALLHANDS, "info", env={"UCC_TLS": "^shm", "ALLHANDS_NET": "absent0"}).succeeded().output
    assert re.search(r"self +yes.*\n +shm +off .*UCC_TLS.*\n +tcp +no .*ALLHANDS_NET", output)


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({}, "the hier layer has the higher score"),
        ({"UCC_CLS": "basic"}, "UCC_CLS leaves the hier layer out"),
        ({"UCC_CL_BASIC_TUNE": "allreduce:inf:@ring"}, "rule names this algorithm"),
    ],
)
def test_info_names_the_algorithm_that_a_real_call_gets(env, reason):
    call = ["--ranks", 4, "--nodes", 2, "-b", "256k"]
    cores = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    traced = run(*cores, ALLHANDS, "perftest", *call, "-n", 1, "-w", 0, env=env | {"UCC_COLL_TRACE": "info"}).succeeded().output
    [real] = set(re.findall(r"262144, float32.*; algorithm ([\w()]+)", traced))
    output = run(ALLHANDS, "info", "call", *call, "--oversubscription", 4, env=env).succeeded().output
    assert output.startswith(f"allreduce of 262144 float32 on 4 ranks, 2 nodes: {real}\n")
    assert reason in output
    assert run(ALLHANDS, "info", "call", *call, "--crowding", 4, env=env).succeeded().output == output


def test_info_explains_every_collective_and_a_refusal():
    assert run(ALLHANDS, "info", "call", "--ranks", 5, "--nodes", 2, "-c", "all").succeeded().output.count("Why:") == 19
    assert "declined, because" in run(ALLHANDS, "info", "call", "--ranks", 2, env={"UCC_TL_SHM_TUNE": "0", "UCC_TL_UCP_TUNE": "0"}).output


def test_simulate():
    output = run(ALLHANDS, "simulate", "--ranks", 64, "--nodes", 8, "-c", "bcast", "-b", "1k", "-e", "2k").succeeded().output
    assert output.count(": correct") == 2
    assert re.search(r"node +8 .* 8192 \(8192\)", output)
    assert "1 to 4 nodes" in run(ALLHANDS, "simulate", "--ranks", 4, "--nodes", 5).diagnosis()


@pytest.mark.alone
def test_tune_writes_rules_that_load_and_never_overwrites():
    # Hundreds of fragments make the library's own choice lose at the larger size, on any machine.
    handicap = {f"UCC_CL_HIER_ALLREDUCE_{name}_PIPELINE": "thresh=1k:fragsize=64:pdepth=1" for name in ("RAB", "SPLIT_RAIL")}
    job = ["--ranks", 4, "--nodes", 2]
    tune = [ALLHANDS, "tune", *job, "-c", "allreduce,barrier,allreduce", "-b", 64, "-e", "4k", "-f", 64]
    run(*tune, env=handicap).succeeded()
    written = Path("ucc.conf").read_text()
    # A flat algorithm may win, or a hierarchical one without a pipeline.
    rule = r"\[team_size=4 ppn=2 nnodes=2\]\n(?:.+\n)*?UCC_(CL_\w+)_TUNE=.*allreduce:\d+-16385:\[4\]:inf:@(\w+)"
    layer, winner = re.search(rule, written).groups()
    traced = run(ALLHANDS, "perftest", *job, "-b", "4k", "-n", 1, env={"UCC_CONFIG_FILE": "ucc.conf", "UCC_COLL_TRACE": "info"})
    assert re.search(rf"4096, float32.*{layer}.*; algorithm {winner}", traced.succeeded().output)

    assert "pass --force" in run(*tune).diagnosis()
    assert Path("ucc.conf").read_text() == written
    run(ALLHANDS, "tune", "--ranks", 2, "-c", "barrier", "--force").succeeded()
    assert "[team_size=2 ppn=2 nnodes=1]" in Path("ucc.conf").read_text()


def test_tune_tries_hierarchical_algorithms_on_detected_sockets():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    for socket, cpu in enumerate(cpus):
        Path(f"cpus/cpu{cpu}/topology").mkdir(parents=True)
        Path(f"cpus/cpu{cpu}/topology/physical_package_id").write_text(str(socket))
    two_sockets = ["unshare", "--mount", "sh", "-c", 'mount --bind cpus /sys/devices/system/cpu && exec "$@"', "sh"]
    bound = ["sh", "-c", f'exec taskset --cpu-list $((ALLHANDS_RANK < 2 ? {cpus[0]} : {cpus[1]})) "$@"', "sh"]
    tune = [ALLHANDS, "tune", "-c", "allreduce", "-e", 1]
    output = run(*two_sockets, ALLHANDS, "run", "--ranks", 4, "--", *bound, *tune, env={"UCC_COLL_TRACE": "info"}).succeeded().output
    assert {"rab", "split_rail", "by_level"} <= set(re.findall(r"; algorithm (\w+)", output))


def test_tune_warns_on_a_noisy_machine():
    clock = compile_c(Path.cwd() / "clock.so", "-shared", "-fPIC", HERE / "mpi/unsteady_clock.c")
    outcome = run(ALLHANDS, "tune", "--ranks", 2, "-c", "bcast", "-e", 4, env={"LD_PRELOAD": str(clock)}).succeeded()
    assert outcome.output.count("warning: this machine is too noisy to judge") == 1
    noisy = len(re.findall(r"^bcast .*\(noisy: timings differ by \d+%\)$", outcome.output, re.MULTILINE))
    assert f"at {noisy} of 2 sizes" in outcome.diagnosis()
    assert "\n# Warning: this machine is too noisy" in Path("ucc.conf").read_text()
    run(ALLHANDS, "info", env={"UCC_CONFIG_FILE": "ucc.conf"}).succeeded()
