"""One group's calls on tensors, with the names and the arguments of torch's `Backend`."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .. import _native
from .._exit import closed_at_exit
from ..errors import LayoutError, MismatchError
from .streams import Streams, joined
from .work import FINISHED, Call, Message, Work, unpack_into_tensors

Counts = Sequence[int] | None
Tensors = Sequence[Tensor]
CallOptions = Any
"""Each collective has a class of its own for these, and they share no base."""

SUM = ReduceOp.SUM
OPS = {
    ReduceOp.AVG: "avg",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "band",
    ReduceOp.BOR: "bor",
    ReduceOp.BXOR: "bxor",
}


@dataclass(frozen=True)
class Options:
    """A group's `pg_options`. All members must pass the same."""

    reproducible: bool = False
    """Whether sums depend only on the inputs and the group's size."""


class Communicator:
    def __init__(self, team: _native.Team, timeout: timedelta, device_types: Sequence[str]) -> None:
        self.team = closed_at_exit(team)
        self.device_types = device_types
        has_cuda = "cuda" in device_types and torch.version.cuda is not None
        # CUDA tensors have a team of their own, since calls on streams make a team's calls on the host slower.
        self._streams = Streams(team.duplicate(False)) if has_cuda else None
        self._teams = [team, self._streams.team] if self._streams else [team]
        self.collectives_started = 0
        self._running: deque[Call] = deque()
        self._running_lock = threading.Lock()
        self._messages: WeakSet[Message] = WeakSet()
        self.set_timeout(timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout
        self._seconds = timeout.total_seconds() or None

    def set_name(self, name: str) -> None:
        self.team.set_name(name)
        if self._streams:
            self._streams.team.set_name(f"{name} on CUDA")

    def lost_ranks(self) -> list[int]:
        return sorted({rank for team in self._teams for rank in team.lost_ranks()})

    def subgroup(self, ranks: Sequence[int], timeout: timedelta | None) -> "Communicator":
        return Communicator(self.team.subteam(ranks), timeout or self.timeout, self.device_types)

    def fail(self, reason: str) -> None:
        for team in self._teams:
            team.abort(reason)

    def abort(self) -> None:
        self.fail("the group was aborted")
        self._close()

    def shutdown(self) -> None:
        """Peers need this rank's part in the collectives that it has started. A message may never be matched, so it is not waited for."""
        # A group that has failed is destroyed like any other.
        with contextlib.suppress(RuntimeError):
            self._finish_running()
        if running := [message for message in self._messages if not message.is_completed()]:
            # The job stays open for as long as one of these exists.
            team = closed_at_exit(self.team.new_handle())
            for message in running:
                message.team = team
        self._messages.clear()
        self._close()

    def _close(self) -> None:
        if self._streams:
            self._streams.close()
        self.team.close()

    # Collectives on one tensor

    def allreduce(self, tensors: Tensors, opts: CallOptions) -> Work:
        tensor = _only(tensors)
        if tensor.is_sparse:
            return self._allreduce_sparse(tensor, opts)
        return self._run("allreduce", None, tensor, opts, _op(opts))

    def broadcast(self, tensors: Tensors, opts: CallOptions) -> Work:
        return self._run("bcast", None, _only(tensors), opts, root=opts.rootRank)

    def reduce(self, tensors: Tensors, opts: CallOptions) -> Work:
        return self._run("reduce", None, _only(tensors), opts, _op(opts), opts.rootRank)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: CallOptions) -> Work:
        return self._run("allgather", input, output, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: CallOptions) -> Work:
        return self._run("gather", input, output, opts, root=opts.rootRank)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: CallOptions) -> Work:
        return self._run("reduce_scatter", input, output, opts, _op(opts))

    def all_to_all_single(self, output: Tensor, input: Tensor, output_rows: Counts, input_rows: Counts, opts: CallOptions) -> Work:
        dst_counts, src_counts = self._counts("output", output, output_rows), self._counts("input", input, input_rows)
        if output_rows or input_rows:
            return self._run("alltoall", input, output, opts, src_counts=src_counts, dst_counts=dst_counts)
        return self._run("alltoall", input, output, opts)

    def barrier(self, opts: CallOptions) -> Work:
        """As in Gloo, it also waits for the group's earlier collectives, and as in NCCL for the current stream."""
        if self._streams:
            self._streams.synchronize(opts.device_ids, self.team)
        if opts.asyncOp:
            self._run("barrier", None, None, opts)
            return Work(self._running_calls(), [])
        self._finish_running()
        return self._run("barrier", None, None, opts)

    def monitored_barrier(self, timeout: timedelta) -> None:
        """Every timeout names the ranks that are late."""
        self.team.collective("barrier", None, None, "sum", 0, None, None, timeout.total_seconds() or self._seconds, True)
        for call in self._running_calls():
            call.is_done()

    # Collectives with a tensor for each rank

    def allgather(self, output_lists: Sequence[Tensors], inputs: Tensors, opts: CallOptions) -> Work:
        outputs = self._one_for_each_rank(_only(output_lists))
        return self._run_into("allgather", _only(inputs), outputs, opts, dst_counts=_uneven_counts(outputs))

    def gather(self, output_lists: Sequence[Tensors], inputs: Tensors, opts: CallOptions) -> Work:
        if opts.rootRank != self.team.rank:
            return self._run("gather", _only(inputs), None, opts, root=opts.rootRank)
        outputs = self._one_for_each_rank(_only(output_lists), are_equal=True)
        return self._run_into("gather", _only(inputs), outputs, opts, root=opts.rootRank)

    def scatter(self, outputs: Tensors, input_lists: Sequence[Tensors], opts: CallOptions) -> Work:
        is_root = opts.rootRank == self.team.rank
        src = _pack(self._one_for_each_rank(_only(input_lists), are_equal=True)) if is_root else None
        return self._run("scatter", src, _only(outputs), opts, root=opts.rootRank)

    def reduce_scatter(self, outputs: Tensors, input_lists: Sequence[Tensors], opts: CallOptions) -> Work:
        inputs = self._one_for_each_rank(_only(input_lists))
        return self._run("reduce_scatter", _pack(inputs), _only(outputs), opts, _op(opts), src_counts=_uneven_counts(inputs))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: CallOptions) -> Work:
        dst_counts, src_counts = ([tensor.numel() for tensor in self._one_for_each_rank(side)] for side in (outputs, inputs))
        return self._run_into("alltoall", _pack(inputs), outputs, opts, src_counts=src_counts, dst_counts=dst_counts)

    # Several collectives with one Work

    def allreduce_coalesced(self, tensors: Tensors, opts: CallOptions) -> Work:
        return joined([self.allreduce([tensor], opts) for tensor in tensors])

    def allgather_coalesced(self, output_lists: Sequence[Tensors], inputs: Tensors, opts: CallOptions) -> Work:
        pairs = list(zip(zip(*output_lists, strict=True), inputs, strict=True))
        return joined([self.allgather([outputs], [input], opts) for outputs, input in pairs])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: CallOptions) -> Work:
        return joined([self.all_gather_single(*pair, opts) for pair in list(zip(outputs, inputs, strict=True))])

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: CallOptions) -> Work:
        return joined([self.reduce_scatter_single(*pair, opts) for pair in list(zip(outputs, inputs, strict=True))])

    # Point-to-point

    def send(self, tensors: Tensors, to: int, tag: int) -> Work:
        tensor = _only(tensors)
        if tensor.is_cuda:
            return self._cuda().transfer(_dense(tensor), tensor, to, True, self._seconds)
        try:
            request = self.team.send(tensor, to, tag, None)
        except LayoutError:
            request = self.team.send(_dense(tensor), to, tag, None)
        assert request
        return self._message(Call(request), tensor, to, is_send=True)

    def recv(self, tensors: Tensors, source: int | None, tag: int) -> Work:
        tensor = _only(tensors)
        if tensor.is_cuda:
            if source is None:
                raise ValueError("a receive into a CUDA tensor must name its source")
            dense = _dense(tensor)
            unpack = None if dense is tensor else partial(_unpack, dense, [tensor])
            return self._cuda().transfer(dense, tensor, source, False, self._seconds, unpack)
        try:
            call = Call(self.team.recv(tensor, source, tag, None))
        except LayoutError:
            dense = _dense(tensor)
            call = Call(self.team.recv(dense, source, tag, None), lambda: _unpack(dense, [tensor]))
        return self._message(call, tensor, source, is_send=False)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    def _run(
        self,
        name: str,
        src: Tensor | None,
        dst: Tensor | None,
        opts: CallOptions,
        op: str = "sum",
        root: int = 0,
        src_counts: Counts = None,
        dst_counts: Counts = None,
        unpack: Callable[[], None] | None = None,
        outputs: Tensors | None = None,
    ) -> Work:
        """`unpack` makes the `outputs` from `dst`, if they are not just that."""
        seconds = opts.timeout.total_seconds()
        seconds = seconds if seconds > 0 else self._seconds
        first = dst if src is None else src
        if first is not None and first.is_cuda:
            streams = self._cuda()
            src, dst, unpack, outputs = _with_dense_tensors(src, dst, unpack, outputs)
            post = partial(streams.team.collective, name, src, dst, op, root, src_counts, dst_counts, seconds)
            tensors = [tensor for tensor in (src, dst) if tensor is not None]
            work = streams.collective(post, tensors, outputs or ([] if dst is None else [dst]), unpack, opts.asyncOp)
            self.collectives_started += 1
            return work
        try:
            request = self.team.collective(name, src, dst, op, root, src_counts, dst_counts, seconds, not opts.asyncOp)
        except LayoutError:
            src, dst, unpack, outputs = _with_dense_tensors(src, dst, unpack, outputs)
            request = self.team.collective(name, src, dst, op, root, src_counts, dst_counts, seconds, not opts.asyncOp)
        self.collectives_started += 1
        if request is None:
            if unpack:
                unpack_into_tensors(unpack)
            return FINISHED
        return Work([self._track(Call(request, unpack))], outputs or ([] if dst is None else [dst]))

    def _run_into(self, name: str, src: Tensor, outputs: Tensors, opts: CallOptions, **arguments: Any) -> Work:
        dst = _room_for(outputs)
        return self._run(name, src, dst, opts, unpack=partial(_unpack, dst, outputs), outputs=outputs, **arguments)

    def _cuda(self) -> Streams:
        if not self._streams:
            raise ValueError("the group has no backend for CUDA tensors")
        return self._streams

    def _allreduce_sparse(self, tensor: Tensor, opts: CallOptions) -> Work:
        """Gathers all entries, and adds them in rank order. Each rank must know their number, so even an asynchronous call waits."""
        if tensor.is_cuda:
            raise ValueError("a sparse allreduce takes only CPU tensors")
        if _op(opts) != "sum":
            raise ValueError(f"a sparse allreduce can only sum, but op is {_op(opts)}")
        own = tensor.detach().coalesce()
        shape = [tensor.sparse_dim(), *tensor.shape]
        descriptions = torch.empty(self.team.size, 1 + len(shape), dtype=torch.int64, device="cpu")
        description = torch.tensor([own._nnz(), *shape], device="cpu")
        self.team.collective("allgather", description, descriptions, "sum", 0, None, None, self._seconds, True)
        for rank, theirs in enumerate(descriptions[:, 1:].tolist()):
            if theirs != shape:
                text = f"a sparse allreduce has {theirs[0]} sparse dimensions in the shape {theirs[1:]} on the group's rank {rank}"
                raise MismatchError(f"{text}, but {shape[0]} in {shape[1:]} here", rank)
        entries = descriptions[:, 0].tolist()

        def gather(rows: Tensor) -> Tensor:
            all_rows = rows.new_empty(sum(entries), *rows.shape[1:])
            counts = [count * rows.shape[1:].numel() for count in entries]
            self.team.collective("allgather", rows.contiguous(), all_rows, "sum", 0, None, counts, self._seconds, True)
            return all_rows

        indices, values = gather(own.indices().t()), gather(own.values())
        with torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(indices.t(), values, tensor.shape, check_invariants=False).coalesce())
        return Work([], [tensor])

    def _message(self, call: Call, tensor: Tensor, peer: int | None, is_send: bool) -> Message:
        message = Message(call, tensor, self.team, peer, is_send, self.timeout)
        if not call.request.is_done():
            self._messages.add(message)
        return message

    def _track(self, call: Call) -> Call:
        with self._running_lock:
            self._forget_ended()
            self._running.append(call)
        return call

    def _running_calls(self) -> list[Call]:
        with self._running_lock:
            self._forget_ended()
            return list(self._running)

    def _forget_ended(self) -> None:
        while self._running and self._running[0].is_done():
            self._running.popleft()

    def _finish_running(self) -> None:
        if not self._running:
            return
        for call in self._running_calls():
            self.team.wait_or_abort(call.request)
            call.wait()
        with self._running_lock:
            self._forget_ended()

    def _one_for_each_rank(self, tensors: Tensors, are_equal: bool = False) -> Tensors:
        if len(tensors) != self.team.size:
            raise ValueError(f"the list has {len(tensors)} tensors, but the group has {self.team.size} ranks")
        if are_equal and _uneven_counts(tensors):
            raise ValueError(f"the tensors of the list must have one size, but have {_uneven_counts(tensors)} elements")
        return tensors

    def _counts(self, name: str, tensor: Tensor, rows: Counts) -> list[int]:
        """The elements for each rank, from the split sizes along the first dimension."""
        shape, ranks = tensor.shape, self.team.size
        if rows:
            return [count * shape[1:].numel() for count in rows]
        if not shape or shape[0] % ranks:
            raise ValueError(f"the {name} has the shape {list(shape)}, whose first dimension {ranks} ranks cannot share equally")
        return [shape.numel() // ranks] * ranks


Item = TypeVar("Item")


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise ValueError(f"a call takes one tensor or list from each rank, not {len(items)}")
    return items[0]


def _op(opts: CallOptions) -> str:
    op = opts.reduceOp
    # The look-up takes a microsecond.
    if op == SUM:
        return "sum"
    if op.op not in OPS:
        raise ValueError(f"Allhands lacks the op {op.op.name}")
    return OPS[op.op]


def _dtype(tensors: Tensors) -> torch.dtype:
    if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        raise TypeError(f"the tensors of a list must have one dtype, but have {[tensor.dtype for tensor in tensors]}")
    return tensors[0].dtype


def _uneven_counts(tensors: Tensors) -> list[int] | None:
    counts = [tensor.numel() for tensor in tensors]
    return counts if len(set(counts)) > 1 else None


def _dense(tensor: Tensor) -> Tensor:
    """The tensor itself if the engine can use it, and otherwise a copy that it can."""
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor.detach())


