"""Add and drop columns on evidence that holds for skewed, tied, heavy-tailed and unequal noise."""

import numpy as np

from wlasso_jax._selection.evidence import Member, noise_strata, normal_scores
from wlasso_jax._selection.subsets import Pool, Subset

# Ranks also move with the shape of the noise, so the mean must move too: by this share of the z
# that ranks must reach.
_MEAN_SHARE = 0.6
# A column is worth testing if its normal approximation reaches this share of that z.
_PROMISING = 0.85


class Confirmation:
    def __init__(self, pool: Pool, level: float, most: int) -> None:
        from scipy import special

        self.pool, self.most = pool, most
        self.log_level, self.z = np.log(level), -special.ndtri(level / 2)
        self.strata: list[np.ndarray] = []

    def _doubts(self, subset: Subset, places: list[int]) -> list[float]:
        """The log of each of these members' p-values over the level. Up to 0 passes."""
        pool, root = self.pool, self.pool.survey.root
        fit, columns = pool.refit(subset), pool.columns[list(subset)]
        residual, df = pool.y - fit.coef @ columns, pool.df - len(subset) + 1
        at = [subset.index(place) for place in places]
        directions = (fit.inverse[at] * (fit.lengths * np.sign(fit.coef))[at, None]) @ columns
        centred = bool(pool.survey.ones.any())

        def doubt(direction: np.ndarray, pull: float) -> float:
            member = Member(direction / root, (residual + pull * direction) / root, root**2, df)
            t = member.robust_t()
            if t < _MEAN_SHARE * self.z:
                return self.z - t - self.log_level
            if not self.strata:
                return member.rank_test(centred) - self.log_level
            # A column may itself mark the strata, and then only the sandwich can judge it.
            between = sum(direction[rows].sum() ** 2 / len(rows) for rows in self.strata)
            if between * (t / self.z) ** 2 >= 0.5 and t >= self.z:
                return 0.0
            return member.stratified_test(self.strata) - self.log_level

        return list(map(doubt, directions, np.abs(fit.pulls[at])))

    def _drop(self, subset: Subset) -> Subset:
        """Remove the worst first, since that may clear a column that it resembled."""
        while True:
            doubts = self._doubts(subset, list(subset))
            failing = [
                place for doubt, place in sorted(zip(doubts, subset, strict=True)) if doubt > 0
            ]
            if not failing:
                return subset
            for place in reversed(failing):
                if place == failing[-1] or self._doubts(subset, [place])[0] > 0:
                    subset = tuple(other for other in subset if other != place)

    def _scores(self, subset: Subset) -> np.ndarray:
        pool, survey = self.pool, self.pool.survey
        scores = normal_scores(pool.residual(subset, pool.y) / survey.root) * survey.root
        return pool.project(scores - survey.ones @ scores @ survey.ones)

    def _promise(self, subset: Subset) -> np.ndarray:
        """Each pool column's z on the scores, by the normal approximation."""
        pool, scores = self.pool, self._scores(subset)
        variance = np.sum(pool.residual(subset, scores) ** 2) / (pool.df - len(subset))
        return np.sqrt(pool.gains(subset, scores) / (variance or np.inf))

    def _add(self, subset: Subset, tried: set[int]) -> Subset:
        """Add what passes. Each column gets one chance, so that adding and dropping must end."""
        pool = self.pool
        if pool.refit(subset).rss <= pool.floor or len(subset) >= self.most:
            return subset
        pool.recruit(subset, self._scores(subset), 0, swaps=False)
        promise = self._promise(subset)
        while len(subset) < self.most:
            promise[list(tried)] = 0
            if promise.max(initial=0) < _PROMISING * self.z:
                break
            place = int(promise.argmax())
            tried.add(place)
            larger = tuple(sorted((*subset, place)))
            if self._doubts(larger, [place])[0] <= 0:
                subset, promise = larger, self._promise(larger)
        return subset

    def run(self, subset: Subset) -> Subset:
        pool, tried = self.pool, set[int]()
        if len(subset) == 1 and pool.refit(subset).rss <= pool.floor:
            return subset  # y is this column, however few rows show it.
        subset = self._drop(subset)
        while (larger := self._add(subset, tried)) != subset:
            subset = self._drop(larger)
        if subset and pool.refit(subset).rss > pool.floor:
            residual = pool.residual(subset, pool.y) / pool.survey.root
            self.strata = noise_strata(pool.survey, residual)
        return self._drop(subset) if self.strata else subset
