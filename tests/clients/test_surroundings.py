"""Legal MPI programs in ordinary but awkward surroundings, all of which UCC or plain Open MPI lives with."""

import re

import pytest
from harness import HERE, INCLUDE, LIBRARY, compile_c, compile_for_ompi, mpirun, run_case


@pytest.mark.parametrize(
    "env",
    [
        {"UCC_TL_SHM_TUNE": "0"},
        {"UCC_CL_BASIC_TLS": "plugin,ucp,sharp"},
        {"UCC_TLS": "nccl"},
        {"UCC_TLS": "nccl", "ALLHANDS_NODES": "2+1"},
    ],
    ids=str,
)
def test_settings_written_for_ucc(programs, env):
    mpirun(3, programs, "turns", **env).served(3, allreduce=3)


def test_the_basic_layers_list_turns_a_transport_off(programs):
    outcome = mpirun(2, programs, "turns", UCC_CL_BASIC_TLS="^shm", UCC_COLL_TRACE="info").served(2, allreduce=3)
    assert "{TL_TCP}" in outcome.output
    assert "TL_SHM" not in outcome.output


def with_file_on_one_host(programs, content):
    write = ["sh", "-c", f'$HOSTS_RSH host1 "printf \'{content}\' >/run/tmp/ucc.conf" && exec "$@"', "sh"]
    return mpirun("1,1", programs, "turns", before=write, limit=30, UCC_CONFIG_FILE="/run/tmp/ucc.conf")


def test_a_file_that_one_host_lacks_is_a_warning(programs):
    outcome = with_file_on_one_host(programs, "UCC_LOG_LEVEL=warn").served(2, allreduce=3)
    assert "warning: cannot read the configuration file /run/tmp/ucc.conf" in outcome.output


@pytest.mark.parametrize("content", ["UCC_LOG_LEVEL=loud", r"[team_size=2]\nUCC_TL_UCP_TUNE=allreduce:@loud"])
def test_a_bad_file_on_one_host_leaves_the_calls_to_the_mpi_on_all(programs, content):
    outcome = with_file_on_one_host(programs, content).succeeded()
    assert len(re.findall("set-up failed at rank 0 on host1: .*loud", outcome.output)) == 2
    assert not outcome.summary()


def test_a_section_that_one_host_lacks_is_an_error_on_all(programs):
    outcome = with_file_on_one_host(programs, r"[team_size=2]\nUCC_TUNE=allreduce:0")
    assert outcome.code != 0
    assert "settings differ" in outcome.output


@pytest.mark.parametrize("size", [256 << 10, 3 << 20])
def test_thread_local_data_leaves_our_threads_their_stack(tmp_path, size):
    sources = [HERE / "mpi/thread_locals.c", f"-DTHREAD_LOCAL_BYTES={size}", "-lmpi"]
    program = compile_for_ompi(tmp_path / "programs", HERE / "mpi/programs.c", *sources)
    mpirun("1,1", program, "turns", UCC_TLS="self,shm,ucp").served(2, allreduce=3)


@pytest.mark.parametrize("env", [{}, {"ALLHANDS_NODES": "2"}], ids=["one node", "two nodes"])
def test_a_profilers_timer_interrupts_nothing(tmp_path, env):
    program = compile_for_ompi(tmp_path / "programs", HERE / "mpi/programs.c", HERE / "mpi/profiler.c", "-lmpi")
    for _ in range(2):
        assert "warning" not in mpirun(8, program, "turns", **env).served(8, allreduce=3).output


def test_an_mpi_without_a_prefix_is_known_by_its_library(tmp_path):
    sources = [*HERE.glob("rig/*.c"), HERE / "mpi/runtime.c"]
    library = compile_c(tmp_path / "libmpi.so", "-shared", "-fPIC", f"-I{INCLUDE}", f"-I{HERE}/rig", *sources, LIBRARY)
    program = compile_c(tmp_path / "program", library, "-Wl,--allow-shlib-undefined")
    run_case(program, "what_ucc_refuses_is_declined").succeeded()
