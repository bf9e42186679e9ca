"""Columns that are computed when they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wlasso_jax._designs.base import Block, Span
from wlasso_jax._designs.dense import Dense
from wlasso_jax._jax import is_traced, on_cpu

T = TypeVar("T")

_BLOCK_ELEMENTS = {"cpu": 2**19, "gpu": 2**26}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Lazy:
    """m functions at the points (n, d). `evaluate(points, index (k,))` gives columns as (k, n)."""

    points: Array
    evaluate: Callable[[Array, Array], Array] = field(metadata={"static": True})
    m: int = field(metadata={"static": True})
    resident = True
    has_missing = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, len(self.points), self.m

    def encode(self, vectors: Array) -> Array:
        return vectors

    @jax.jit
    def columns(self, index: Array) -> Array:
        # The barrier keeps XLA from evaluating them again for each use.
        return lax.optimization_barrier(
            self.evaluate(self.points, jnp.minimum(index[0], self.m - 1))[None]
        )

    def fold(self, step: Callable[[T, Block, Span], T], carry: T) -> T:
        elements = _BLOCK_ELEMENTS["cpu" if on_cpu() else "gpu"]
        size = min(self.m, max(elements // len(self.points), 32))

        def visit(i: Any, carry: T) -> T:
            first = jnp.minimum(i * size, self.m - size).astype(jnp.int32)
            block = self.columns(first + np.arange(size, dtype=np.int32)[None])
            return step(carry, Dense(block, transposed=True), Span(first, size))

        count = -(-self.m // size)
        if is_traced(self):
            return lax.fori_loop(0, count, visit, carry)
        for i in range(count):
            carry = visit(i, jax.block_until_ready(carry))
        return carry
