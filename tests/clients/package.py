"""Builds the wheel once, and installs it where tests can use it."""

import functools
import sys
import tempfile
from pathlib import Path

from harness import BENCH, HERE, LIBRARY, PEERS, ROOT, run

PROGRAMS = HERE / "python"
EXAMPLES = ROOT / "examples/python"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
NEW_TORCH, OLD_TORCH = PEERS / "torch/bin/python", PEERS / "old-torch/bin/python"
FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def wheel():
    """Cargo finds the command and the libraries under test up to date."""
    profile = "dev" if LIBRARY.parent.name == "debug" else LIBRARY.parent.name
    env = {"CARGO_TARGET_DIR": str(LIBRARY.parents[1]), "MATURIN_PEP517_ARGS": f"--profile {profile}"}
    run(*PIP, "wheel", "--no-deps", "-w", FOLDER.name, ROOT, env=env, limit=900).succeeded()
    [file] = Path(FOLDER.name).glob("*.whl")
    return file


@functools.cache
def installed():
    """The variables with which any Python finds the package."""
    site = Path(FOLDER.name) / "site"
    run(*PIP, "install", "--target", site, wheel()).succeeded()
    return {"PYTHONPATH": str(site), "ALLHANDS_TEST_COMMAND": str(site / "bin/allhands"), "OMP_NUM_THREADS": "1"}


def torchrun(python, layout, *command, limit=120, **env):
    """`layout` is a number of ranks, or the ranks on each fake host, such as "2,1"."""
    launcher = [python, "-m", "torch.distributed.run"]
    if isinstance(layout, int):
        alone = ["--nproc-per-node", layout, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
        return run(*launcher, *alone, *command, env={"GLOO_SOCKET_IFNAME": "lo", **installed(), **env}, limit=limit)
    return run(BENCH / "hosts", layout, "--", BENCH / "torchrun-on-hosts", python, *command, env=installed() | env, limit=limit)
