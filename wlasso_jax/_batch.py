"""Run a task over a broadcast batch, in chunks that fit memory, eagerly or under a trace."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from wlasso_jax._designs import Dense, Design, as_design, memory_budget
from wlasso_jax._inputs import reject_matrix
from wlasso_jax._layout import Layout, Operands, Split
from wlasso_jax._progress import Report
from wlasso_jax._solver.drivers import Watcher
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.problem import Problem, prepare
from wlasso_jax._status import Status

_MOST_THREADS = 8


@dataclass(frozen=True)
class Chunk:
    """B problems with L tuning values each."""

    design: Design
    problem: Problem
    per_problem: dict[str, Any]  # (B, ...)
    per_value: dict[str, Any]  # (B, L, ...)
    single: bool  # Whether results are wanted in float32, even if they are computed in float64.
    plan: Plan
    # To be told statuses. A PRECISION among them restarts the chunk in float64, where possible.
    watch: Watcher

    @property
    def window(self) -> int:
        """How many tuning values of each problem to scan at once."""
        batch, length = self.per_value["r"].shape
        return self.plan.window(length, batch // self.design.shape[0])

    def report(self, doubtful: Any) -> None:
        """Count answers as finished, unless float64 could decide some that are doubtful."""
        if not self.plan.traced:
            doubtful = np.asarray(doubtful) & (self.problem.y.dtype == np.float32)
            self.watch(np.where(doubtful, Status.PRECISION, Status.CONVERGED))


# Returns a pytree of (B, L, ...) arrays. A last axis whose length varies is padded with zeros.
Task = Callable[[Chunk], Any]


@contextlib.contextmanager
def _standard_promotion() -> Iterator[None]:
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


class _Chunks:
    """The batch as a list of equal chunks, each some problems on some consecutive designs."""

    def __init__(
        self, shape: tuple[int, ...], operands: Operands, dtype: np.dtype, plan: Plan, budget: int
    ) -> None:
        self.layout = layout = Layout(operands, shape[:-2])
        designs, problems, length = layout.counts
        self._flat = jax.tree.map(layout.flatten, operands)
        self._tables = layout.tables(operands)
        extra = sum(math.prod(a.shape[1:]) for a in jax.tree.leaves(self._flat.per_value))
        most = plan.chunk(*shape[-2:], problems, length, extra, budget // dtype.itemsize)
        self.designs, self.problems = Split.of(designs, most[0]), Split.of(problems, most[1])
        self.starts = [(d, p) for d in self.designs.starts for p in self.problems.starts]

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


@partial(jax.jit, static_argnames=("task", "plan", "budget"))
def _traced(X: Any, operands: Operands, task: Task, plan: Plan, budget: int) -> Any:
    chunks = _Chunks(X.shape, operands, X.dtype, plan, budget)
    matrices = chunks.layout.flatten(X)

    def run(first: Any, rows: Operands) -> Any:
        design = Dense(lax.dynamic_slice_in_dim(matrices, first, chunks.designs.size))
        mine = chunks.operands(rows, X.dtype)
        problem, single = prepare(design, mine.model), X.dtype == np.float32
        return task(
            Chunk(design, problem, mine.per_problem, mine.per_value, single, plan, lambda _: None)
        )

    jobs = [(design, chunks.rows(design, problem)) for design, problem in chunks.starts]
    if len(jobs) == 1:
        stacked = jax.tree.map(lambda a: a[None], run(*jobs[0]))
    else:
        stacked = lax.map(lambda job: run(*job), jax.tree.map(lambda *a: np.stack(a), *jobs))
    return jax.tree.map(chunks.assemble, stacked)


def run_traced(task: Task, X: Any, operands: Operands, dtype: np.dtype, plan: Plan) -> Any:
    """`task` is a static argument of `jit`, so equal tasks must hash alike."""
    budget = memory_budget(jax.local_devices()[0])

    @custom_vmap
    def run(X: Any, operands: Operands) -> Any:
        with _standard_promotion():
            return _traced(X, operands, task, plan, budget)

    @run.def_vmap
    def one_more_batch_axis(_: int, batched: Any, *args: Any) -> Any:
        result = run(*jax.tree.map(lambda a, has: a if has else a[None], list(args), list(batched)))
        return result, jax.tree.map(lambda _: True, result)

    return run(jnp.asarray(X, dtype), jax.tree.map(jnp.asarray, operands))


class _NeedsFloat64(Exception):
    pass


class _Eager:
    """The chunks of one ordinary call. Several threads may run them at once."""

    def __init__(
        self,
        task: Task,
        X: Any,
        shape: tuple[int, ...],
        operands: Operands,
        dtype: np.dtype,
        plan: Plan,
        device: Any,
    ) -> None:
        self.task, self.X, self.plan, self.device = task, X, plan, device
        # A thread with designs of its own spends part of its time waiting, so cores get two.
        per_core = 2 if X.ndim > 2 else 1
        self.threads = min(per_core * (os.cpu_count() or 1), _MOST_THREADS) if plan.on_cpu else 1
        self.chunks = _Chunks(shape, operands, dtype, plan, memory_budget(device) // self.threads)
        self.design = lru_cache(self.threads)(self._design)
        self.closed = dict.fromkeys(self.chunks.starts, 0)
        self.stopped = threading.Event()
        # Compute in float32; else compute in float64 and round; else return float64.
        wide = np.dtype(np.float64)
        self.attempts = [(wide, False)]
        if dtype != wide:
            self.attempts[:0] = [(dtype, True), (wide, True)]

    def _design(self, first: int, dtype: np.dtype) -> Design:
        X, size = self.X, self.chunks.designs.size
        if X.ndim <= 3:
            whole = size == self.chunks.designs.total
            return as_design(X if whole else X[first : first + size], dtype, self.device)
        # Merging several batch axes could copy all of X.
        at = np.unravel_index(np.arange(first, first + size), X.shape[:-2])
        matrices = X[tuple(int(i[0]) for i in at)] if size == 1 else X[at]
        return as_design(matrices, dtype, self.device)

    def run(self, start: tuple[int, int], report: Report) -> Any:
        with jax.enable_x64(True), jax.default_device(self.device), _standard_promotion():
            for dtype, single in self.attempts[:-1]:
                with contextlib.suppress(_NeedsFloat64):
                    return self._attempt(start, dtype, single, report)
            return self._attempt(start, *self.attempts[-1], report)

    def _attempt(
        self, start: tuple[int, int], dtype: np.dtype, single: bool, report: Report
    ) -> Any:
        chunks, self.closed[start] = self.chunks, 0
        total = math.prod(chunks.layout.counts)
        padded = len(chunks.starts) * chunks.designs.size * chunks.problems.size
        padded *= chunks.layout.counts[2]

        def watch(status: np.ndarray) -> None:
            if self.stopped.is_set():
                raise InterruptedError
            if single and (status == Status.PRECISION).any():
                raise _NeedsFloat64
            self.closed[start] += status.size
            report(min(sum(self.closed.values()) * total // padded, total), total)

        design = self.design(start[0], dtype)
        with np.errstate(over="ignore"):
            mine = jax.device_put(chunks.operands(chunks.rows(*start), dtype), self.device)
        problem = prepare(design, mine.model)
        if not np.asarray(problem.valid).all():
            if dtype == np.float32:  # The other arguments may only have overflowed float32.
                raise _NeedsFloat64
            reject_matrix(self.X)
        if not np.asarray(problem.far).any():
            problem = replace(problem, far=None)
        result = self.task(
            Chunk(design, problem, mine.per_problem, mine.per_value, single, self.plan, watch)
        )

        def fetch(values: Any) -> np.ndarray:
            return np.asarray(values, np.float32 if single and values.dtype == dtype else None)

        return jax.tree.map(fetch, result)


def _stack(*parts: np.ndarray) -> np.ndarray:
    width = max(part.shape[-1] for part in parts)
    stacked = np.zeros((len(parts), *parts[0].shape[:-1], width), np.result_type(*parts))
    for into, part in zip(stacked, parts, strict=True):
        into[..., : part.shape[-1]] = part
    return stacked


def run_eagerly(
    task: Task,
    X: Any,
    shape: tuple[int, ...],
    operands: Operands,
    dtype: np.dtype,
    plan: Plan,
    device: Any,
    report: Report,
) -> Any:
    """Returns NumPy arrays. Small kernels leave cores idle, so chunks run on several threads."""
    call = _Eager(task, X, shape, operands, dtype, plan, device)
    starts = call.chunks.starts
    if len(starts) == 1:
        results = [call.run(starts[0], report)]
    else:
        with ThreadPoolExecutor(call.threads) as pool:
            try:
                results = list(pool.map(lambda start: call.run(start, report), starts))
            finally:
                call.stopped.set()
    call.design.cache_clear()
    return jax.tree.map(call.chunks.assemble, jax.tree.map(_stack, *results))
