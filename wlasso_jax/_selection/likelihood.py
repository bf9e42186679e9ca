"""Subset search for a binary trait, by deviance, with each column confirmed by a saddlepoint test.

With few cases or rare variants, the normal tail of a score statistic is wrong by many orders.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wlasso_jax._selection.evidence import saddlepoint
from wlasso_jax._selection.subsets import Pool, Subset

_MOST_STEPS = 60
# Columns are first added at this share of the log level, since several may pass only together.
_LOOSE = 0.6
# A column is worth testing if its normal approximation reaches this share of the level's z.
_PROMISING = 0.8
_NEWCOMERS = 128
# A member whose Wald z is this many times the level's needs no test.
_EVIDENT = 1.6


class Logit(NamedTuple):
    """A logistic regression on k columns."""

    coef: np.ndarray  # (k,)
    eta: np.ndarray  # (n,), the log odds
    deviance: float
    inverse: np.ndarray  # (k, k), of the information


def _probability(eta: np.ndarray) -> np.ndarray:
    from scipy.special import expit

    return expit(eta)


def logit(
    columns: np.ndarray, y: np.ndarray, weight: np.ndarray, start: np.ndarray, tol: float
) -> Logit:
    """Maximum likelihood on columns (k, n), until the deviance would fall by less than `tol`.

    If some rows are separated, the deviance still has a limit, and the coefficients stay finite.
    """

    def deviance(eta: np.ndarray) -> float:
        return 2 * weight @ (np.logaddexp(0, eta) - y * eta)

    coef = min(start, 0 * start, key=lambda coef: deviance(coef @ columns))
    eta = coef @ columns
    now = deviance(eta)
    for _ in range(_MOST_STEPS):
        p = _probability(eta)
        scaled = columns * np.sqrt(weight * p * (1 - p))
        information = scaled @ scaled.T + 1e-14 * len(y) * np.eye(len(coef))
        inverse, g = np.linalg.inv(information), columns @ (weight * (y - p))
        step = inverse @ g
        if step @ g < tol:
            break
        change = step @ columns
        while not (then := deviance(eta + change)) <= now * (1 + 1e-14):
            step, change = step / 2, change / 2
        coef, eta, now = coef + step, eta + change, then
    return Logit(coef, eta, now, inverse)


def log_p_value(contrast: np.ndarray, eta: np.ndarray, observed: float) -> float:
    """Two-sided, for contrast . (y - p) = observed when y is Bernoulli with log odds eta."""
    contrast = contrast * np.sign(observed)
    p, base = _probability(eta), np.logaddexp(0, eta).sum()
    centre = contrast @ p

    def tilted(t: float) -> tuple[float, float, float]:
        q = _probability(moved := eta + t * contrast)
        cumulant = np.logaddexp(0, moved).sum() - base - t * centre
        return cumulant, contrast @ q - centre, contrast**2 @ (q * (1 - q))

    return np.log(2) + saddlepoint(tilted, abs(observed))


class Stepwise:
    """Adds, drops and swaps columns of the pool. `level` is the p-value that one must reach."""

    def __init__(self, pool: Pool, level: float) -> None:
        from scipy import special

        self.pool, self.log_level, self.z = pool, np.log(level), -special.ndtri(level / 2)
        survey = pool.survey
        self.y, self.weight = survey.labels, survey.root**2 * survey.n
        self.most = max(int(min(self.y.sum(), survey.n - self.y.sum()) // 2), 1)
        self._fits: dict[Subset, Logit] = {}
        self._start: dict[
            int, float
        ] = {}  # The last coefficient of each place. The base's are < 0.
        self._scanned: set[Subset] = set()

    @cached_property
    def _base(self) -> np.ndarray:
        ones = self.pool.survey.ones
        return np.vstack([ones[ones.any(1)], self.pool.base])

    def _columns(self, subset: Subset) -> np.ndarray:
        return np.vstack([self._base, self.pool.columns[list(subset)]]) / self.pool.survey.root

    def fit(self, subset: Subset) -> Logit:
        if subset not in self._fits:
            places = [*range(-len(self._base), 0), *subset]
            start = np.array([self._start.get(place, 0.0) for place in places])
            found = logit(self._columns(subset), self.y, self.weight, start, 1e-4)
            self._start |= zip(places, found.coef, strict=True)
            self._fits = dict(list(self._fits.items())[-8:]) | {subset: found}
        return self._fits[subset]

    def cost(self, subset: Subset) -> float:
        return self.fit(subset).deviance + self.z**2 * len(subset)

    def _scores(self, subset: Subset) -> np.ndarray:
        """Each pool column's z if it were added, by the normal approximation."""
        fit, pool, root = self.fit(subset), self.pool, self.pool.survey.root
        p = _probability(fit.eta)
        information = self.weight * p * (1 - p)
        overlap = pool.columns @ (self._columns(subset) * (information / root)).T
        whole = np.einsum("pn,pn,n->p", pool.columns, pool.columns, information / root**2)
        left = whole - np.einsum("pk,pk->p", overlap @ fit.inverse, overlap)
        left[list(subset)] = 0
        score = pool.columns @ (self.weight * (self.y - p) / root)
        return np.abs(score) / np.sqrt(np.where(left > 1e-6 * whole, left, np.inf))

    def _log_p(self, subset: Subset, place: int) -> float:
        """For one more column, given those of the subset."""
        fit, others = self.fit(subset), self._columns(subset)
        p, column = _probability(fit.eta), self.pool.columns[place] / self.pool.survey.root
        explained = fit.inverse @ (others @ (self.weight * p * (1 - p) * column)) @ others
        contrast = self.weight * (column - explained)
        return log_p_value(contrast, fit.eta, contrast @ (self.y - p))

    def _recruit(self, subset: Subset) -> None:
        pool, survey = self.pool, self.pool.survey
        if subset in self._scanned:
            return
        self._scanned.add(subset)
        residual = pool.project(survey.root * (self.y - _probability(self.fit(subset).eta)))
        residual -= survey.ones @ residual @ survey.ones
        z = survey.closeness(residual[None] / np.linalg.norm(residual)) * np.sqrt(survey.n)
        z[~survey.candidates] = z[pool.index] = 0
        promising = np.flatnonzero(z >= _PROMISING * _LOOSE**0.5 * self.z)
        pool.extend(promising[np.argsort(-z[promising])[:_NEWCOMERS]])

    def _best_addition(self, subset: Subset, share: float, tried: set[int]) -> int | None:
        """The column with the least p-value, if that passes at this share of the log level."""
        z, best, least = self._scores(subset), None, share * self.log_level
        z[list(tried)] = 0
        for place in np.argsort(-z).tolist():
            if z[place] < _PROMISING * share**0.5 * self.z or z[place] ** 2 < -1.8 * least - 8:
                break
            log_p = self._log_p(subset, place)
            if log_p > 0.7 * share * self.log_level:
                tried.add(place)
            if log_p <= least:
                best, least = place, log_p
        return best

    def _add(self, subset: Subset, share: float, most: int) -> Subset:
        tried: set[int] = set()
        while len(subset) < most and (new := self._best_addition(subset, share, tried)) is not None:
            subset = tuple(sorted((*subset, new)))
        return subset

    def _wald(self, subset: Subset) -> np.ndarray:
        fit = self.fit(subset)
        return (np.abs(fit.coef) / np.sqrt(np.abs(fit.inverse.diagonal())))[len(self._base) :]

    def _drop(self, subset: Subset) -> Subset:
        """Remove the weakest that fails, until all pass. Wald's z only sets the order."""
        passed: set[int] = set()
        while True:
            for z, place in sorted(
                zip(self._wald(subset), subset, strict=True), key=lambda a: (a[1] in passed, a[0])
            ):
                rest = tuple(other for other in subset if other != place)
                if z < _EVIDENT * self.z and self._log_p(rest, place) > self.log_level:
                    subset = rest
                    break
                passed.add(place)
            else:
                return subset

    def _swap(self, subset: Subset) -> Subset:
        """Give each member's place to the column that does best there."""
        for place in subset:
            rest = tuple(other for other in subset if other != place)
            other = tuple(sorted((*rest, int(self._scores(rest).argmax()))))
            if len(set(other)) == len(subset) and self.cost(other) < self.cost(subset) - 1e-3:
                subset = other
        return subset

    def _climb(self, subset: Subset) -> Subset:
        seen = set()
        while subset not in seen:
            seen.add(subset)
            self._recruit(subset)
            sure = self._add(subset, 1, self.most)
            loose = self._add(sure, _LOOSE, min(len(sure) + 5, self.most))
            subset = min(self._drop(sure), self._drop(loose), key=self.cost)
            subset = self._drop(self._swap(subset))
        return subset

    def run(self, supports: list[np.ndarray]) -> Subset:
        """The best set that can be reached from nothing, or from a support of the Lasso."""
        pool = self.pool
        pool.extend(np.concatenate([np.zeros(0, int), *supports]))
        best = self._climb(())
        fitting = [at for at in supports if len(at) <= min(self.most, 2 * len(best) + 12)]
        other = self._drop(pool.places(fitting[-1])) if fitting else best
        return min(best, self._climb(other), key=self.cost) if set(other) - set(best) else best
