"""Teams, and the calls on them.

An array is anything with the buffer protocol, DLPack or the CUDA array interface whose elements lie in C order. Only its
number of elements counts, not its shape. `counts` are in elements, and make the blocks of a call differ in size.

A call on CUDA arrays is enqueued on `stream`, or else on the stream that the arrays name, which for a tensor is torch's
current one. Even a blocking call then returns, and its error is raised by a later call or by `Team.synchronize`.
"""

import array
import threading
from collections.abc import Iterable, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar, cast

from . import _native
from ._exit import closed_at_exit
from ._native import Request

Op = Literal["sum", "prod", "min", "max", "avg", "land", "lor", "lxor", "band", "bor", "bxor"]
Counts = Sequence[int] | None
Stream = object
"""A stream of torch, CuPy or cuda.core, its handle, or `None`."""
Result = TypeVar("Result", None, Request)


class Receipt(NamedTuple):
    """What a receive has got."""

    source: int
    nbytes: int


class Calls(Generic[Result]):
    """The collectives. Those of a `Team` block, and those of its `start` give a `Request`.

    All members make the same calls in the same order. Where `dst` may be left out, the call then works in place on
    `src`. An array that a rank has no use for may be `None`.
    """

    timeout: float | None = None
    """The seconds after which a call fails its team, and names the ranks that are late."""

    def __init__(self, team: _native.Team, is_blocking: bool) -> None:
        self._team = team
        self._is_blocking = is_blocking

    def barrier(self) -> Result:
        """Ends once all members have called it."""
        return self._call("barrier", None, None)

    def bcast(self, array: object, root: int = 0, *, stream: Stream = None) -> Result:
        """Gives every member the root's `array`."""
        return self._call("bcast", None, array, root=root, stream=stream)

    def allreduce(self, src: object, dst: object = None, op: Op = "sum", *, stream: Stream = None) -> Result:
        """Gives every member the reduction of all `src`."""
        return self._reduce("allreduce", src, dst, op, stream=stream)

    def reduce(self, src: object, dst: object = None, op: Op = "sum", root: int = 0, *, stream: Stream = None) -> Result:
        """Gives the root the reduction of all `src`."""
        return self._reduce("reduce", src, dst, op, root, stream=stream)

    def scan(self, src: object, dst: object = None, op: Op = "sum", *, stream: Stream = None) -> Result:
        """Gives each member the reduction of the `src` of the ranks up to and including it."""
        return self._reduce("scan", src, dst, op, stream=stream)

    def exscan(self, src: object, dst: object = None, op: Op = "sum", *, stream: Stream = None) -> Result:
        """Gives each member the reduction of the `src` of the ranks before it. Rank 0 gets nothing."""
        return self._reduce("exscan", src, dst, op, stream=stream)

    def reduce_scatter(self, src: object, dst: object, op: Op = "sum", counts: Counts = None, *, stream: Stream = None) -> Result:
        """Gives each member its block of the reduction of all `src`."""
        return self._call("reduce_scatter", src, dst, op, src_counts=counts, stream=stream)

    def allgather(self, src: object, dst: object, counts: Counts = None, *, stream: Stream = None) -> Result:
        """Gives every member all `src`, in rank order."""
        return self._call("allgather", src, dst, dst_counts=counts, stream=stream)

    def gather(self, src: object, dst: object, root: int = 0, counts: Counts = None, *, stream: Stream = None) -> Result:
        """Gives the root all `src`, in rank order. All members pass `counts`, or none does."""
        return self._call("gather", src, dst, root=root, dst_counts=counts, stream=stream)

    def scatter(self, src: object, dst: object, root: int = 0, counts: Counts = None, *, stream: Stream = None) -> Result:
        """Gives each member its block of the root's `src`. All members pass `counts`, or none does."""
        return self._call("scatter", src, dst, root=root, src_counts=counts, stream=stream)

    def alltoall(self, src: object, dst: object, src_counts: Counts = None, dst_counts: Counts = None, *, stream: Stream = None) -> Result:
        """Gives each member its block of every `src`, in rank order."""
        return self._call("alltoall", src, dst, src_counts=src_counts, dst_counts=dst_counts, stream=stream)

    def paired_send(self, src: object, to: int, tag: int = 0, *, stream: Stream = None) -> Result:
        """Sends `src` to another member's `paired_recv` of the same size. Only those two make the call.

        Unlike a `send`, on a stream it runs as a kernel or on NCCL, and can be captured in a graph.
        """
        return cast("Result", self._team.paired(src, to, True, tag, self.timeout, self._is_blocking, stream))

    def paired_recv(self, dst: object, source: int, tag: int = 0, *, stream: Stream = None) -> Result:
        """Receives the next `paired_send` with this tag from `source`. A message of another size fails the team."""
        return cast("Result", self._team.paired(dst, source, False, tag, self.timeout, self._is_blocking, stream))

    def _reduce(self, name: str, src: object, dst: object, op: Op, root: int = 0, stream: Stream = None) -> Result:
        if dst is None:
            src, dst = None, src
        return self._call(name, src, dst, op, root, None, None, stream)

    def _call(
        self,
        name: str,
        src: object,
        dst: object,
        op: Op = "sum",
        root: int = 0,
        src_counts: Counts = None,
        dst_counts: Counts = None,
        stream: Stream = None,
    ) -> Result:
        request = self._team.collective(name, src, dst, op, root, src_counts, dst_counts, self.timeout, self._is_blocking, stream)
        return cast("Result", request)


