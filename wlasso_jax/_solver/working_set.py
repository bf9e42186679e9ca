"""The K columns that each problem is solved on, with their Gram matrix."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._designs import Design
from wlasso_jax._jax import put, repeat, take
from wlasso_jax._mesh import top_k
from wlasso_jax._solver.pivoting import Tableau, extend_tableau
from wlasso_jax._solver.problem import Problem, raw_columns, transform
from wlasso_jax._solver.slabs import Slabs

# New columns arrive in groups of one shape, so that their number need not be compiled in.
_GROUPS = 8
_SMALLEST_GROUP = 32
# Beyond this a group's temporaries leave the cache, and are mapped afresh in every call.
_GROUP_ELEMENTS = 2**20
# A replacement costs a row of the Gram matrix, so a column in place counts as this much nearer.
_LOYALTY = 0.5


class WorkingSet(NamedTuple):
    indices: Array  # (B, K): the column in each slot, or M for an empty slot
    columns: Slabs
    loadings: Array  # (B, K, 1 + q)
    gram: Array  # (B, K, K)
    tableau: Tableau


@partial(jax.jit, static_argnames="size")
def _padded(problem: Problem, size: int, old: WorkingSet | None = None) -> WorkingSet:
    """Everything but the columns, with `old` in the first slots."""
    batch, m = problem.penalty.shape

    def zeros(width: int) -> Array:
        return jnp.zeros((batch, size, width), problem.y.dtype)

    new = WorkingSet(
        jnp.full((batch, size), m, jnp.int32),
        Slabs(()),
        zeros(problem.y_loadings.shape[1]),
        zeros(size),
        Tableau(zeros(size), jnp.zeros((batch, size), bool)),
    )
    if old is None:
        return new
    return jax.tree.map(lambda a, part: lax.dynamic_update_slice(a, part, (0,) * a.ndim), new, old)


def empty(problem: Problem, size: int) -> WorkingSet:
    batch, n = problem.y.shape
    return _padded(problem, size)._replace(columns=Slabs.zeros(batch, size, n, problem.y.dtype))


def enlarge(problem: Problem, old: WorkingSet, size: int) -> WorkingSet:
    """The same columns in the first of `size` slots."""
    new = _padded(problem, size, old._replace(columns=Slabs(())))
    return new._replace(columns=old.columns.enlarged(size))


class _Arrivals(NamedTuple):
    slots: Array  # (groups, B, k), padded with K
    indices: Array  # (groups, B, k), padded with M
    groups: Array  # How many groups are in use.


@partial(jax.jit, static_argnames=("n", "mesh"))
def _choose(index: Array, priority: Array, n: int, mesh: Any) -> _Arrivals:
    """Pair the best columns outside with the worst slots, for as long as that is a gain."""
    (batch, size), m = index.shape, priority.shape[1]
    offered, new = top_k(put(priority, index, -jnp.inf), min(size, m), mesh)
    held = jnp.where(index < m, jnp.maximum(take(priority, index, 0), -1), -jnp.inf)
    held, slots = lax.top_k(-jnp.where(held < 0, held * _LOYALTY, held), min(size, m))
    arriving = offered > -held

    group = min(size, max(size // _GROUPS, _SMALLEST_GROUP), max(_GROUP_ELEMENTS // n, 64))

    def grouped(values: Array, fill: int) -> Array:
        padding = ((0, 0), (0, -values.shape[1] % group))
        values = jnp.pad(jnp.where(arriving, values, fill), padding, constant_values=fill)
        return values.reshape(batch, -1, group).swapaxes(0, 1)

    groups = -(-arriving.sum(-1, dtype=jnp.int32).max() // group)
    return _Arrivals(grouped(slots, size), grouped(new, m), groups)


@partial(jax.jit, donate_argnames="old")
def _insert(
    old: WorkingSet, problem: Problem, slots: Array, index: Array, raw: Array
) -> WorkingSet:
    new, loadings = transform(problem, index, raw)
    indices, columns = put(old.indices, slots, index), old.columns.put(slots, new)
    gram = old.gram
    if problem.labels is None:  # The logistic loss weights its Gram matrices afresh.
        rows = columns.inner(new, indices < problem.penalty.shape[1])
        gram = jax.vmap(lambda G, at, rows: G.at[:, at].set(rows.T, mode="drop"))(
            put(gram, slots, rows), slots, rows
        )
    return WorkingSet(indices, columns, put(old.loadings, slots, loadings), gram, old.tableau)


@partial(jax.jit, donate_argnames="tableau")
def _sweep_arrivals(tableau: Tableau, gram: Array, arrivals: _Arrivals) -> Tableau:
    evicted = jax.vmap(take, (None, 0, None))(tableau.basic, arrivals.slots, False).any((0, 2))
    tableau = tableau._replace(basic=tableau.basic & ~evicted[:, None])
    return repeat(
        arrivals.groups * tableau.basic.any(),
        lambda i, tableau: jax.vmap(extend_tableau)(tableau, gram, arrivals.slots[i]),
        tableau,
    )


def refill(design: Design, problem: Problem, old: WorkingSet, priority: Array) -> WorkingSet:
    """Hold the columns of highest priority (B, M). Only their new Gram rows are computed."""
    arrivals = _choose(old.indices, priority, design.shape[1], problem.mesh)

    def insert(i: Array, current: WorkingSet) -> WorkingSet:
        index = arrivals.indices[i]
        return _insert(current, problem, arrivals.slots[i], index, raw_columns(design, index))

    new = repeat(arrivals.groups, insert, old)
    if problem.curved:
        return new
    return new._replace(tableau=_sweep_arrivals(new.tableau, new.gram, arrivals))
