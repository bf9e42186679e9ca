"""The user's model, restated as a plain Lasso on unit-norm columns.

Rows are multiplied by the root of their weight, the intercept and covariates are projected out,
and the response is divided by the norm `unit` of what remains. With u_j = s_j b_j / unit:

    minimise  |y - sum_j u_j x_j|^2  +  2 (r / unit) sum_j penalty_j |u_j|

The elastic net adds (r / unit) sum_j ridge_j u_j^2. For the logistic loss the first term is the
deviance over unit^2, and y is the null model's residual.

The design itself is never rewritten: columns are transformed as they are gathered.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from wlasso_jax._designs import Design, Span
from wlasso_jax._jax import einsum, positions, reciprocal, repeat, take
from wlasso_jax._mesh import on_each_share
from wlasso_jax._solver import logistic

T = TypeVar("T")

_GATHER_COLUMNS = 128
_GATHER_ELEMENTS = 2**20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """Everything that defines a problem apart from X and r. Absent arrays are None."""

    y: Any
    sample_weight: Any
    covariates: Any
    penalty_factor: Any
    intercept: bool = field(metadata={"static": True})
    standardize: bool = field(metadata={"static": True})
    # Whether some penalty factor is, or under a trace may be, zero.
    has_free: bool = field(metadata={"static": True})
    l1_ratio: Any = None  # None for the Lasso.
    family: str = field(default="gaussian", metadata={"static": True})
    positive: bool = field(default=False, metadata={"static": True})


class Nuisance(NamedTuple):
    """The intercept and the covariates, in that order along each axis of length 1 + q."""

    columns: Array  # (B, 1 + q, n), of unit norm or zero
    basis: Array  # (B, 1 + q, n), orthonormal or zero, with the same span
    from_basis: Array  # (B, 1 + q, 1 + q), coordinates in the basis to multiples of the columns
    mean: Array  # (B, q)
    inverse_scale: Array  # (B, q)

    def split(self, vectors: Array) -> tuple[Array, Array]:
        """vectors (B, k, n) as a remainder, and coordinates (B, k, 1 + q) in the basis."""
        loadings = einsum("bkn,bqn->bkq", vectors, self.basis)
        if self.basis.shape[1] == 1:  # An outer product fuses where a matrix product does not.
            return vectors - loadings * self.basis, loadings
        return vectors - einsum("bkq,bqn->bkn", loadings, self.basis), loadings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    root_weight: Array  # (B, n)
    nuisance: Nuisance
    y: Array  # (B, n), of unit norm or zero
    labels: Array | None  # (B, n), the response itself if the loss is logistic
    y_mean: Array  # (B,)
    y_loadings: Array  # (B, 1 + q), the null model in the nuisance basis
    null_loss: Array  # (B,), its objective
    unit: Array  # (B,)
    mean: Array  # (B, M)
    fill: Array | None  # (B, M), what a missing entry stands for
    missing: Array | None  # (B, M), the weight on those entries
    inverse_scale: Array  # (B, M), 0 for an inert column
    penalty: Array  # (B, M), 0 for a free column, infinite for an inert or excluded one
    ridge: Array | None  # (B, M)
    offset: Array  # (B,), the largest |mean| / scale among columns that are not `far`
    far: Array | None  # (B, M), columns whose mean is so large that they must be centred first
    valid: Array  # (B,)
    has_free: bool = field(metadata={"static": True})
    positive: bool = field(metadata={"static": True})
    mesh: Any = field(metadata={"static": True})  # What the arrays (B, M) are split over, or None.

    @property
    def curved(self) -> bool:
        """Whether the Hessian differs from one tuning value to the next."""
        return self.labels is not None or self.ridge is not None

    def push(self, g: Array) -> Array:
        """How hard a product g pushes a zero coefficient to enter."""
        return jnp.maximum(g, 0) if self.positive else jnp.abs(g)

    def ridges(self, index: Array, r: Array) -> Array:
        """r_l ridge_j for the columns index (B, k) and r (B, W). It is 0 at an infinite r."""
        assert self.ridge is not None
        return jnp.where(jnp.isinf(r), 0, r)[..., None] * take(self.ridge, index, 0)[:, None]

    def predictor(self, fitted: Array) -> tuple[Array, Array]:
        """The best nuisance fit (B, W, 1 + q) beside fitted values (B, W, n), and their log odds.

        For squared error that fit never changes, and the fitted values are returned as they are.
        """
        null, basis = self.y_loadings[:, None], self.nuisance.basis
        if self.labels is None:
            return null, fitted
        unit = self.unit[:, None, None]
        offset = (fitted + einsum("bwp,bpn->bwn", null, basis)) * unit
        offset *= reciprocal(self.root_weight)[:, None]
        shift, eta = logistic.profile(self.labels, self.root_weight, basis, offset)
        return null + shift / unit, eta

    def loss(self, residual: Array, eta: Any) -> Array:
        """The objective's first term, (B, W)."""
        if self.labels is None:
            return (residual**2).sum(-1)
        return self.mean_of(logistic.deviance(self.labels[:, None], eta))

    def mean_of(self, rows: Array) -> Array:
        """The weighted mean of rows (B, W, n), over unit^2."""
        return einsum("bwn,bn->bw", rows, (self.root_weight / self.unit[:, None]) ** 2)

    def on_columns(self, pick: Callable[[Array, Any], Array]) -> "Problem":
        """The problem on some columns. `pick` is given each array (B, M), and its padding."""
        padding = {
            "mean": 0,
            "fill": 0,
            "missing": 0,
            "inverse_scale": 0,
            "penalty": jnp.inf,
            "ridge": 0,
            "far": False,
        }
        arrays = {name: a for name in padding if (a := getattr(self, name)) is not None}
        picked: dict[str, Any] = {name: pick(a, padding[name]) for name, a in arrays.items()}
        return replace(self, **picked)

    def in_block(self, span: Span) -> "Problem":
        """The problem on a block's columns. Those that are `far` are excluded."""
        part = self.on_columns(lambda a, _: span.cut(a))
        if part.far is None:
            return part
        return replace(part, penalty=jnp.where(part.far, jnp.inf, part.penalty))