class Started(Calls[Request]):
    """Calls that run in the background. Their arrays must be left alone until they have ended."""

    def send(self, src: object, to: int, tag: int = 0, *, stream: Stream = None) -> Request:
        """See `Team.send`."""
        return cast("Request", self._team.send(src, to, tag, self.timeout, False, stream))

    def recv(self, dst: object, source: int | None = None, tag: int = 0, *, stream: Stream = None) -> Request:
        """See `Team.recv`."""
        return self._team.recv(dst, source, tag, self.timeout, stream)


class Team(Calls[None]):
    """Ranks that make calls together. A failure ends the whole team, on every member, and leaves other teams working.

    Any thread may use it, but the order of its collectives must be the same on all ranks. So give each thread a `duplicate`.
    """

    def __init__(self, team: _native.Team, timeout: float | None = None) -> None:
        super().__init__(closed_at_exit(team), is_blocking=True)
        self.start = Started(team, is_blocking=False)
        self.set_timeout(timeout)

    def __repr__(self) -> str:
        return f"<allhands.Team: rank {self.rank} of {self.size}>"

    @property
    def rank(self) -> int:
        """This process's place in the team, from zero."""
        return self._team.rank

    @property
    def size(self) -> int:
        """The number of members."""
        return self._team.size

    @property
    def members(self) -> list[int]:
        """Each member's rank in the job."""
        return self._team.members()

    @property
    def name(self) -> str | None:
        """What this rank's errors, traces and `allhands status` call the team."""
        return self._team.name()

    @name.setter
    def name(self, name: str) -> None:
        self._team.set_name(name)

    def set_timeout(self, seconds: float | None) -> None:
        """Sets the `timeout` of later calls, and of the teams that are made from this one."""
        self.timeout = self.start.timeout = seconds

    def send(self, src: object, to: int, tag: int = 0, *, stream: Stream = None) -> None:
        """Sends `src` to one member. It may wait for the receive, so two ranks must not both send first."""
        self._team.send(src, to, tag, self.timeout, True, stream)

    def recv(self, dst: object, source: int | None = None, tag: int = 0, *, stream: Stream = None) -> Receipt:
        """Receives the next message with this tag from `source`, or from anyone. It may be shorter than `dst`.

        It waits even on a stream, since only the message tells its size and its sender.
        """
        request = self.start.recv(dst, source, tag, stream=stream)
        self._team.wait_or_abort(request)
        return Receipt(request.source, request.nbytes)

    def synchronize(self) -> None:
        """Waits for the collectives, paired calls and blocking sends on streams, and raises the team's error if it has failed."""
        for request in self._team.enqueued(True):
            request.wait()
        self._team.check()

    def duplicate(self, reproducible: bool = False) -> "Team":
        """A team of the same members. If `reproducible`, its sums depend only on the inputs and on its size."""
        return Team(self._team.duplicate(reproducible), self.timeout)

    def subteam(self, ranks: Iterable[int]) -> "Team":
        """The team of these ranks, in this order. Only they call it, and none waits for the others."""
        return Team(self._team.subteam(list(ranks)), self.timeout)

    def split(self, color: int, key: int = 0) -> "Team":
        """The team of those who pass the same `color`, ordered by `key` and then by rank. It is a collective."""
        choices = array.array("q", [0, 0]) * self.size
        self.allgather(array.array("q", [color, key]), choices)
        colors, keys = choices[0::2], choices[1::2]
        return self.subteam(sorted((rank for rank in range(self.size) if colors[rank] == color), key=keys.__getitem__))

    def regroup(self) -> "Team":
        """A working team of the members that have not been lost. All of those must call it."""
        return Team(self._team.regroup(), self.timeout)

    def abort(self, reason: str) -> None:
        """Fails the team's running and later calls on every member."""
        self._team.abort(reason)


_joining = threading.Lock()
_world: Team | None = None


def world() -> Team:
    """The team of all ranks. The first call joins the job that the launcher's variables describe."""
    global _world
    with _joining:
        if _world is None:
            _world = Team(_native.join_from_env())
        return _world
