"""A `ProcessGroup` that has only our backend, and passes its calls straight on.

That spares a call torch's dispatcher, which costs more than a small allreduce. From 2.14 on there is a `Backend` inside,
and a call still takes the dispatcher if anything there may want to see it. Before 2.14 there is none, so a call that
passes these methods by raises an error.
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from .._native import has_tensor_subclass
from .._torch_plugin import NAME
from .backend import HAS_PYTHON_BACKENDS, Backend
from .calls import METHODS, Method
from .communicator import Communicator

CUSTOM = c10d.ProcessGroup.BackendType.CUSTOM

_is_profiling = torch._C._autograd._profiler_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_registers_works = c10d._allow_inflight_collective_as_graph_input


class Group(c10d.ProcessGroup):
    # Before 2.14 the group stands for its own backend, and torch asks that if there is a `device_id`.
    supports_splitting = False

    def __init__(self, communicator: Communicator, store: c10d.Store, backend: Backend | None = None) -> None:
        super().__init__(communicator.team.rank, communicator.team.size)  # type: ignore[call-arg,arg-type]
        self.communicator = communicator
        self._store = store
        self._name = ""
        self._description = "undefined"
        self._has_call_hooks = False
        self._backend = backend or (Backend(communicator) if HAS_PYTHON_BACKENDS else None)
        self._set_default_backend(CUSTOM)
        if self._backend:
            for device in self._device_types:
                self._register_backend(device, CUSTOM, self._backend)

    def getBackendName(self) -> str:
        return NAME

    def _get_backend_name(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> c10d.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(name) for name in self.communicator.device_types]

    def _get_backend(self, device: torch.device) -> Any:
        return self if device.type in self.communicator.device_types and not self._backend else super()._get_backend(device)

    def _get_sequence_number_for_group(self) -> int:
        return self.communicator.collectives_started

    def register_pre_hook(self, hook_id: int, hook: Callable[[Any], None]) -> None:
        super().register_pre_hook(hook_id, hook)
        self._has_call_hooks = True

    def register_post_hook(self, hook_id: int, hook: Callable[[Any], None]) -> None:
        super().register_post_hook(hook_id, hook)
        self._has_call_hooks = True

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        self.communicator.monitored_barrier(timeout or self.communicator.timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self.communicator.set_timeout(timeout)

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "Group | None":
        """The inherited one crashes in a subclass."""
        if self.rank() not in ranks:
            return None
        name = group_name or f"{self._name}:split:{ranks}"
        group = Group(self.communicator.subgroup(ranks, timeout), c10d.PrefixStore(f"{name}/", self._store))
        group.communicator.set_name(f"group {name}")
        group.setGroupName(name)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    def abort(self) -> None:
        (self._backend or self.communicator).abort()

    def shutdown(self) -> None:
        (self._backend or self.communicator).shutdown()


def _direct(name: str, method: Method) -> Callable[..., Any]:
    inherited = getattr(c10d.ProcessGroup, name)
    run = getattr(Communicator, method.name)
    arguments, last_argument = method.arguments, method.last_argument

    def call(self: Group, *args: Any, **kwargs: Any) -> Any:
        if "opts" in kwargs:
            args = (*args, kwargs.pop("opts"))
        elif len(args) == arguments - 1 and not kwargs and _lacks_only_options(method, args):
            args = (*args, last_argument())
        is_long_form = len(args) == arguments and type(args[-1]) is last_argument and not kwargs
        if is_long_form and not (HAS_PYTHON_BACKENDS and _is_observed(self, args)):
            return run(self.communicator, *args)
        return inherited(self, *args, **kwargs)

    # Unless its caller has the method's name, the inherited one comes back here, with the long form.
    if HAS_PYTHON_BACKENDS:
        call.__code__ = call.__code__.replace(co_name=name)
    return call


def _lacks_only_options(method: Method, args: tuple[Any, ...]) -> bool:
    """Where the long form takes lists, the short ones take a tensor."""
    return method.last_argument is not int and (method.name.endswith("_single") or all(isinstance(arg, list) for arg in args))


def _is_observed(group: Group, args: tuple[Any, ...]) -> bool:
    return bool(group._has_call_hooks or _is_profiling() or _dispatch_modes() or _registers_works() or has_tensor_subclass(args))


for _method in METHODS:
    for _name in _method.names:
        if hasattr(c10d.ProcessGroup, _name):
            setattr(Group, _name, _direct(_name, _method))
