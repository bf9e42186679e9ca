"""Paths that hand over each tuning value as it is certified, for runs that must be resumable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wlasso_jax._batch.task import Chunk
from wlasso_jax._call import Call, SolverKeywords, limits
from wlasso_jax._fit import as_fit, grid
from wlasso_jax._mesh import to_host
from wlasso_jax._result import Fit
from wlasso_jax._solver.solution import Solution
from wlasso_jax._solver.solve import solve
from wlasso_jax._status import Status

# Given a response's number and its next values, as a path, returns whether to go on with it.
Receiver = Callable[[int, Fit], bool]


@dataclass(frozen=True)
class _Stream:
    relative: bool
    receive: Receiver
    open_ended: bool

    def __call__(self, chunk: Chunk) -> np.ndarray:
        numbers = np.asarray(chunk.per_problem["number"])[:, 0]
        fill = None if chunk.problem.fill is None else to_host(chunk.problem.fill)

        def sink(r: Any, rows: np.ndarray, places: np.ndarray, closed: Solution) -> list[int]:
            abandoned = []
            for row in np.unique(rows[closed.status != Status.BAD_VALUES]):
                mine = (rows == row) & (closed.status != Status.BAD_VALUES)
                values = as_fit(
                    np.asarray(r)[None, row, places[mine]],
                    Solution(*(part[None, mine] for part in closed)),
                    chunk.m,
                    None if fill is None else fill[None, row],
                    is_path=True,
                    keep=False,
                )
                if not self.receive(int(numbers[row]), values[0]):
                    abandoned.append(row)
            return abandoned

        design, problem, r, init = (
            chunk.design,
            chunk.problem,
            chunk.per_value["r"],
            chunk.per_problem.get("init"),
        )
        plan = chunk.plan.open_ended() if self.open_ended else chunk.plan
        solve(design, problem, r, self.relative, init, limits(chunk), plan, chunk.watch, sink)
        return np.zeros(r.shape, bool)


def stream_paths(
    X: Any,
    y: np.ndarray,
    tuning: tuple[Any, int, float | None],
    finished: list[Fit | None],
    receive: Receiver,
    open_ended: bool,
    **options: Any,
) -> None:
    """Continue the path of each response in y (T, n), from the largest r down.

    `tuning` is the r, n_r and r_min_ratio of `path`, and `finished` holds what each response
    already has. `open_ended` says that `receive` is likely to end the paths early.
    """
    call = Call("path", X, y, options | {"shard": "columns"}, SolverKeywords)
    values = -np.sort(-call.real(grid(call, *tuning)))
    done = np.array([0 if fit is None else fit.shape[0] for fit in finished])
    # The solver passes over a tuning value that is NaN.
    call.per_value["r"] = np.where(np.arange(values.shape[-1]) < done[:, None], np.nan, values)
    call.per_problem["number"] = np.arange(len(y), dtype=np.int32)[:, None]
    if done.any():
        starts = [np.zeros(X.shape[1]) if fit is None else fit[-1].coef for fit in finished]
        call.per_problem["init"] = np.array(starts)
    call.run(
        _Stream(tuning[0] is None, lambda t, fit: receive(t, call.labelled(fit)), open_ended),
        path=True,
    )
