"""Tests of one column that do not trust the noise to be Gaussian, or to have one variance."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from wlasso_jax._selection.survey import Survey

_BINS = 96
_KERNEL_COLUMNS = 4096
_ROWS_PER_LEVEL = 10
# A stratum has at least this many levels, and ends where the noise is this much above its mean.
_FEWEST_LEVELS = 3
_STEP = 1.25
# How clearly, as a z, the columns must predict the size of the noise.
_UNEQUAL = 3.0


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Gaussian quantiles at the mid-ranks, centred. Values within round-off of each other tie."""
    from scipy import special

    order = np.argsort(values)
    ascending = values[order]
    starts = np.flatnonzero(np.diff(ascending, prepend=-np.inf) > 1e-10 * np.abs(values).mean())
    counts = np.diff(starts, append=len(values))
    scores = np.empty(len(values))
    scores[order] = np.repeat(special.ndtri((starts + counts / 2) / len(values)), counts)
    return scores - scores.mean()


def _binned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and counts of the occupied bins."""
    bins = ((values - values.min()) * (_BINS / (np.ptp(values) or 1))).astype(int)
    counts, sums = np.bincount(bins), np.bincount(bins, values)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0]


def log_tail(contrast: np.ndarray, scores: np.ndarray, observed: float) -> float:
    """log P(contrast . s >= observed) for s drawn from centred `scores`, by the saddlepoint."""
    (c, times), (s, counts) = _binned(contrast), _binned(scores)
    terms, log_share = c[:, None] * s, np.log(counts / len(scores))

    def tilted(t: float) -> tuple[float, float, float]:
        exponent = t * terms + log_share
        top = exponent.max(1, keepdims=True)
        mass = np.exp(exponent - top)
        total = mass.sum(1)
        mean, square = ((mass * terms**power).sum(1) / total for power in (1, 2))
        return times @ (top[:, 0] + np.log(total)), times @ mean, times @ (square - mean**2)

    return saddlepoint(tilted, observed)


def saddlepoint(tilted: Callable[[float], tuple[float, float, float]], observed: float) -> float:
    """log P(S >= observed), given the cumulant generating function of S and two derivatives."""
    from scipy import special

    variance = tilted(0)[2]
    if observed <= 0 or variance <= 0:
        return 0.0
    t = observed / variance
    low, high = 0.0, 100 * t
    for _ in range(40):  # Newton's method, kept within a bracket.
        cumulant, mean, variance = tilted(t)
        if abs(mean - observed) <= 1e-4 * observed:
            break
        low, high = (t, high) if mean < observed else (low, t)
        step = t + (observed - mean) / max(variance, 1e-300)
        t = step if low < step < high else (low + high) / 2
    else:
        cumulant, _, variance = tilted(t)
    # Chernoff's bound, which is exact at the end of the range, times the saddlepoint's factor.
    spread = t * t * variance
    factor = special.erfcx(np.sqrt(spread / 2)) / 2 if spread > 1 else 1
    return cumulant - t * observed + np.log(factor)


class Member(NamedTuple):
    """A column to test, against the model without it. Rows are not weighted."""

    column: np.ndarray  # (n,): what it adds to the others, signed so that its effect is positive
    residual: np.ndarray  # (n,), of the model without it
    weight: np.ndarray  # (n,)
    df: int

    def unexplained(self, values: np.ndarray) -> np.ndarray:
        contrast = self.weight * self.column
        return values - self.column * (contrast @ values) / (contrast @ self.column)

    def inflation(self, errors: np.ndarray) -> float:
        """The sandwich standard error of the effect over the one for equal variances, or 1."""
        contrast = self.weight * self.column
        leverage, share = (a / a.sum() for a in (contrast * self.column, contrast**2))
        variance = share @ (errors**2 / np.maximum(1 - leverage, 1e-3))
        return max(variance / (np.mean(errors**2) or 1), 1) ** 0.5

    def robust_t(self) -> float:
        """The t statistic, with the larger of the usual and the sandwich error."""
        contrast, errors = self.weight * self.column, self.unexplained(self.residual)
        variance = contrast @ contrast * (errors @ errors) / max(self.df - 1, 1)
        return contrast @ self.residual / max(variance, 1e-300) ** 0.5 / self.inflation(errors)

    def _log_p(self, rank: Callable[[np.ndarray], np.ndarray], shift: float = 0) -> float:
        contrast, scores = self.weight * self.column, rank(self.residual)
        # A strong effect bends the scores, and skew distorts ranks taken after it is removed.
        errors = self.unexplained(scores + shift), rank(self.unexplained(self.residual))
        observed = contrast @ (scores + shift) * np.sqrt(self.df / len(scores))
        observed /= min(map(self.inflation, errors))
        # Permuted scores keep their length, unlike independent draws. Without ties that is the
        # difference between a t and a normal tail, which decides the matter when rows are few.
        share = observed**2 / (contrast @ contrast * (scores @ scores) or np.inf)
        share = np.clip(share * len(np.unique(scores)) / len(scores), 1e-12, 0.999)
        return np.log(2) + log_tail(contrast, scores, observed * np.sqrt(-np.log1p(-share) / share))

    def rank_test(self, centred: bool) -> float:
        """The log p-value that the residual's normal scores rise with the column."""
        if centred:
            return self._log_p(normal_scores)
        # Ranks forget the mean, which without an intercept is evidence too.
        mean, spread = self.residual.mean(), self.residual.std()
        return self._log_p(normal_scores, mean / spread) if spread > 1e-8 * abs(mean) else -np.inf

    def stratified_test(self, strata: list[np.ndarray]) -> float:
        """The same within strata, each of which may have noise of its own size and shape."""

        def within(change: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
            changed = np.empty_like(values)
            for rows in strata:
                changed[rows] = change(values[rows])
            return changed

        column = within(lambda a: a - a.mean(), self.weight * self.column) / self.weight
        if not column.any():
            return 0.0
        return self._replace(column=column)._log_p(partial(within, normal_scores))


def noise_strata(survey: Survey, residual: np.ndarray) -> list[np.ndarray]:
    """Rows grouped by their noise, if the columns predict it, as for a group with its own.

    A rare variant has too few carriers to show that they are noisy, but the rows that resemble
    them across many columns can. A row's own residual is left out of its prediction.
    """
    from scipy import optimize

    n, root = survey.n, survey.root
    if n < 2 * _FEWEST_LEVELS * _ROWS_PER_LEVEL:
        return []
    size, likeness = normal_scores(np.abs(residual)), np.zeros(n)
    live = np.flatnonzero(np.isfinite(survey.penalty))
    for columns in survey.groups(live[:: -(-len(live) // _KERNEL_COLUMNS)]):
        own = np.einsum("kn,kn->n", columns, columns)
        likeness += columns @ (size * root) @ columns - own * size * root
    likeness = normal_scores(likeness / root)
    if likeness @ size <= _UNEQUAL * likeness.std() * size.std() * np.sqrt(n):
        return []
    levels = np.array_split(np.argsort(likeness), n // _ROWS_PER_LEVEL)
    means = [np.abs(residual[rows]).mean() for rows in levels]
    rising = optimize.isotonic_regression(means).x
    strata, first = [], 0
    for at in range(_FEWEST_LEVELS, len(levels) - _FEWEST_LEVELS + 1):
        if at - first >= _FEWEST_LEVELS and rising[at] > _STEP * rising[first:at].mean():
            strata.append(np.concatenate(levels[first:at]))
            first = at
    return [*strata, np.concatenate(levels[first:])]
