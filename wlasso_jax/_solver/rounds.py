"""One round: refill the working set, solve a window of r on it, scan all M columns, move on.

Checking many tuning values in one pass over X is the idea of BASIL (Qian et al., snpnet).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wlasso_jax._designs import Design, compiled
from wlasso_jax._jax import nan_to_inf, put, take
from wlasso_jax._solver import working_set
from wlasso_jax._solver.inner import solve_windows
from wlasso_jax._solver.newton import solve_curved
from wlasso_jax._solver.problem import Problem, thresholds
from wlasso_jax._solver.restricted import Restricted
from wlasso_jax._solver.scan import Scan
from wlasso_jax._solver.solution import Draft, Limits, Solution, conclude, draft
from wlasso_jax._solver.working_set import WorkingSet
from wlasso_jax._status import Status

# Rounds that a tuning value may spend without a new column to try, before it is given up.
_PATIENCE = 4
# A column is a candidate if its |g| is within this share of the next window's last threshold.
_NEAR = 0.8


class Progress(NamedTuple):
    """Where each problem stands. Its window starts at its first open tuning value."""

    u: Array  # (B, W, K)
    steps: Array  # (B, W)
    done: Array  # (B,), tuning values closed
    strikes: Array  # (B,), fruitless rounds on the first open one
    crowded: Array  # (B,), whether the window has shrunk to one value for lack of slots
    wanted: Array  # (B,), slots that the next round could use
    priority: Array  # (B, M), float32
    warm: Array | None  # (B, M), the start for columns as they arrive


class State(NamedTuple):
    working: WorkingSet
    progress: Progress


class Path(NamedTuple):
    """What stays fixed from round to round."""

    problem: Problem
    r: Array  # (B, L), descending, in units of 1
    limits: Limits


def _priority(path: Path, score: Array, done: Array, window: int, scanned: Array) -> Array:
    """Rank columns by their scores at r = scanned (B,), leaving out those too low to enter soon."""
    last = take(path.r, jnp.minimum(done + window, path.r.shape[1])[:, None] - 1, 1)
    fall = jnp.nan_to_num(last / scanned[:, None], nan=1)
    penalty = path.problem.penalty
    near = ~(score < jnp.minimum(fall, 1) * _NEAR)  # Written so that a NaN is near.
    hopeful = (near & jnp.isfinite(penalty)) | (penalty == 0)
    # Subtracting first keeps the smallest violations apart in float32, which ranks far faster.
    excess = jnp.minimum(nan_to_inf(score) - 1, 1e30).astype(jnp.float32)
    return jnp.where(hopeful, excess, -jnp.inf)


@partial(jax.jit, static_argnames=("window", "size"))
def begin(
    path: Path, done: Array, score: Array, warm: Array | None, window: int, size: int
) -> State:
    """The state before the first round, from the scores (B, M) of a scan at r = 1."""
    problem = path.problem
    first = take(path.r, done[:, None], 1)
    score = jnp.where(problem.penalty > 0, score / first, score)
    priority = _priority(path, score, done, window, first[:, 0])
    if warm is not None:
        ranked = (warm != 0) & jnp.isfinite(problem.penalty)
        priority = jnp.where(ranked, 1e31 * (1 + jnp.tanh(jnp.abs(warm))), priority)
    batch, zero = len(done), jnp.zeros_like(done)
    u = jnp.zeros((batch, window, size), problem.y.dtype)
    steps = jnp.zeros((batch, window), jnp.int32)
    progress = Progress(u, steps, done, zero, zero > 0, zero, priority.astype(jnp.float32), warm)
    return State(working_set.empty(problem, size), progress)


def enlarge(problem: Problem, state: State, size: int) -> State:
    u = state.progress.u
    u = jnp.pad(u, ((0, 0), (0, 0), (0, size - u.shape[2])))
    return State(working_set.enlarge(problem, state.working, size), state.progress._replace(u=u))


class _Window(NamedTuple):
    r: Array  # (B, W)
    live: Array  # (B,): how many lanes are open tuning values. The others repeat the last of them.
    u: Array  # (B, W, K)
    budget: Array  # (B, W)
    local: tuple[Array, Array, Array, Array]  # The rest of a Restricted, after its Gram matrix.


@jax.jit
def _pose(path: Path, working: WorkingSet, before: Array, progress: Progress) -> _Window:
    problem, limits = path.problem, path.limits
    lanes, length = jnp.arange(progress.u.shape[1]), path.r.shape[1]
    live = jnp.minimum(length - progress.done, jnp.where(progress.crowded, 1, len(lanes)))
    at = progress.done[:, None] + jnp.minimum(lanes, live[:, None] - 1)
    r = take(path.r, at, 1)
    t = thresholds(take(problem.penalty, working.indices, jnp.inf), r)

    start = 0 if progress.warm is None else take(progress.warm, working.indices, 0)[:, None]
    u = jnp.where((working.indices == before)[:, None], progress.u, start)
    fitted = working.columns.combine(u[:, :1])
    residual = problem.y - fitted[:, 0]
    if progress.warm is not None:  # A start that is worse than zero is dropped.
        penalty = jnp.where(u[:, 0] == 0, 0, t[:, 0] * jnp.abs(u[:, 0])).sum(-1)
        if problem.ridge is not None:
            penalty += (problem.ridges(working.indices, r) * u**2)[:, 0].sum(-1) / 2
        loss = problem.loss(residual[:, None], problem.predictor(fitted)[1])[:, 0]
        better = (loss + 2 * penalty <= problem.null_loss * (1 + limits.tol))[:, None]
        u, residual = jnp.where(better[:, None], u, 0), jnp.where(better, residual, problem.y)

    gradient = working.columns.inner(residual[:, None])[:, 0]
    accuracy = limits.aim[:, None, None] * jnp.where((t > 0) & jnp.isfinite(t), t, 1)
    budget = jnp.where(lanes < live[:, None], limits.max_iter[:, None] - progress.steps, 0)
    return _Window(r, live, u, budget, (u[:, 0], gradient, t, accuracy))


@compiled(donate_argnames="working")
def _open_window(
    design: Design, path: Path, working: WorkingSet, progress: Progress
) -> tuple[WorkingSet, _Window]:
    before = working.indices + 0  # A copy, since the working set is updated in place.
    working = working_set.refill(design, path.problem, working, progress.priority)
    return working, _pose(path, working, before, progress)


def _lanes(values: Array, first: Array, live: Array) -> Array:
    """values (B, W, K) from lane `first` (B,) on, repeating the last live lane."""
    lane = jnp.minimum(first[:, None] + jnp.arange(values.shape[1]), live[:, None] - 1)
    return jnp.take_along_axis(values, lane[..., None], 1, mode="clip")


@jax.jit
def _draft(path: Path, working: WorkingSet, window: _Window, u: Array) -> Draft:
    u = _lanes(u, jnp.zeros_like(window.live), window.live)
    return draft(
        path.problem, working.indices, working.columns, working.loadings, u, window.r, path.limits
    )


class Proposal(NamedTuple):
    state: State
    window: _Window
    steps: Array  # (B, W)
    answer: Draft


@jax.jit
def _settle(
    path: Path, proposal: Proposal, found: Scan, can_grow: bool
) -> tuple[Progress, Array, Solution]:
    """Close the leading tuning values that are certified or hopeless, and plan the next round."""
    state, window, steps, answer = proposal
    problem, tol, old = path.problem, path.limits.tol[:, None], state.progress
    index, basic, u = state.working.indices, state.working.tableau.basic, window.u
    lanes, (size, m) = jnp.arange(u.shape[1]), (u.shape[2], problem.penalty.shape[1])
    solution = conclude(problem, index, answer, found)

    full = old.crowded & (u[:, 0] != 0).all(-1)
    nothing_new = (solution.kkt <= 2 * answer.violation) | (steps == 0)
    strikes = old.strikes + (full | nothing_new[:, 0])
    given_up = (lanes == 0) & (strikes >= _PATIENCE)[:, None]
    total = old.steps + steps
    status = jnp.select(
        [solution.kkt <= tol, total >= path.limits.max_iter[:, None], given_up & full[:, None]],
        [Status.CONVERGED, Status.MAX_ITER, Status.MAX_ACTIVE],
        jnp.where(given_up, Status.PRECISION, -1),
    ).astype(jnp.int32)
    closing = (status >= 0) & (lanes < window.live[:, None])
    closed = jnp.where(closing, len(lanes), lanes).min(-1).astype(jnp.int32)
    done, strikes = old.done + closed, jnp.where((closed > 0) | (window.live == 0), 0, strikes)

    u = _lanes(u, closed, window.live)
    # A basis that FISTA has left far behind costs more to maintain than to rebuild. After two
    # fruitless rounds it is suspect.
    nonzero = (u != 0).any(1)
    basic &= ((2 * basic.sum(-1) >= nonzero.sum(-1)) & (strikes != 2))[:, None]
    used = nonzero | basic
    crowded = old.crowded | (~can_grow & (size < m) & (8 * used.sum(-1) > 7 * size))
    # With no slot to spare, the smallest coefficients make way for columns that violate.
    magnitude = jnp.abs(u[:, 0])
    cutoff = jnp.where(full, magnitude.mean(-1) / 2, 0)[:, None]
    keep = jnp.where(crowded[:, None], magnitude > cutoff, used)
    priority = _priority(path, found.score, done, u.shape[1], window.r[:, -1])
    priority = put(priority, jnp.where(keep, index, m), jnp.inf)
    kept = keep.sum(-1, dtype=jnp.int32)
    entering = ((priority > 0) & jnp.isfinite(priority)).sum(-1, dtype=jnp.int32)
    # Far below n, columns hardly displace one another, so about half of the violators will enter.
    plausible = jnp.maximum(kept // 2 + 16, jnp.minimum(entering // 2, problem.y.shape[1] // 8))
    spare = jnp.minimum(kept // 4, 256)
    wanted = (done < path.r.shape[1]) * (kept + spare + jnp.minimum(entering, plausible))

    progress = Progress(
        u=u,
        steps=take(total, closed[:, None] + lanes, 0),
        done=done,
        strikes=strikes,
        crowded=crowded,
        wanted=wanted,
        priority=priority,
        warm=None if old.warm is None else jnp.zeros_like(old.warm),
    )
    return progress, basic, solution._replace(status=status, steps=total)


def propose(design: Design, path: Path, state: State, on_cpu: bool) -> Proposal:
    """The part of a round that comes before its scan."""
    working, window = _open_window(design, path, state.working, state.progress)
    problem, tableau, start = path.problem, working.tableau, (window.u, window.budget, on_cpu)
    if problem.curved:
        u, steps = solve_curved(problem, working, window.r, *window.local[2:], *start)
    else:
        restricted = Restricted(working.gram, *window.local, problem.positive)
        u, tableau, steps = solve_windows(restricted, tableau, *start)
    working, window = working._replace(tableau=tableau), window._replace(u=u)
    return Proposal(State(working, state.progress), window, steps, _draft(path, working, window, u))


def to_scan(path: Path, proposal: Proposal) -> Problem:
    """The problem, without the nonzero columns if a ridge lets them exceed their threshold."""
    if path.problem.ridge is None:
        return path.problem
    return _without_nonzero(path.problem, proposal.state.working.indices, proposal.answer.coef)


@jax.jit
def _without_nonzero(problem: Problem, index: Array, coef: Array) -> Problem:
    nonzero = jnp.where(coef.any(1), index, problem.penalty.shape[1])
    return replace(problem, penalty=put(problem.penalty, nonzero, jnp.inf))


@jax.jit
def must_close(path: Path, proposal: Proposal) -> Array:
    """How many leading lanes (B,) may close in this round even if they are not certified."""
    progress = proposal.state.progress
    spent = progress.steps + proposal.steps >= path.limits.max_iter[:, None]
    lanes = jnp.where(spent, 1 + jnp.arange(spent.shape[1]), 0).max(-1)
    return jnp.maximum(lanes, progress.strikes > 0)


def settle(path: Path, proposal: Proposal, found: Scan, can_grow: bool) -> tuple[State, Solution]:
    """End the round. The solution's leading lanes are final, as many as `done` has risen by."""
    progress, basic, solution = _settle(path, proposal, found, can_grow)
    working = proposal.state.working
    working = working._replace(tableau=working.tableau._replace(basic=basic))
    return State(working, progress), solution
