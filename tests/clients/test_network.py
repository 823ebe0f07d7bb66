"""Finding a way between hosts, losing it, and many hosts."""

import re

import pytest
from harness import UCX_FOLDERS, run_on_hosts

TRANSPORTS = {
    "tcp": {"UCC_TLS": "self,shm,tcp"},
    **{f"ucp {version}": {"UCC_TLS": "self,shm,ucp", "LD_LIBRARY_PATH": str(folder)} for version, folder in UCX_FOLDERS.items()},
}


def on_each_host(commands, hosts=3):
    """`$n` is the host's number."""
    return f'for n in $(seq {hosts}); do $HOSTS_RSH host$n "set -e; {commands}"; done\n'


def stub(name, address):
    """An interface that leads nowhere. Without ARP to fail, its packets vanish in silence."""
    return f"ip link add {name} up arp off type veth peer {name}-end; ip link set {name}-end up; ip addr add {address} dev {name};"


def second_network(address):
    """eth1 of each host, which comes after all its other interfaces."""
    wire = "ip link add rail$n up master rail type veth peer eth1 index 99 netns $(cat /run/host$n/pid)"
    wiring = f"ip link add rail up type bridge; for n in 1 2 3; do {wire}; done\n"
    return wiring + on_each_host(f"ip addr add {address} dev eth1; ip link set eth1 up")


NO_ETH0 = on_each_host("ip link del eth0")
BRIDGE_AND_DEAD_ENDS = on_each_host(stub("docker0", "172.17.0.1/16") + stub("dead0", "10.88.0.$n/24") + stub("own0", "10.9$n.0.1/24"))
NETWORKS = {
    "duplicated and unreachable": NO_ETH0 + BRIDGE_AND_DEAD_ENDS + second_network("10.99.0.$n/24"),
    "IPv6 only": NO_ETH0 + second_network("fd77::$n/64 nodad"),
    "IPv6 beside dead IPv4": NO_ETH0 + BRIDGE_AND_DEAD_ENDS + second_network("fd77::$n/64 nodad"),
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_working_address_is_found_without_waiting_for_the_dead_ones(cluster, network):
    run_on_hosts("2,1,1", cluster, "a_few_collectives", setup=NETWORKS[network], ALLHANDS_LINK_TIMEOUT="600").succeeded().carried_by("tcp")


@pytest.mark.parametrize("choice", ["eth1", "10.99.0.0/16", "ib7,eth1"])
def test_the_setting_picks_the_network(cluster, choice):
    setup = second_network("10.99.0.$n/24")
    outcome = run_on_hosts("1,1,1", cluster, "sockets_are_listed", setup=setup, ALLHANDS_NET=choice).succeeded()
    assert set(re.findall(r"(\d+\.\d+\.\d+)\.\d+:\d+", outcome.output)) == {"10.99.0"}


def test_a_setting_that_fits_no_interface_of_one_host_names_that_host_and_its_interfaces(cluster):
    setup = second_network("10.99.0.$n/24") + "ip link del rail2"
    outcome = run_on_hosts("1,1,1", cluster, "a_few_collectives", setup=setup, ALLHANDS_NET="eth1")
    assert outcome.code == 1
    assert re.search(r"rank 1 on host2: .*ALLHANDS_NET.*eth0 10\.77\.0\.2/24", outcome.diagnosis())


def test_hosts_with_no_way_between_them_say_what_was_tried(cluster):
    outcome = run_on_hosts("1,1,1", cluster, "a_few_collectives", setup=NO_ETH0 + BRIDGE_AND_DEAD_ENDS, ALLHANDS_LINK_TIMEOUT="1")
    assert outcome.code == 1
    assert re.search(r"cannot be reached from host\d: 10\.9\d\.0\.1:\d+: .*unreachable.*10\.88\.0\.\d:\d+: timed out", outcome.diagnosis())


@pytest.mark.alone
@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("case", ["cut_before_first_contact", "cut_with_data_on_the_way"])
def test_a_cut_link_is_an_error_on_every_rank_and_teardown_returns(cluster, case, transport):
    # Fixed neighbours keep ARP from noticing the cut.
    neighbours = on_each_host("ip link set eth0 address 2:0:0:0:0:$n; ip neigh add 10.77.0.$((3-n)) lladdr 2:0:0:0:0:$((3-n)) dev eth0", 2)
    cut = "mkfifo /run/cut /run/is-cut; (cat /run/cut; ip link set host2 nomaster; : >/run/is-cut) &"
    settings = {"ALLHANDS_LINK_TIMEOUT": "2", "ALLHANDS_ON_ERROR": "return", **TRANSPORTS[transport]}
    outcome = run_on_hosts("2,2", cluster, case, setup=neighbours + cut, **settings).succeeded().carried_by(transport[:3])
    delays = re.findall(r"error after ([\d.]+) s", outcome.output)
    assert len(delays) == 4
    # The documented limit. UCX gives a buffer back only when its connection has been closed, a second later.
    assert all(float(delay) < 2 + 2 + (transport != "tcp") for delay in delays)
    assert "cannot be reached" in outcome.diagnosis()


@pytest.mark.parametrize("transport", ["tcp", "ucp 1.22"])
def test_a_job_on_one_node_has_no_tcp_socket(cluster, transport):
    assert "sockets: []" in run_on_hosts("3", cluster, "sockets_are_listed", **TRANSPORTS[transport]).succeeded().output


@pytest.mark.alone
def test_64_ranks_on_16_hosts_run_all_collectives(cluster):
    outcome = run_on_hosts(",".join(["4"] * 16), cluster, "all_collectives", UCC_LOG_LEVEL="info", limit=120).succeeded()
    assert "64 ranks on 16 nodes" in outcome.output
    assert len(set(re.findall(r"coll_init: (\w+).*TL_SHM, TL_TCP", outcome.output))) == 16
