"""Windows whose curvature depends on the tuning value: the logistic loss and the elastic net.

Each proximal Newton step is a weighted Lasso for the usual inner solver. The lanes share one
Hessian, taken at the middle one that is still open, and each scales it by the curvature that it met
along its last step. Gradients are exact, so a stale Hessian costs steps but no accuracy.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import largest, matmul
from wlasso_jax._solver import logistic
from wlasso_jax._solver.certificate import defect
from wlasso_jax._solver.inner import over_problems, solve_window
from wlasso_jax._solver.pivoting import Tableau
from wlasso_jax._solver.problem import Problem
from wlasso_jax._solver.restricted import Restricted
from wlasso_jax._solver.slabs import Slabs
from wlasso_jax._solver.working_set import WorkingSet

# How far each step's Lasso reduces the defect.
_GAIN = 0.03
# A step is shortened until the loss bends by at most this multiple of what its model expects.
_MOST_BEND = 1.8
_MOST_HALVINGS = 40
_MOST_HESSIANS = 40
# The first few Hessians of a working set with this many entries are computed in float32.
_ROUGH_HESSIANS, _LARGE = 4, 2**20


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Local:
    """One problem on its working set. The rows' fields are those of `Problem`."""

    columns: Slabs
    gram: Array
    basis: Array
    labels: Array | None
    y: Array
    root: Array
    unit: Array
    threshold: Array  # (W, K)
    ridge: Array  # (W, K)
    accuracy: Array  # (W, K)
    budget: Array  # (W,)
    positive: bool = field(metadata={"static": True})

    def lift(self, fitted: Array) -> Array:
        """Weighted rows, as the linear predictor."""
        if self.labels is None:
            return fitted
        return fitted * jnp.where(self.root > 0, self.unit / self.root, 0)

    def slopes(self, u: Array, eta: Array) -> tuple[Array, Array]:
        """The residual's products with the columns, less the ridge's pull, and with the basis."""
        if self.labels is None:
            residual = self.y - eta
        else:
            residual = logistic.error(self.labels, eta) * self.root / self.unit
        g = self.columns.inner(residual)
        return g - self.ridge * u, matmul(residual, self.basis.T)

    def bend(self, eta: Array, change: Array) -> Array:
        if self.labels is None:
            return (change**2).sum(-1)
        return (logistic.bend(eta, change) * (self.root / self.unit) ** 2).sum(-1)


def _weighted_gram(local: _Local, weight: Array, rough: Array) -> Array:
    """A large one may be `rough`: in float32, with its diagonal raised above that round-off."""
    in_dtype = partial(local.columns.weighted_gram, local.basis, weight)
    if weight.dtype == jnp.float32 or len(local.gram) * len(weight) < _LARGE:
        return in_dtype(weight.dtype)
    raised = 1 + 1e-5 * jnp.eye(len(local.gram) + len(local.basis), dtype=weight.dtype)
    return lax.cond(rough, lambda: in_dtype(jnp.float32) * raised, lambda: in_dtype(weight.dtype))


class _Hessian(NamedTuple):
    """With the intercept and covariates eliminated, and scaled to a unit diagonal."""

    gram: Array  # (K, K)
    scale: Array  # (K,)
    inverse: Array  # (p, p), of their own block
    coupling: Array  # (K, p): how they give way to each column

    @classmethod
    def at(cls, local: _Local, eta: Array, lane: Array, rough: Array) -> "_Hessian":
        (size, _), p, dtype = local.gram.shape, len(local.basis), eta.dtype
        eps = float(jnp.finfo(dtype).eps)
        gram, inverse, coupling = local.gram, jnp.zeros((p, p), dtype), jnp.zeros((size, p), dtype)
        if local.labels is not None:
            whole = _weighted_gram(local, logistic.curvature(eta[lane]), rough)
            inverse = logistic.damped_inverse(whole[size:, size:], eps**0.6)
            coupling = matmul(whole[:size, size:], inverse)
            gram = whole[:size, :size] - matmul(coupling, whole[size:, :size])
        gram += jnp.diag(local.ridge[lane])
        scale = jnp.sqrt(jnp.maximum(gram.diagonal(), eps**0.7))
        return cls(gram / scale / scale[:, None], scale, inverse, coupling)


class _Iterate(NamedTuple):
    u: Array  # (W, K)
    eta: Array  # (W, n)
    g: Array  # (W, K)
    g_basis: Array  # (W, p)
    open: Array  # (W,)
    steps: Array  # (W,)


def _visit(local: _Local, u: Array, eta: Array, moving: Array, steps: Array) -> _Iterate:
    """A lane stays open while it is unsolved, `moving` and within its budget."""
    g, g_basis = local.slopes(u, eta)
    size = jnp.linalg.norm(u, axis=-1, keepdims=True)
    size *= 1 if local.labels is None else logistic.STEEPEST
    aim = jnp.maximum(local.accuracy, jnp.finfo(u.dtype).eps * (size + 2))
    excess = jnp.abs(defect(u, g, local.threshold, local.positive)) / aim
    unsolved = (largest(excess) > 1) | (largest(jnp.abs(g_basis)) > 4 * aim.min(-1))
    return _Iterate(u, eta, g, g_basis, unsolved & moving & (steps < local.budget), steps)


