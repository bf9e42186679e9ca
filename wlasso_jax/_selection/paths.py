"""Paths that end as soon as they have told enough."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from wlasso_jax._batch.task import Chunk
from wlasso_jax._call import limits
from wlasso_jax._mesh import to_host
from wlasso_jax._solver.drivers import precision_only
from wlasso_jax._solver.solution import Solution
from wlasso_jax._solver.solve import solve
from wlasso_jax._status import Status

# Multiples of r_max, 7% apart.
RATIOS = np.geomspace(1, 1e-3, 96)


class Trail:
    """One problem's certified solutions, from the largest r down."""

    def __init__(self) -> None:
        self.r: list[float] = []
        self.solutions: list[Solution] = []
        self.status = Status.CONVERGED  # Otherwise, why the next value failed.

    @property
    def supports(self) -> list[np.ndarray]:
        return [np.sort(s.indices[s.coef != 0]) for s in self.solutions]


def follow(
    chunk: Chunk, enough: Callable[[int, float, Solution], Any], r: np.ndarray | None = None
) -> list[Trail]:
    """Each problem's path, up to the first solution for which `enough(problem, r, solution)`.

    r (B, L) descends, and a NaN in it is passed over. By default it is RATIOS of each r_max.
    """
    batch = len(chunk.problem.y)
    trails, ended = [Trail() for _ in range(batch)], set()

    def sink(tuning: Any, rows: np.ndarray, places: np.ndarray, closed: Solution) -> list[int]:
        tuning = np.asarray(tuning)[rows, places]
        for at, (row, value) in enumerate(zip(rows.tolist(), tuning.tolist(), strict=True)):
            solution, trail = Solution(*(part[at] for part in closed)), trails[row]
            if row in ended or (r is not None and np.isnan(value)):
                continue
            trail.status = solution.status
            if trail.status == Status.CONVERGED:
                trail.r.append(value)
                trail.solutions.append(solution)
            if trail.status != Status.CONVERGED or enough(row, value, solution):
                ended.add(row)
        return list(ended)

    grid = jnp.asarray(np.tile(RATIOS, (batch, 1)) if r is None else r, chunk.problem.y.dtype)
    plan, watch = chunk.plan.open_ended(), precision_only(chunk.watch)
    solve(chunk.design, chunk.problem, grid, r is None, None, limits(chunk), plan, watch, sink)
    return trails


def follow_to_size(chunk: Chunk, sizes: np.ndarray) -> list[Trail]:
    """Each path until more than sizes (B,) columns have a nonzero coefficient, free ones aside."""
    sizes = sizes + (to_host(chunk.problem.penalty) == 0).sum(-1)
    return follow(chunk, lambda row, _, solution: np.count_nonzero(solution.coef) > sizes[row])
