"""Large designs, made on the device a piece at a time."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import wlasso_jax as wl
from wlasso_jax._plink.bed import CodeFile
from wlasso_jax._plink.genotypes import Fileset
from wlasso_jax._plink.people import People
from wlasso_jax._plink.variants import Variants

_PIECE = 2**27
LINKED = 10  # Variants in a group that share their haplotypes.


def divisor(total: int, largest: int) -> int:
    return next(size for size in range(max(min(total, largest), 1), 0, -1) if total % size == 0)


@partial(jax.jit, static_argnames="shape")
def autoregressive(key: Array, shape: tuple[int, ...], rho: float) -> Array:
    """float32 Gaussian columns (..., n, M) with correlation rho^|i - j|."""
    size = divisor(shape[0], _PIECE // int(np.prod(shape[1:])))

    def combine(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return left[0] * right[0], right[0] * left[1] + right[1]

    def piece(key: Array) -> Array:
        shocks = jax.random.normal(key, (size, *shape[1:]), jnp.float32) * jnp.sqrt(1 - rho**2)
        return lax.associative_scan(combine, (jnp.full_like(shocks, rho), shocks), axis=-1)[1]

    return lax.map(piece, jax.random.split(key, shape[0] // size)).reshape(shape)


@partial(jax.jit, static_argnames=("n", "m"))
def codes(key: Array, n: int, m: int) -> Array:
    """2-bit codes (m, n / 4): linked, of frequency 0.005 to 0.5, with about 1% missing."""
    groups = divisor(m // LINKED, _PIECE // (n * LINKED))

    def piece(key: Array) -> Array:
        keys = jax.random.split(key, 3)
        shared = jax.random.bits(keys[0], (groups, 1, n), jnp.uint32)
        own = jax.random.bits(keys[1], (groups, LINKED, n), jnp.uint32)
        frequency = 0.005 * 100 ** jax.random.uniform(keys[2], (groups, LINKED, 1), jnp.float32)

        def allele(shift: int) -> Array:
            """Ten bits are a uniform draw, which is the group's three times in four."""
            draw = jnp.where((own >> shift + 10) & 3 > 0, shared, own) >> shift
            return (draw & 1023 < 1024 * frequency).astype(jnp.uint8)

        code = jnp.array([3, 2, 0], jnp.uint8)[allele(0) + allele(12)]
        code = jnp.where(own >> 24 < 3, 1, code).reshape(groups * LINKED, -1, 4)
        return (code << np.arange(0, 8, 2, np.uint8)).sum(-1, dtype=jnp.uint8)

    return lax.map(piece, jax.random.split(key, m // LINKED // groups)).reshape(m, -1)


def as_genotypes(codes: Array) -> wl.Genotypes:
    """What `jax.device_put(wl.read_plink(...))` would give, without a file."""
    (m, width), n = codes.shape, 4 * codes.shape[1]
    names = np.arange(max(n, m)).astype(str).astype(object)
    variants = Variants(names[:m], names[:m], np.arange(m), names[:m], names[:m])
    files, rows = (CodeFile(Path(), 0, m, width),), np.arange(n, dtype=np.int32)
    places = np.zeros((m, 2), int)
    return wl.Genotypes(
        Fileset(People(None, names[:n]), variants, rows, files, places, (), {}), codes
    )
