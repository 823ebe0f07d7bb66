"""The UCX transport on both versions of UCX, which run over their own TCP here."""

import re

import pytest
from harness import LIBRARY, PEERS, UCX_FOLDERS, mpirun, run, run_on_hosts

FAULTS = PEERS / "bin/faults.ompi"
FORCED = {"UCC_TLS": "self,shm,ucp", "UCC_COLL_TRACE": "info", "UCC_LOG_LEVEL": "info"}
NEWEST = str(UCX_FOLDERS["1.22"] / "libucp.so.0")

each_version = pytest.mark.parametrize("version", UCX_FOLDERS)
# Over TCP, UCX would rarely choose the protocol that it uses for large messages over RDMA.
each_protocol = pytest.mark.parametrize("protocol", [{}, {"UCX_RNDV_THRESH": "1k"}], ids=["default", "rendezvous"])


def on_version(version, outcome):
    assert set(re.findall(r"using UCX (\d+\.\d+)", outcome.output)) == {version}
    assert outcome.code or not re.search(r"UCX +(WARN|ERROR) (?!.*required >= 1.22)", outcome.output)  # That is Open MPI's wish.
    return outcome.carried_by("ucp")


def without_mpi(version, program, case, layout="2,2", **env):
    return on_version(version, run_on_hosts(layout, program, case, LD_LIBRARY_PATH=str(UCX_FOLDERS[version]), **FORCED, **env).succeeded())


