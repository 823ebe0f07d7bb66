"""GPU buffers through the C ABI and the benchmark, on the fake driver of tests/gpu."""

import re

import pytest
from harness import BENCH, LIBRARY, ROOT, UCX_FOLDERS, compile_c, compile_for_ompi, document, mpirun, run
from mpis import OMPI5

ALLHANDS = LIBRARY.with_name("allhands")
ROUTES = re.compile(r"on the GPU: (\d+) fused, (\d+) by NCCL, (\d+) staged")
FUSED = (
    "allgather,allgatherv,allreduce,alltoall,alltoallv,barrier,bcast,fanin,fanout,"
    "gather,gatherv,reduce,reduce_scatter,reduce_scatterv,scatter,scatterv"
)
CHECK_ON_GPU = {"COLLBENCH_CUDA": "1", "COLLBENCH_CHECK_ONLY": "1"}
MAPPED_OR_WINDOWS = pytest.mark.parametrize("mapped", ["512m", "0"])


def perftest(*flags, env):
    return run(ALLHANDS, "perftest", "--ranks", 3, "-m", "cuda", "-n", 3, "-w", 0, *flags, env=env)


def routes_used(outcome):
    """For each rank, the names of the routes that served its calls."""
    names = "fused", "nccl", "staged"
    return [{name for name, calls in zip(names, row, strict=True) if int(calls)} for row in ROUTES.findall(outcome.output)]


@pytest.fixture
def collbench(tmp_path):
    return compile_for_ompi(tmp_path / "collbench", BENCH / "collbench.c", "-w", "-lmpi", "-ldl", "-lm")


@MAPPED_OR_WINDOWS
def test_open_mpi_passes_device_pointers_from_a_driver_loaded_after_mpi_init(fake_gpu, collbench, mapped):
    env = {**fake_gpu, **CHECK_ON_GPU, "ALLHANDS_CUDA_MAPPED": mapped, "UCC_COLL_TRACE": "info"}
    outcome = mpirun(2, collbench, "allreduce,bcast,alltoall", "4096", **env).served(2, allreduce=1, bcast=1, alltoall=1)
    assert routes_used(outcome) == [{"fused"}] * 2
    assert re.search(r"Allreduce sum: src=\{\w+, 1024, float32, Cuda\}.*\{TL_CUDA\}", outcome.output)


@MAPPED_OR_WINDOWS
def test_a_hierarchy_negotiates_over_a_preloaded_mpis_transport(fake_gpu, collbench, mapped):
    env = {**fake_gpu, **CHECK_ON_GPU, "ALLHANDS_CUDA_MAPPED": mapped, "UCC_TLS": "^nccl", "UCC_COLL_TRACE": "info"}
    outcome = OMPI5.run("2,2", collbench, "allreduce", "1048576", **env).served(4, allreduce=4)
    assert "TL_MPI" in outcome.output
    assert re.search(r"\{TL_CUDA\}.*split_rail", outcome.output) and "coll fallback" not in outcome.output


def test_open_mpi_sums_what_a_memset_has_yet_to_write(fake_gpu, tmp_path):
    stale = compile_for_ompi(tmp_path / "stale", ROOT / "tests/gpu/stale.c", f"-I{BENCH}", "-w", "-lmpi", "-ldl")
    assert "0 of 50 sums are stale" in mpirun(2, stale, **fake_gpu).served(2, allreduce=50).output.splitlines()


@pytest.mark.alone
def test_cases_on_several_nodes_pass_over_ucx():
    """`cargo test` alone leaves them out on a machine that has no UCX of its own."""
    command = "cargo", "test", "--manifest-path", ROOT / "Cargo.toml", "--workspace", "--test", "gpu", "--", "/ucx"
    outcome = run(*command, env={"ALLHANDS_UCX_LIBRARY": str(UCX_FOLDERS["1.22"] / "libucp.so.0")}, limit=900).succeeded()
    assert re.search(r"^[1-9]\d* cases, 0 failed, 0 left out", outcome.output, re.MULTILINE)


def test_a_stub_on_the_library_path_does_not_hide_the_driver(fake_gpu, tmp_path):
    """The toolkit's folder of stubs has a libcuda.so, but no libcuda.so.1."""
    (tmp_path / "stub.c").write_text("int cuInit(void) { return 34; } int cuDriverGetVersion(void) { return 34; }")
    compile_c(tmp_path / "libcuda.so", "-shared", "-fPIC", tmp_path / "stub.c")
    outcome = perftest(env={**fake_gpu, "LD_LIBRARY_PATH": f"{tmp_path}:{fake_gpu['LD_LIBRARY_PATH']}"}).succeeded()
    assert routes_used(outcome) == [{"fused"}] * 3


def test_thread_local_data_leaves_nccl_its_stack(fake_gpu, tmp_path):
    source = ROOT / "tests/clients/mpi/thread_locals.c"
    compile_c(tmp_path / "locals.so", "-shared", "-fPIC", f"-DTHREAD_LOCAL_BYTES={3 << 20}", source)
    env = {**fake_gpu, "LD_PRELOAD": str(tmp_path / "locals.so"), "UCC_TL_NCCL_TUNE": "inf"}
    assert routes_used(perftest("-d", "int32", env=env).succeeded()) == [{"nccl"}] * 3


