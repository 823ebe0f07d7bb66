"""Watching a job never harms it, and a stuck one says which rank to look at."""

import re
import shutil
from pathlib import Path

import pytest
from background import while_stuck
from harness import ALLHANDS, mpirun, run
from needs import require

# Only the ports below 32768 are open between the two hosts.
BLOCKED = "ipproto tcp sport 32768-60999 dport 32768-60999 unreachable"
FIREWALL = f'for n in 1 2; do $HOSTS_RSH host$n "ip rule add to 10.77.0.$((3-n)) {BLOCKED}"; done'
MPI_PORTS = {"OMPI_MCA_btl_tcp_port_min_v4": "10000", "OMPI_MCA_btl_tcp_port_range_v4": "100"}


def after(commands):
    return ["sh", "-ec", f'{commands}\nexec "$@"', "sh"]


def test_200_000_outstanding_calls_finish(programs):
    mpirun(2, programs, "many_outstanding_calls").served(2, allreduce=200_000)


@pytest.mark.parametrize("env", [{}, {"ALLHANDS_NODES": "2+1"}], ids=["one node", "two nodes"])
def test_a_rank_may_use_up_its_descriptors_for_a_while(programs, env):
    mpirun(3, "sh", "-c", f"ulimit -n 256; exec {programs} descriptor_spike", **env).served(3, allreduce=5)


def test_a_rank_that_all_wait_for_needs_few_descriptors(programs):
    outcome = mpirun(24, "sh", "-c", f"ulimit -n 36; exec {programs} all_wait_for_the_root")
    assert "warning" not in outcome.served(24, bcast=1, allreduce=1).output


@pytest.mark.parametrize(
    "env",
    [
        {"ALLHANDS_PORT_RANGE": "12000-12001"},
        {"UCX_TCP_PORT_RANGE": "11000-11100"},
        {"UCX_TCP_PORT_RANGE": "11000-11100", "UCC_TLS": "self,shm,ucp"},
    ],
    ids=str,
)
def test_only_the_sites_ports_are_used(programs, env):
    mpirun("2,2", programs, "turns", before=after(FIREWALL), **MPI_PORTS, **env).served(4, allreduce=3)


@pytest.mark.alone
def test_blocked_ports_are_found_at_set_up_so_the_mpi_falls_back(programs):
    outcome = mpirun("1,1", programs, "turns", before=after(FIREWALL), ALLHANDS_LINK_TIMEOUT="1", **MPI_PORTS).succeeded()
    assert re.search(r"set-up failed .* cannot be reached from host\d: .*ALLHANDS_PORT_RANGE", outcome.diagnosis())
    assert not outcome.summary()


@pytest.mark.alone
def test_a_block_between_hosts_that_are_no_neighbours_is_found_at_set_up(programs):
    # The overlay of four ranks is a ring, in which the first and the third have no link.
    firewall = f'for n in 1 3; do $HOSTS_RSH host$n "ip rule add to 10.77.0.$((4-n)) {BLOCKED}"; done'
    outcome = mpirun("1,1,1,1", programs, "turns", before=after(firewall), ALLHANDS_LINK_TIMEOUT="1", **MPI_PORTS).succeeded()
    assert re.search(r"set-up failed .* rank 2 on host3 .* cannot be reached from host1: .*ALLHANDS_PORT_RANGE", outcome.diagnosis())
    assert not outcome.summary()


def test_too_few_ports_are_an_error_only_if_the_range_was_meant_for_us(programs):
    outcome = mpirun("2,1", programs, "turns", ALLHANDS_PORT_RANGE="12000").succeeded()
    assert "no port of ALLHANDS_PORT_RANGE=12000-12000 is free" in outcome.diagnosis()
    mpirun("2,1", programs, "turns", UCX_TCP_PORT_RANGE="12000-12000").served(3, allreduce=3)


@pytest.mark.parametrize(("layout", "transports"), [(4, "all"), ("2,2", "all"), ("2,2", "self,shm,ucp")])
def test_the_one_report_and_the_status_name_the_stuck_rank_of_the_job(programs, layout, transports):
    on_first_host = "$HOSTS_RSH host1" if layout == "2,2" else ""
    ask = while_stuck(f"sleep 3; {on_first_host} {ALLHANDS} status >status.log")
    outcome = mpirun(layout, programs, "stuck_in_a_grid", before=ask, ALLHANDS_STALL_REPORT="1", UCC_TLS=transports)
    outcome.served(4, allreduce=2)
    pid = re.search(r"stuck: pid (\d+)", outcome.output)[1]
    headline = rf"stall for \d+ s: rank 3 on \S+ \(pid {pid}\) has not arrived"
    assert outcome.output.count("allhands: stall") == 1
    assert re.fullmatch(f"allhands: {headline}", outcome.diagnosis())

    status = next(job for job in re.split(r"^(?=job )", Path("status.log").read_text(), flags=re.M) if f"(pid {pid})" in job)
    assert re.match(rf"job \w+ \(.*programs.*, 4 ranks\)\n{headline}\n", status)
    assert re.search(r"^rank 0 on .* has waited for \d+ s in call \d+ \(allreduce .* \(ranks 0, 2\)$", status, re.M)
    assert "rank 0 waits for rank 2" in status
    assert "rank 2 waits for rank 3" in status


def test_only_the_jobs_own_user_can_ask(programs):
    require("root")
    shutil.copy(ALLHANDS, ".")
    Path().chmod(0o755)
    ask = "./allhands status $(sed -n 's/stuck: pid //p' job.log)"
    both = while_stuck(f"{ask} >own.log; setpriv --reuid 65534 {ask} >other.log 2>&1")
    mpirun(4, programs, "stuck_in_a_grid", before=both, ALLHANDS_STALL_REPORT="1").served(4, allreduce=2)
    assert "rank 3 on" in Path("own.log").read_text()
    assert re.fullmatch(r"allhands: error: process \d+ is no rank of a job of yours.*\n", Path("other.log").read_text())


def test_a_process_that_is_no_rank_is_an_error():
    outcome = run(ALLHANDS, "status", 1)
    assert outcome.code == 1
    assert "process 1 is no rank" in outcome.output


def test_a_range_that_is_just_enough_for_ucx_is_left_to_it(programs):
    settings = {"UCC_TLS": "self,shm,ucp", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0", "UCX_TCP_PORT_RANGE": "11000-11000"}
    mpirun("1,1", programs, "turns", UCC_COLL_TRACE="info", **settings).served(2, allreduce=3).carried_by("ucp")
