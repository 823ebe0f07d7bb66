"""An outage harms nothing if it is shorter than the link timeout, or if no call needs the link meanwhile."""

import re
from pathlib import Path

import pytest
from harness import run_on_hosts
from test_network import TRANSPORTS, on_each_host

UCX_TRANSPORTS = [name for name in TRANSPORTS if name != "tcp"]

# The commands that cut host2 off, and those that bring it back.
CUTS = {
    "silent": ("ip link set host2 nomaster", "ip link set host2 master eth0"),
    "interface down": ("$HOSTS_RSH host2 ip link set eth0 down", "$HOSTS_RSH host2 ip link set eth0 up"),
}

# These make the kernel give a new connection, and one with data on the way, up within two seconds instead of minutes.
IMPATIENT_DIALS = "echo 1 >neigh/eth0/mcast_solicit; ip neigh flush all"
IMPATIENT_KERNELS = f"echo 1 >tcp_keepalive_probes; echo 2 >tcp_retries2; {IMPATIENT_DIALS}"
QUICK_KEEPALIVES = {"UCX_KEEPALIVE_INTERVAL": "1s", "UCX_TCP_KEEPIDLE": "1s", "UCX_TCP_KEEPINTVL": "1s"}


def run_with_outage(cluster, case, transport, *, cut, seconds, link_timeout, kernels=IMPATIENT_KERNELS, **env):
    down, up = CUTS[cut]
    tune = on_each_host(f"cd /proc/sys/net/ipv4; {kernels}", 2)
    script = f"cat /run/cut; {tune} {down}; : >/run/is-cut; sleep {seconds}; {up}; : >/run/is-back"
    setup = f"mkfifo /run/cut /run/is-cut /run/is-back; ({script}) &"
    settings = {"ALLHANDS_LINK_TIMEOUT": str(link_timeout), **TRANSPORTS[transport], **env}
    return run_on_hosts("2,2", cluster, case, setup=setup, limit=60, **settings)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_long_outage_while_the_job_computes_harms_nothing(cluster, transport):
    # UCX reads this file in the working directory. It stands in for UCX's defaults, which take half a minute.
    Path("ucx.conf").write_text("".join(f"{name}={value}\n" for name, value in QUICK_KEEPALIVES.items()))
    outcome = run_with_outage(cluster, "outage_while_computing", transport, cut="silent", seconds=7, link_timeout=2)
    outcome.succeeded().carried_by(transport[:3])


@pytest.mark.parametrize("transport", UCX_TRANSPORTS)
def test_a_keepalive_that_the_user_has_set_is_left_on(cluster, transport):
    outcome = run_with_outage(cluster, "outage_while_computing", transport, cut="silent", seconds=5, link_timeout=30, **QUICK_KEEPALIVES)
    assert outcome.code == 1
    assert "lost its connection" in outcome.diagnosis()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("cut", CUTS)
def test_the_first_calls_wait_for_the_end_of_a_short_outage(cluster, transport, cut):
    # Over UCX, set-up has made some of the connections already.
    kernels = IMPATIENT_KERNELS if transport == "tcp" else IMPATIENT_DIALS
    outcome = run_with_outage(cluster, "first_calls_during_an_outage", transport, cut=cut, seconds=3, link_timeout=20, kernels=kernels)
    outcome.succeeded().carried_by(transport[:3])
    assert outcome.seconds > 3


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_late_root_gets_what_finished_ranks_have_sent(cluster, transport):
    # The kernel gives a closed socket's data up within seconds, where it would take minutes. That needs Linux 6.15.
    impatient = "echo 1 >tcp_orphan_retries; echo 1000 >tcp_rto_max_ms || true"
    setup = on_each_host(f"cd /proc/sys/net/ipv4; echo 4096 4194304 4194304 >tcp_wmem; {impatient}", 2)
    case = "a_late_root_gets_what_finished_ranks_have_sent"
    run_on_hosts("1,1", cluster, case, setup=setup, **TRANSPORTS[transport]).succeeded().carried_by(transport[:3])


def run_with_dead_ends_for_ucx(cluster, **env):
    wire = "ip link add rail$n up type veth peer eth1 netns $(cat /run/host$n/pid)"
    dead_ends = f"for n in 1 2; do {wire}; done\n" + on_each_host("ip addr add 10.99.0.$n/24 dev eth1; ip link set eth1 up", 2)
    settings = {"ALLHANDS_NET": "eth0", "UCX_NET_DEVICES": "eth1", "ALLHANDS_LINK_TIMEOUT": "2", **env}
    return run_on_hosts("1,1", cluster, "a_few_collectives", setup=dead_ends, **settings)


@pytest.mark.parametrize("transport", UCX_TRANSPORTS)
def test_a_peer_that_only_ucx_cannot_reach_is_found_at_set_up(cluster, transport):
    outcome = run_with_dead_ends_for_ucx(cluster, **TRANSPORTS[transport])
    assert outcome.code == 1
    assert re.search(r"set-up failed .* rank 1 on host2 cannot be reached through UCX", outcome.diagnosis())


@pytest.mark.parametrize("transport", UCX_TRANSPORTS)
def test_a_job_whose_ucx_cannot_reach_its_peers_uses_tcp_if_it_may(cluster, transport):
    outcome = run_with_dead_ends_for_ucx(cluster, **TRANSPORTS[transport] | {"UCC_TLS": "self,shm,tcp,ucp"})
    assert re.search(r"warning: the job uses tcp.*cannot be reached through UCX", outcome.succeeded().carried_by("tcp").diagnosis())
