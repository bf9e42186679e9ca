"""What the solver needs from a design: moments, products and chosen columns."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
from jax import Array

T = TypeVar("T")


class Moments(NamedTuple):
    """Weighted moments of each column, (D, V, m). `scale` is NaN for a non-finite column."""

    mean: Array
    scale: Array
    fill: Array | None = None  # What a missing entry stands for, in a design that has some.
    missing: Array | None = None  # The weight on those entries.


class Block(Protocol):
    """Consecutive columns of D matrices, on the device. A pytree."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    def moments(self, weights: Array, centre: bool) -> Moments:
        """For weights (D, V, n) that sum to 1: the mean, and the root mean square about it.

        The mean is 0 unless `centre`. The scale is exactly 0 for a column that equals its mean
        wherever the weight is positive.
        """

    def multiply(self, encoded: Any, mean: Array, fill: Array | None) -> Array:
        """Inner products (B, W, m) of encoded vectors with every column.

        The vectors sum to 0 wherever mean (B, m) is not 0, so a block may subtract it or not.
        """

    def estimate(self, encoded: Any, fill: Any) -> tuple[Array, Any]:
        """For one matrix: products (T, m) of encoded `Digits` with every column, not centred.

        It may round `fill` to values (m,) that all problems share, and returns those too.
        """


class Design(Protocol):
    """A stack of D matrices of n rows and M columns."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def resident(self) -> bool:
        """Whether the design is a pytree of device arrays, which can pass through `jit`."""

    @property
    def has_missing(self) -> bool:
        """Whether `columns` may hold NaN, to be replaced by the moments' `fill`."""

    def encode(self, vectors: Any) -> Any:
        """Vectors (B, W, n), or one group of `Digits`, in the form that the blocks multiply."""

    def fold(self, step: Callable[[T, Block, Any], T], carry: T) -> T:
        """Apply `step(carry, block, first column)` to blocks, which may overlap."""

    def columns(self, index: Array) -> Array:
        """Columns index (D, k) as rows: (D, k, n). An index past the end gives any column."""


@runtime_checkable
class Source(Protocol):
    """An X that is not an array, and makes its own designs."""

    screens: bool  # Whether a scan in full precision is so slow that it should always be screened.

    def labels(self) -> dict[str, Any]:
        """The fields with which a Fit identifies the columns."""

    def design(self, dtype: Any, device: Any, memory: int) -> Design:
        """For an ordinary call, with blocks that suit `memory` bytes."""

    def resident(self, dtype: Any) -> Design:
        """For a traced call."""

    def loaded(self) -> Any:
        """Its device arrays or tracers, if it has any."""


def compiled(**options: Any) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` for a function of a design, which stays in Python if the design is streamed."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        jitted = jax.jit(function, **options)

        @wraps(function)
        def call(design: Design, *args: Any, **kwargs: Any) -> T:
            return (jitted if design.resident else function)(design, *args, **kwargs)

        return call

    return decorate
