"""The KKT certificate and the duality gap, for the solver's coefficients and for anyone's.

A column's violation has two parts. Every column must have |g_j| <= r penalty_j, which a scan
checks for all M. A nonzero one must also have g_j = r penalty_j sign(u_j), which is checked on
the gathered columns. Both are charged for round-off, so that it cannot hide a violation.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wlasso_jax._designs import Design, compiled
from wlasso_jax._jax import einsum, inner, largest, nan_to_inf, take
from wlasso_jax._solver.problem import Problem, fold_columns, thresholds
from wlasso_jax._solver.scan import Peak, Probe, Scan, no_peak, scan


def defect(u: Array, low: Array, high: Array) -> Array:
    """The signed distance of g from the subgradient of t |u|, given low = g - t, high = g + t."""
    return jnp.where(u > 0, low, jnp.where(u < 0, high, jnp.clip(0, low, high)))


class Residual(NamedTuple):
    vector: Array  # (B, W, n)
    nuisance_coef: Array  # (B, W, 1 + q), multiples of the nuisance columns
    nuisance_violation: Array  # (B, W)
    noise: Array  # (B, W), the round-off to expect in an inner product with a unit column


def residual(problem: Problem, u: Array, fitted: Array, loadings: Array) -> Residual:
    """From u (B, W, k), its fitted values (B, W, n) and their loadings (B, W, 1 + q)."""
    nuisance, y = problem.nuisance, problem.y[:, None]
    coef = einsum("bqp,bwp->bwq", nuisance.from_basis, problem.y_loadings[:, None] - loadings)
    violation = largest(jnp.abs(einsum("bwn,bqn->bwq", y - fitted, nuisance.columns)))
    vector, _ = nuisance.split(y - fitted)

    norm = partial(jnp.linalg.norm, axis=-1)
    # An estimate, not a worst case. Its weights were fitted to float32's error against float64 on
    # Gaussian, binary, rare, sorted and offset columns, from 50 to 200,000 rows.
    terms = norm(u) + 2 * largest(jnp.abs(u)) + norm(y) * (norm(coef) + y.shape[-1] ** -0.5)
    terms += norm(vector) * (1 + problem.offset[:, None]) / 2
    return Residual(vector, coef, violation, terms * (jnp.finfo(u.dtype).eps / 2))


class Gathered(NamedTuple):
    """What the gathered columns, which include every nonzero one, add to the certificate."""

    violation: Peak  # (B, W)
    reach: Array  # (B, W): the largest |g_j| / (r penalty_j)
    penalty: Array  # (B, W): sum_j r penalty_j |u_j|
    alignment: Array  # (B, W): sum_j u_j g_j, with each free column's term made negative


def nothing_gathered(r: Array, locate: bool = False) -> Gathered:
    return Gathered(no_peak(r, locate), jnp.zeros_like(r), jnp.zeros_like(r), jnp.zeros_like(r))


def check_columns(
    total: Gathered, problem: Problem, index: Array, g: Array, u: Array, probe: Probe
) -> Gathered:
    """Take in the columns index (B, k), with their products g and coefficients u (B, W, k)."""
    t = thresholds(take(problem.penalty, index, jnp.inf), probe.r)
    noise = probe.noise[..., None]
    error = jnp.where(u == 0, jnp.abs(g) - t, jnp.abs(defect(u, g - t, g + t))) + noise
    violation = jnp.where((u == 0) & jnp.isinf(t), 0, error / jnp.where(t > 0, t, 1))
    return Gathered(
        total.violation.update(nan_to_inf(violation), index),
        jnp.maximum(total.reach, largest(jnp.where(t > 0, jnp.abs(g) / t, 0))),
        total.penalty + jnp.where(u == 0, 0, t * jnp.abs(u)).sum(-1),
        total.alignment + jnp.where(t > 0, u * g, -jnp.abs(u * g)).sum(-1),
    )


class Certificate(NamedTuple):
    violation: Peak  # (B, W)
    gap: Array  # (B, W)


def certify(probe: Probe, gathered: Gathered, found: Scan) -> Certificate:
    """The worst violation over all M columns, and the duality gap over the null objective."""
    ratio = nan_to_inf(found.penalised.value / probe.r)
    violation = gathered.violation.merge(found.penalised._replace(value=ratio - 1)).merge(
        found.free
    )
    # The dual point is the residual, shrunk until it is feasible. While a free column is out of
    # balance only 0 is, and the gap is the whole objective.
    reach = jnp.maximum(jnp.maximum(ratio, gathered.reach), 1)
    shrink = jnp.where(found.free.value <= probe.tol[:, None], 1 / reach, 0)
    loss = (probe.residual**2).sum(-1)
    gap = (1 - shrink) ** 2 * loss + 2 * (gathered.penalty - shrink * gathered.alignment)
    return Certificate(violation, jnp.maximum(nan_to_inf(gap), 0))


@jax.jit
def _add_fitted(
    total: tuple[Array, Array], index: Array, columns: Array, loadings: Array, u: Array
) -> tuple[Array, Array]:
    part = take(u, index[:, None], 0)
    fitted, loaded = (einsum("bwk,bkn->bwn", part, a) for a in (columns, loadings))
    return total[0] + fitted, total[1] + loaded


@jax.jit
def _add_checked(
    total: Gathered,
    index: Array,
    columns: Array,
    _: Array,
    problem: Problem,
    u: Array,
    probe: Probe,
) -> Gathered:
    g = inner(probe.residual, columns)
    return check_columns(total, problem, index, g, take(u, index[:, None], 0), probe)


def to_standard(problem: Problem, coef: Array, inverse_scale: Array) -> Array:
    """Coefficients (B, W, k) on the scale of X, as u. An inert column's must be 0 to be finite."""
    return jnp.where(coef == 0, 0, coef / problem.unit[:, None, None] / inverse_scale[:, None])


@jax.jit
def _open(problem: Problem, coef: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    u = to_standard(problem, coef, problem.inverse_scale)
    fitted = jnp.zeros((*u.shape[:2], problem.y.shape[1]), u.dtype)
    loadings = jnp.zeros((*u.shape[:2], problem.y_loadings.shape[1]), u.dtype)
    return u, (u != 0).any(1), (fitted, loadings)


@jax.jit
def _probe(problem: Problem, u: Array, sums: tuple[Array, Array], r: Array, tol: Array) -> Probe:
    found = residual(problem, u, *sums)
    return Probe(found.vector, found.noise, r / problem.unit[:, None], tol)


@jax.jit
def _verdict(u: Array, probe: Probe, gathered: Gathered, found: Scan) -> Certificate:
    certificate = certify(probe, gathered, found)
    # One non-finite coefficient makes every violation infinite, but it alone is to blame.
    broken = ~jnp.isfinite(u)
    assert certificate.violation.column is not None
    column = jnp.where(broken.any(-1), broken.argmax(-1), certificate.violation.column)
    return certificate._replace(violation=Peak(certificate.violation.value, column))


@compiled()
def examine(design: Design, problem: Problem, coef: Array, r: Array, tol: Array) -> Certificate:
    """Certify coef (B, W, M) at r (B, W), both in the user's units, given the best nuisance fit."""
    u, used, sums = _open(problem, coef)
    sums = fold_columns(design, problem, used, partial(_add_fitted, u=u), sums)
    probe = _probe(problem, u, sums, r, tol)
    step = partial(_add_checked, problem=problem, u=u, probe=probe)
    gathered = fold_columns(design, problem, used, step, nothing_gathered(r, locate=True))
    return _verdict(u, probe, gathered, scan(design, problem, probe, locate=True))
