"""K columns of n rows, stored in pieces.

XLA copies a slice before it multiplies it. With separate arrays, a large working set can grow
without a copy, and its Gram matrix need not be computed against slots that are still empty.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import combine, inner, matmul, put
from wlasso_jax._solver.plan import SLAB_ELEMENTS, round_up

_GRAM_ROWS = 2048


def _widths(size: int, n: int) -> list[int]:
    edges = [0, round_up(SLAB_ELEMENTS // n)]
    while edges[-1] < size:
        edges.append(round_up(edges[-1] + 1))
    return [min(end, size) - start for start, end in pairwise(edges)]


class Slabs(NamedTuple):
    pieces: tuple[Array, ...]  # Each (B, k, n), or (k, n) for one problem.

    @classmethod
    def zeros(cls, batch: int, size: int, n: int, dtype: Any) -> "Slabs":
        return cls(tuple(jnp.zeros((batch, width, n), dtype) for width in _widths(size, n)))

    def enlarged(self, size: int) -> "Slabs":
        *whole, last = self.pieces
        batch, held, n = last.shape
        width, *more = _widths(size, n)[len(whole) :]
        last = jnp.pad(last, ((0, 0), (0, width - held), (0, 0))) if width > held else last
        return Slabs((*whole, last, *(jnp.zeros((batch, k, n), last.dtype) for k in more)))

    def _placed(self) -> Iterator[tuple[slice, Array]]:
        edges = accumulate((piece.shape[-2] for piece in self.pieces), initial=0)
        return zip((slice(*ends) for ends in pairwise(edges)), self.pieces, strict=True)

    def put(self, slots: Array, columns: Array) -> "Slabs":
        """With columns (B, k, n) in slots (B, k). A slot past the end is ignored."""
        return Slabs(
            tuple(
                put(piece, jnp.where(slots < at.start, at.stop, slots - at.start), columns)
                for at, piece in self._placed()
            )
        )

    def combine(self, u: Array) -> Array:
        """The sums (B, W, n) with coefficients u (B, W, K)."""
        return reduce(jnp.add, [combine(u[..., at], a) for at, a in self._placed()])

    def weighted_gram(self, extra: Array, weight: Array, dtype: Any) -> Array:
        """Of one problem's K columns and then extra (p, n), under weight (n,): (K + p, K + p).

        It is computed in `dtype`, for one triangle of pieces.
        """
        parts, n = (*self.pieces, extra), len(weight)
        blocks = -(-n // _GRAM_ROWS)
        rows, pairs = -(-n // blocks), list(combinations_with_replacement(range(len(parts)), 2))

        def add_block(number: Array, totals: list[Array]) -> list[Array]:
            first = jnp.minimum(number * rows, n - rows)  # The last overlaps the one before.
            *cut, own = (lax.dynamic_slice_in_dim(a, first, rows, -1) for a in (*parts, weight))
            root = jnp.sqrt(own * (first + jnp.arange(rows) >= number * rows))
            cut = [(a * root).astype(dtype) for a in cut]
            return [a + matmul(cut[i], cut[j].T) for a, (i, j) in zip(totals, pairs, strict=True)]

        zeros = [jnp.zeros((len(parts[i]), len(parts[j])), dtype) for i, j in pairs]
        upper = dict(zip(pairs, lax.fori_loop(0, blocks, add_block, zeros), strict=True))
        every = range(len(parts))
        whole = [[upper[i, j] if i <= j else upper[j, i].T for j in every] for i in every]
        return jnp.block(whole).astype(weight.dtype)

    def inner(self, vectors: Array, occupied: Array | None = None) -> Array:
        """Inner products (B, W, K) with vectors (B, W, n). Slots not occupied (B, K) hold zeros."""

        def part(at: slice, piece: Array) -> Array:
            if occupied is None or at.start == 0:
                return inner(vectors, piece)
            zeros = jnp.zeros((*vectors.shape[:2], piece.shape[1]), piece.dtype)
            return lax.cond(occupied[:, at].any(), lambda: inner(vectors, piece), lambda: zeros)

        return jnp.concatenate([part(*placed) for placed in self._placed()], -1)
