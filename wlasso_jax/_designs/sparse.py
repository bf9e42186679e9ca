"""SciPy's sparse matrices. Memory and the time of a pass grow with the nonzeros alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wlasso_jax._designs.base import Source
from wlasso_jax._designs.dense import Resident, Sums
from wlasso_jax._designs.host import aligned_empty
from wlasso_jax._jax import on_cpu

_LONGEST_PIECE = 8
_TILE_PIECES = {"cpu": 2**14, "gpu": 2**20}
# The pieces of each column that are gathered in one turn.
_GATHERED_PIECES = 16


def _at(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse(Resident):
    """Each column's nonzeros, cut into P pieces of one length and padded with zeros.

    A piece is summed in one fused loop, so that only its total is scattered. Uneven columns cost
    nothing more.
    """

    n: int = field(metadata={"static": True})
    rows: Array  # (P, length)
    values: Array  # (P, length)
    owner: Array  # (P,), the column of each piece
    starts: Array  # (M + 1,), each column's first piece

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.n, len(self.starts) - 1

    def _totals(self, term: Callable[[Array, Array, Array], Array]) -> Array:
        """Each column's sum (M, ...) of `term(row, value (p, 1), column)` over its entries."""
        count, length = self.rows.shape
        tile = int(np.gcd(count, _TILE_PIECES["cpu" if on_cpu() else "gpu"]))

        def of_pieces(rows: Array, values: Array, owner: Array) -> Array:
            terms = [term(rows[:, k], values[:, k, None], owner) for k in range(length)]
            return reduce(jnp.add, terms)

        def add_tile(i: Array, total: Array) -> Array:
            rows, values, owner = (
                lax.dynamic_slice_in_dim(a, i * tile, tile)
                for a in (self.rows, self.values, self.owner)
            )
            sums = of_pieces(rows, values, owner)
            return total.at[owner].add(sums, indices_are_sorted=True, mode="promise_in_bounds")

        like = jax.eval_shape(of_pieces, self.rows, self.values, self.owner)
        zeros = jnp.zeros((self.shape[2], *like.shape[1:]), like.dtype)
        return lax.fori_loop(0, count // tile, add_tile, zeros)

    def products(self, vectors: Array) -> Array:
        by_row = lax.optimization_barrier(vectors[0].T)
        return self._totals(lambda row, value, _: _at(by_row, row) * value).T[None]

    def power_sums(self, weights: Array, shift: Array, gain: Array) -> Sums:
        """The zeros of a column all give one term, with the weight that its entries leave over."""
        weight, shift, gain = (a[0].T for a in (weights, shift, gain))

        def terms(weight: Array, d: Array) -> list[Array]:
            return [weight * d, weight * d * d, jnp.abs(weight * d)]

        def stored(row: Array, value: Array, column: Array) -> Array:
            own = jnp.where(value != 0, _at(weight, row), 0)
            d = (value - _at(shift, column)) * _at(gain, column)
            return jnp.stack([*terms(own, d), own, jnp.sign(own)], 1)

        *sums, held, count = self._totals(stored).swapaxes(0, 1)
        rest = jnp.where(count < (weight > 0).sum(0), jnp.maximum(weight.sum(0) - held, 0), 0)
        return tuple((a + b).T[None] for a, b in zip(sums, terms(rest, -shift * gain), strict=True))

    def gather(self, index: Array, axis: int) -> Array:
        if axis == 1:
            return self.products(jax.nn.one_hot(index, self.n, dtype=self.values.dtype))
        first, end = (self.starts.at[index[0] + k].get(mode="clip")[:, None] for k in (0, 1))
        slot = jnp.arange(len(first))[:, None, None]

        def add_pieces(turn: Array, dense: Array) -> Array:
            piece = first + turn * _GATHERED_PIECES + jnp.arange(_GATHERED_PIECES)
            rows, values = (a.at[piece].get(mode="clip") for a in (self.rows, self.values))
            return dense.at[slot, rows].add(jnp.where((piece < end)[..., None], values, 0))

        turns = -(-(end - first).max() // _GATHERED_PIECES)
        zeros = jnp.zeros((len(first), self.n), self.values.dtype)
        return lax.fori_loop(0, turns, add_pieces, zeros)[None]

    def combine(self, coef: Array) -> Array:
        """X times each of coef (..., M): (..., n)."""

        def one(coef: Array) -> Array:
            terms = self.values * coef[self.owner, None]
            return jnp.zeros(self.n, terms.dtype).at[self.rows].add(terms)

        return lax.map(one, coef.reshape(-1, coef.shape[-1])).reshape(*coef.shape[:-1], -1)


def _in_pieces(matrix: Any, dtype: np.dtype) -> list[np.ndarray]:
    """The arrays of a `Sparse`, from a CSC matrix."""
    counts = np.diff(matrix.indptr)
    length = int(np.clip(matrix.nnz // max(np.count_nonzero(counts), 1) // 2, 1, _LONGEST_PIECE))
    pieces = -(-counts // length)
    starts = np.r_[0, pieces.cumsum()]
    # Rounded up by at most a sixteenth, so that similar matrices share compiled code.
    total = max(int(starts[-1]), 1)
    total += -total % (1 << max(total.bit_length() - 5, 0))
    if total >= 2**31:
        raise ValueError(f"X has {matrix.nnz:,} nonzeros, which are too many to number.")
    runs = np.column_stack([counts, pieces * length - counts]).ravel()
    filled = np.repeat(np.tile([True, False], len(counts)), runs)
    rows, values = (aligned_empty((total * length,), kind) for kind in (np.int32, dtype))
    rows[:], values[:] = 0, 0
    rows[: len(filled)][filled], values[: len(filled)][filled] = matrix.indices, matrix.data
    pieces[-1] += total - starts[-1]
    owner = np.repeat(np.arange(len(counts), dtype=np.int32), pieces)
    return [rows.reshape(total, -1), values.reshape(total, -1), owner, starts.astype(np.int32)]


class SparseMatrix(Source):
    """A SciPy matrix of any format, as a source of designs."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise TypeError(f"A sparse X must be a real matrix, not {matrix.shape} {matrix.dtype}.")
        matrix = matrix.tocsc()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        for at in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
            place = f"{matrix.indices[at]}, {np.searchsorted(matrix.indptr, at, 'right') - 1}"
            raise ValueError(f"X[{place}] is {matrix.data[at]}, but X must be finite.")
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def __getitem__(self, key: tuple[Any, Any]) -> np.ndarray:
        """`X[..., columns]`, dense."""
        return self.matrix[:, key[1]].toarray()

    def design(self, dtype: np.dtype, device: Any, memory: int) -> Sparse:
        return Sparse(self.shape[0], *jax.device_put(_in_pieces(self.matrix, dtype), device))

    def resident(self, dtype: np.dtype) -> Sparse:
        return Sparse(self.shape[0], *map(jnp.asarray, _in_pieces(self.matrix, dtype)))
