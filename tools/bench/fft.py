"""Times a forward and a backward 3-D transform of mpi4py-fft, and checks them. Prints each edge and its median milliseconds."""

import statistics

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray  # type: ignore[import-not-found]

world = MPI.COMM_WORLD
for edge in 32, 64, 128:
    transform = PFFT(world, (edge,) * 3, dtype=float, planner_effort="FFTW_ESTIMATE")
    field = newDistArray(transform, False)
    field[:] = np.random.default_rng(world.rank).random(field.shape)
    seconds = []
    for _ in range(31):
        world.Barrier()
        start = MPI.Wtime()
        result = transform.backward(transform.forward(field))
        seconds.append(MPI.Wtime() - start)
    if not np.allclose(result, field):
        world.Abort(1)
    if world.rank == 0:
        print(edge, f"{statistics.median(seconds) * 1e3:.3f}")
