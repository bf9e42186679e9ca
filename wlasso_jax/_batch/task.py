"""What a public function asks to have run, and what it is handed for each chunk."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wlasso_jax._designs import Design
from wlasso_jax._solver.drivers import Watcher
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.problem import Problem
from wlasso_jax._status import Status

_CHECK_ELEMENTS = 2**21


@dataclass(frozen=True)
class Chunk:
    """B problems with L tuning values each."""

    design: Design
    problem: Problem
    per_problem: dict[str, Any]  # (B, ...)
    per_value: dict[str, Any]  # (B, L, ...)
    m: int  # The user's M. The design may have been padded with inert columns.
    single: bool  # Whether results are wanted in float32, even if they are computed in float64.
    plan: Plan
    # To be told statuses. A PRECISION among them restarts the chunk in float64, where possible.
    watch: Watcher

    @property
    def window(self) -> int:
        """How many finished answers of each problem to check in one scan."""
        (batch, length), (count, n, m) = self.per_value["r"].shape, self.design.shape
        fitting = min(length, 64, _CHECK_ELEMENTS // (batch * max(n, m)))
        return max(fitting, self.plan.window(n, m, length, batch // count))

    def report(self, doubtful: Any) -> None:
        """Count answers as finished, unless float64 could decide some that are doubtful."""
        if not self.plan.traced:
            doubtful = np.asarray(doubtful) & (self.problem.y.dtype == np.float32)
            self.watch(np.where(doubtful, Status.PRECISION, Status.CONVERGED))


# Returns a pytree of (B, L, ...) arrays. A last axis whose length varies is padded with zeros.
Task = Callable[[Chunk], Any]


class Iterative(ABC):
    """A task of many steps, which on small designs is best compiled whole."""

    @abstractmethod
    def __call__(self, chunk: Chunk) -> Any: ...

    @abstractmethod
    def accept(self, result: Any) -> Any:
        """A traced result, as an ordinary call would give it. None if that call might do better."""
