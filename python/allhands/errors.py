"""The exceptions. A bad argument raises a `TypeError` or a `ValueError` instead, and leaves its team working."""


class AllhandsError(RuntimeError):
    """A call or a set-up has failed."""

    rank: int | None
    """The rank within the team that is to blame, if there is one. The message has its rank in the job."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class MismatchError(AllhandsError):
    """The ranks have made different calls, or have different settings."""


class TimedOutError(AllhandsError):
    """A rank has not arrived in time."""


class PeerLostError(AllhandsError):
    """A rank has died, left or become unreachable."""


class AbortedError(AllhandsError):
    """A rank has aborted the team."""


class LayoutError(ValueError):
    """An array's elements do not lie one after another in memory, or an input on a GPU overlaps the output."""
