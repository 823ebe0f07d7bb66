"""Functions of torch's that assume a backend in C++. Each is wrapped, and stays as it was for other backends."""

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import BuiltinCommHookType
from torch.distributed import distributed_c10d
from torch.nn.parallel import DistributedDataParallel

from .backend import HAS_PYTHON_BACKENDS, Backend
from .communicator import Communicator
from .group import Group

Lookup = Callable[[dist.ProcessGroup], Communicator | None]


@functools.cache
def patch_torch(communicator_of: Lookup) -> None:
    _replace_builtin_hooks(communicator_of)
    if HAS_PYTHON_BACKENDS:
        _replace_shrunk_groups()
        _keep_the_source_rank(communicator_of)


def _replace_builtin_hooks(communicator_of: Lookup) -> None:
    """DDP's built-in hooks take only a kind of future that Python cannot make, so they become their Python equivalents."""
    register_builtin = DistributedDataParallel._register_builtin_comm_hook

    @functools.wraps(register_builtin)
    def register(self: DistributedDataParallel, comm_hook_type: BuiltinCommHookType) -> None:
        if not communicator_of(self.process_group):
            register_builtin(self, comm_hook_type)  # type: ignore[no-untyped-call]
            return
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook, fp16_compress_hook

        is_compressed = comm_hook_type == BuiltinCommHookType.FP16_COMPRESS
        self.register_comm_hook(self.process_group, fp16_compress_hook if is_compressed else allreduce_hook)

    DistributedDataParallel._register_builtin_comm_hook = register  # type: ignore[method-assign]


def _replace_shrunk_groups() -> None:
    """Torch labels every shrunk CPU backend as Gloo. DDP then casts it to Gloo's class, and crashes."""
    create = distributed_c10d._create_shrunk_process_group

    @functools.wraps(create)
    def create_ours(new_backend: Any, *args: Any, **kwargs: Any) -> dist.ProcessGroup:
        theirs = create(new_backend, *args, **kwargs)
        if not isinstance(new_backend, Backend):
            return theirs
        group = Group(new_backend.communicator, theirs.get_group_store(), new_backend)
        group.bound_device_id = theirs.bound_device_id
        group.setGroupName(theirs.group_name)
        group.setGroupDesc(theirs.group_desc)
        return group

    distributed_c10d._create_shrunk_process_group = create_ours


def _keep_the_source_rank(communicator_of: Lookup) -> None:
    """The dispatcher wraps our `Work` in one that cannot say whose message it has got."""
    receive = dist.ProcessGroup.recv_anysource

    def receive_directly(self: dist.ProcessGroup, tensors: list[Tensor], tag: int) -> dist.Work:
        communicator = communicator_of(self) if all(tensor.is_cpu for tensor in tensors) else None
        if communicator and "cpu" in communicator.device_types:
            return communicator.recv_anysource(tensors, tag)
        return receive(self, tensors, tag)

    dist.ProcessGroup.recv_anysource = receive_directly  # type: ignore[method-assign]
