"""The methods of a `Communicator` that torch calls."""

from typing import NamedTuple

from torch._C import _distributed_c10d as c10d


class Method(NamedTuple):
    name: str
    arguments: int
    last_argument: type
    """With the number of arguments, it tells the long form of a call from the short ones."""
    older_name: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.name, self.older_name] if self.older_name else [self.name]


METHODS = [
    Method("allreduce", 2, c10d.AllreduceOptions),
    Method("broadcast", 2, c10d.BroadcastOptions),
    Method("reduce", 2, c10d.ReduceOptions),
    Method("all_gather_single", 3, c10d.AllgatherOptions, "_allgather_base"),
    Method("gather_single", 3, c10d.GatherOptions, "gather_into_tensor"),
    Method("reduce_scatter_single", 3, c10d.ReduceScatterOptions, "_reduce_scatter_base"),
    Method("all_to_all_single", 5, c10d.AllToAllOptions, "alltoall_base"),
    Method("barrier", 1, c10d.BarrierOptions),
    Method("allgather", 3, c10d.AllgatherOptions),
    Method("gather", 3, c10d.GatherOptions),
    Method("scatter", 3, c10d.ScatterOptions),
    Method("reduce_scatter", 3, c10d.ReduceScatterOptions),
    Method("alltoall", 3, c10d.AllToAllOptions),
    Method("allreduce_coalesced", 2, c10d.AllreduceCoalescedOptions),
    Method("allgather_coalesced", 3, c10d.AllgatherOptions),
    Method("all_gather_single_coalesced", 3, c10d.AllgatherOptions, "allgather_into_tensor_coalesced"),
    Method("reduce_scatter_single_coalesced", 3, c10d.ReduceScatterOptions, "reduce_scatter_tensor_coalesced"),
    Method("send", 3, int),
    Method("recv", 3, int),
    Method("recv_anysource", 2, int),
]
