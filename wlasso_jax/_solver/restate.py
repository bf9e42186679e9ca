"""From the user's model to a `Problem`, in one pass over X."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._designs import Block, Design, Moments, Span, compiled
from wlasso_jax._jax import each_matrix, einsum, largest, reciprocal
from wlasso_jax._solver import logistic
from wlasso_jax._solver.problem import Model, Nuisance, Problem


def _standardise(values: Array, weight: Array, centre: bool) -> tuple[Array, Array, Array]:
    """values (B, k, n) at unit weighted norm, with their means and scales (B, k)."""
    mean = jnp.zeros(values.shape[:2], values.dtype)
    if centre:
        # Subtracting a sample first makes a constant exactly zero.
        sample = jnp.take_along_axis(values, weight.argmax(-1)[:, None, None], -1)
        rest = einsum("bkn,bn->bk", values - sample, weight)
        values, mean = values - sample - rest[..., None], sample[..., 0] + rest
    values = values * jnp.sqrt(weight)[:, None]
    size = largest(jnp.abs(values))
    scale = size * jnp.linalg.norm(values * reciprocal(size)[..., None], axis=-1)
    return values * reciprocal(scale)[..., None], mean, scale


def _nuisance(model: Model, weight: Array) -> Nuisance:
    ones = jnp.sqrt(weight)[:, None] * model.intercept
    if model.covariates is None:
        return Nuisance(ones, ones, jnp.ones_like(ones[..., :1]), weight[:, :0], weight[:, :0])
    covariates = jnp.nan_to_num(model.covariates.swapaxes(1, 2), posinf=0, neginf=0)
    covariates, mean, scale = _standardise(covariates, weight, model.intercept)
    columns = jnp.concatenate([ones, covariates], 1)
    left, singular, right = each_matrix(partial(jnp.linalg.svd, full_matrices=False), columns)
    kept = singular > float(jnp.finfo(weight.dtype).eps) ** (2 / 3)
    from_basis = left * jnp.where(kept, 1 / singular, 0)[:, None]
    return Nuisance(columns, right * kept[..., None], from_basis, mean, reciprocal(scale))


@partial(jax.jit, static_argnames="centre", donate_argnames="moments")
def _add_moments(
    moments: Moments, block: Block, span: Span, weight: Array, centre: bool
) -> Moments:
    return jax.tree.map(span.paste, moments, block.moments(weight, centre))


@partial(jax.jit, static_argnames=("shape", "has_missing"))
def _weights(model: Model, shape: tuple[int, int, int], has_missing: bool) -> tuple[Array, Moments]:
    """Weights (D, V, n) that sum to 1, and room for the moments. V is 1 if they are shared."""
    count, n, m = shape
    given = model.sample_weight
    weight = jnp.ones((count, n), model.y.dtype) if given is None else given
    weight = lax.optimization_barrier(weight)  # XLA would spend seconds folding n constants.
    weight = jnp.where(weight >= 0, weight, jnp.nan) / largest(weight)[:, None]
    weight = (weight / weight.sum(-1, keepdims=True)).reshape(count, -1, n)
    return weight, Moments(*jnp.zeros((2 + 2 * has_missing, *weight.shape[:2], m), weight.dtype))


class _Response(NamedTuple):
    """Fields of `Problem`."""

    y: Array
    labels: Array | None
    y_mean: Array
    y_loadings: Array
    null_loss: Array
    unit: Array


def _gaussian(model: Model, y: Array, weight: Array, nuisance: Nuisance) -> _Response:
    y, y_mean, y_scale = _standardise(y[:, None], weight, model.intercept)
    y, loadings = nuisance.split(y)
    y, more = nuisance.split(y)  # Again, in case the covariates explain nearly all of y.
    left = jnp.linalg.norm(y, axis=-1)
    if model.covariates is not None and y.dtype == jnp.float64:
        floor = 16 * jnp.finfo(y.dtype).eps * jnp.hypot(y_scale, y_mean)
        left = jnp.where(left * y_scale > floor, left, 0)
    unit = jnp.where(left > 0, left * y_scale, 1)
    loadings = (loadings + more)[:, 0] * y_scale / unit
    y, unit = y[:, 0] * reciprocal(left), unit[:, 0]
    return _Response(y, None, y_mean[:, 0], loadings, jnp.ones_like(unit), unit)


def _binomial(_: Model, labels: Array, weight: Array, nuisance: Nuisance) -> _Response:
    root = jnp.sqrt(weight)
    loadings, eta = (
        a[:, 0] for a in logistic.profile(labels, root, nuisance.basis, 0 * root[:, None])
    )
    residual = root * logistic.error(labels, eta)
    unit = jnp.linalg.norm(residual, axis=-1, keepdims=True)
    unit = jnp.where(unit > jnp.finfo(unit.dtype).eps ** 0.5, unit, 1)
    loss = (weight * logistic.deviance(labels, eta)).sum(-1) / unit[:, 0] ** 2
    return _Response(residual / unit, labels, 0 * loss, loadings / unit, loss, unit[:, 0])


@partial(jax.jit, static_argnames="mesh")
def _restate(model: Model, weight: Array, moments: Moments, mesh: Any) -> Problem:
    batch, eps, ratio = len(model.y), float(jnp.finfo(model.y.dtype).eps), model.l1_ratio
    copies = batch // (weight.shape[0] * weight.shape[1])
    weight, (mean, scale, fill, missing) = jax.tree.map(
        lambda a: jnp.repeat(a, copies, 1).reshape(batch, -1), (weight, moments)
    )
    factor = jnp.ones_like(scale) if model.penalty_factor is None else model.penalty_factor
    valid = (factor >= 0).all(-1) & (True if ratio is None else (ratio > 0) & (ratio <= 1))
    for values in jax.tree.leaves((weight, scale, model.y, model.covariates)):
        valid &= jnp.isfinite(values).reshape(batch, -1).all(-1)
    if model.family == "binomial":
        valid &= (((model.y >= 0) & (model.y <= 1)) | (weight == 0)).all(-1)
    weight = jnp.where(valid[:, None], weight, 0)
    nuisance = _nuisance(model, weight)
    restate = _binomial if model.family == "binomial" else _gaussian
    response = restate(model, jnp.where(weight > 0, model.y, 0), weight, nuisance)

    live = valid[:, None] & (scale > 0)
    inverse_scale = jnp.where(live, 1 / scale, 0)
    per_scale = 1 if model.standardize else inverse_scale
    penalty, ridge = jnp.where(live, factor * per_scale, jnp.inf), None
    if ratio is not None:
        ratio = jnp.where(valid, ratio, 1)[:, None]
        ridge = jnp.where(jnp.isinf(penalty), 0, penalty * per_scale * response.unit[:, None])
        penalty, ridge = ratio * penalty, (1 - ratio) * ridge
    offset = jnp.where(live, jnp.abs(mean) * inverse_scale, 0)
    far = offset > eps**-0.2
    return Problem(
        root_weight=jnp.sqrt(weight),
        nuisance=nuisance,
        **response._asdict(),
        mean=mean,
        fill=fill,
        missing=missing,
        inverse_scale=inverse_scale,
        penalty=penalty,
        ridge=ridge,
        offset=largest(jnp.where(far, 0, offset)),
        far=far,
        valid=valid,
        has_free=model.has_free,
        positive=model.positive,
        mesh=mesh,
    )


@compiled()
def prepare(design: Design, model: Model) -> Problem:
    """Restate B problems, listed design by design, in one pass over X.

    The sample weights have B rows, or one row for each of the D designs.
    """
    weight, moments = _weights(model, design.shape, design.has_missing)
    step = partial(_add_moments, weight=weight, centre=model.intercept)
    return _restate(model, weight, design.fold(step, moments), getattr(design, "mesh", None))
