"""A whole batch as one compiled program, into which `jax.vmap` adds batch axes."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from wlasso_jax._batch.layout import Chunks, Layout, Operands
from wlasso_jax._batch.padding import with_more_columns
from wlasso_jax._batch.placement import replicate_axis
from wlasso_jax._batch.task import Chunk, Task
from wlasso_jax._designs import Dense, Design, Source, memory_budget
from wlasso_jax._designs.genotypes import Packed
from wlasso_jax._designs.sharded import Sharded
from wlasso_jax._jax import standard_promotion
from wlasso_jax._mesh import on_each_share, taken_by_vmap, traced_mesh
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.restate import prepare


def _layout(X: Design, operands: Operands) -> Layout:
    batch = X.stored.shape[:-2] if isinstance(X, Dense) else ()
    return Layout(operands, batch + (1,) * (operands.model.y.ndim - 1 - len(batch)))


@partial(jax.jit, static_argnames=("task", "plan", "budget"))
def whole_batch(X: Design, operands: Operands, task: Task, plan: Plan, budget: int) -> Any:
    """The axes of a stack X are the operands' first batch axes. Equal tasks hash alike."""
    dtype, m = operands.model.y.dtype, X.shape[2]
    chunks = Chunks(_layout(X, operands), X.shape, operands, plan, budget // dtype.itemsize)

    def run(first: Any, rows: Operands) -> Any:
        design: Any = X
        if isinstance(X, Dense):
            design = replace(X, stored=lax.dynamic_slice_in_dim(X.data, first, chunks.designs.size))
        if plan.mesh:
            design = Sharded.of(design, plan.mesh)
        mine = chunks.operands(rows, dtype)
        problem, single = prepare(design, mine.model), dtype == np.float32
        given = mine.per_problem, mine.per_value, m
        return task(Chunk(design, problem, *given, single, plan, lambda _: None))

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


def _by_replicates(run: Any, design: Design, operands: Operands, mesh: Any, axis: int) -> Any:
    """Each device runs on its own range of one batch axis, with no traffic between them."""
    total = _layout(design, operands).shape[axis]
    batched, rest = ((design, operands), None) if isinstance(design, Dense) else (operands, design)

    def evened(array: Any) -> Any:
        extra = [(0, -total % mesh.size * (at == axis)) for at in range(array.ndim)]
        return jnp.pad(array, extra, "edge") if array.shape[axis] > 1 else array

    def own(batched: Any, rest: Any) -> Any:
        return run(*batched) if rest is None else run(rest, batched)

    leaves, tree = jax.tree.flatten(batched)
    axes = [axis if a.shape[axis] > 1 else None for a in leaves]
    mapped = on_each_share(
        lambda a, b: own(jax.tree.unflatten(tree, a), b), mesh, (axes, None), axis
    )
    result = mapped(list(map(evened, leaves)), rest)
    return jax.tree.map(lambda a: lax.slice_in_dim(a, 0, total, axis=axis), result)


def run_traced(
    task: Task, design: Design, operands: Operands, plan: Plan, shard: str | None, split: list[int]
) -> Any:
    """`shard` and `split` are as for `replicate_axis`, and matter if the arrays lie on a mesh."""
    budget = memory_budget(jax.local_devices()[0])

    @custom_vmap
    def run(design: Design, operands: Operands) -> Any:
        whole, (_, n, m) = partial(whole_batch, task=task, plan=plan, budget=budget), design.shape
        with standard_promotion():
            if (mesh := traced_mesh((design, operands))) is None:
                return whole(design, operands)
            axis = replicate_axis(_layout(design, operands), n * m, mesh.size, shard, split)
            if axis is not None:
                return _by_replicates(whole, design, operands, mesh, axis)
            if not isinstance(design, Dense | Packed):
                return whole(design, operands)
            return whole(
                design, with_more_columns(operands, -m % mesh.size), plan=replace(plan, mesh=mesh)
            )

    @run.def_vmap
    def one_more_batch_axis(_: int, batched: Any, design: Design, operands: Operands) -> Any:
        def lead(array: Any, has_axis: bool) -> Any:
            return array if has_axis else array[None]

        if isinstance(design, Dense):
            design = jax.tree.map(lead, design, batched[0])
        elif any(jax.tree.leaves(batched[0])):
            raise ValueError("vmap can map only over a dense X: use in_axes=None.")
        result = run(design, jax.tree.map(lead, operands, batched[1]))
        return result, jax.tree.map(lambda _: True, result)

    given = _without_derivative((design, jax.tree.map(jnp.asarray, operands)))
    if (mesh := traced_mesh(given)) and taken_by_vmap(mesh):  # XLA then splits that axis itself.
        with standard_promotion():
            return whole_batch(*given, task, plan, budget)
    return run(*given)
