"""`witness`: the batched test of Lemma 3.4."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from wlasso_jax._batch.layout import over_windows
from wlasso_jax._batch.task import Chunk
from wlasso_jax._call import Call, SolverKeywords, limits
from wlasso_jax._fit import as_fit, warn_of_failures
from wlasso_jax._result import Fit
from wlasso_jax._solver.drivers import precision_only
from wlasso_jax._solver.lemma import gather_candidates, margins
from wlasso_jax._solver.plan import Plan, round_up
from wlasso_jax._solver.solve import solve
from wlasso_jax._status import Status


class Witness(NamedTuple):
    """Each array has the batch's shape.

    Attributes:
        holds: Whether the event B is proved: `margin` exceeds the bound on its own error.
        margin: 1 - max |g_k| / (r p_k) over the columns outside the set. NaN if the solve failed.
        error: That bound. A margin within it is undecided, and `holds` is false.
        fit: The solution on the set alone. Its certificate covers only those columns.
    """

    holds: Any
    margin: Any
    error: Any
    fit: Fit

    @property
    def coef(self) -> Any:
        """The solution on the set, padded with zeros: (..., M)."""
        return self.fit.coef


@dataclass(frozen=True)
class _Witness:
    largest: int | None  # The size of the largest set, where that is known before tracing.

    def __call__(self, chunk: Chunk) -> Witness:
        design, plan, support = chunk.design, chunk.plan, chunk.per_problem["support"]
        xp, (_, n, m) = jnp if plan.traced else np, design.shape
        size = plan.capacity(n, m) if self.largest is None else round_up(self.largest)
        size = min(size, plan.max_active or size)
        candidates = gather_candidates(design, chunk.problem, support, size)

        r, solution = solve(
            candidates.design,
            candidates.problem,
            chunk.per_value["r"],
            False,
            None,
            limits(chunk, exact=True),
            Plan(plan.traced, plan.on_cpu, size),
            precision_only(chunk.watch),
        )
        measure = partial(margins, design, chunk.problem, support, candidates)
        inputs = solution.indices, solution.coef, solution.gap, r
        margin, least = map(xp.asarray, over_windows(measure, chunk.window, plan.traced, *inputs))

        outgrown = xp.asarray(support).sum(-1, keepdims=True) > size
        status = xp.where(outgrown, Status.MAX_ACTIVE, solution.status)
        solved = status == Status.CONVERGED
        margin = xp.where(solved, margin, np.nan)
        error = xp.where(xp.isfinite(margin), margin, 0) - xp.where(xp.isfinite(margin), least, 0)
        chunk.report(doubtful=abs(margin) <= error)
        place = xp.minimum(solution.indices, size - 1)
        index = xp.take_along_axis(xp.asarray(candidates.indices)[:, None], place, -1)
        fit = as_fit(
            r,
            solution._replace(indices=index, status=status),
            chunk.m,
            chunk.problem.fill,
            is_path=False,
            keep=False,
        )
        return Witness(solved & (least > 0), margin, error, fit)


def witness(
    X: Any, y: ArrayLike, support: ArrayLike, r: ArrayLike, **options: Unpack[SolverKeywords]
) -> Witness:
    """Test whether the Lasso selects nothing outside a given set (Lemma 3.4 of Bunea, 2008).

    Solves on the set S alone, to round-off, and tests the event B: |g_k| < r p_k for every column
    outside S. On B, that solution padded with zeros solves the full problem, and every solution
    has its support inside S. Exact recovery of S also needs no zero inside it.

    Args:
        X, y, r: As for `fit`.
        support: A boolean mask (..., M), or column indices (..., k).
        options: The keywords of `fit`, except `init` and `on_failure`. A traced set may hold at
            most `max_active` columns.

    Example:
        >>> import numpy as np, wlasso_jax as wl
        >>> X = np.random.default_rng(0).standard_normal((100, 1000))
        >>> y = 3 * X[:, 7] - 2 * X[:, 500]
        >>> wl.witness(X, y, [[7, 500], [7, 8]], r=0.5).holds.tolist()
        [True, False]
    """
    call = Call("witness", X, y, options, SolverKeywords, support, r)
    mask = call.per_problem["support"] = call.check.support(support)
    call.per_value["r"] = call.real(call.check.positive("r", r))
    largest: int | None
    if not isinstance(mask, jax.core.Tracer):
        largest = int(np.asarray(mask).sum(-1).max())
    else:
        given = jnp.atleast_1d(jnp.asarray(support))
        largest = None if given.dtype == bool else given.shape[-1]
    result = call.run(_Witness(largest))
    warn_of_failures(result.fit.status, 2)
    return call.deliver(result._replace(fit=call.labelled(result.fit)))