@pytest.mark.parametrize("flags", [(), ("--gpu", "3"), ("--gpu", "-1", "-T", "-p")])
def test_perftest_checks_every_collective(fake_gpu, flags):
    assert routes_used(perftest("-c", FUSED, *flags, env=fake_gpu).succeeded()) == [{"fused"}] * 3
    # On a stream the kernels run any plan.
    route = "fused" if "-T" in flags else "staged"
    assert routes_used(perftest("-c", "scan,exscan,neighbor_alltoallv", *flags, env=fake_gpu).succeeded()) == [{route}] * 3


@pytest.mark.parametrize("flags", [(), ("--gpu", "0"), ("--nodes", "2")], ids=" ".join)
def test_perftest_runs_ranks_as_threads(fake_gpu, flags):
    rows = document(perftest("--threads", "-c", "all", "--json", *flags, env=fake_gpu).succeeded().output)["rows"]
    assert {(row["ranks"], row["threads"], row["triggered"], row["batch"]) for row in rows} == {(3, True, False, 1)}


@pytest.mark.parametrize("way", ["-T", "--graph"])
@pytest.mark.parametrize("flags", ["", "--threads", "--threads -p -N 5", "--threads -i -S 1"])
def test_perftest_times_batches_on_a_stream(fake_gpu, way, flags):
    calls = ["-c", "allreduce,bcast,gather,barrier", "-b", 1, "-e", 1000, "-f", 1000, "-n", 25, "-w", 1]
    rows = document(perftest(way, "--gpu", 0, *calls, *flags.split(), "--json", env=fake_gpu).succeeded().output)["rows"]
    assert len(rows) == 7
    for row in rows:
        assert (row["triggered"], row["graph"], row["threads"]) == (True, way == "--graph", "--threads" in flags)
        assert (row["batch"], row["warmup"], row["iterations"]) == (3, 3, 27)
        assert 0 < row["time_us"]["p50"] <= row["time_us"]["p99"]


@pytest.mark.parametrize(("given", "seen"), [({}, "EAGER"), ({"CUDA_MODULE_LOADING": "LAZY"}, "LAZY")])
def test_threads_load_modules_eagerly_unless_told_otherwise(tmp_path, monkeypatch, given, seen):
    monkeypatch.delenv("CUDA_MODULE_LOADING", raising=False)
    source = '__attribute__((constructor)) static void load(void) { fprintf(stderr, "<%s>", getenv("CUDA_MODULE_LOADING")); }'
    (tmp_path / "driver.c").write_text(f"#include <stdio.h>\n#include <stdlib.h>\n{source}")
    compile_c(tmp_path / "libcuda.so.1", "-shared", "-fPIC", tmp_path / "driver.c")
    assert f"<{seen}>" in perftest("--threads", env={"LD_LIBRARY_PATH": str(tmp_path), **given}).output


def test_a_fallback_is_traced_with_its_reason(fake_gpu):
    outcome = perftest("--gpu", "0", env={**fake_gpu, "ALLHANDS_NODES": "2+1", "UCC_COLL_TRACE": "info"}).succeeded()
    assert routes_used(outcome) == [{"staged"}] * 3
    assert "{TL_NCCL}" in outcome.output and "is staged through host memory: no fast route" in outcome.output


@pytest.mark.parametrize("setting", [{"ALLHANDS_NODES": "2+1"}, {"FAKE_CUDA_NO_IPC": "1", "UCC_TLS": "^nccl"}], ids=["nccl", "kernels"])
def test_a_route_that_is_ruled_out_is_not_negotiated_again(fake_gpu, setting):
    outcome = perftest("--gpu", "0", env={**fake_gpu, **setting, "UCC_COLL_TRACE": "info"}).succeeded()
    assert routes_used(outcome) == [{"staged"}] * 3
    for line in "route", "fallback":
        assert sorted(re.findall(rf"coll {line}: team_id \d+ rank (\d)", outcome.output)) == ["0", "1", "2"]


def test_a_plain_allreduce_across_nodes_is_traced_as_a_hierarchy(fake_gpu):
    env = {**fake_gpu, "UCC_TLS": "^nccl", "UCC_COLL_TRACE": "info"}
    outcome = run(ALLHANDS, "perftest", "--ranks", 4, "--nodes", 2, "-m", "cuda", "-b", "1M", "-n", 2, "-w", 0, env=env).succeeded()
    assert re.search(r"\{TL_CUDA\}.*split_rail", outcome.output) and "coll fallback" not in outcome.output


@pytest.mark.parametrize("gpu", ["-2", "4"])
def test_perftest_refuses_a_gpu_that_is_not_there(fake_gpu, gpu):
    outcome = perftest("--gpu", gpu, env=fake_gpu)
    assert outcome.code != 0 and "the choices are 0 to 3, or -1 for all" in outcome.output


def test_perftest_says_that_there_is_no_driver(tmp_path):
    for name in "libcuda.so", "libcuda.so.1":
        (tmp_path / name).write_text("This hides a driver that may be installed.")
    outcome = perftest(env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert outcome.code != 0 and "no CUDA driver was found" in outcome.output
