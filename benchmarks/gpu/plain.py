"""The certificate in float64, and full-width FISTA. Neither uses the package.

X is (D, n, M), or 2-bit codes (M, n / 4). Each design has P problems: y and v are (D, P, n).
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.gpu.data import divisor

_BLOCK = 2**27
_STEPS = 20
einsum = partial(jnp.einsum, precision="highest")


def extent(X: Array) -> tuple[int, int, int]:
    return X.shape if X.ndim == 3 else (1, 4 * X.shape[1], len(X))


def _width(X: Array, dtype: np.dtype) -> int:
    count, n, m = extent(X)
    return m if X.dtype == dtype else divisor(m, _BLOCK // (count * n))


def _block(X: Array, first: Array, dtype: np.dtype) -> Array:
    if X.ndim == 3:
        return lax.dynamic_slice_in_dim(X, first, _width(X, dtype), 2).astype(dtype)
    part = lax.dynamic_slice_in_dim(X, first, _width(X, dtype))
    code = ((part[..., None] >> np.arange(0, 8, 2, np.uint8)) & 3).reshape(len(part), -1)
    counts = jnp.array([2, np.nan, 1, 0], dtype)[code]
    return jnp.where(code == 1, jnp.nanmean(counts, 1, keepdims=True), counts).T[None]


def _starts(X: Array, dtype: np.dtype) -> np.ndarray:
    return np.arange(0, extent(X)[2], _width(X, dtype))


@partial(jax.jit, static_argnames="power")
def adjoint(X: Array, e: Array, power: int = 1) -> Array:
    """The products (D, P, M) of e (D, P, n) with a power of each column."""
    parts = lax.map(
        lambda first: einsum("dpn,dnm->dpm", e, _block(X, first, e.dtype) ** power),
        _starts(X, e.dtype),
    )
    return jnp.moveaxis(parts, 0, 2).reshape(*e.shape[:2], -1)


@jax.jit
def forward(X: Array, coef: Array) -> Array:
    def add(total: Array, first: Array) -> tuple[Array, None]:
        part = lax.dynamic_slice_in_dim(coef, first, _width(X, coef.dtype), 2)
        return total + einsum("dpm,dnm->dpn", part, _block(X, first, coef.dtype)), None

    zeros = jnp.zeros((*coef.shape[:2], extent(X)[1]), coef.dtype)
    return lax.scan(add, zeros, _starts(X, coef.dtype))[0]


def scales(X: Array, v: Array) -> Array:
    """A constant column gets 1, which leaves its gradient at 0."""
    variance = adjoint(X, v, 2) - adjoint(X, v) ** 2
    return jnp.sqrt(jnp.where(variance > 1e-6, variance, 1))


def _gradient(X: Array, y: Array, v: Array, scale: Array, coef: Array) -> Array:
    e = y - forward(X, coef)
    return adjoint(X, v * (e - (v * e).sum(-1, keepdims=True))) / scale


def _violation(g: Array, coef: Array, r: Array) -> Array:
    each = jnp.where(coef == 0, jnp.abs(g / r) - 1, jnp.abs(g / r - jnp.sign(coef)))
    return jnp.nan_to_num(each, nan=jnp.inf).max()


def violation(X: Array, y: Array, v: Array, coef: Array, r: Array) -> float:
    """The worst over coef (D, P, L, M) at r (D, P, L)."""
    (count, _, length, m), wide = coef.shape, partial(jnp.asarray, dtype=jnp.float64)
    y, v, scale = (jnp.repeat(a, length, 1) for a in (wide(y), wide(v), scales(X, wide(v))))
    coef = wide(coef).reshape(count, -1, m)
    return float(_violation(_gradient(X, y, v, scale, coef), coef, wide(r).reshape(count, -1, 1)))


@jax.jit
def _lipschitz(X: Array, v: Array, scale: Array) -> Array:
    def multiply(_: int, u: Array) -> Array:
        return -_gradient(X, 0, v, scale, u / jnp.linalg.norm(u, axis=-1, keepdims=True) / scale)

    return 1.1 * jnp.linalg.norm(lax.fori_loop(0, 15, multiply, scale), axis=-1, keepdims=True)


@jax.jit
def _steps(
    X: Array, y: Array, v: Array, scale: Array, size: Array, r: Array, state: tuple
) -> tuple:
    def step(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, ahead, age = state
        moved = ahead + size * _gradient(X, y, v, scale, ahead / scale)
        new = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - size * r, 0)
        age = jnp.where(((ahead - new) * (new - u)).sum(-1, keepdims=True) > 0, 0, age + 1)
        return new, new + age / (age + 3) * (new - u), age

    state = lax.fori_loop(0, _STEPS, step, state)
    return state, _violation(_gradient(X, y, v, scale, state[0] / scale), state[0], r)


def fista(X: Array, y: Array, v: Array, r: Array, tol: float, limit: float) -> tuple[float, int]:
    """Seconds, and the values of r (D, P, L) that were solved in about `limit` of them.

    It has warm starts and adaptive restart. Compiling, the scales and the step are not timed.
    """
    scale = scales(X, v)
    steps = partial(_steps, X, y, v, scale, 1 / _lipschitz(X, v, scale))
    u, age, r = jnp.zeros_like(scale), 0 * v[..., :1], np.asarray(r, v.dtype)
    jax.block_until_ready(steps(r[..., :1], (u, u, age)))
    start = time.perf_counter()
    for solved in range(r.shape[-1]):
        state, worst = (u, u, age), np.inf
        while not worst <= tol:
            if time.perf_counter() - start > limit:
                return time.perf_counter() - start, solved
            state, worst = steps(r[..., solved, None], state)
        u = state[0]
    return time.perf_counter() - start, r.shape[-1]
