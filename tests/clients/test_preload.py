"""`liballhands_mpi.so` under every MPI, from every language."""

import re
import sys
from pathlib import Path

import pytest
from harness import ALLHANDS, PEERS, ROOT, UCX_FOLDERS, compile_c, rank_count, run
from mpis import ALL, INTEL_MPI, MPICH5, MULTIARCH, OMPI4, OMPI5, SOURCES, WITH_BINDINGS, left_to_the_mpi

BASICS = {"allreduce": 2, "allgather": 1, "exscan": 1}
BACKGROUND = "it could not safely move in the background"
GFORTRAN = PEERS / "gfortran/bin/x86_64-conda-linux-gnu-gfortran"
OVER_UCX = {"UCC_TLS": "self,shm,ucp", "ALLHANDS_UCX_LIBRARY": str(UCX_FOLDERS["1.22"] / "libucp.so.0")}
BINDINGS = {"mpif.h": 1, "mpi": 2, "mpi_f08": 3}


@pytest.mark.parametrize("layout", [3, "2,1"])
@pytest.mark.parametrize("mpi", ALL, ids=str)
def test_c(mpi, layout):
    outcome = mpi.run(layout, mpi.build("cases.c"), "basics", "errors", UCC_COLL_TRACE="info").served(3, **BASICS)
    assert outcome.output.splitlines()[-1].startswith("allhands: on 3 ranks together, served ")
    assert "allhands: MPI_Bcast: root 3 is outside a communicator of 3" in outcome.output
    assert ("TL_MPI" in outcome.output) == (layout == "2,1")


@pytest.mark.parametrize(("mpi", "layout"), [(OMPI5, 3), (MPICH5, "2,1")], ids=str)
def test_repeated_calls(mpi, layout):
    """Coll-trace would make each call anew."""
    cases = ["repeated_calls", "repeated_with_a_late_rank", "repeated_long_calls", "repeated_alltoallw", "errors"]
    outcome = mpi.run(layout, mpi.build("cases.c"), *cases).served(3, allreduce=40, reduce=600)
    assert outcome.summary()[1, "bcast"] == (280, 0)


# Intel's mpi_f08 module is only for its own compiler.
@pytest.mark.parametrize(
    ("mpi", "binding"), [(mpi, name) for mpi in WITH_BINDINGS for name in BINDINGS if (mpi, name) != (INTEL_MPI, "mpi_f08")], ids=str
)
def test_fortran(mpi, binding):
    options = ["-c", "-w", "-fallow-argument-mismatch", f"-DBINDING={BINDINGS[binding]}"]
    run(GFORTRAN, *options, *(flag for flag in mpi.fortran if flag.startswith("-I")), SOURCES / "bindings.F90").succeeded()
    runtime = [PEERS / "gfortran/lib/libgfortran.so.5", f"-Wl,-rpath,{PEERS}/gfortran/lib"]
    compile_c("bindings", "bindings.o", *mpi.fortran, *mpi.flags, *runtime, "-Wl,--allow-shlib-undefined")
    for layout in [3, "2,1"] if binding == "mpi" else [3]:
        mpi.run(layout, "./bindings").served(3, allreduce=3, scan=1, bcast=1)


@pytest.mark.parametrize("mpi", WITH_BINDINGS, ids=str)
def test_python(mpi):
    library = next(mpi.lib.glob("libmpi.so.[0-9][0-9]"))
    outcome = mpi.run(3, sys.executable, SOURCES / "arrays.py", MPI4PY_LIBMPI=str(library))
    outcome.served(3, may_decline=["allreduce"] * (mpi not in (OMPI4, OMPI5)), allreduce=1, allgatherv=1)


def test_debians_lammps_on_debians_open_mpi():
    debian = PEERS / "debian/usr"
    command = [debian / "bin/lmp", "-in", debian / "share/lammps/examples/melt/in.melt", "-log", "none"]
    outcome = OMPI4.run(2, *command, LD_LIBRARY_PATH=f"{debian}/lib/{MULTIARCH}:{debian}/lib/{MULTIARCH}/blas")
    outcome.served(2, allreduce=90, bcast=60)
    assert "250 1.6645597 -4.7774327 0 -2.2812174 5.7526089" in " ".join(outcome.output.split())


