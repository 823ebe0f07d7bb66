"""An mpi4py program. It loads its MPI with dlopen, long after the preloaded library."""

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
total = np.full(1000, comm.rank, float)
request = comm.Iallreduce(MPI.IN_PLACE, total)
assert comm.allgather({"rank": comm.rank}) == [{"rank": rank} for rank in range(comm.size)]
request.Wait()
assert (total == sum(range(comm.size))).all()
comm.Free()


def add(source, target, _datatype):
    np.frombuffer(target)[:] += np.frombuffer(source)


# Making a datatype holds Python's lock, which the op needs.
op = MPI.Op.Create(add, commute=True)
ones = np.ones(10)
request = MPI.COMM_WORLD.Iallreduce(MPI.IN_PLACE, ones, op)
for _ in range(20_000):
    MPI.INT.Create_contiguous(2).Free()
request.Wait()
assert (ones == MPI.COMM_WORLD.size).all()
