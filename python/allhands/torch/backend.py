"""The class that torch's dispatcher calls. Python can derive from it from torch 2.14 on."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

from .._torch_plugin import NAME
from .calls import METHODS
from .communicator import Communicator

# Whether torch lets a `Backend` be written in Python, and so be one of a group's backends.
HAS_PYTHON_BACKENDS = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 14)


class Backend(c10d.Backend):
    def __init__(self, communicator: Communicator) -> None:
        super().__init__(communicator.team.rank, communicator.team.size)
        self.communicator = communicator
        self._options = c10d.Backend.Options(NAME, communicator.timeout)
        # C++ does not keep the Python half alive.
        _open.add(self)

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options

    def getBackendName(self) -> str:
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self.communicator.collectives_started

    def _set_sequence_number_for_group(self) -> None:
        """The count starts at zero on all ranks."""

    def perform_nocolor_split(self, device: object) -> None:
        """A rank that is left out of a subgroup has no part in making it."""

    def eager_connect_single_device(self, device: torch.device | None) -> None:
        """A team is set up for its GPU by its first call there."""

    def monitored_barrier(self, opts: c10d.BarrierOptions, wait_all_ranks: bool = False) -> None:
        self.communicator.monitored_barrier(opts.timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self.communicator.set_timeout(timeout)

    def split(self, store: c10d.Store, ranks: list[int], options: c10d.Backend.Options) -> "Backend | None":
        if self.rank() not in ranks:
            return None
        communicator = self.communicator.subgroup(ranks, options._timeout)
        communicator.set_name(f"group {options.group_name}")
        return Backend(communicator)

    def shrink(self, ranks_to_exclude: list[int], shrink_flags: int = 0, opts_override: object = None) -> "Backend":
        if shrink_flags:
            self.communicator.fail("the group is being shrunk")
        survivors = self.communicator.subgroup([rank for rank in range(self.size()) if rank not in ranks_to_exclude], None)
        survivors.set_name(f"{self.communicator.team.name()}, shrunk")
        # Ranks that have excluded too few then get an error here, while they still have the old group to try again with.
        survivors.monitored_barrier(survivors.timeout)
        return Backend(survivors)

    def abort(self) -> None:
        self.communicator.abort()
        _open.discard(self)

    def shutdown(self) -> None:
        self.communicator.shutdown()
        _open.discard(self)


_open: set[Backend] = set()


def _passed_on(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: method(self.communicator, *args)


for _method in METHODS:
    for _name in _method.names:
        setattr(Backend, _name, _passed_on(getattr(Communicator, _method.name)))

# Reading one of these that a subclass lacks overflows torch's stack.
for _name, _member in vars(c10d.Backend).items():
    if _name.startswith("supports_") and isinstance(_member, property):
        setattr(Backend, _name, _name in ("supports_splitting", "supports_shrinking"))
