"""Coefficients on the working set, turned into certified answers in the user's units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._jax import einsum, take
from wlasso_jax._solver.certificate import (
    Gathered,
    certify,
    check_columns,
    nothing_gathered,
    residual,
    to_standard,
)
from wlasso_jax._solver.problem import Problem
from wlasso_jax._solver.scan import Probe, Scan
from wlasso_jax._solver.slabs import Slabs


class Limits(NamedTuple):
    tol: Any  # (B,)
    aim: Any  # (B,), the violation that the working set is solved to; 0 means to round-off
    max_iter: Any  # (B,)
    single: Any  # (), whether the answer will be stored as float32


class Solution(NamedTuple):
    """Answers for (B, W) tuning values, or for (B, L)."""

    indices: Any  # (B, W, k), padded with M
    coef: Any  # (B, W, k)
    intercept: Any
    covariate_coef: Any  # (B, W, q)
    kkt: Any
    gap: Any
    status: Any
    steps: Any
    peak: Any  # The least r at which no column would enter, given this residual.
    noise: Any  # The round-off in `peak` for a column of penalty 1.
    loss: Any  # The weighted mean of the squared residuals, or of the deviance.


class Draft(NamedTuple):
    """An answer that only awaits its scan."""

    coef: Array
    intercept: Array
    covariate_coef: Array
    probe: Probe
    gathered: Gathered
    violation: Array  # (B, W), over the working set, the intercept and the covariates


@jax.jit
def draft(
    problem: Problem,
    index: Array,
    columns: Slabs,
    loadings: Array,
    u: Array,
    r: Array,
    limits: Limits,
) -> Draft:
    """Round u (B, W, K) as it will be returned, and measure that at r (B, W), in units of 1."""
    unit, nuisance = problem.unit[:, None], problem.nuisance
    inverse_scale = take(problem.inverse_scale, index, 0)
    coef = u * unit[..., None] * inverse_scale[:, None]
    coef = jnp.where(limits.single, lax.reduce_precision(coef, 8, 23), coef)
    u = to_standard(problem, coef, inverse_scale)
    loadings = einsum("bwk,bkq->bwq", u, loadings)
    found = residual(problem, u, columns.combine(u), loadings)

    multiples = found.nuisance_coef * unit[..., None]
    covariate_coef = multiples[..., 1:] * nuisance.inverse_scale[:, None]
    terms = jnp.concatenate(
        [
            (problem.y_mean[:, None] + multiples[..., 0])[..., None],
            -coef * take(problem.mean, index, 0)[:, None],
            -covariate_coef * nuisance.mean[:, None],
        ],
        -1,
    )
    has_intercept = nuisance.columns[:, :1].any(-1)
    intercept = jnp.where(has_intercept, terms.sum(-1), 0)

    # The intercept and the covariates' coefficients are rounded too when they are returned.
    rounding = jnp.where(limits.single, jnp.finfo(jnp.float32).eps, jnp.finfo(u.dtype).eps) / 2
    noise = found.noise + found.slope * rounding * jnp.linalg.norm(
        found.nuisance_coef[..., 1:], axis=-1
    )
    drift = found.slope * 4 * rounding * jnp.abs(terms).sum(-1) / unit
    if problem.labels is not None:  # Here a shift of the intercept moves every product.
        noise += drift / 4

    probe = Probe(found.vector, noise, r, limits.tol, found.eta)
    g = columns.inner(probe.residual)
    gathered = check_columns(nothing_gathered(r), problem, index, g, u, probe)
    violation = jnp.maximum(gathered.violation.value, found.nuisance_violation + drift)
    return Draft(coef, intercept, covariate_coef, probe, gathered, violation)


def conclude(problem: Problem, index: Array, answer: Draft, found: Scan) -> Solution:
    """Complete the certificate. `status` and `steps` are left at 0 for the caller."""
    certificate = certify(problem, answer.probe, answer.gathered, found)
    zero = jnp.zeros(answer.intercept.shape, jnp.int32)
    return Solution(
        indices=jnp.where(answer.coef == 0, problem.penalty.shape[1], index[:, None]),
        coef=answer.coef,
        intercept=answer.intercept,
        covariate_coef=answer.covariate_coef,
        kkt=jnp.maximum(certificate.violation.value, answer.violation),
        gap=certificate.gap,
        status=zero,
        steps=zero,
        peak=found.penalised.value * problem.unit[:, None],
        noise=answer.probe.noise * problem.unit[:, None],
        loss=problem.loss(answer.probe.residual, answer.probe.eta) * problem.unit[:, None] ** 2,
    )
