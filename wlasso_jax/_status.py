"""Why each problem ended as it did."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

_MESSAGES = (
    "converged",
    "max_iter was reached before the certificate held: raise max_iter",
    "the working set outgrew max_active: raise that, the memory budget or r",
    "round-off prevents a certificate: use float64, or raise tol or r",
    "bad values: NaN or infinity in the data, a negative weight or penalty factor, or r <= 0",
    "there is one class only, or unpenalised columns separate the two: drop or penalise those",
)


class ConvergenceWarning(UserWarning):
    """Some problem ended without a certificate."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Status:
    """One code for each problem. It passes through `jit` and `vmap`, and prints as advice.

    Compare it with the constants, as in `fit.status == Status.MAX_ITER`.
    """

    code: Any

    CONVERGED: ClassVar[int] = 0
    MAX_ITER: ClassVar[int] = 1
    MAX_ACTIVE: ClassVar[int] = 2
    PRECISION: ClassVar[int] = 3
    BAD_VALUES: ClassVar[int] = 4
    SEPARATED: ClassVar[int] = 5

    @property
    def shape(self) -> tuple[int, ...]:
        return self.code.shape

    @property
    def message(self) -> Any:
        """The cause and its remedy: a string, or an array of strings for a batch."""
        return np.array(_MESSAGES, object)[np.asarray(self.code)]

    def __getitem__(self, key: Any) -> "Status":
        return Status(self.code[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.code, dtype, copy=copy)

    def __eq__(self, other: object) -> Any:
        return self.code == (other.code if isinstance(other, Status) else other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    __hash__ = None  # type: ignore[assignment]

    def __str__(self) -> str:
        if isinstance(self.code, jax.core.Tracer):
            return "traced"
        if self.shape == ():
            return self.message
        codes, counts = np.unique(np.asarray(self.code), return_counts=True)
        return "; ".join(
            f"{count} of {counts.sum()}: {_MESSAGES[code]}"
            for code, count in zip(codes, counts, strict=True)
        )

    def __repr__(self) -> str:
        return f"Status({self})"