@pytest.mark.parametrize(
    ("mpi", "layout", "threads", "env"),
    [
        *((mpi, 3, 1, {}) for mpi in ALL),
        *((mpi, layout, 3, {}) for mpi in (OMPI5, MPICH5) for layout in (3, "2,1")),
        (MPICH5, "2,1", 1, {}),
        (OMPI5, "2,2", 1, {}),
        (OMPI5, "2,1", 3, {"UCC_TLS": "self,shm,tcp"}),
        (OMPI5, "2,1", 1, OVER_UCX),
    ],
    ids=lambda value: value.get("UCC_TLS", "") if isinstance(value, dict) else str(value),
)
def test_random_calls_agree_with_the_plain_mpi(mpi, layout, threads, env):
    seed, steps = ALL.index(mpi) + 10 * threads + 100 * len(str(layout)), 300 // threads
    for folder in "reference", "ours":
        Path(folder).mkdir()

    def program(under):
        return under.build("random.c", "step.c", "datatypes.c"), seed, steps, threads

    # Its ring takes the datatypes of all ranks to be the same.
    no_ring = {"MPIR_CVAR_ALLGATHERV_INTRA_ALGORITHM": "brucks"}
    MPICH5.run(rank_count(layout), *program(MPICH5), "reference", wrapper=(), limit=90, **no_ring).succeeded()
    outcome = mpi.run(layout, *program(mpi), "ours", limit=90, **env)
    reductions = ["allreduce", "reduce", "reduce_scatter", "reduce_scatterv", "scan", "exscan"]
    outcome.served(rank_count(layout), may_decline=reductions, alltoallv=9)
    may_leave_user_ops = mpi not in (OMPI4, OMPI5)
    assert {reason for _, reason in left_to_the_mpi(outcome)} == ({BACKGROUND} if may_leave_user_ops else set())
    logs = list(Path("reference").iterdir())
    assert len(logs) == rank_count(layout) * threads
    for log in logs:
        assert log.read_text().count("\n") > steps
        assert (Path("ours") / log.name).read_text().splitlines() == log.read_text().splitlines()


@pytest.mark.parametrize("mpi", WITH_BINDINGS, ids=str)
def test_the_mpi_transport_survives_a_backlog_and_a_failed_call(mpi):
    outcome = mpi.run("2,1", mpi.build("cases.c"), "root_runs_ahead", "many_messages", "large_mismatch").served(3, bcast=1800, allreduce=1)
    assert "mismatch" in outcome.diagnosis()


@pytest.mark.alone
@pytest.mark.parametrize("mpi", [OMPI5, MPICH5], ids=str)
def test_the_mpi_transport_with_an_absent_rank(mpi):
    program = mpi.build("cases.c")
    outcome = mpi.run("2,1", program, "absent_for_good", ALLHANDS_TIMEOUT="1", limit=20)
    assert outcome.code != 0
    assert re.search(r"timeout on .*rank 2 .* has not arrived", outcome.diagnosis())
    outcome = mpi.run("2,1", program, "absent_for_a_while", ALLHANDS_TIMEOUT="2", limit=20).served(3, allreduce=2)
    assert re.search(r"timeout on .*rank 2 .* has not arrived", outcome.diagnosis())
    assert mpi.run("2,1", program, "killed", limit=20).code != 0


@pytest.mark.alone
def test_errors_abort_does_not_wait_for_a_send():
    outcome = OMPI5.run("1,1", OMPI5.build("cases.c"), "absent_with_errors_abort", ALLHANDS_TIMEOUT="1", limit=20)
    assert outcome.code != 0 and "timeout on" in outcome.diagnosis()


def test_ranks_that_differ_on_the_transport_get_an_error():
    program = OMPI5.build("cases.c"), "basics"
    outcome = OMPI5.run("1,1", "sh", "-c", 'test $PMIX_RANK = 0 || export UCC_TLS=^mpi; exec "$@"', "sh", *program)
    assert outcome.code != 0
    assert "settings differ" in outcome.diagnosis()


def test_a_persistent_allreduce_is_pipelined_and_right_at_every_start():
    outcome = OMPI5.run("2,2", OMPI5.build("cases.c"), "persistent_sum", UCC_COLL_TRACE="info").served(4, allreduce=1)
    assert re.search(r"CL_HIER \{TL_SHM, TL_MPI\}.* algorithm rab, .* \d+ fragments of", outcome.output)


@pytest.mark.parametrize("mpi", [OMPI5, MPICH5], ids=str)
def test_threads_and_early_frees(mpi):
    cases = "threads_use_duplicates_in_different_orders", "threads_free_what_a_running_call_uses"
    mpi.run(3, mpi.build("cases.c"), *cases).served(3, may_decline=["allreduce"] * (mpi is MPICH5), allreduce=2)