def under_mpi(version, *command, pml="ob1", **env):
    """Open MPI is linked to UCX, so the whole process gets the version under test."""
    ucx = [UCX_FOLDERS[version] / f"lib{part}.so.0" for part in ("ucm", "ucs", "uct", "ucp")]
    env |= {"WITH_UCC_PML": pml, "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
    return on_version(version, mpirun("2,2", *command, preload=ucx, limit=30, **FORCED, **env))


@each_version
@each_protocol
def test_all_collectives(cluster, version, protocol):
    outcome = without_mpi(version, cluster, "all_collectives", **protocol)
    assert len(set(re.findall(r"coll_init: (\w+).*TL_UCP", outcome.output))) == 16


@each_version
@pytest.mark.parametrize(
    "case", ["a_finished_rank_need_not_make_progress_again", "tagged_calls_match_in_any_order", "pytorch_process_group"]
)
def test_abi_case(abi, version, case):
    without_mpi(version, abi, case)


@each_version
@each_protocol
def test_survivors_regroup(cluster, version, protocol):
    case = "survivors_regroup_after_a_death_with_data_on_the_way"
    outcome = without_mpi(version, cluster, case, ALLHANDS_ON_ERROR="return", **protocol)
    assert re.search(r"rank 3 on host2 \(pid \d+\) has died", outcome.diagnosis())


@pytest.mark.alone
@each_version
def test_a_stopped_rank_is_waited_for_past_the_link_timeout(cluster, version):
    outcome = without_mpi(version, cluster, "a_stopped_rank_is_waited_for", ALLHANDS_LINK_TIMEOUT="1", ALLHANDS_STALL_REPORT="1")
    assert re.search(r"stall for \d+ s: rank 3 on host2 \(pid \d+\) does not answer", outcome.diagnosis())


@each_version
@pytest.mark.parametrize("budget", ["0", "100k", "40m"])
def test_a_fast_sender_is_held_back(cluster, version, budget):
    without_mpi(version, cluster, "a_fast_sender_is_held_back", "1,1,1", ALLHANDS_UNEXPECTED_LIMIT=budget)


@pytest.mark.alone
@each_version
@each_protocol
def test_a_stopped_peer_does_not_hold_a_failed_call(cluster, version, protocol):
    env = {"LD_LIBRARY_PATH": str(UCX_FOLDERS[version]), "ALLHANDS_ON_ERROR": "return", **FORCED, **protocol}
    run_on_hosts("1,1", cluster, "a_stopped_peer_does_not_hold_a_failed_call", **env).succeeded().carried_by("ucp")


@pytest.mark.alone
@each_version
@each_protocol
def test_a_call_that_was_given_up_leaves_other_teams_working(cluster, version, protocol):
    slow = "tc qdisc add dev host2 root tbf rate 40mbit burst 32kb latency 100ms"
    case = "a_call_that_was_given_up_leaves_other_teams_working"
    without_mpi(version, cluster, case, "1,1", setup=slow, ALLHANDS_ON_ERROR="return", **protocol)


@each_version
@pytest.mark.parametrize(
    ("scenario", "expected", "pml"),
    [
        ("sizes", "correct up to 4194304 floats", "ucx"),
        ("outstanding", "] 0 wrong of 1000,", "ob1"),
        ("threads", "] 0 wrong of 4 x 1000,", "ucx"),
    ],
)
def test_stress_gives_right_results(version, scenario, expected, pml):
    outcome = under_mpi(version, FAULTS, scenario, pml=pml).served(4, allreduce=12)
    assert expected in outcome.output
    assert not re.search(r"WRONG|[1-9]\d* wrong", outcome.output)


@pytest.mark.alone
@each_version
@pytest.mark.parametrize(
    ("misuse", "floats", "pml"),
    [
        ("count", 1 << 18, "ucx"),
        ("datatype", 4, "ob1"),
        ("op", 1 << 18, "ob1"),
        ("root", 4, "ucx"),
        ("collective", 1 << 18, "ob1"),
        ("absent", 4, "ucx"),
    ],
)
def test_misuse_names_the_odd_rank(version, misuse, floats, pml):
    outcome = under_mpi(version, FAULTS, misuse, floats, pml=pml, ALLHANDS_TIMEOUT="1")
    assert outcome.code != 0
    assert re.search(r"\brank 3\b", outcome.diagnosis())
    assert "WROTE PAST THE BUFFER" not in outcome.output


@pytest.mark.alone
@each_version
def test_survivors_of_a_kill_get_an_error_within_a_second(version):
    # Open MPI retries a failed call in its han component, which crashes on a communicator with a dead rank.
    outcome = under_mpi(version, "--with-ft", "ulfm", "--mca", "coll", "^han", FAULTS, "kill", ALLHANDS_ON_ERROR="return")
    delays = dict(re.findall(r"\[(\d)\] MPI_ERR.*, (-?[\d.]+) s after the kill", outcome.output))
    assert sorted(delays) == ["0", "1", "2"]
    assert all(float(delay) < 1 for delay in delays.values())
    assert re.search(r"\brank 3\b", outcome.diagnosis())


def pretend_rdma(host):
    """Leaves the host with two classes of devices: its interfaces, and an RDMA device with nothing behind it."""
    classes = "mkdir -p /run/classes/infiniband/mlx5_0; cp -a /sys/class/net /run/classes; mount --bind /run/classes /sys/class"
    return f"$HOSTS_RSH {host} '{classes}'"


def test_ucx_is_loaded_only_beside_rdma_hardware_and_used_only_if_it_finds_some(cluster):
    settings = {"ALLHANDS_UCX_LIBRARY": NEWEST, "UCC_LOG_LEVEL": "info"}
    outcome = run_on_hosts("1,1", cluster, "a_few_collectives", setup=pretend_rdma("host2"), **settings).succeeded().carried_by("tcp")
    assert re.findall(r"not ucp, because of (rank \d).*UCX 1.22.*no RDMA", outcome.output) == ["rank 1"]


def test_ucx_settings_are_honoured_and_one_rank_without_ucx_moves_all_to_tcp(cluster):
    rename = "$HOSTS_RSH host2 'ip link set eth0 down; ip link set eth0 name eth1 up'"
    settings = {"ALLHANDS_UCX_LIBRARY": NEWEST, "UCX_NET_DEVICES": "eth0", "UCC_TLS": "self,shm,tcp,ucp"}
    outcome = run_on_hosts("1,1", cluster, "a_few_collectives", setup=rename, **settings).succeeded().carried_by("tcp")
    assert re.search(r"warning: the job uses tcp.*rank 1 on host2.*UCX_NET_DEVICES", outcome.diagnosis())


@pytest.mark.parametrize(("library", "cause"), [("/nowhere/libucp.so.0", "No such file"), ("libm.so.6", "undefined symbol: uc")])
def test_a_forced_ucx_that_cannot_be_loaded_is_named(cluster, library, cause):
    outcome = run_on_hosts("1,1", cluster, "a_few_collectives", ALLHANDS_UCX_LIBRARY=library, **FORCED)
    assert outcome.code == 1
    assert re.search(f'cannot load UCX from "{library}": .*{cause}', outcome.diagnosis())


def test_a_second_copy_of_ucx_in_one_process_is_refused():
    outcome = mpirun("1,1", FAULTS, "init", ALLHANDS_UCX_LIBRARY=str(UCX_FOLDERS["1.13"] / "libucp.so.0"), **FORCED)
    assert "already uses another copy" in outcome.diagnosis()


@pytest.mark.parametrize(("library", "row"), [(NEWEST, r"yes .*UCX 1\.22\.\d+ with .*tcp/"), ("/nowhere", "no .*cannot load UCX")])
def test_info_says_what_it_finds(library, row):
    outcome = run(LIBRARY.with_name("allhands"), "info", env={"ALLHANDS_UCX_LIBRARY": library}).succeeded()
    assert re.search(f"ucp +{row}", outcome.output)
