"""Real vectors as combinations of int8 vectors, whose products with genotypes are exact."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import einsum


class Digits(NamedTuple):
    """G groups of W vectors, each group being `mix @ digits`."""

    digits: Any  # (G, T, n), int8
    mix: Any  # (G, W, T)


def mixed(mix: Array, totals: Array, products: Array, mean: Array) -> Array:
    """Products (W, m) with centred columns, from those (T, m) of digits that sum to totals (T,)."""
    return einsum("wt,tm->wm", mix, products - totals[:, None] * mean)


def _peel(rest: Array, direction: Array) -> tuple[Array, tuple[Array, Array]]:
    """Round direction (G, n) to int8, and project that digit out of rest (G, W, n)."""
    size = jnp.abs(direction).max(-1, keepdims=True)
    digit = jnp.round(jnp.where(size > 0, 127 * (direction / size), 0))
    share = einsum("gwn,gn->gw", rest, digit) / jnp.maximum((digit**2).sum(-1, keepdims=True), 1)
    return rest - share[..., None] * digit[:, None], (digit.astype(jnp.int8), share)


@partial(jax.jit, static_argnames="count")
def rounded(vectors: Array, count: int) -> Digits:
    """Each of vectors (..., n) in `count` digits, which give about seven bits each."""
    rest = vectors.reshape(-1, 1, vectors.shape[-1])
    _, (digits, mix) = lax.scan(lambda a, _: _peel(a, a[:, 0]), rest, length=count)
    return Digits(digits.swapaxes(0, 1), jnp.moveaxis(mix, 0, -1))


@partial(jax.jit, static_argnames="most")
def sketch(
    vectors: Array, metric: Array, allowed: Array, most: int
) -> tuple[Array, Array, Array, Array]:
    """Approximate vectors (W, n) by few digits, each along the main direction of what is left.

    It ends when each error, the norm of metric (n,) times what is lost, is within allowed (W,).
    Residuals along a path differ so little that this takes far fewer than W digits. Returns
    digits (most, n), mix (W, most), the number of digits in use, and the errors.
    """

    def errors(rest: Array) -> Array:
        return jnp.linalg.norm(rest * metric, axis=-1)

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[3] < most) & (state[4] > allowed).any()

    def add_digit(state: tuple[Array, ...]) -> tuple[Array, ...]:
        rest, digits, mix, count, error = state
        # One step of the power method, from the vector that is furthest from its allowance.
        overlap = einsum("wn,n->w", rest, rest[(error / allowed).argmax()])
        urgency = jnp.where(error > allowed, allowed.min() / allowed, 0) ** 2
        direction = einsum("w,wn->n", overlap * urgency, rest)
        (rest,), (digit, share) = _peel(rest[None], direction[None])
        digits, mix = digits.at[count].set(digit[0]), mix.at[:, count].set(share[0])
        return rest, digits, mix, count + 1, errors(rest)

    digits = jnp.zeros((most, vectors.shape[1]), jnp.int8)
    mix = jnp.zeros((len(vectors), most), vectors.dtype)
    start: tuple[Array, ...] = (vectors, digits, mix, jnp.int32(0), errors(vectors))
    _, digits, mix, count, error = lax.while_loop(unfinished, add_digit, start)
    return digits, mix, count, error
