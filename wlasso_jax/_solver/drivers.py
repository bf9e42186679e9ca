"""Two ways to repeat rounds until every tuning value is closed."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from wlasso_jax._designs import Design
from wlasso_jax._jax import namespace, put
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.rounds import Path, State, advance, begin, enlarge
from wlasso_jax._solver.solution import Solution
from wlasso_jax._status import Status

# Told the status of each tuning value as it closes. It may raise to stop the solve.
Watcher = Callable[[np.ndarray], None]
# Given the problems, the places on their paths and the solutions of values as they close, returns
# the problems to abandon. What `drive` returns for their later values is meaningless.
Sink = Callable[[np.ndarray, np.ndarray, Solution], list[int]]


def precision_only(watch: Watcher) -> Watcher:
    """For a solve on the way to an answer: it can ask for float64, but counts as no progress."""
    return lambda status: watch(status[status == Status.PRECISION])


def widen(solution: Solution, size: int, m: int) -> Solution:
    """Pad the sparse coefficients to `size` entries."""
    xp, extra = namespace(solution.coef), size - solution.coef.shape[-1]
    if extra <= 0:
        return solution
    padding = xp.zeros((*solution.coef.shape[:-1], extra), np.int32)
    return solution._replace(
        indices=xp.concatenate([solution.indices, padding + m], -1),
        coef=xp.concatenate([solution.coef, padding], -1, dtype=solution.coef.dtype),
    )


def _drive_eagerly(
    design: Design,
    path: Path,
    state: State,
    sizes: list[int],
    solution: Solution,
    plan: Plan,
    watch: Watcher,
    sink: Sink | None,
) -> Solution:
    """A Python loop: it grows the working set as needed, streams, reports and answers Ctrl-C."""
    solution = Solution(*map(np.array, solution))
    done, size = np.asarray(state.progress.done), sizes[0]
    widest = state.progress.u.shape[1]
    while True:
        # The last rounds of a path have few values left, and get a narrower scan.
        narrow = -(-widest // 3)
        width = narrow if path.r.shape[1] - done.min() <= narrow else widest
        rough = np.asarray(state.progress.strikes).max() < 2
        state, window = advance(design, path, state, width, rough, size < sizes[-1], plan.on_cpu)
        before, done = done, np.asarray(state.progress.done)
        rows, lanes = np.nonzero(np.arange(window.kkt.shape[1]) < (done - before)[:, None])
        window = Solution(*(np.asarray(part)[rows, lanes] for part in window))
        solution = widen(solution, size, design.shape[2])
        window = widen(window, solution.coef.shape[-1], design.shape[2])
        for whole, part in zip(solution, window, strict=True):
            whole[rows, before[rows] + lanes] = part
        watch(window.status)
        if sink and (abandoned := sink(rows, before[rows] + lanes, window)):
            done = np.where(np.isin(np.arange(len(done)), abandoned), path.r.shape[1], done)
            state = state._replace(progress=state.progress._replace(done=jnp.asarray(done)))
        if done.min() == path.r.shape[1]:
            return solution
        wanted = min(np.asarray(state.progress.wanted).max(), sizes[-1])
        if wanted > size:
            size = next(rung for rung in sizes if rung >= wanted)
            state = enlarge(path.problem, state, size)


def _drive_traced(
    design: Design, path: Path, state: State, sizes: list[int], solution: Solution, plan: Plan
) -> Solution:
    """One `lax.while_loop` for each size of working set. Larger ones run only if needed."""
    size, larger = sizes[0], sizes[1:]
    length, m, width = path.r.shape[1], design.shape[2], state.progress.u.shape[1]

    def unfinished(state: State) -> Array:
        return state.progress.done.min() < length

    def keep_going(carry: tuple[State, Solution]) -> Array:
        fits = carry[0].progress.wanted.max() <= size if larger else True
        return unfinished(carry[0]) & fits

    def one_round(carry: tuple[State, Solution]) -> tuple[State, Solution]:
        before, solution = carry[0].progress.done, carry[1]
        state, window = advance(design, path, carry[0], width, False, bool(larger), plan.on_cpu)
        at = before[:, None] + jnp.arange(window.kkt.shape[1])
        at = jnp.where(at < state.progress.done[:, None], at, length)
        window = widen(window, solution.coef.shape[-1], m)
        return state, jax.tree.map(lambda whole, part: put(whole, at, part), solution, window)

    state, solution = lax.while_loop(keep_going, one_round, (state, widen(solution, sizes[-1], m)))
    if not larger:
        return solution

    def grow() -> Solution:
        grown = enlarge(path.problem, state, larger[0])
        return _drive_traced(design, path, grown, larger, solution, plan)

    return lax.cond(unfinished(state), grow, lambda: solution)


def drive(
    design: Design,
    path: Path,
    solution: Solution,
    done: Array,
    score: Array,
    warm: Array | None,
    plan: Plan,
    watch: Watcher,
    sink: Sink | None = None,
) -> Solution:
    """Fill in solution (B, L), whose first done (B,) tuning values are already closed."""
    (count, n, m), (batch, length) = design.shape, path.r.shape
    sizes = plan.sizes(n, m, batch // count)
    start = partial(begin, path, done, score, warm, plan.window(length, batch // count))
    if plan.traced:
        return _drive_traced(design, path, start(sizes[0]), sizes, solution, plan)
    closed = np.asarray(done)
    at = np.nonzero(np.arange(length) < closed[:, None])
    watch(np.asarray(solution.status)[at])
    if sink:
        sink(at[0], at[1], Solution(*(np.asarray(part)[at] for part in solution)))
    if closed.min() == length:
        return solution
    if warm is not None:
        needed = min(np.count_nonzero(warm, -1).max() * 5 // 4, 2 * n, sizes[-1])
        sizes = [size for size in sizes if size >= needed]
    return _drive_eagerly(design, path, start(sizes[0]), sizes, solution, plan, watch, sink)
