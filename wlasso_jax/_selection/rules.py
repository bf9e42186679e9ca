"""The two rules of `select`: ours, and the paper's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wlasso_jax._batch.task import Chunk
from wlasso_jax._mesh import to_host
from wlasso_jax._rates import Rate, tuning
from wlasso_jax._selection.confirm import Confirmation
from wlasso_jax._selection.likelihood import Stepwise
from wlasso_jax._selection.paths import Trail, follow, follow_to_size
from wlasso_jax._selection.subsets import Pool, Search, Subset
from wlasso_jax._selection.survey import Survey
from wlasso_jax._solver.solution import Solution
from wlasso_jax._status import Status

_FIRST_DEPTH = 60
_FINE_VALUES = 15


class Choice(NamedTuple):
    columns: np.ndarray  # Without the free ones.
    sigma: float
    threshold: float
    status: int  # Of the Lasso fits behind it.


def _counts(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """Each problem's rows of positive weight, and columns that could be selected."""
    penalty = to_host(chunk.problem.penalty)
    m = (np.isfinite(penalty) & (penalty > 0)).sum(-1)
    return (np.asarray(chunk.problem.root_weight) > 0).sum(-1), np.maximum(m, 1)


@dataclass(frozen=True)
class RefitRule:
    """Search from the supports of a Lasso path, and confirm each column at the level alpha / M."""

    alpha: float

    def __call__(self, chunk: Chunk) -> list[Choice]:
        n, m = _counts(chunk)
        depth, choices = np.minimum(n // 2, _FIRST_DEPTH), {}
        while waiting := [row for row in range(len(n)) if row not in choices]:
            trails = follow_to_size(chunk, np.where(np.isin(np.arange(len(n)), waiting), depth, -1))
            for row in waiting:
                pool, level, trail = Pool(Survey(chunk, row)), self.alpha / m[row], trails[row]
                if chunk.problem.labels is not None:
                    choices[row] = _by_likelihood(pool, level, trail)
                    continue
                search, last = (
                    Search(pool, level),
                    max(trail.supports, key=len, default=np.zeros(0, int)),
                )
                best = search.run(trail.supports)
                cut_short = depth[row] < min(n[row] // 2, len(last), m[row])
                if cut_short and (2 * len(best) > depth[row] or search.hints_at_more(best, last)):
                    depth[row] = min(max(4 * len(best), 3 * depth[row]), n[row] // 2)
                else:
                    choices[row] = _by_ranks(search, best, trail)
        return [choices[row] for row in range(len(n))]


def _by_ranks(search: Search, best: Subset, trail: Trail) -> Choice:
    from scipy import special

    pool, survey = search.pool, search.pool.survey
    best = Confirmation(pool, search.level, search.most).run(best)
    df = max(pool.df - len(best), 1)
    # In units of a row of average weight.
    spread = np.linalg.norm(pool.residual(best, pool.y)) * survey.unit / df**0.5
    threshold = -special.stdtrit(df, search.level / 2) * spread
    return Choice(pool.index[list(best)], spread * survey.n**0.5, threshold, trail.status)


def _by_likelihood(pool: Pool, level: float, trail: Trail) -> Choice:
    from scipy import special

    if trail.status == Status.SEPARATED:
        return Choice(np.zeros(0, int), np.nan, np.nan, trail.status)
    search, survey = Stepwise(pool, level), pool.survey
    best = search.run(trail.supports)
    errors = survey.labels - special.expit(search.fit(best).eta)
    sigma = float(np.linalg.norm(survey.root * errors))
    return Choice(pool.index[list(best)], sigma, search.z / (sigma * survey.n**0.5), trail.status)


def scaled_lasso(chunk: Chunk, slope: np.ndarray) -> tuple[np.ndarray, list[Trail]]:
    """The sigma (B,) that equals the root mean square residual at r = slope sigma.

    This is the estimator of Sun and Zhang (2012). One path brackets it and a second narrows the
    bracket. Between knots the loss is linear in r^2, which gives the last digits.
    """

    def crossed(row: int, r: float, solution: Solution) -> bool:
        return r <= slope[row] * solution.loss**0.5

    def bracket(trail: Trail) -> list[float]:
        return [trail.r[-2:][0], trail.r[-1]] if trail.r else [np.nan] * 2

    coarse = follow(chunk, crossed)
    high, low = np.transpose([bracket(trail) for trail in coarse])
    trails = follow(chunk, crossed, np.linspace(high, low, _FINE_VALUES).T)
    sigma = np.full(len(slope), np.nan)
    for row, (first, trail) in enumerate(zip(coarse, trails, strict=True)):
        trail.status = first.status or trail.status
        if trail.status == Status.CONVERGED:
            loss = np.array([solution.loss for solution in trail.solutions[-2:]], float)
            excess = np.square(trail.r[-2:]) - slope[row] ** 2 * loss
            sigma[row] = np.interp(0, excess[::-1], loss[::-1]) ** 0.5
    return sigma, trails


@dataclass(frozen=True)
class LassoRule:
    """The support of the Lasso at r = A sigma times the paper's rate."""

    A: float
    rate: Rate

    def __call__(self, chunk: Chunk) -> list[Choice]:
        n, m = _counts(chunk)
        before = [Trail() for _ in n]
        if "sigma" in chunk.per_problem:
            sigma = np.asarray(chunk.per_problem["sigma"], float)
        elif chunk.problem.labels is not None:  # The null model's residual bounds the noise.
            sigma = np.asarray(chunk.problem.unit, float)
        else:
            sigma, before = scaled_lasso(chunk, np.sqrt(2 * np.log(np.maximum(m, 2)) / n))
        r = tuning(n, m, self.A, sigma, self.rate)
        # With no noise at all, y is constant and any r selects nothing.
        trails = follow(chunk, lambda *_: True, np.where(r == 0, 1, r)[:, None])
        penalised, choices = to_host(chunk.problem.penalty) > 0, []
        for row, trail in enumerate(trails):
            status = before[row].status or trail.status
            columns = np.concatenate([np.zeros(0, int), *trail.supports])
            choices.append(Choice(columns[penalised[row, columns]], sigma[row], r[row], status))
        return choices