@pytest.mark.parametrize("mpi", [OMPI5, MPICH5], ids=str)
def test_what_is_left_to_the_mpi_is_counted_with_its_reason(mpi):
    outcome = mpi.run(3, mpi.build("cases.c"), "intercommunicator").succeeded()
    assert left_to_the_mpi(outcome) == {("MPI_Allreduce", "an intercommunicator"): (6, 36)}
    assert outcome.output.splitlines()[-2:] == [
        "allhands: 12 of 48 bytes went through Allhands",
        "allhands: on 3 ranks together, served 3 calls (allreduce 3) and declined 6 calls (allreduce 6)",
    ]


def test_without_a_progress_thread_mpich_keeps_the_non_blocking_calls():
    outcome = MPICH5.run(3, MPICH5.build("cases.c"), "basics", ALLHANDS_PROGRESS_THREAD="n")
    assert list(left_to_the_mpi(outcome.served(3, may_decline=["allgather"], allreduce=2))) == [("MPI_Iallgather", BACKGROUND)]


@pytest.mark.parametrize(
    ("mpi", "layout", "env"),
    [(OMPI5, "2,1", {}), (OMPI5, "2,1", OVER_UCX), (MPICH5, 3, {}), (MPICH5, "2,1", {})],
    ids=["ompi5", "ompi5 over UCX", "mpich", "mpich on hosts"],
)
def test_gpu_buffers(mpi, layout, env, fake_gpu):
    outcome = mpi.run(layout, mpi.build("cases.c"), "gpu", "gpu_in_the_background", **fake_gpu, **env)
    outcome.served(3, allreduce=3, allgather=1, bcast=3)
    assert len(re.findall(r"rank [02]: .*on the GPU: ", outcome.output)) == 2


@pytest.mark.parametrize("mpi", [OMPI5, MPICH5], ids=str)
@pytest.mark.parametrize("is_first", [True, False], ids=["before us", "after us"])
def test_a_profiler_still_sees_its_calls(mpi, is_first):
    tool = Path(compile_c("tool.so", "-shared", "-fPIC", SOURCES / "tool.c", *mpi.flags)).resolve()
    libraries = f"{tool}:$LD_PRELOAD" if is_first else f"$LD_PRELOAD:{tool}"
    outcome = mpi.run(2, "sh", "-c", f"LD_PRELOAD={libraries} exec {mpi.build('cases.c')} basics").served(2, **BASICS)
    assert outcome.output.count("the tool saw 3 calls") == 2


def test_a_tool_that_passes_us_by_does_not_get_our_requests():
    tool = Path(compile_c("forwarder.so", "-shared", "-fPIC", SOURCES / "forwarder.c")).resolve()
    MPICH5.run(2, "sh", "-c", f"LD_PRELOAD=$LD_PRELOAD:{tool} exec {MPICH5.build('cases.c')} late_non_blocking").served(2, allreduce=1)


@pytest.mark.parametrize("case", ["blocks_on_the_heap_and_the_stack", "blocks_on_the_host_and_a_gpu"])
def test_absolute_addresses(case, fake_gpu):
    OMPI5.run(3, OMPI5.build("cases.c"), case, **fake_gpu).served(3, neighbor_alltoallv=1)


@pytest.mark.parametrize("mpi", [OMPI5, INTEL_MPI], ids=str)
def test_exec_under_the_plain_launcher(mpi):
    mpi.run(2, ALLHANDS, "exec", mpi.build("cases.c"), "basics", wrapper=()).served(2, **BASICS)


def test_an_unknown_mpi_is_left_alone():
    compile_c("libother.so", "-shared", "-fPIC", SOURCES / "unknown.c")
    compile_c("program", "-DPROGRAM", SOURCES / "unknown.c", Path("libother.so").resolve())
    [line] = run(ALLHANDS, "exec", "./program").succeeded().output.splitlines()
    assert re.fullmatch(r"allhands: warning: Allhands does not know the MPI `Other[ -~]* MPI 1.0`, so it keeps all its calls", line)
    assert not run("./program", env={"LD_PRELOAD": str(ALLHANDS.with_name("liballhands_mpi.so"))}).succeeded().output


def test_exec_without_an_mpi():
    outcome = run(ALLHANDS, "exec", "timeout", "-v", 10, "sh", "-c", "/bin/true; exit 7")
    assert outcome.code == 7
    assert outcome.output.count("allhands: ") <= 1
    assert "never called MPI_Init" in run(ALLHANDS, "exec", "/bin/true").succeeded().diagnosis()
    assert "cannot run ./absent" in run(ALLHANDS, "exec", "./absent").diagnosis()


def test_the_manual_lists_every_reason():
    reasons = re.findall(r'Self::\w+ => "(.*)"', (ROOT / "components/mpi/src/summary.rs").read_text())
    assert BACKGROUND in reasons
    assert [reason for reason in reasons if reason not in (ROOT / "docs/mpi.md").read_text()] == []
