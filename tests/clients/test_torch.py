"""The PyTorch backend."""

import json
import re
from pathlib import Path

import pytest
from harness import ALLHANDS, run
from package import EXAMPLES, NEW_TORCH, OLD_TORCH, PROGRAMS, installed, torchrun

# Gloo fails the last of these too.
BEYOND_OLD_TORCH = "device_string|monitored_barrier|pipeline"
UNCHANGED_SCRIPT = """
import torch, torch.distributed as dist
dist.init_process_group({backend!r})
for group in None, dist.new_group(group_desc="gradients"):
    dist.all_reduce(x := torch.ones(4), group=group, async_op=True).get_future().wait()
    assert x.tolist() == [2] * 4 and dist.get_backend(group) == {backend!r}
dist.monitored_barrier()
"""


def assert_cases_pass(python, layout, file, only="", backend="allhands", **env):
    outcome = torchrun(python, layout, PROGRAMS / file, "--backend", backend, "--only", only, limit=600, **env)
    names = re.findall(r"^@case\ndef (\w+)", (PROGRAMS / file).read_text(), re.MULTILINE)
    verdicts = re.findall(r"^\w+ (?:ok|FAILED.*)$", outcome.output, re.MULTILINE)
    assert verdicts == [f"{name} ok" for name in names if re.search(only, name)]
    assert verdicts
    return outcome.succeeded()


def test_conformance():
    assert_cases_pass(NEW_TORCH, 3, "torchcases.py", TORCHINDUCTOR_CACHE_DIR=str(Path("inductor").absolute()))


def test_conformance_across_hosts():
    only = "all_|rooted|send|recv|dead|^ddp$|fsdp2$|restart|side_group|timeout"
    assert "TL_TCP" in assert_cases_pass(NEW_TORCH, "2,1", "torchcases.py", only, UCC_COLL_TRACE="info").output


def test_conformance_on_the_oldest_torch():
    assert_cases_pass(OLD_TORCH, 2, "torchcases.py", f"^(?!{BEYOND_OLD_TORCH}|.*inductor)")


def test_an_old_torch_refuses_to_drop_a_backend():
    outcome = torchrun(OLD_TORCH, 2, PROGRAMS / "torchcases.py", "--backend", "allhands", "--only", "device_string")
    assert re.search("device_string FAILED .* would drop the other devices' backends", outcome.output)


def test_conformance_beside_another_devices_backend():
    """There every call comes through torch's dispatcher."""
    assert_cases_pass(NEW_TORCH, 2, "torchcases.py", "^(?!is_completed|device_string|.*inductor)", "cpu:allhands,cuda:gloo")


@pytest.mark.parametrize(("python", "only"), [(NEW_TORCH, ""), (OLD_TORCH, "^(?!new_)")], ids=["new", "old"])
def test_what_gloo_lacks(python, only):
    assert_cases_pass(python, 3, "groups.py", only)


@pytest.mark.parametrize(
    ("python", "backend"), [(NEW_TORCH, "gloo"), (NEW_TORCH, "cpu:gloo,cuda:gloo"), (OLD_TORCH, "gloo")], ids=["new", "mixed", "old"]
)
def test_an_unchanged_script_is_switched(python, backend):
    """The script does not destroy its groups either."""
    Path("script.py").write_text(UNCHANGED_SCRIPT.format(backend=backend))
    outcome = torchrun(python, 2, "script.py", ALLHANDS_REPLACE_GLOO="y", ALLHANDS_SUMMARY="y", ALLHANDS_TRACE_DIR="traces")
    assert outcome.served(2, allreduce=2).output.count("Allhands takes the place of Gloo") == 1
    assert "warning" not in outcome.output
    summary = json.loads(run(ALLHANDS, "trace", "traces", "--json").succeeded().output)
    assert {team["name"] for team in summary["teams"]} == {"group 0 (default_pg)", "group 1 (gradients)"}


def test_the_example_has_gloos_loss_curve_even_after_a_death():
    def train(*flags):
        env = {**installed(), "GLOO_SOCKET_IFNAME": "lo"}
        output = run(NEW_TORCH, EXAMPLES / "train.py", "--steps", 30, *flags, env=env, limit=180).succeeded().output
        return output, {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (.*)", output)}

    (_, expected), (output, losses) = train("--backend", "gloo"), train("--kill-at", 15)
    assert list(expected) == list(range(30)) and expected[29] < 0.7 * expected[0]
    assert losses == pytest.approx(expected, abs=0.002)
    assert "lost ranks [2]; 2 go on" in output
