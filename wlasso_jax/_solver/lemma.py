"""Lemma 3.4: solve on a candidate set alone, and see whether any other column wants to enter."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from wlasso_jax._designs import Dense, Design, compiled
from wlasso_jax._jax import each_matrix, einsum, nan_to_inf, positions, take
from wlasso_jax._solver.certificate import defect, residual, to_standard
from wlasso_jax._solver.problem import Problem, imputed, raw_columns, thresholds, transform
from wlasso_jax._solver.scan import Probe, scan
from wlasso_jax._sparse import densify


class Candidates(NamedTuple):
    """The problems on their candidate sets, as k columns."""

    indices: Array  # (B, k), padded with M
    design: Dense
    problem: Problem
    columns: Array  # (B, k, n)
    loadings: Array
    whitener: Array | None  # (B, k, k): the inverse Cholesky factor of their Gram matrix


def _inverse_factor(gram: Array) -> Array:
    eye = jnp.eye(len(gram), dtype=gram.dtype)
    return lax.linalg.triangular_solve(jnp.linalg.cholesky(gram), eye, left_side=True, lower=True)


@jax.jit
def _narrow(problem: Problem, index: Array, raw: Array) -> Candidates:
    columns, loadings = transform(problem, index, raw)
    narrow = replace(problem, fill=None, mesh=None).on_columns(
        lambda a, padding: take(a, index, padding)
    )
    whitener = None
    # Any wider set has a singular Gram matrix, and the logistic loss has no least curvature.
    if index.shape[1] <= 2 * raw.shape[2] + 32 and problem.labels is None:
        live = jnp.isfinite(narrow.penalty)
        eye = jnp.eye(live.shape[1], dtype=raw.dtype)
        gram = jnp.where(
            live[:, None] & live[..., None], einsum("bkn,bjn->bkj", columns, columns), eye
        )
        whitener = each_matrix(_inverse_factor, gram) * live[:, None]
    return Candidates(
        index,
        Dense(imputed(problem, index, raw), transposed=True),
        narrow,
        columns,
        loadings,
        whitener,
    )


@compiled(static_argnames="size")
def gather_candidates(design: Design, problem: Problem, support: Array, size: int) -> Candidates:
    """The first `size` columns of each mask in support (B, M)."""
    index = jax.jit(positions, static_argnums=1)(support, size)
    return _narrow(problem, index, raw_columns(design, index))


@jax.jit
def _probe(candidates: Candidates, index: Array, coef: Array, gap: Array, r: Array) -> Probe:
    """The residuals twice over: as they are, and with a bound on the error that they give g.

    For a unit column that error is at most |X (u - u*)|, where u* is exact. By convexity its square
    is at most the duality gap, and at most d . (u - u*) for the defects d, so it is at most
    |whitener d|.
    """
    problem, columns = candidates.problem, candidates.columns
    u = to_standard(problem, densify(index, coef, columns.shape[1]), problem.inverse_scale)
    found = residual(
        problem, u, *(einsum("bwk,bkn->bwn", u, a) for a in (columns, candidates.loadings))
    )
    r = r / problem.unit[:, None]
    error = jnp.sqrt(gap * problem.null_loss[:, None] + 4 * found.noise * jnp.abs(u).sum(-1))
    if candidates.whitener is not None:
        g, t = einsum("bwn,bkn->bwk", found.vector, columns), thresholds(problem.penalty, r)
        if problem.ridge is not None:
            g -= r[..., None] * problem.ridge[:, None] * u
        whitened = einsum("bjk,bwk->bwj", candidates.whitener, defect(u, g, t, problem.positive))
        # Round-off in the products is magnified like a defect. Round-off in the residual is not.
        norm, eps = partial(jnp.linalg.norm, axis=-1), jnp.finfo(u.dtype).eps
        gain = jnp.linalg.norm(candidates.whitener, axis=1).sum(-1, keepdims=True)
        rounding = 2 * eps * (gain * norm(found.vector) + 1) + 2 * found.noise
        error = jnp.minimum(error, nan_to_inf(norm(whitened) + rounding))
    twice = partial(jnp.concatenate, axis=1)
    noise = twice([0 * error, error + 2 * found.noise])
    return Probe(twice([found.vector] * 2), noise, twice([r, r]), jnp.ones_like(problem.unit))


@compiled()
def margins(
    design: Design,
    problem: Problem,
    support: Array,
    candidates: Candidates,
    index: Array,
    coef: Array,
    gap: Array,
    r: Array,
) -> tuple[Array, Array]:
    """1 - max |g_k| / (r p_k) outside the support, (B, W), as measured and at its least.

    index and coef (B, W, .) are the solution on the candidates, and gap its duality gap.
    """
    probe = _probe(candidates, index, coef, gap, r)
    outside = replace(problem, penalty=jnp.where(support, jnp.inf, problem.penalty), has_free=False)
    margin = 1 - scan(design, outside, probe).penalised.value / probe.r
    margin = jnp.where((outside.penalty == 0).any(-1, keepdims=True), -jnp.inf, margin)
    return margin[:, : r.shape[1]], margin[:, r.shape[1] :]
