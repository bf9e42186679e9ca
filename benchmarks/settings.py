"""Simulated data for judging variable selection: what is there to find, and what is not."""

from collections.abc import Callable

import numpy as np

Generator = np.random.Generator
RARE_ROWS, RARE_COLUMNS = 2_000, 5_000


def autoregressive(rng: Generator, n: int, m: int, rho: float) -> np.ndarray:
    """Gaussian columns (n, m) with correlation rho^|i - j|."""
    from scipy.signal import lfilter

    shocks = rng.standard_normal((n, m))
    shocks[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks)


def rare_variants(rng: Generator, n: int, m: int) -> np.ndarray:
    """Allele counts with frequencies log-uniform from 0.002 to 0.05.

    The last fifth of the variants occur only in the first fifth of the people.
    """
    frequency = np.tile(np.exp(rng.uniform(np.log(0.002), np.log(0.05), m)), (n, 1))
    frequency[: n // 5, -(m // 5) :] *= 5
    frequency[n // 5 :, -(m // 5) :] = 0
    return (rng.random((2, n, m), np.float32) < frequency).sum(0, dtype=float)


def _in_group(shape: tuple[int, int]) -> np.ndarray:
    return np.arange(shape[1]) < shape[1] // 5


# Each gives noise (replicates, n) of mean 0, for a design X.
NOISES: dict[str, Callable[[Generator, tuple[int, int], np.ndarray], np.ndarray]] = {
    "Gaussian": lambda rng, shape, X: rng.standard_normal(shape),
    "t(3)": lambda rng, shape, X: rng.standard_t(3, shape),
    "log-normal": lambda rng, shape, X: rng.lognormal(size=shape) - np.exp(0.5),
    "90% zeros": lambda rng, shape, X: (
        rng.exponential(size=shape) * (rng.random(shape) < 0.1) - 0.1
    ),
    "doubled in a group": lambda rng, shape, X: rng.standard_normal(shape) * (1 + _in_group(shape)),
    "log-normal, doubled in a group": lambda rng, shape, X: (
        (rng.lognormal(size=shape) - np.exp(0.5)) * (1 + _in_group(shape))
    ),
    "growing with a column": lambda rng, shape, X: rng.standard_normal(shape) * np.exp(X[:, 0] / 2),
}