def _with_dense_tensors(
    src: Tensor | None, dst: Tensor | None, unpack: Callable[[], None] | None, outputs: Tensors | None
) -> tuple[Tensor | None, Tensor | None, Callable[[], None] | None, Tensors | None]:
    src = None if src is None else _dense(src)
    if dst is not None and (dense := _dense(dst)) is not dst:
        return src, dense, partial(_unpack, dense, [dst]), [dst]
    return src, dst, unpack, outputs


def _room_for(tensors: Tensors) -> Tensor:
    return torch.empty(sum(tensor.numel() for tensor in tensors), dtype=_dtype(tensors), device=tensors[0].device)


def _parts(packed: Tensor, tensors: Tensors) -> list[tuple[Tensor, Tensor]]:
    """Each tensor's part of `packed`, and the tensor. Through `data`, autograd does not see a write, as with every other backend."""
    parts = torch.split(packed.view(-1), [tensor.numel() for tensor in tensors])
    return [(part.view(tensor.shape), tensor.data) for part, tensor in zip(parts, tensors, strict=True)]


def _pack(tensors: Tensors) -> Tensor:
    """`torch.cat` would be subject to autocast."""
    packed = _room_for(tensors)
    for part, tensor in _parts(packed, tensors):
        part.copy_(tensor)
    return packed


def _unpack(packed: Tensor, tensors: Tensors) -> None:
    for part, tensor in _parts(packed, tensors):
        tensor.copy_(part)
