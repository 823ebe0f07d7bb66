"""Makes what torch asks for when it makes a group.

If the default group is ours, every other group is a team of its job, and making one needs no word between the ranks.
Beside another backend's default group, each of ours is a job of its own.
"""

import inspect
import os
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import DebugLevel, get_debug_level

from .._torch_plugin import NAME
from .backend import HAS_PYTHON_BACKENDS, Backend
from .communicator import Communicator, Options
from .group import Group
from .patches import patch_torch
from .store import join


def create(description: Any, options: object) -> Backend | Group:
    """`description` is torch's `_DistributedBackendOptions`."""
    caller = _variables_of_group_helper()
    backends = caller["backend_config"].get_device_backend_map() if "backend_config" in caller else {}
    is_alone = set(backends.values()) == {NAME}
    device_types = [device for device, backend in backends.items() if backend == NAME] or dist.Backend.backend_capability[NAME]
    if not is_alone and not HAS_PYTHON_BACKENDS:
        raise RuntimeError(
            f"torch {torch.__version__} would drop the other devices' backends from a group with Allhands. Use torch 2.14 or later, "
            "or make a side group with new_group(backend='allhands')"
        )
    # In a group with several backends, the options may be another's.
    if is_alone and not isinstance(options, Options | None):
        raise TypeError(f"pg_options must be allhands.torch.Options, not {type(options).__name__}")
    patch_torch(communicator_of)
    communicator = _communicator(description, device_types, isinstance(options, Options) and options.reproducible)
    purpose = caller.get("group_desc", "undefined")
    communicator.set_name(f"group {description.group_id}" + f" ({purpose})" * (purpose != "undefined"))
    is_checked = get_debug_level() == DebugLevel.DETAIL or os.environ.get("TORCH_DIST_NAN_CHECK") == "1"
    if not is_alone or is_checked and HAS_PYTHON_BACKENDS:
        return Backend(communicator)
    group = Group(communicator, description.store)
    # With a device, torch makes subgroups by splitting, which takes a backend.
    if HAS_PYTHON_BACKENDS and caller.get("device_id"):
        group.bound_device_id = caller["device_id"]
    return group


def communicator_of(group: dist.ProcessGroup) -> Communicator | None:
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)
        if isinstance(backend, Backend | Group):
            return backend.communicator
    return None


def _communicator(description: Any, device_types: list[str], is_reproducible: bool) -> Communicator:
    ranks = description.global_ranks_in_group
    default = communicator_of(dist.distributed_c10d._get_default_group()) if ranks else None
    if default:
        team = default.team.subteam(ranks)
    else:
        team = join(description.store, description.group_rank, description.group_size, description.timeout)
    return Communicator(team.duplicate(True) if is_reproducible else team, description.timeout, device_types)


def _variables_of_group_helper() -> dict[str, Any]:
    """Torch tells a backend neither whether the group has others, nor the group's description."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}
