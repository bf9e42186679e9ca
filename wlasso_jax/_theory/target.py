"""The target set I*: the sparsest approximation of f within C_f r^2 [1.1, 1.2]."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from wlasso_jax._batch.task import Chunk
from wlasso_jax._call import Call, CheckKeywords
from wlasso_jax._inputs import Checks, number
from wlasso_jax._mesh import to_host
from wlasso_jax._selection.subsets import Pool, Subset
from wlasso_jax._selection.survey import Survey

# Multiplications that enumerating the subsets of one size may take, and what one step counts as.
_EFFORT = 4e9
_STEP_EFFORT = 2e5
_MOST_GREEDY_COLUMNS = 500


class Target(NamedTuple):
    """The target, or bounds on it.

    Attributes:
        coef: b*, (M,). If not `exact`, the sparsest approximation found, or the closest one.
        error: Its squared distance from f.
        allowed: C_f r^2.
        fewest, most: Bounds on k*. `most` is infinite if nothing close enough was found, and
            `fewest` too if nothing is: the set [1.1] is then empty.
        exact: Whether `coef` is proved to be b*, or the set to be empty.
    """

    coef: np.ndarray
    error: float
    allowed: float
    fewest: float
    most: float
    exact: bool

    @property
    def support(self) -> np.ndarray:
        """I*, as a mask."""
        return self.coef != 0

    def __repr__(self) -> str:
        distance = f"squared error {self.error:.3g}, allowed {self.allowed:.3g}"
        if math.isinf(self.fewest):
            return f"Target(empty: the whole dictionary has {distance})"
        columns = np.array2string(np.flatnonzero(self.support), threshold=20, separator=", ")
        if self.exact:
            return f"Target(exact: k* = {self.most}, I* = {columns}, {distance})"
        return f"Target(a bound: {self.fewest} <= k* <= {self.most}, found {columns}, {distance})"


def orthonormal_target(coef: ArrayLike, r: float, C_f: float = 1, outside: float = 0) -> Target:
    """The exact target for an orthonormal dictionary, by sorting.

    Args:
        coef: The inner products (M,) of f with the dictionary's functions.
        outside: The squared norm of the part of f outside their span.

    Example:
        >>> from wlasso_jax import theory
        >>> theory.orthonormal_target([1, 0.05, -1], r=0.2, outside=0.01)
        Target(exact: k* = 2, I* = [0, 2], squared error 0.0125, allowed 0.04)
    """
    check, allowed = Checks(traced=False), number("C_f", C_f) * number("r", r) ** 2
    b = check.finite("coef", check.array("coef", coef)).astype(float)
    if b.ndim != 1 or not 0 <= outside < math.inf:
        raise ValueError("coef must have shape (M,), and outside must be 0 or more.")
    if outside > allowed:
        return Target(b, outside, allowed, math.inf, math.inf, True)
    ascending = np.argsort(np.abs(b[::-1]), kind="stable")
    errors = outside + np.r_[0, np.cumsum(b[::-1][ascending] ** 2)]
    dropped = int((errors <= allowed).sum()) - 1
    b[::-1][ascending[:dropped]] = 0
    return Target(b, float(errors[dropped]), allowed, len(b) - dropped, len(b) - dropped, True)


def _best_addition(pool: Pool, subset: Subset) -> Subset:
    """With the pool's column that lowers the RSS most, if any does."""
    gains = pool.gains(subset, pool.y)
    if gains.max(initial=0) <= pool.floor / 100:
        return subset
    return tuple(sorted((*subset, int(gains.argmax()))))


def _grown(pool: Pool, subset: Subset) -> Subset:
    pool.recruit(subset, pool.y, 0, swaps=False)
    return _best_addition(pool, subset)


def _swapped(pool: Pool, subset: Subset) -> Subset:
    """Swap columns for as long as that helps."""
    while subset:
        pool.recruit(subset, pool.y, np.inf, swaps=True)
        others = [_best_addition(pool, (*subset[:i], *subset[i + 1 :])) for i in range(len(subset))]
        best = min(others, key=lambda other: pool.refit(other).rss)
        if pool.refit(best).rss > pool.refit(subset).rss - pool.floor:
            break
        subset = best
    return subset


