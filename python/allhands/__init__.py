"""Collective communication between processes, on arrays in the memory of the CPU or of a CUDA GPU.

>>> import allhands, numpy
>>> world = allhands.world()
>>> gradients = numpy.ones(1000, numpy.float32)
>>> world.allreduce(gradients, op="avg")

Start the program with `allhands run`, `torchrun`, `mpirun` or `srun`, or alone as a job of one rank. The PyTorch backend
is in `allhands.torch`.
"""

from ._native import Request, __version__
from .errors import AbortedError, AllhandsError, LayoutError, MismatchError, PeerLostError, TimedOutError
from .team import Calls, Op, Receipt, Team, world

__all__ = [
    "AbortedError",
    "AllhandsError",
    "Calls",
    "LayoutError",
    "MismatchError",
    "Op",
    "PeerLostError",
    "Receipt",
    "Request",
    "Team",
    "TimedOutError",
    "__version__",
    "world",
]
