"""From a chosen set to a Selection: its near-duplicates, and its unpenalised refit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wlasso_jax._batch.task import Chunk
from wlasso_jax._call import limits
from wlasso_jax._fit import as_fit
from wlasso_jax._jax import put, rows_of
from wlasso_jax._selection.likelihood import logit
from wlasso_jax._selection.result import NEAR_DUPLICATE, Pairs, Selection
from wlasso_jax._selection.rules import Choice
from wlasso_jax._selection.subsets import orthonormal
from wlasso_jax._selection.survey import Survey
from wlasso_jax._solver.plan import round_up
from wlasso_jax._solver.problem import Problem, transform
from wlasso_jax._solver.scan import no_scan
from wlasso_jax._solver.slabs import Slabs
from wlasso_jax._solver.solution import Limits, Solution, conclude, draft
from wlasso_jax._sparse import stack
from wlasso_jax._status import Status

# A rough scan's correlations are far closer than this to the true ones.
_ROUGHLY = 0.85


def _near_duplicates(survey: Survey, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
    """The set, with each column replaced by its first exact copy, and the fields of `Pairs`."""
    if len(chosen) == 0:
        return chosen, chosen, chosen, np.zeros(0)
    columns = survey.columns(chosen)
    others = np.union1d(np.flatnonzero(~(survey.closeness(columns) < _ROUGHLY)), chosen)
    correlation = np.hstack([columns @ group.T for group in survey.groups(others)])
    alike = correlation if survey.problem.positive else np.abs(correlation)
    copies = (alike > 1 - survey.tiny) & survey.candidates[others]
    first = (copies | (others == chosen[:, None])).argmax(1)
    correlation *= np.sign(correlation[np.arange(len(chosen)), first])[:, None]
    chosen = others[first]
    row, place = np.nonzero((np.abs(correlation) >= NEAR_DUPLICATE) & (others != chosen[:, None]))
    return chosen, chosen[row], others[place], np.clip(correlation[row, place], -1, 1)


@jax.jit
def _conclude(problem: Problem, index: Array, raw: Array, u: Array, limits: Limits) -> Solution:
    """Certify u (1, K) as the unpenalised fit on the columns index (1, K), in the user's units."""
    problem = replace(problem, penalty=put(problem.penalty, index, 0), ridge=None, positive=False)
    columns, loadings = transform(problem, index, raw)
    one = jnp.ones_like(u[:, :1])
    answer = draft(problem, index, Slabs((columns,)), loadings, u[:, None], one, limits)
    return conclude(problem, index, answer, no_scan(answer.probe, one))


def _coefficients(survey: Survey, index: np.ndarray) -> np.ndarray:
    columns, base = survey.columns(index), orthonormal(survey.covariates, survey.tiny)
    apart = columns - columns @ base.T @ base
    if survey.problem.labels is None:
        return np.linalg.lstsq(apart.T, survey.y, rcond=survey.tiny)[0]
    every, weight = np.vstack([apart, base, survey.ones]) / survey.root, survey.root**2 * survey.n
    found = logit(every, survey.labels, weight, np.zeros(len(every)), 1e-17 * survey.n)
    return found.coef[: len(index)] / survey.unit


def _with_free(survey: Survey, chosen: np.ndarray) -> np.ndarray:
    return np.union1d(chosen, np.flatnonzero(survey.penalty == 0))


def _positive(survey: Survey, chosen: np.ndarray) -> np.ndarray:
    """The set, less the columns whose refitted effect is negative."""
    while True:
        index = _with_free(survey, chosen)
        kept = np.intersect1d(chosen, index[_coefficients(survey, index) > 0])
        if len(kept) == len(chosen):
            return chosen
        chosen = kept


def _refit(survey: Survey, chosen: np.ndarray, limits: Limits) -> Solution:
    index = _with_free(survey, chosen)
    u = _coefficients(survey, index)
    padded, raw = survey.gather(index, round_up(len(index)))
    u = np.pad(u, (0, padded.size - len(u))).astype(raw.dtype)[None]
    return jax.device_get(_conclude(survey.problem, padded, raw, u, limits))


@dataclass(frozen=True)
class Selecting:
    """The task of `select`."""

    rule: Callable[[Chunk], list[Choice]]

    def __call__(self, chunk: Chunk) -> Selection:
        parts = [self._one(chunk, row, choice) for row, choice in enumerate(self.rule(chunk))]
        return jax.tree.map(stack, *parts)

    def _one(self, chunk: Chunk, row: int, choice: Choice) -> Selection:
        survey, bounds = Survey(chunk, row), rows_of(limits(chunk), slice(row, row + 1))
        chosen = _positive(survey, choice.columns) if survey.problem.positive else choice.columns
        chosen, *pairs, correlation = _near_duplicates(survey, chosen)
        refit = _refit(survey, chosen, bounds)
        inexact = not refit.kkt.item() <= np.asarray(bounds.tol).item()
        status = np.full((1, 1), choice.status or Status.PRECISION * inexact, np.int32)
        chunk.watch(status[0])
        real = partial(np.array, dtype=refit.coef.dtype)
        fit = as_fit(
            real([[choice.threshold]]),
            refit._replace(status=status),
            chunk.m,
            survey.problem.fill,
            is_path=False,
            keep=False,
        )[0]
        pairs = [np.asarray(side, np.int32)[None] for side in pairs]
        sigma = real([np.nan if status.any() else choice.sigma])
        return Selection(fit, sigma, Pairs(pairs[0], pairs[1], real([correlation])))