def _greedy(pool: Pool, allowed: float) -> tuple[Subset, bool]:
    """A small set within `allowed`, or the closest found; and whether it spans all that helps."""
    subset: Subset = ()
    while pool.refit(subset).rss > allowed:
        larger = _grown(pool, subset)
        if larger == subset or len(larger) > _MOST_GREEDY_COLUMNS:
            return subset, larger == subset
        subset = larger
    while subset:
        subset = _swapped(pool, subset)
        weakest = int(np.abs(pool.refit(subset).pulls).argmin())
        smaller = _swapped(pool, (*subset[:weakest], *subset[weakest + 1 :]))
        if pool.refit(smaller).rss > allowed:
            break
        subset = smaller
    return subset, False


def _enumerated(pool: Pool, columns: np.ndarray, size: int) -> tuple[float, list[int]]:
    """The least RSS of `size` of the columns (M, n), and those. The last is chosen all at once."""
    best: tuple[float, list[int]] = (math.inf, [])
    cross, norms = columns @ pool.y, np.einsum("mn,mn->m", columns, columns)
    for first in combinations(range(len(columns) - 1), size - 1):
        basis, triangle = np.linalg.qr(columns[list(first)].T)
        if (triangle.diagonal() ** 2 > pool.tiny).all():
            later = slice(max(first, default=-1) + 1, None)
            along, pulls = columns[later] @ basis, pool.y @ basis
            left = norms[later] - (along**2).sum(1)
            gains = (cross[later] - along @ pulls) ** 2 / np.where(left > pool.tiny, left, np.inf)
            rss = pool.total - pulls @ pulls - gains.max()
            best = min(best, (rss, [*first, later.start + int(gains.argmax())]))
    return best


@dataclass(frozen=True)
class _Search:
    allowed: float

    def __call__(self, chunk: Chunk) -> Any:
        survey = Survey(chunk, 0)
        pool, live = Pool(survey), np.flatnonzero(survey.candidates)
        allowed = max(self.allowed / survey.unit**2, pool.floor)
        subset, spans = _greedy(pool, allowed)
        most = len(subset) if pool.refit(subset).rss <= allowed else math.inf
        # One scan settles the best single column.
        fewest = math.inf if spans else min(most, 2)
        exact, columns = spans or most <= 1, None
        while not exact and fewest <= min(most, len(live)):
            size = int(fewest)
            step = _STEP_EFFORT + len(live) * survey.n * size
            if math.comb(len(live), size - 1) * step > _EFFORT:
                break
            columns = pool.project(survey.columns(live)) if columns is None else columns
            rss, best = _enumerated(pool, columns, size)
            if rss <= allowed:
                pool.extend(live[best])
                subset, most, exact = pool.places(live[best]), size, True
            else:
                fewest += 1
        index, coef = pool.index[list(subset)], np.zeros(chunk.m)
        scales = to_host(survey.problem.inverse_scale)[0, index]
        coef[index] = pool.refit(subset).coef * survey.unit * scales
        error = np.sum(pool.residual(subset, pool.y) ** 2) * survey.unit**2
        return tuple(
            np.array(a)[None, None] for a in (coef, error, float(fewest), float(most), exact)
        )


def target(
    X: Any, f: ArrayLike, r: float, C_f: float = 1, *, sample_weight: ArrayLike | None = None
) -> Target:
    """The target set for any dictionary: exact where subsets can be enumerated, else a bound.

    The population norm is represented by n points: quadrature nodes with their weights, or a
    large sample. As in the paper, there is no intercept.

    Args:
        X: The dictionary at those points, (n, M).
        f: The regression function at those points, (n,), without noise.

    Example:
        >>> import numpy as np
        >>> from wlasso_jax import dictionaries, theory
        >>> x = (np.arange(1000) + 0.5) / 1000
        >>> found = theory.target(dictionaries.cosine(20)(x), x - 0.5, r=0.02)
        >>> found.exact, np.flatnonzero(found.support).tolist()
        (True, [0, 2])
    """
    allowed = number("C_f", C_f) * number("r", r) ** 2
    options = {"sample_weight": sample_weight, "intercept": False}
    call = Call("target", X, f, options, CheckKeywords).untraced().unbatched()
    call.dtype = np.dtype(float)
    coef, error, fewest, most, exact = call.run(_Search(allowed))
    sizes = [int(k) if np.isfinite(k) else math.inf for k in (fewest, most)]
    return Target(coef, float(error), allowed, sizes[0], sizes[1], bool(exact))