def _model(local: _Local, hessian: _Hessian, s: _Iterate, stiffness: Array) -> Restricted:
    """The Lasso in u times the Hessian's scale, with each lane's Hessian times its stiffness."""
    gain = 1 / (stiffness[:, None] * hessian.scale)
    start, t = s.u * hessian.scale, local.threshold * gain
    g = (s.g - matmul(s.g_basis, hessian.coupling.T)) * gain
    off, enough = jnp.abs(defect(start, g, t, local.positive)), local.accuracy * gain / 2
    aim = jnp.maximum(enough, _GAIN * largest(jnp.where(off > enough, off, 0))[:, None])
    anchored = g + matmul(start - start[0], hessian.gram)
    return Restricted(hessian.gram, start[0], anchored, t, aim, local.positive)


def _line_search(
    local: _Local, s: _Iterate, move: Array, change: Array, allowance: Array
) -> tuple[Array, Array]:
    """Each lane's share of a step, and how far the objective then lies above its tangent."""

    def bend(length: Array) -> Array:
        ridge = (local.ridge * move**2).sum(-1) * length**2
        return local.bend(s.eta, length[:, None] * change) + ridge

    def too_long(length: Array, bent: Array) -> Array:
        return s.open & ~(bent <= allowance * length) & (length > 0)

    def halve(search: tuple[Array, Array]) -> tuple[Array, Array]:
        length = jnp.where(too_long(*search), search[0] / 2, search[0])
        length = jnp.where(length < 0.5**_MOST_HALVINGS, 0, length)
        return length, bend(length)

    whole = jnp.ones_like(allowance)
    return lax.while_loop(lambda search: too_long(*search).any(), halve, (whole, bend(whole)))


def _step(local: _Local, hessian: _Hessian, on_cpu: bool, state: tuple) -> tuple:
    s, stiffness, tableau, count = state
    start, allowed = s.u * hessian.scale, jnp.where(s.open, local.budget - s.steps, 0)
    model = _model(local, hessian, s, stiffness)
    end, tableau, taken = solve_window(model, tableau, start, allowed, on_cpu)

    move = jnp.where(end == 0, -s.u, (end - start) / hessian.scale) * s.open[:, None]
    own = matmul(s.g_basis, hessian.inverse) * (s.open / stiffness)[:, None]
    shift = own - matmul(move, hessian.coupling)
    change = local.lift(local.columns.combine(move) + matmul(shift, local.basis))
    expected = stiffness * (matmul(end - start, hessian.gram) * (end - start)).sum(-1)
    expected += (own * s.g_basis).sum(-1)
    # Along a flat direction the model falls by its slope alone.
    fall = (s.g * move).sum(-1) + (s.g_basis * shift).sum(-1)
    fall -= jnp.where(move == 0, 0, local.threshold * (jnp.abs(s.u + move) - jnp.abs(s.u))).sum(-1)
    length, bent = _line_search(local, s, move, change, _MOST_BEND * jnp.maximum(expected, fall))

    met = jnp.where(s.open & (length * expected > 0), bent / (length**2 * expected), 1)
    u, eta = (
        jnp.where(length[:, None] > 0, old + length[:, None] * by, old)
        for old, by in ((s.u, move), (s.eta, change))
    )
    moving = s.open & ((eta != s.eta).any(-1) | (u != s.u).any(-1))
    s = _visit(local, u, eta, moving, s.steps + taken + s.open)
    return s, stiffness * jnp.clip(met, 0.25, 4), tableau, count + 1


def _solve(local: _Local, u: Array, eta: Array, on_cpu: bool) -> tuple[Array, Array]:
    (window, size), n = u.shape, eta.shape[1]
    # A Hessian is kept for about twice as many steps as it costs.
    reuse = min(max(2 * size * n // (window * (4 * n + 30 * size)), 3), 12)

    def with_new_hessian(state: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
        s, number = state
        middle = (2 * s.open.cumsum() > s.open.sum()).argmax()
        hessian = _Hessian.at(local, s.eta, middle, number < _ROUGH_HESSIANS)
        tableau = Tableau(hessian.gram, jnp.zeros(size, bool))
        start = s, jnp.ones(window, u.dtype), tableau, jnp.int32(0)
        s = lax.while_loop(
            lambda a: a[0].open.any() & (a[3] < reuse),
            partial(_step, local, hessian, on_cpu),
            start,
        )[0]
        return s, number + 1

    first = _visit(local, u, eta, local.budget > 0, jnp.zeros_like(local.budget)), jnp.int32(0)
    last, _ = lax.while_loop(
        lambda a: a[0].open.any() & (a[1] < _MOST_HESSIANS), with_new_hessian, first
    )
    return last.u, last.steps


@partial(jax.jit, static_argnames="on_cpu")
def solve_curved(
    problem: Problem,
    working: WorkingSet,
    r: Array,
    threshold: Array,
    accuracy: Array,
    u: Array,
    budget: Array,
    on_cpu: bool,
) -> tuple[Array, Array]:
    """Improve u (B, W, K) at r (B, W), in at most budget (B, W) steps. Returns u and the steps."""
    ridge = 0 * u if problem.ridge is None else problem.ridges(working.indices, r)
    eta = problem.predictor(working.columns.combine(u))[1]
    rows = problem.nuisance.basis, problem.labels, problem.y, problem.root_weight, problem.unit
    lanes = threshold, ridge, accuracy, budget
    local = _Local(working.columns, working.gram, *rows, *lanes, problem.positive)
    return over_problems(partial(_solve, on_cpu=on_cpu), on_cpu, local, u, eta)
