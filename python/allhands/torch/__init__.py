"""The `allhands` backend of `torch.distributed`.

| Module | Job |
|---|---|
| `creation` | Makes what torch asks for when it makes a group |
| `store` | Joins a job through torch's store |
| `group`, `backend` | The two classes that torch can call |
| `calls`, `communicator` | One group's calls on tensors, which both of those pass on to |
| `work`, `futures` | Calls that are running |
| `streams` | Calls on CUDA tensors |
| `patches` | What torch takes for granted about a backend |
"""

import torch.distributed as dist

from .._torch_plugin import register
from .communicator import Options
from .creation import communicator_of

__all__ = ["Options", "lost_ranks"]

register()


def lost_ranks(group: dist.ProcessGroup | None = None) -> list[int]:
    """The ranks of a group that have died, left or become unreachable, as `shrink_group` takes them."""
    communicator = communicator_of(group or dist.distributed_c10d._get_default_group())
    if communicator is None:
        raise ValueError("Allhands is not a backend of the group")
    return communicator.lost_ranks()
