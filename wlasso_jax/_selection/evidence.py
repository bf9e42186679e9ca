"""Tests of one column that do not trust the noise to be Gaussian, or to have one variance."""

import numpy as np
import scipy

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
    order = np.argsort(values)
    ascending = values[order]
    starts = np.flatnonzero(np.diff(ascending, prepend=-np.inf) > 1e-10 * np.abs(values).mean())
    counts = np.diff(starts, append=len(values))
    scores = np.empty(len(values))
    scores[order] = np.repeat(scipy.special.ndtri((starts + counts / 2) / len(values)), counts)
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
        """The cumulant generating function and its two derivatives."""
        exponent = t * terms + log_share
        top = exponent.max(1, keepdims=True)
        mass = np.exp(exponent - top)
        total = mass.sum(1)
        mean, square = ((mass * terms**power).sum(1) / total for power in (1, 2))
        return times @ (top[:, 0] + np.log(total)), times @ mean, times @ (square - mean**2)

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
    return (
        cumulant
        - t * observed
        + np.log(
            scipy.special.erfcx(t * np.sqrt(max(variance, 0) / 2)) / 2
            if t * t * variance > 1
            else 1
        )
    )


def _inflation(contrast: np.ndarray, values: np.ndarray) -> float:
    """The sandwich standard error of contrast . values over the usual one, or 1 if that is more."""
    leverage = contrast**2 / (contrast @ contrast)
    squares = (values - contrast * (contrast @ values) / (contrast @ contrast)) ** 2
    pooled = squares.mean() + 1e-3 * values.var()
    return max(leverage @ (squares / np.maximum(1 - leverage, 1e-3)) / (pooled or 1), 1) ** 0.5


def _score_test(contrast: np.ndarray, values: np.ndarray, scores: np.ndarray, df: int) -> float:
    observed = contrast @ values * np.sqrt(df / len(scores)) / _inflation(contrast, values)
    return np.log(2) + log_tail(contrast, scores, observed)


def rank_test(contrast: np.ndarray, residual: np.ndarray, df: int, centred: bool) -> float:
    """The log p-value that the residual of the model without a column rises with its contrast."""
    scores = normal_scores(residual)
    # Ranks forget the mean, which without an intercept is evidence too.
    spread = max(residual.std(), 1e-8 * abs(residual.mean()))
    if not centred and not scores.any():
        return -np.inf if contrast @ residual > 0 else 0.0
    shifted = scores if centred else scores + residual.mean() * scores.std() / spread
    return _score_test(contrast, shifted, scores, df)


def robust_t(direction: np.ndarray, residual: np.ndarray, df: int) -> float:
    """The t statistic of a unit direction, with the larger of the usual and sandwich errors."""
    pull = direction @ residual
    noise = np.sqrt(max(residual @ residual - pull**2, 1e-300) / max(df - 1, 1))
    return pull / noise / _inflation(direction, residual)


def noise_strata(survey: Survey, residual: np.ndarray) -> list[np.ndarray]:
    """Rows grouped by their noise, if the columns predict it, as for a group with its own.

    A rare variant has too few carriers to show that they are noisy, but the rows that resemble
    them across many columns can. A row's own residual is left out of its prediction.
    """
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
    rising = scipy.optimize.isotonic_regression(means).x
    strata, first = [], 0
    for at in range(_FEWEST_LEVELS, len(levels) - _FEWEST_LEVELS + 1):
        if at - first >= _FEWEST_LEVELS and rising[at] > _STEP * rising[first:at].mean():
            strata.append(np.concatenate(levels[first:at]))
            first = at
    return [*strata, np.concatenate(levels[first:])]


def stratified_test(
    contrast: np.ndarray, residual: np.ndarray, df: int, strata: list[np.ndarray]
) -> float:
    """`rank_test` within strata, each of which may have noise of its own size and shape."""
    contrast, scores = contrast.copy(), np.zeros_like(residual)
    for rows in strata:
        contrast[rows] -= contrast[rows].mean()
        scores[rows] = normal_scores(residual[rows])
    return _score_test(contrast, scores, scores, df) if contrast.any() else 0.0
