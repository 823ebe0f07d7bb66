"""Serves the groups that a script asks Gloo for.

Before 2.14, torch makes a Gloo group without asking its table of backends. So this wraps the one function that every
version makes its groups with.
"""

import functools
import inspect
import sys
from typing import Any

import torch
from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from ._torch_plugin import NAME, REPLACE_GLOO


def replace_gloo() -> None:
    make_group = c10d._new_process_group_helper
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        asked = call.arguments["backend"]
        replacement = _replacement(asked, is_first_rank=call.arguments["group_rank"] == 0)
        if replacement is None:
            return make_group(*args, **kwargs)
        call.arguments |= {"backend": replacement, "backend_options": call.arguments.get("backend_options") if "," in replacement else None}
        group, store = make_group(*call.args, **call.kwargs)
        if isinstance(group, ProcessGroup) and store is not None:
            # Scripts choose their device by `get_backend()`.
            c10d._world.pg_map[group] = (asked, store)
        return group, store

    c10d._new_process_group_helper = wrapper


def _replacement(backend: str, is_first_rank: bool) -> str | None:
    devices = c10d.BackendConfig(backend).get_device_backend_map()
    if devices.get("cpu") != "gloo":
        return None
    from .torch.backend import HAS_PYTHON_BACKENDS

    # Plain "gloo" stands for CUDA too, which matters only where there is a GPU.
    others = {device: name for device, name in devices.items() if device != "cpu" and (":" in backend or torch.cuda.is_available())}
    if others and not HAS_PYTHON_BACKENDS:
        _say_once(f"{REPLACE_GLOO}: Gloo is kept, since a group with several devices needs torch 2.14", is_first_rank)
        return None
    _say_once(f"{REPLACE_GLOO}: Allhands takes the place of Gloo for CPU tensors", is_first_rank)
    return ",".join([f"cpu:{NAME}", *(f"{device}:{name}" for device, name in others.items())])


@functools.cache
def _say_once(text: str, is_first_rank: bool) -> None:
    if is_first_rank:
        print(f"allhands: {text}", file=sys.stderr, flush=True)
