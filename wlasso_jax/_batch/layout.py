"""Sort broadcast axes into designs, problems on each design, and tuning values of each problem."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.problem import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Operands:
    """The arrays of a call, apart from X. All have the same number of leading batch axes."""

    model: Model
    per_problem: dict[str, Any]
    per_value: dict[str, Any]  # r, and whatever else may vary along a path


@dataclass(frozen=True)
class Split:
    """A range of `total` items, covered by equal chunks. The last may overlap the one before."""

    total: int
    size: int

    @classmethod
    def of(cls, total: int, largest: int) -> "Split":
        chunks = -(-total // max(largest, 1))
        return cls(total, -(-total // chunks))

    @property
    def starts(self) -> np.ndarray:
        return np.minimum(np.arange(0, self.total, self.size), self.total - self.size)

    def locate(self) -> tuple[np.ndarray, np.ndarray]:
        """For each item, a chunk that holds it and its place there."""
        item = np.arange(self.total)
        chunk = item // self.size
        return chunk, item - self.starts[chunk]


class Layout:
    """A batch of any shape, seen as (D designs, P problems on each, L tuning values of each).

    So a batch that varies only r becomes one path, and one that keeps X shares its scans.
    """

    def __init__(self, operands: Operands, designs: tuple[int, ...]) -> None:
        """`designs` is the batch shape of X, which is padded on the left."""
        self.rank = rank = operands.model.y.ndim - 1
        self.designs = designs = (1,) * (rank - len(designs)) + designs
        shapes = [a.shape[:rank] for a in jax.tree.leaves((operands.model, operands.per_problem))]
        self.problems = problems = np.broadcast_shapes(designs, *shapes)
        self.shape = np.broadcast_shapes(
            problems, *(a.shape[:rank] for a in jax.tree.leaves(operands.per_value))
        )
        group = [0 if designs[i] > 1 else 1 if problems[i] > 1 else 2 for i in range(rank)]
        self._order = sorted(range(rank), key=group.__getitem__)
        self.counts = tuple(
            math.prod(size for size, g in zip(self.shape, group, strict=True) if g == which)
            for which in range(3)
        )

    def rows(self, array: Any) -> np.ndarray:
        """Which entry of the array's flattened batch axes belongs at each of (D, P, L)."""
        shape = array.shape[: self.rank]
        rows = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), self.shape)
        return rows.transpose(self._order).reshape(self.counts)

    def tables(self, operands: Operands) -> Operands:
        """For each operand its rows: (D, P) or (D, P, L), and (D, 1) for shared sample weights."""
        model, per_problem = jax.tree.map(
            lambda a: self.rows(a)[..., 0], (operands.model, operands.per_problem)
        )
        weights = model.sample_weight
        if weights is not None and (weights == weights[:, :1]).all():
            model = Model(**vars(model) | {"sample_weight": weights[:, :1]})
        return Operands(model, per_problem, jax.tree.map(self.rows, operands.per_value))

    def flatten(self, array: Any) -> Any:
        return array.reshape(math.prod(array.shape[: self.rank]), *array.shape[self.rank :])

    def restore(self, array: Any) -> Any:
        """Results (D * P, L, ...) in the batch's own shape."""
        core = array.shape[2:]
        ordered = array.reshape((*(self.shape[axis] for axis in self._order), *core))
        axes = sorted(range(self.rank), key=self._order.__getitem__)
        return ordered.transpose((*axes, *range(self.rank, ordered.ndim)))


class Chunks:
    """The batch as a list of equal chunks, each some problems on some consecutive designs."""

    def __init__(
        self, layout: Layout, shape: tuple[int, ...], operands: Operands, plan: Plan, budget: int
    ) -> None:
        """`shape` ends in the n and M of X, and `budget` counts array elements."""
        self.layout = layout
        designs, problems, length = layout.counts
        self._flat = jax.tree.map(layout.flatten, operands)
        self._tables = layout.tables(operands)
        extra = sum(math.prod(a.shape[1:]) for a in jax.tree.leaves(self._flat.per_value))
        most = plan.chunk(shape[-2], shape[-1], problems, length, extra, budget)
        self.designs, self.problems = Split.of(designs, most[0]), Split.of(problems, most[1])
        self.starts = [(d, p) for d in self.designs.starts for p in self.problems.starts]
        # Tuning values in all chunks, with those counted twice where chunks overlap.
        self.work = len(self.starts) * self.designs.size * self.problems.size * length

    def rows(self, design: int, problem: int) -> Operands:
        def cut(table: np.ndarray) -> np.ndarray:
            table = table[design : design + self.designs.size]
            if table.shape[1] > 1:
                table = table[:, problem : problem + self.problems.size]
            return table.reshape(-1, *table.shape[2:])

        return jax.tree.map(cut, self._tables)

    def operands(self, rows: Operands, dtype: np.dtype) -> Operands:
        def cast(values: Any) -> Any:
            return values.astype(dtype) if jnp.issubdtype(values.dtype, jnp.floating) else values

        return jax.tree.map(lambda values, at: cast(values[at]), self._flat, rows)

    def assemble(self, stacked: Any) -> Any:
        """Results (chunks, B, L, ...) in the batch's own shape."""
        if len(self.starts) == 1:
            return self.layout.restore(stacked[0])
        (design_chunk, design), (chunk, problem) = self.designs.locate(), self.problems.locate()
        chunk = design_chunk[:, None] * len(self.problems.starts) + chunk
        place = design[:, None] * self.problems.size + problem
        return self.layout.restore(stacked[chunk.ravel(), place.ravel()])


def over_windows(function: Callable[..., Any], window: int, traced: bool, *arrays: Any) -> Any:
    """Apply a function to windows (B, W, ...) of arrays (B, L, ...), and join its results."""
    split = Split.of(arrays[0].shape[1], window)
    if len(split.starts) == 1:
        return function(*arrays)

    def one(first: Any) -> Any:
        return function(*(lax.dynamic_slice_in_dim(a, first, split.size, 1) for a in arrays))

    if traced:
        stacked = lax.map(one, split.starts)
    else:
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *map(one, split.starts))
    chunk, place = split.locate()
    return jax.tree.map(lambda a: a[chunk, :, place].swapaxes(0, 1), stacked)
