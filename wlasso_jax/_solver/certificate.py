"""The KKT certificate and the duality gap, for the solver's coefficients and for anyone's.

A column's violation has two parts. Every column must have |g_j| <= r penalty_j, which a scan
checks for all M. A nonzero one must also have g_j = r penalty_j sign(u_j), which is checked on
the gathered columns. Both are charged for round-off, so that it cannot hide a violation.

In the elastic net a nonzero column's g_j is first reduced by its ridge, so the scan leaves it out.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from wlasso_jax._designs import Design, compiled
from wlasso_jax._jax import einsum, inner, largest, nan_to_inf, take
from wlasso_jax._solver import logistic
from wlasso_jax._solver.problem import Problem, fold_columns, thresholds
from wlasso_jax._solver.scan import Peak, Probe, Scan, no_peak, scan


def bounds(g: Array, t: Array, positive: bool) -> tuple[Array, Array]:
    """g less the largest and the least subgradient of t |u|, in which u may have to be positive."""
    return g - t, jnp.full_like(g - t, jnp.inf) if positive else g + t


def outside(u: Array, low: Array, high: Array) -> Array:
    return jnp.where(u > 0, low, jnp.where(u < 0, high, jnp.clip(0, low, high)))


def defect(u: Array, g: Array, t: Array, positive: bool) -> Array:
    """The signed distance of g from the subgradient of t |u|."""
    return outside(u, *bounds(g, t, positive))


class Residual(NamedTuple):
    vector: Array  # (B, W, n)
    nuisance_coef: Array  # (B, W, 1 + q), multiples of the nuisance columns
    nuisance_violation: Array  # (B, W)
    noise: Array  # (B, W), the round-off to expect in an inner product with a unit column
    eta: Array | None  # (B, W, n), the log odds
    slope: Any  # (B, W), the norm of what the residual moves by if the intercept moves by 1


def residual(problem: Problem, u: Array, fitted: Array, loadings: Array) -> Residual:
    """From u (B, W, k), its fitted values (B, W, n) and their loadings (B, W, 1 + q)."""
    nuisance, y, labels = problem.nuisance, problem.y[:, None], problem.labels
    best, eta = problem.predictor(fitted)
    coef = einsum("bqp,bwp->bwq", nuisance.from_basis, best - loadings)
    if labels is None:
        whole = y - fitted
    else:
        whole = logistic.error(labels[:, None], eta)
        whole *= (problem.root_weight / problem.unit[:, None])[:, None]
    violation = largest(jnp.abs(einsum("bwn,bqn->bwq", whole, nuisance.columns)))
    vector, imbalance = nuisance.split(whole)

    norm = partial(jnp.linalg.norm, axis=-1)
    # An estimate, not a worst case. Its weights were fitted to float32's error against float64 on
    # Gaussian, binary, rare, sorted and offset columns, from 50 to 200,000 rows.
    steepest, slope = 1.0, norm(y)
    if labels is not None:
        steepest = logistic.STEEPEST
        slope = norm(logistic.curvature(eta) * problem.root_weight[:, None])
    terms = steepest * (norm(u) + 2 * largest(jnp.abs(u))) + slope * (
        norm(coef) + y.shape[-1] ** -0.5
    )
    terms += norm(vector) * (1 + problem.offset[:, None]) / 2
    noise = terms * (jnp.finfo(u.dtype).eps / 2)
    if labels is None:
        return Residual(vector, coef, violation, noise, None, slope)
    return Residual(vector, coef, violation, noise + norm(imbalance), eta, slope)


class Gathered(NamedTuple):
    """What the gathered columns, which include every nonzero one, add to the certificate."""

    violation: Peak  # (B, W)
    reach: Array  # (B, W): the largest |g_j| / (r penalty_j)
    penalty: Array  # (B, W): sum_j r penalty_j |u_j|
    alignment: Array  # (B, W): sum_j u_j g_j, with each free column's term made negative
    ridge: Array  # (B, W): sum_j r ridge_j u_j^2


def nothing_gathered(r: Array, locate: bool = False) -> Gathered:
    return Gathered(no_peak(r, locate), *[jnp.zeros_like(r)] * 4)


def check_columns(
    total: Gathered, problem: Problem, index: Array, g: Array, u: Array, probe: Probe
) -> Gathered:
    """Take in the columns index (B, k), with their products g and coefficients u (B, W, k)."""
    t = thresholds(take(problem.penalty, index, jnp.inf), probe.r)
    pull = 0 if problem.ridge is None else problem.ridges(index, probe.r) * u
    g, noise = g - pull, probe.noise[..., None] + 2 * jnp.finfo(g.dtype).eps * jnp.abs(pull)
    push = problem.push(g)
    error = jnp.where(u == 0, push - t, jnp.abs(defect(u, g, t, problem.positive))) + noise
    violation = jnp.where((u == 0) & jnp.isinf(t), 0, error / jnp.where(t > 0, t, 1))
    return Gathered(
        total.violation.update(nan_to_inf(violation), index),
        jnp.maximum(total.reach, largest(jnp.where(t > 0, push / t, 0))),
        total.penalty + jnp.where(u == 0, 0, t * jnp.abs(u)).sum(-1),
        total.alignment + jnp.where(t > 0, u * g, -jnp.abs(u * g)).sum(-1),
        total.ridge + (pull * u).sum(-1),
    )


class Certificate(NamedTuple):
    violation: Peak  # (B, W)
    gap: Array  # (B, W)
    score: Array  # (B, M), that of the scan


def certify(problem: Problem, probe: Probe, gathered: Gathered, found: Scan) -> Certificate:
    """The worst violation over all M columns, and the duality gap over the null objective."""
    ratio = nan_to_inf(found.penalised.value / probe.r)
    violation = gathered.violation.merge(found.penalised._replace(value=ratio - 1)).merge(
        found.free
    )
    # The dual point is the residual, shrunk until it is feasible. While a free column is out of
    # balance only 0 is, and the gap is the whole objective.
    reach = jnp.maximum(jnp.maximum(ratio, gathered.reach), 1)
    shrink = jnp.where(found.free.value <= probe.tol[:, None], 1 / reach, 0)
    if problem.labels is None or probe.eta is None:
        gap = (1 - shrink) ** 2 * (probe.residual**2).sum(-1)
    else:
        rows = logistic.divergence(problem.labels[:, None], probe.eta, shrink[..., None])
        gap = problem.mean_of(rows)
    gap += (1 - shrink) ** 2 * gathered.ridge + 2 * (gathered.penalty - shrink * gathered.alignment)
    return Certificate(
        violation, jnp.maximum(nan_to_inf(gap / problem.null_loss[:, None]), 0), found.score
    )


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
    return Probe(found.vector, found.noise, r / problem.unit[:, None], tol, found.eta)


@jax.jit
def _verdict(
    problem: Problem, u: Array, probe: Probe, gathered: Gathered, found: Scan
) -> Certificate:
    certificate = certify(problem, probe, gathered, found)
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
    rest = problem
    if problem.ridge is not None:
        rest = replace(problem, penalty=jnp.where(used, jnp.inf, problem.penalty))
    return _verdict(problem, u, probe, gathered, scan(design, rest, probe, locate=True))
