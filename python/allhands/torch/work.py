"""Calls that are running, as torch sees them."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._native import Request, Team
from ..errors import TimedOutError
from .futures import completer

NO_TIMEOUT = timedelta(0)


class Call:
    """One request, and the copying that must follow it."""

    __slots__ = ("request", "_unpack", "_lock")

    def __init__(self, request: Request, unpack: Callable[[], None] | None = None) -> None:
        self.request = request
        self._unpack = unpack
        self._lock = threading.Lock() if unpack else None
        # The outputs must be written when the call ends, even if nobody waits.
        if unpack and not completer.call_after(request, self.is_done):
            self.is_done()

    def wait(self, seconds: float | None = None) -> bool:
        if not self.request.wait(seconds):
            return False
        if self._lock:
            with self._lock:
                if self._unpack:
                    unpack_into_tensors(self._unpack)
                self._unpack = None
        return True

    def is_done(self) -> bool:
        """A failure counts as the end, and is left for `wait` to raise."""
        try:
            return self.request.is_done() and self.wait()
        except RuntimeError:
            return True


def unpack_into_tensors(unpack: Callable[[], None]) -> None:
    # Only this mode may write to parameters and to inference tensors alike.
    with torch.inference_mode():
        unpack()


class Work(dist.Work):
    def __init__(self, calls: Sequence[Call], outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.calls = calls
        self.outputs = outputs

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        for call in self.calls:
            if not call.wait(timeout.total_seconds() if timeout else None):
                raise TimedOutError(f"the wait timed out after {timeout.total_seconds():g} s; the call goes on")
        return True

    def is_completed(self) -> bool:
        return all(call.is_done() for call in self.calls)

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def exception(self) -> RuntimeError | None:
        try:
            for call in self.calls:
                call.wait(0)
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return list(self.outputs)

    def get_future(self) -> "Future[list[Tensor]]":
        # C++ takes the argument of `set_exception` for a result, and DDP crashes on it. What a callback raises is a true error.
        ended: Future[Any] = Future()
        future = ended.then(lambda _: self.result())
        self._set_when_done(ended)
        return future

    def _set_when_done(self, ended: "Future[Any]") -> None:
        if not any(completer.call_after(call.request, lambda: self._set_when_done(ended)) for call in self.calls):
            ended.set_result(None)


class Message(Work):
    """A send or a receive. As in Gloo, the group's timeout counts from the wait, since a receive may be posted long before."""

    def __init__(self, call: Call, tensor: Tensor, team: Team, peer: int | None, is_send: bool, timeout: timedelta) -> None:
        super().__init__([call], [tensor])
        self.team = team
        self._peer = peer
        self._is_send = is_send
        self._timeout = timeout

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        seconds = (timeout or self._timeout).total_seconds()
        # After Ctrl-C in `dist.recv`, a receive that stayed posted would take the next one's message.
        if self.team.wait_or_abort(self.calls[0].request, seconds or None):
            return self.calls[0].wait()
        late = "any rank" if self._peer is None else f"rank {self.team.members()[self._peer]}"
        reason = f"timeout after {seconds:g} s in a {'send to' if self._is_send else 'receive from'} {late}"
        self.team.abort(reason)
        raise TimedOutError(reason, self._peer)

    def source_rank(self) -> int:
        return self.calls[0].request.source

    _source_rank = source_rank


FINISHED = Work([], [])
"""What a call gives that was not asked to be asynchronous, and so has ended or is on the current stream."""
