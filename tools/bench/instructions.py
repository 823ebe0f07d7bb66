"""Repeats a small allreduce on two ranks, for `instructions` to count. Its arguments are the number of calls and a FIFO.

Rank 0 never waits in a call, since rank 1 has started its own by then, and said so through the FIFO.
"""

import array
import os
import sys
from pathlib import Path

import allhands

WARM_UP_CALLS = 10

world = allhands.world()
value = array.array("d", [0])
total = array.array("d", [0])
with Path(sys.argv[2]).open("r+b", buffering=0) as signals:
    for call in range(-WARM_UP_CALLS, int(sys.argv[1])):
        value[0] = call
        if call == 0:
            os.getppid()  # Callgrind clears its counts here.
        if world.rank == 0:
            signals.read(1)
            world.allreduce(value, total)
        else:
            request = world.start.allreduce(value, total)
            signals.write(b"!")
            # A rank that sleeps would have to be woken.
            while not request.is_done():
                pass
        assert total[0] == 2 * call