def raw_columns(design: Design, index: Array) -> Array:
    """Each problem's columns index (B, k) of its own matrix: (B, k, n)."""
    return design.columns(index.reshape(design.shape[0], -1)).reshape(*index.shape, -1)


def imputed(problem: Problem, index: Array, raw: Array) -> Array:
    if problem.fill is None:
        return raw
    return jnp.where(jnp.isnan(raw), take(problem.fill, index, 0)[..., None], raw)


def standardised(problem: Problem, index: Array, raw: Array) -> Array:
    """Raw columns at unit norm, with weighted rows. Index M gives a zero column."""
    centred = imputed(problem, index, raw) - take(problem.mean, index, 0)[..., None]
    return centred * problem.root_weight[:, None] * take(problem.inverse_scale, index, 0)[..., None]


@jax.jit
def transform(problem: Problem, index: Array, raw: Array) -> tuple[Array, Array]:
    """Raw columns as the solver sees them, and their loadings."""
    return problem.nuisance.split(standardised(problem, index, raw))


@partial(jax.jit, static_argnames=("size", "mesh"))
def _listed(mask: Array, size: int, mesh: Any) -> tuple[Array, Array, Array]:
    """Each share's own positions of mask (B, M), their counts, and how many groups they fill."""

    def own(mask: Array) -> tuple[Array, Array]:
        return positions(mask, mask.shape[1]), mask.sum(-1, keepdims=True, dtype=jnp.int32)

    listed, counts = (own if mesh is None else on_each_share(own, mesh, (1,), 1))(mask)
    return listed, counts, -(-counts.sum(-1, dtype=jnp.int32).max() // size)


@partial(jax.jit, static_argnames="size")
def _group(listed: Array, counts: Array, number: Array, size: int) -> Array:
    """The columns (B, size) of one group, padded with M."""
    m, rank = listed.shape[1], number * size + jnp.arange(size, dtype=jnp.int32)
    passed = counts.cumsum(-1, dtype=jnp.int32)[:, None] <= rank[:, None]
    first = passed.sum(-1, dtype=jnp.int32) * (m // counts.shape[1])
    before = (passed * counts[:, None]).sum(-1, dtype=jnp.int32)
    return jnp.where(first < m, first + take(listed, first + rank - before, 0), m)


def fold_columns(
    design: Design, problem: Problem, mask: Array, step: Callable[..., T], carry: T
) -> T:
    """Apply `step(carry, index, columns, loadings)` to the columns in mask (B, M), in groups."""
    size = max(_GATHER_ELEMENTS // (len(mask) * design.shape[1]), 8)
    size = min(size, _GATHER_COLUMNS, mask.shape[1])
    listed, counts, groups = _listed(mask, size, problem.mesh)

    def visit(number: Array, carry: T) -> T:
        index = _group(listed, counts, number, size)
        return step(carry, index, *transform(problem, index, raw_columns(design, index)))

    return repeat(groups, visit, carry)


def thresholds(penalty: Array, r: Array) -> Array:
    """r_l penalty_j for penalty (B, k) and r (B, W): (B, W, k). r may be infinite."""
    return jnp.where(penalty[:, None] > 0, r[..., None] * penalty[:, None], 0)
