"""The Rust tests over UCX, which `cargo test` leaves out on a machine that has none of its own."""

import re

import pytest
from harness import ROOT, UCX_FOLDERS, run

pytestmark = pytest.mark.alone


@pytest.mark.parametrize("version", UCX_FOLDERS)
def test_ucx_keeps_the_transport_contract(version):
    command = "cargo", "test", "--manifest-path", ROOT / "Cargo.toml", "--workspace", "--test", "conformance", "--", "ucx"
    folder = UCX_FOLDERS[version]
    env = {"ALLHANDS_UCX_LIBRARY": str(folder / "libucp.so.0"), "ALLHANDS_TEST_LIBRARY_PATH": str(folder)}
    outcome = run(*command, env=env, limit=900).succeeded()
    assert f"UCX {version}." in outcome.output
    assert re.search(r"^[1-9]\d* rigs, 0 failed, 0 left out", outcome.output, re.MULTILINE)


def test_the_jobs_that_need_ucx():
    command = "cargo", "test", "--manifest-path", ROOT / "Cargo.toml", "--workspace", "--test", "jobs", "--"
    modules = "ucx::", "messages::", "message_failures::", "neighbors::"
    outcome = run(*command, *modules, env={"ALLHANDS_UCX_LIBRARY": str(UCX_FOLDERS["1.22"] / "libucp.so.0")}, limit=900).succeeded()
    assert re.search(r"test result: ok\. [1-9]", outcome.output)
