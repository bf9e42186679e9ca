"""FISTA with weighted soft-thresholding, for all tuning values of a window at once.

Each step is one product with the Gram matrix. The steps run in float32 on the *change* in the
coefficients, and the gradient is refreshed in full precision between bursts, so the answer is as
accurate as the data's dtype allows.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import combine, largest
from wlasso_jax._solver.certificate import bounds, outside
from wlasso_jax._solver.restricted import Restricted

# How far one burst of float32 steps is trusted to reduce the defect.
_BURST_GAIN = 1e-4
# XLA copies the condition of a GPU loop to the host in every turn, unless it knows the count. So
# this many steps go between checks. A lane that has finished stands still.
_GPU_STRIDE = 24


def soft_threshold(u: Array, low: Array, high: Array) -> Array:
    """S(u + d, t) - u for S(x, t) = sign(x) max(|x| - t, 0), given low = d - t, high = d + t.

    Written as a change from u, it loses no digits when d nearly cancels t.
    """
    return jnp.clip(-u, low, high)


class _Iterate(NamedTuple):
    change: Array  # (W, K)
    curved: Array  # (W, K): change @ gram
    lookahead: Array  # (W, K): change, plus momentum
    curved_lookahead: Array
    age: Array  # (W, 1): steps since the last restart
    lipschitz: Array  # (W, 1)
    running: Array  # (W,)
    steps: Array  # (W,)


def _burst(
    problem: Restricted,
    u: Array,
    g: Array,
    running: Array,
    steps: Array,
    budget: Array,
    stride: int,
) -> tuple[Array, Array]:
    low, high = bounds(g, problem.threshold, problem.positive)
    worst = largest(jnp.abs(outside(u, low, high)))[:, None]
    goal = jnp.maximum(problem.accuracy, _BURST_GAIN * worst)
    gram, start, low, high, goal = (
        a.astype(jnp.float32) for a in (problem.gram, u, low, high, goal)
    )

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum(-1, keepdims=True)

    def step(s: _Iterate) -> _Iterate:
        size = 1 / s.lipschitz
        point = s.lookahead - size * s.curved_lookahead
        change = soft_threshold(start, point + size * low, point + size * high)
        curved = combine(change, gram)

        # Backtracking measures curvature along the step, so it adapts to the support alone.
        move = change - s.lookahead
        curvature = dot(move, curved - s.curved_lookahead) / dot(move, move)
        too_long = curvature > s.lipschitz
        taken = s.running[:, None] & ~too_long
        age = jnp.where(dot(move, change - s.change) < 0, 0, s.age + 1)  # Adaptive restart.
        momentum = age / (age + 3)

        solved = (jnp.abs(outside(start + change, low - curved, high - curved)) <= goal).all(-1)
        steps = s.steps + s.running
        return _Iterate(
            jnp.where(taken, change, s.change),
            jnp.where(taken, curved, s.curved),
            jnp.where(taken, change + momentum * (change - s.change), s.lookahead),
            jnp.where(taken, curved + momentum * (curved - s.curved), s.curved_lookahead),
            jnp.where(taken, age, s.age),
            jnp.where(too_long, 1.2 * jnp.minimum(curvature, 8 * s.lipschitz), s.lipschitz),
            s.running & ~(solved & taken[:, 0]) & (steps < budget),
            steps,
        )

    zero = jnp.zeros_like(start)
    first = _Iterate(zero, zero, zero, zero, zero[:, :1], zero[:, :1] + 1.5, running, steps)
    turn = step if stride == 1 else partial(lax.fori_loop, 0, stride, lambda _, s: step(s))
    last = lax.while_loop(lambda s: s.running.any(), turn, first)
    landed = jnp.where(start + last.change == 0, 0, u + last.change)
    return jnp.where(running[:, None], landed, u), last.steps


def fista(
    problem: Restricted, u: Array, g: Array, budget: Array, on_cpu: bool
) -> tuple[Array, Array, Array]:
    """Improve u (W, K), whose gradient is g, in at most budget (W,) steps.

    Returns the new coefficients, their gradient and the steps taken.
    """

    def running(u: Array, g: Array, steps: Array) -> Array:
        return (largest(problem.excess(u, g)) > 1) & (steps < budget)

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, g, steps, active = state
        u, steps = _burst(problem, u, g, active, steps, budget, 1 if on_cpu else _GPU_STRIDE)
        g = problem.gradient(u)
        return u, g, steps, running(u, g, steps)

    steps = jnp.zeros_like(budget)
    start: tuple[Array, ...] = (u, g, steps, running(u, g, steps))
    u, g, steps, _ = lax.while_loop(lambda s: s[3].any(), refine, start)
    return u, g, steps
