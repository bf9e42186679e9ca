"""A whole batch as one compiled program, into which `jax.vmap` adds batch axes."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from wlasso_jax._batch.layout import Chunks, Operands
from wlasso_jax._batch.task import Chunk, Task
from wlasso_jax._designs import Dense, Design, Source, memory_budget
from wlasso_jax._jax import standard_promotion
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.problem import prepare


@partial(jax.jit, static_argnames=("task", "plan", "budget", "batch"))
def whole_batch(
    X: Design, operands: Operands, task: Task, plan: Plan, budget: int, batch: tuple[int, ...]
) -> Any:
    """`batch` is the shape of the stack X, aligned with the operands. Equal tasks hash alike."""
    dtype, (_, n, m) = operands.model.y.dtype, X.shape
    chunks = Chunks((*batch, n, m), operands, dtype, plan, budget)

    def run(first: Any, rows: Operands) -> Any:
        design = X
        if isinstance(X, Dense):
            design = replace(X, stored=lax.dynamic_slice_in_dim(X.data, first, chunks.designs.size))
        mine = chunks.operands(rows, dtype)
        problem, single = prepare(design, mine.model), dtype == np.float32
        return task(
            Chunk(design, problem, mine.per_problem, mine.per_value, single, plan, lambda _: None)
        )

    jobs = [(design, chunks.rows(design, problem)) for design, problem in chunks.starts]
    if len(jobs) == 1:
        stacked = jax.tree.map(lambda a: a[None], run(*jobs[0]))
    else:
        stacked = lax.map(lambda job: run(*job), jax.tree.map(lambda *a: np.stack(a), *jobs))
    return jax.tree.map(chunks.assemble, stacked)


def traced_design(X: Any, dtype: np.dtype, rank: int) -> Design:
    """A source, or an array whose batch axes are aligned, as a design with `rank` of them."""
    design = X.resident(dtype) if isinstance(X, Source) else Dense(jnp.asarray(X, dtype))
    if not isinstance(design, Dense):
        return design
    return replace(
        design, stored=jnp.expand_dims(design.stored, range(rank + 2 - design.stored.ndim))
    )


@jax.custom_jvp
def _without_derivative(tree: Any) -> Any:
    return tree


@_without_derivative.defjvp
def _refuse_derivative(*_: Any) -> Any:
    raise TypeError(
        "Only fit and path have derivatives. Wrap the arguments of r_max, check_kkt or witness in "
        "jax.lax.stop_gradient."
    )


def run_traced(task: Task, design: Design, operands: Operands, plan: Plan) -> Any:
    budget = memory_budget(jax.local_devices()[0])

    @custom_vmap
    def run(design: Design, operands: Operands) -> Any:
        batch = design.stored.shape[:-2] if isinstance(design, Dense) else ()
        with standard_promotion():
            return whole_batch(design, operands, task, plan, budget, batch)

    @run.def_vmap
    def one_more_batch_axis(_: int, batched: Any, design: Design, operands: Operands) -> Any:
        def lead(array: Any, has_axis: bool) -> Any:
            return array if has_axis else array[None]

        if isinstance(design, Dense):
            design = jax.tree.map(lead, design, batched[0])
        elif any(jax.tree.leaves(batched[0])):
            raise ValueError(
                "vmap cannot map over genotypes or a very large basis: use in_axes=None."
            )
        result = run(design, jax.tree.map(lead, operands, batched[1]))
        return result, jax.tree.map(lambda _: True, result)

    return run(*_without_derivative((design, jax.tree.map(jnp.asarray, operands))))
