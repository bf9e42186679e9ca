"""The exact finish: Newton steps on the support, with one column entering or leaving at a time.

FISTA slows down as the support's Gram matrix loses rank; this does not. It keeps the Gram matrix
G *swept* on a basis A of independent columns (N is the rest):

    T_AA = -inverse(G_AA)      T_AN = -inverse(G_AA) G_AN      T_NN = G_NN + G_NA T_AN

T maps (a change of gradient on A, a change of coefficients on N) to (the change of coefficients
on A, minus the change of gradient on N). So row j of T is the direction that moves u_j while the
basis stays optimal, and T_jj is the curvature along it. A dependent column has none: its step
ends only when some other column reaches zero, so the basis never becomes singular.

Moving a column in or out changes T by rank one. Those changes are queued and applied together as
one matrix product.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import combine, inner, largest, matmul, times_symmetric
from wlasso_jax._solver.certificate import defect
from wlasso_jax._solver.restricted import Restricted

# Steps of iterative refinement after which a tuning value is left as it is.
_MOST_REFINEMENTS = 3


class Tableau(NamedTuple):
    """`matrix` is T - 2 diag(basic), in which form a pivot is purely of rank one.

    It is not kept up to date while the basis is empty.
    """

    matrix: Array  # (K, K)
    basic: Array  # (K,)


def extend_tableau(tableau: Tableau, gram: Array, slots: Array) -> Tableau:
    """Sweep the new, non-basic columns in slots (k,). A slot past the end is ignored."""
    rows = gram.at[slots].get(mode="fill", fill_value=0)
    on_basis = rows * tableau.basic
    swept = rows + on_basis + matmul(on_basis, tableau.matrix)
    corner = rows.at[:, slots].get(mode="clip") + matmul(on_basis, swept.T)
    swept = swept.at[:, slots].set(corner, mode="drop")
    matrix = tableau.matrix.at[slots].set(swept, mode="drop")
    return tableau._replace(matrix=matrix.at[:, slots].set(swept.T, mode="drop"))


class _Queue(NamedTuple):
    """Pivots not yet applied: the current matrix is `matrix - vectors' diag(weights) vectors`."""

    vectors: Array  # (Q, K)
    weights: Array  # (Q,)
    length: Array
    basic: Array  # (K,)

    @property
    def has_room(self) -> Array:
        return self.length < len(self.weights)

    def row(self, matrix: Array, j: Array) -> Array:
        queued = combine(self.weights[None] * self.vectors[:, j], self.vectors)[0]
        return matrix[j] - queued + 2 * (self.basic & (jnp.arange(len(matrix)) == j))

    def apply(self, matrix: Array, x: Array) -> Array:
        queued = combine(self.weights * inner(x[None], self.vectors), self.vectors)[0]
        return times_symmetric(x, matrix) - queued + 2 * self.basic * x


class _Point(NamedTuple):
    u: Array  # (K,)
    g: Array  # (K,)
    newton: Array  # (K,): T applied to the change of gradient that makes the basis optimal
    settled: Array  # Whether the basis is optimal.
    worst: Array  # The non-basic column that is furthest from optimal, or -1.
    steps: Array
    queue: _Queue


def _signs(u: Array, g: Array, positive: bool) -> Array:
    return jnp.ones_like(u) if positive else jnp.sign(jnp.where(u == 0, g, u))


def _descend(matrix: Array, t: Array, aim: Array, positive: bool, s: _Point) -> _Point:
    """Move to the minimum along one direction, or to the first sign change, and pivot there."""
    basic, j = s.queue.basic, jnp.maximum(s.worst, 0)
    slot = jnp.arange(len(t))
    flat = 16 * jnp.finfo(t.dtype).eps
    signs = _signs(s.u, s.g, positive)
    pull = s.g - t * signs

    edge = s.queue.row(matrix, j)
    length = pull[j] / jnp.maximum(edge[j], flat)
    given = jnp.where(s.settled, jnp.where(slot == j, length, 0), jnp.where(basic, -pull, 0))
    implied = jnp.where(s.settled, length * edge, s.newton)
    du, dg = jnp.where(basic, implied, given), jnp.where(basic, given, -implied)

    room = jnp.where(((t > 0) | positive) & (signs * du < 0), -s.u / du, jnp.inf)
    blocker = room.argmin().astype(j.dtype)
    blocked, share = room[blocker] < 1, jnp.minimum(room[blocker], 1)
    u, g = s.u + share * du, s.g + share * dg
    u = jnp.where((room <= share), 0, u)

    k = jnp.where(blocked, blocker, j)
    row = s.queue.row(matrix, k)
    pivots = jnp.where(blocked, basic[k], s.settled & (row[k] > flat))
    vector = row + jnp.where(slot == k, jnp.where(blocked, -1, 1), 0)
    weight = jnp.where(pivots, 1 / row[k], 0)
    queue = _Queue(
        s.queue.vectors.at[s.queue.length].set(vector, mode="promise_in_bounds"),
        s.queue.weights.at[s.queue.length].set(weight, mode="promise_in_bounds"),
        s.queue.length + pivots,
        basic ^ (pivots & (slot == k)),
    )
    # What is left of a blocked Newton step, with the blocker held at zero.
    newton = (1 - share) * (implied - implied[k] * weight * vector - (slot == k) * given)
    excess = jnp.where(queue.basic, 0, jnp.abs(defect(u, g, t, positive)) - aim)
    worst = excess.argmax().astype(j.dtype)
    worst = jnp.where(excess[worst] > 0, worst, -1)
    return _Point(u, g, newton, s.settled | ~blocked, worst, s.steps + 1, queue)


class _Walk(NamedTuple):
    position: Array  # In the list of unsolved lanes.
    u: Array  # (K,)
    refinements: Array
    solutions: Array  # (W, K)
    steps: Array  # (W,)
    queue: _Queue


def finish(
    problem: Restricted, tableau: Tableau, u: Array, budget: Array
) -> tuple[Array, Tableau, Array]:
    """Solve each lane of u (W, K) whose budget (W,) is positive, starting from the one before.

    Returns the coefficients, the tableau at the last of them, and the steps taken.
    """
    window, size = u.shape
    lanes, count = jnp.nonzero(budget > 0, size=window)[0], (budget > 0).sum()

    def visit(matrix: Array, walk: _Walk) -> _Walk:
        """Check the point against a fresh gradient, then descend until the queue is full."""
        lane, pull = lanes[walk.position], problem.pull(walk.u)
        over = largest(problem.excess(walk.u, problem.at_anchor(lane) - pull, lane)) <= 1
        over |= (walk.steps[lane] >= budget[lane]) | (walk.refinements >= _MOST_REFINEMENTS)
        solutions, position = walk.solutions.at[lane].set(walk.u), walk.position + over
        lane = lanes[jnp.minimum(position, window - 1)]
        allowed = jnp.where(position < count, budget[lane], 0)

        g, t, aim = (
            problem.at_anchor(lane) - pull,
            problem.threshold[lane],
            problem.aim(walk.u, lane),
        )
        target = t * _signs(walk.u, g, problem.positive) - g
        newton = walk.queue.apply(matrix, jnp.where(walk.queue.basic, target, 0))
        end = lax.while_loop(
            lambda s: (~s.settled | (s.worst >= 0)) & s.queue.has_room & (s.steps < allowed),
            lambda s: _descend(matrix, t, aim, problem.positive, s),
            _Point(
                walk.u, g, newton, jnp.array(False), jnp.int32(-1), walk.steps[lane], walk.queue
            ),
        )
        refinements = jnp.where(over, 0, walk.refinements) + end.queue.has_room
        steps = walk.steps.at[lane].set(end.steps)
        return _Walk(position, end.u, refinements, solutions, steps, end.queue)

    def empty_queue(basic: Array) -> _Queue:
        vectors = jnp.zeros((min(max(size // 8, 16), 128), size), u.dtype)
        return _Queue(vectors, vectors[:, 0], jnp.int32(0), basic)

    def fill_queue(state: tuple[Array, _Walk]) -> tuple[Array, _Walk]:
        matrix, walk = state
        walk = lax.while_loop(
            lambda w: (w.position < count) & w.queue.has_room, lambda w: visit(matrix, w), walk
        )
        queue = walk.queue
        matrix -= matmul(queue.vectors.T * queue.weights, queue.vectors)
        return matrix, walk._replace(queue=empty_queue(queue.basic))

    zero = jnp.int32(0)
    walk = _Walk(zero, u[lanes[0]], zero, u, jnp.zeros_like(budget), empty_queue(tableau.basic))
    stale = (count > 0) & ~tableau.basic.any()
    matrix = jnp.where(stale, problem.gram, tableau.matrix)
    matrix, walk = lax.while_loop(lambda s: s[1].position < count, fill_queue, (matrix, walk))
    # Round-off can wreck the tableau of a nearly singular basis. Start afresh if it did.
    sound = jnp.isfinite(walk.solutions).all()
    return (
        jnp.where(sound, walk.solutions, u),
        Tableau(matrix, walk.queue.basic & sound),
        walk.steps,
    )
