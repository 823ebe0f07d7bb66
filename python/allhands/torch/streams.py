"""Calls on CUDA tensors, with the stream semantics of torch's NCCL backend.

A blocking call goes on the current stream. Any other goes on a stream of the group's, after the current stream's work so
far, and waiting for it makes the current stream wait. Nothing here asks the GPU how far it has got unless the caller
does, since that would break the capture of a graph on any thread.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.cuda import Stream
from torch.futures import Future

from .. import _native
from .._exit import closed_at_exit
from ..errors import AllhandsError
from .work import FINISHED, Call, Work, unpack_into_tensors

Post = Callable[[bool], _native.Request | None]
"""Enqueues a call on the current stream. It is told whether the call is a blocking one."""
Unpack = Callable[[], None] | None


class StreamKey(NamedTuple):
    """A stream for each peer and direction keeps a send from waiting behind a receive."""

    device: int
    peer: int | None = None
    """`None` for the collectives."""
    is_send: bool = False


# Torch's own streams come from a small pool, so two of them may be the same. Ours are reused but never destroyed, since
# the allocator records events on them for as long as a tensor lives.
_spare_streams: defaultdict[int, list[Stream]] = defaultdict(list)


class Streams:
    """A group's streams, and its team for calls on them."""

    def __init__(self, team: _native.Team) -> None:
        self.team = closed_at_exit(team)
        self._streams: dict[StreamKey, Stream] = {}
        self._devices: set[int] = set()

    def collective(self, post: Post, tensors: Sequence[Tensor], outputs: Sequence[Tensor], unpack: Unpack, is_async: bool) -> Work:
        device = tensors[0].get_device()
        self._devices.add(device)
        if is_async:
            call = self._start(StreamKey(device), post, [*tensors, *outputs], unpack)
            # A future orders streams only by the tensors in its value.
            return StreamWork([call], outputs or tensors)
        post(True)
        if unpack:
            unpack_into_tensors(unpack)
        return FINISHED

    def transfer(self, dense: Tensor, tensor: Tensor, peer: int, is_send: bool, seconds: float | None, unpack: Unpack = None) -> Work:
        """Sends or receives `dense`, which stands for `tensor`."""

        def post(_is_blocking: bool) -> _native.Request | None:
            if peer != self.team.rank:
                return self.team.paired(dense, peer, is_send, 0, seconds)
            return self.team.send(dense, peer, 0, seconds) if is_send else self.team.recv(dense, peer, 0, seconds)

        device = tensor.get_device()
        self._devices.add(device)
        work = StreamWork([self._start(StreamKey(device, peer, is_send), post, [dense, tensor], unpack)], [tensor])
        # Made later, the future would also wait for later messages, which may in turn be waiting for it.
        work.get_future()
        return work

    def synchronize(self, devices: Iterable[int], host_team: _native.Team) -> None:
        """Before a barrier on `host_team`: waits for the collectives, and for the current stream of these and the group's devices."""
        if not (devices := self._devices.union(devices)):
            return
        try:
            # Unlike the wait for a stream, this one can be interrupted.
            for request in self.team.enqueued(False):
                host_team.wait_or_abort(request)
            for device in devices:
                torch.cuda.current_stream(device).synchronize()
            self.team.check()
        except AllhandsError as error:
            # A rank whose own calls have ended would wait in the barrier.
            host_team.abort(str(error))
            raise

    def close(self) -> None:
        self.team.close()
        while self._streams:
            key, stream = self._streams.popitem()
            _spare_streams[key.device].append(stream)

    def _start(self, key: StreamKey, post: Post, tensors: list[Tensor], unpack: Unpack) -> "StreamCall":
        origin = torch.cuda.current_stream(key.device)
        stream = self._streams.get(key) or self._streams.setdefault(key, _take_stream(key.device))
        stream.wait_stream(origin)
        try:
            with torch.cuda.stream(stream):
                request = post(False)
                assert request
                if unpack:
                    unpack_into_tensors(unpack)
                is_unpacking = bool(unpack) and not torch.cuda.is_current_stream_capturing()
        except BaseException:
            # The call may have been enqueued, and a capture cannot end with a stream that has not joined it again.
            origin.wait_stream(stream)
            raise
        return StreamCall(request, self.team, origin, stream, tensors, is_unpacking)


def _take_stream(device: int) -> Stream:
    try:
        return _spare_streams[device].pop()
    except IndexError:
        return torch.cuda.ExternalStream(_native.create_stream(device), device)  # type: ignore[no-untyped-call]


class StreamCall(Call):
    """A request on one of the group's streams.

    The allocator would reuse a freed tensor in the order of the stream that the call has come from. So the tensors are
    kept until that stream has waited for the call. If it never does, the allocator is told to wait instead.
    """

    __slots__ = ("stream", "_team", "_origin", "_tensors", "_end", "_is_unpacking")

    def __init__(
        self, request: _native.Request, team: _native.Team, origin: Stream, stream: Stream, tensors: list[Tensor], is_unpacking: bool
    ) -> None:
        super().__init__(request)
        self.stream = stream
        self._team = team
        self._origin = origin
        self._tensors = tensors
        self._end = stream.record_event()
        self._is_unpacking = is_unpacking

    def __del__(self) -> None:
        for tensor in self._tensors:
            if tensor.is_cuda:
                tensor.data.record_stream(self.stream)

    def wait(self, seconds: float | None = None) -> bool:
        """The host waits only if there is a time limit."""
        if seconds is None:
            self._team.check()
        elif not self.request.wait(seconds):
            return False
        current = torch.cuda.current_stream(self.stream.device)
        current.wait_event(self._end)
        if current == self._origin:
            self._tensors = []
        return True

    def is_done(self) -> bool:
        return self.request.is_done() and (not self._is_unpacking or self._end.query())


class StreamWork(Work):
    _future: "Future[list[Tensor]] | None" = None

    def get_future(self) -> "Future[list[Tensor]]":
        """It is complete at once, and whoever waits for it makes the current stream wait for the call."""
        if self._future is None:
            last = next(call for call in reversed(self.calls) if isinstance(call, StreamCall))
            future: Future[list[Tensor]] = Future(devices=[*{output.device for output in self.outputs if output.is_cuda}])
            with torch.cuda.stream(last.stream):
                future.set_result(self.result())
            self._future = future
        return self._future


def joined(works: Sequence[Work]) -> Work:
    """One `Work` for several."""
    kind = StreamWork if any(isinstance(work, StreamWork) for work in works) else Work
    return kind([call for work in works for call in work.calls], [output for work in works for output in work.outputs])
