"""Real vectors as combinations of int8 vectors, whose products with genotypes are exact."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import einsum


class Digits(NamedTuple):
    """G groups of W vectors, each group being `mix @ digits`."""

    digits: Array  # (G, T, n), int8
    mix: Array  # (G, W, T)


def to_digits(vectors: Array, count: int) -> tuple[Digits, Array]:
    """Approximate vectors (G, W, n) by `count` int8 vectors in each group, and return the error.

    Each step rounds the largest remainder to int8, and projects that out of all the others. A lone
    vector gains about seven bits a step. Residuals along a path differ so little that one step for
    each is enough to screen with. Entries that are 0 in a whole group stay exactly 0.
    """

    def step(rest: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        worst = (rest**2).sum(-1).argmax(-1)
        chosen = jnp.take_along_axis(rest, worst[:, None, None], 1)[:, 0]
        size = jnp.abs(chosen).max(-1, keepdims=True)
        digit = jnp.round(jnp.where(size > 0, 127 * (chosen / size), 0))
        share = einsum("gwn,gn->gw", rest, digit) / jnp.maximum(
            (digit**2).sum(-1, keepdims=True), 1
        )
        return rest - share[..., None] * digit[:, None], (digit.astype(jnp.int8), share)

    rest, (digits, mix) = lax.scan(step, vectors, length=count)
    return Digits(digits.swapaxes(0, 1), jnp.moveaxis(mix, 0, -1)), rest


def exactly(vectors: Array) -> Digits:
    """vectors (..., n) to the precision of their dtype, each in a group of its own."""
    return to_digits(vectors.reshape(-1, 1, vectors.shape[-1]), vectors.dtype.itemsize)[0]
