"""k-means on points that are spread over the ranks.

allhands run --ranks 4 python examples/python/kmeans.py
"""

import allhands
import numpy as np

TRUE_CENTRES = np.array([[0.0, 0.0], [5.0, 0.0], [0.0, 5.0]])

world = allhands.world()
random = np.random.default_rng(world.rank)
points = np.concatenate([random.normal(centre, 0.5, (10_000, 2)) for centre in TRUE_CENTRES])

centres = points[::10_000].copy()
world.bcast(centres)
for _ in range(10):
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    sums = np.array([points[nearest == cluster].sum(axis=0) for cluster in range(len(centres))])
    counts = np.bincount(nearest, minlength=len(centres))
    world.allreduce(sums)
    world.allreduce(counts)
    centres = sums / counts[:, None]

if world.rank == 0:
    print(f"{counts.sum()} points on {world.size} ranks have the centres {(centres.round(1) + 0.0).tolist()}")
