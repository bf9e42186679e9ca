"""What the solver needs from a design: moments, products and chosen columns."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
from jax import Array

T = TypeVar("T")


class Moments(NamedTuple):
    """Weighted moments of each column, (D, V, m). `scale` is NaN for a non-finite column."""

    mean: Array
    scale: Array


class Block(Protocol):
    """Consecutive columns of D matrices, on the device. A pytree."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    def moments(self, weights: Array, centre: bool) -> Moments:
        """For weights (D, V, n) that sum to 1: the mean, and the root mean square about it.

        The mean is 0 unless `centre`. The scale is exactly 0 for a column that equals its mean
        wherever the weight is positive.
        """

    def products(self, vectors: Array) -> Array:
        """Inner products of vectors (D, V, n) with every column: (D, V, m)."""


class Design(Protocol):
    """A stack of D matrices of n rows and M columns."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def resident(self) -> bool:
        """Whether the design is a pytree of device arrays, which can pass through `jit`."""

    def fold(self, step: Callable[[T, Block, Any], T], carry: T) -> T:
        """Apply `step(carry, block, first column)` to blocks, which may overlap."""

    def columns(self, index: Array) -> Array:
        """Columns index (D, k) as rows: (D, k, n). An index past the end gives any column."""


def compiled(**options: Any) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` for a function of a design, which stays in Python if the design is streamed."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        jitted = jax.jit(function, **options)

        @wraps(function)
        def call(design: Design, *args: Any, **kwargs: Any) -> T:
            return (jitted if design.resident else function)(design, *args, **kwargs)

        return call

    return decorate
