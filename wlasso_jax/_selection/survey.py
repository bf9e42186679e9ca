"""What selection asks of a design, for one problem. Vectors go in and come out as NumPy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from wlasso_jax._batch.task import Chunk
from wlasso_jax._designs import Span, compiled
from wlasso_jax._designs.digits import mixed, rounded
from wlasso_jax._jax import einsum, rows_of
from wlasso_jax._mesh import to_host
from wlasso_jax._solver.problem import Problem, raw_columns, standardised

_GATHER_ELEMENTS = 2**19
_gather = compiled()(raw_columns)
_standardised = jax.jit(standardised)


@partial(jax.jit, static_argnames="measure", donate_argnames="total")
def _measure_block(
    total: Array,
    block: Any,
    span: Span,
    encoded: Any,
    problem: Problem,
    extra: tuple[Array, ...],
    measure: Callable[..., Array],
    mixing: tuple[Array, Array] | None,
) -> Array:
    part = problem.in_block(span)
    if mixing is None:
        products = block.multiply(encoded, part.mean, part.fill)[0]
    else:
        products = mixed(*mixing, block.estimate(encoded, part.fill)[0], part.mean[0])
    found = measure(products * part.inverse_scale, *extra)
    return span.paste(total, found.astype(total.dtype))


def _gains(products: Array, duals: Array, pulls: Array, charge: Array) -> Array:
    g, overlaps = products[0], products[1:]
    left = jnp.maximum(1 - (overlaps**2).sum(0), 0) + jnp.finfo(g.dtype).eps ** 0.5
    along, pulls = einsum("kp,pm->km", duals, overlaps), pulls[:, None]
    swapped = (g + pulls * along) ** 2 / (left + along**2) - pulls**2
    return jnp.maximum(g**2 / left - charge, swapped.max(0))


def _largest(products: Array) -> Array:
    return jnp.abs(products).max(0)


class Survey:
    """Problem `row` of a chunk on one design, restated as in `Problem`.

    Only the n rows of positive weight appear. Columns have unit norm, and are centred if there is
    an intercept, but the covariates are not projected out of them.
    """

    def __init__(self, chunk: Chunk, row: int) -> None:
        self.design, self.rough = chunk.design, chunk.plan.screens
        self.problem = problem = rows_of(replace(chunk.problem, far=None), slice(row, row + 1))
        root = np.asarray(problem.root_weight, float)[0]
        self.rows = np.flatnonzero(root > 0)
        self.root, self.n, self.m = root[self.rows], len(self.rows), chunk.design.shape[2]
        self.y, self.unit = self._host(problem.y), float(np.asarray(problem.unit)[0])
        self.penalty = to_host(problem.penalty)[0]
        self.labels = self.y if problem.labels is None else self._host(problem.labels)
        self.eps = float(np.finfo(problem.y.dtype).eps)
        self.tiny = self.eps**0.6  # A squared length below this is taken for round-off.
        nuisance = self._host(problem.nuisance.columns)
        self.ones, self.covariates = nuisance[:1], nuisance[1:]

    def _host(self, vectors: Array) -> np.ndarray:
        found = np.asarray(vectors, float)[0]
        return found if self.n == found.shape[-1] else found[..., self.rows]

    @cached_property
    def candidates(self) -> np.ndarray:
        """A mask of the columns that are neither free, excluded nor inert."""
        return np.isfinite(self.penalty) & (self.penalty > 0)

    def gather(self, index: np.ndarray, size: int) -> tuple[np.ndarray, Array]:
        """The index padded to (1, size), and its raw columns on the device."""
        padded = np.pad(index, (0, size - len(index)), constant_values=self.m).astype(np.int32)[
            None
        ]
        return padded, _gather(self.design, padded)

    def groups(self, index: np.ndarray) -> Iterator[np.ndarray]:
        """The columns `index` as rows, a few at a time."""
        size = int(np.clip(_GATHER_ELEMENTS // self.design.shape[1], 8, 64))
        for first in range(0, len(index), size):
            wanted = index[first : first + size]
            yield self._host(_standardised(self.problem, *self.gather(wanted, size)))[: len(wanted)]

    def columns(self, index: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros((0, self.n)), *self.groups(index)])

    def _scan(self, vectors: np.ndarray, measure: Callable[..., Array], *extra: Any) -> np.ndarray:
        """One number for each column, from its products with vectors that are centred like it."""
        spread = np.zeros((1, len(vectors), self.design.shape[1]), self.problem.y.dtype)
        spread[0][:, self.rows] = vectors * self.root
        digits = rounded(spread, 1) if self.rough else None
        encoded = self.design.encode(digits or spread)
        mixing = digits and (jnp.diag(digits.mix.ravel()), digits.digits.sum((1, 2), spread.dtype))
        extra = tuple(np.asarray(a, spread.dtype) for a in extra)
        step = partial(_measure_block, problem=self.problem, measure=measure, mixing=mixing)
        step = partial(step, encoded=encoded, extra=extra)
        return to_host(self.design.fold(step, jnp.zeros(self.m, jnp.float32))).copy()

    def move_gains(
        self,
        residual: np.ndarray,
        basis: np.ndarray,
        duals: np.ndarray,
        pulls: np.ndarray,
        charge: float,
    ) -> np.ndarray:
        """Each column's best fall in the RSS: by a swap, or by being added at a `charge`.

        basis (p, n) is orthonormal and spans the model, apart from the intercept. Row i of duals
        (k, p) is the direction in it that only column i spans, and pulls (k,) are y along those.
        """
        vectors = _padded(np.vstack([residual, basis]))
        wide = np.zeros((len(vectors) - 1,) * 2)
        wide[: len(duals), : len(basis)] = duals
        # A row of padding prices an addition, here at a charge that none can pay.
        pulls = np.pad(pulls, (0, len(wide) - len(pulls)), constant_values=2)
        return self._scan(vectors, _gains, wide, pulls, charge)

    def closeness(self, columns: np.ndarray) -> np.ndarray:
        """Each column's largest |correlation| with any of columns (k, n), to about two digits."""
        return self._scan(_padded(columns), _largest)


def _padded(vectors: np.ndarray) -> np.ndarray:
    """With zero rows, up to one of the few counts that are compiled."""
    count = next((c for c in (4, 16) if c >= len(vectors)), len(vectors) + -len(vectors) % 32)
    return np.pad(vectors, ((0, count - len(vectors)), (0, 0)))
