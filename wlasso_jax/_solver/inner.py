"""Solve a window on the working set: by FISTA while that is cheaper, and then by pivoting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import largest
from wlasso_jax._solver.fista import fista
from wlasso_jax._solver.pivoting import Tableau, finish
from wlasso_jax._solver.restricted import Restricted

# FISTA rarely converges in fewer steps, so a smaller allowance is not worth starting.
_FEWEST_STEPS = 30


def _fista_allowance(pivots: Array, window: int, size: int, on_cpu: bool) -> Array:
    """The number of FISTA steps that cost as much as `pivots` pivots."""
    if not on_cpu:  # Kernel launches dominate, and a pivot needs several times as many.
        return 200 + 8 * pivots
    steps = pivots * 100 // round(100 + 100 * window * size / (2 * size + 3000))
    return jnp.where(steps < _FEWEST_STEPS, 0, steps)


def solve_window(
    problem: Restricted, tableau: Tableau, u: Array, budget: Array, on_cpu: bool
) -> tuple[Array, Tableau, Array]:
    window, size = u.shape
    g = problem.gradient(u)
    # The basis must go to the first support and on to the last, and about one violator in three
    # will enter.
    first, last = u[0] != 0, u[-1] != 0
    behind = jnp.stack([first != tableau.basic, first != last]).sum(dtype=jnp.int32)
    entering = ((u[-1] == 0) & (problem.excess(u, g)[-1] > 1)).sum(dtype=jnp.int32)
    pivots = behind + entering // 3
    allowance = _fista_allowance(pivots, window, size, on_cpu)
    u, g, steps = fista(problem, u, g, jnp.minimum(budget, allowance), on_cpu)

    # The cap returns a lane that cycles on round-off to the caller, who can tell.
    left = jnp.minimum(budget - steps, 10 * size)
    unsolved = largest(problem.excess(u, g)) > 1
    u, tableau, more = finish(problem, tableau, u, jnp.where(unsolved, left, 0))
    return u, tableau, steps + more


def over_problems(solve: Callable[..., Any], on_cpu: bool, *batch: Any) -> Any:
    if len(batch[-1]) == 1:
        return jax.tree.map(lambda a: a[None], solve(*jax.tree.map(lambda a: a[0], batch)))
    # A CPU does best with one Gram matrix in cache and no waiting for the slowest problem.
    return lax.map(lambda one: solve(*one), batch) if on_cpu else jax.vmap(solve)(*batch)


@partial(jax.jit, static_argnames="on_cpu", donate_argnames="tableau")
def solve_windows(
    problem: Restricted, tableau: Tableau, u: Array, budget: Array, on_cpu: bool
) -> tuple[Array, Tableau, Array]:
    """Improve u (B, W, K) in at most budget (B, W) steps. Returns u, the tableau and the steps."""
    return over_problems(partial(solve_window, on_cpu=on_cpu), on_cpu, problem, tableau, u, budget)
