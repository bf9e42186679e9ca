"""The logistic loss as a function of the log odds eta, and the best intercept and covariates."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax, nn
from jax.custom_batching import sequential_vmap
from jax.scipy.special import xlogy

from wlasso_jax._jax import einsum, largest, on_cpu, reciprocal

# The most that a probability moves with its log odds.
STEEPEST = 0.25
# Where covariates separate some rows, each step gains only a factor of e.
_MOST_STEPS = 80


def error(labels: Array, eta: Array) -> Array:
    """y minus its probability, without cancellation."""
    tail = nn.sigmoid(-jnp.abs(eta))
    return jnp.where(eta > 0, labels - 1 + tail, labels - tail)


def curvature(eta: Array) -> Array:
    tail = nn.sigmoid(-jnp.abs(eta))
    return tail * (1 - tail)


def deviance(labels: Array, eta: Array) -> Array:
    """Twice the negative log-likelihood of each row."""
    return 2 * (jnp.log1p(jnp.exp(-jnp.abs(eta))) + eta * ((eta > 0) - labels))


def bend(eta: Array, change: Array) -> Array:
    """By how much the deviance at eta + change lies above its tangent at eta."""
    # From the side of the smaller probability, so that neither term saturates.
    tail, away = nn.sigmoid(-jnp.abs(eta)), jnp.where(eta > 0, -change, change)
    exact = 2 * (jnp.log1p(tail * jnp.expm1(away)) - tail * away)
    return jnp.where(jnp.abs(change) < 0.01, tail * (1 - tail) * change**2, exact)


def divergence(labels: Array, eta: Array, shrink: Array) -> Array:
    """Each row's share of the duality gap, when the dual point is `shrink` times the error."""

    def side(labels: Array, eta: Array) -> Array:
        dual = (1 - shrink) * labels + shrink * nn.sigmoid(eta)
        return xlogy(dual, dual) - dual * nn.log_sigmoid(eta)

    return jnp.where(shrink == 1, 0, 2 * (side(labels, eta) + side(1 - labels, -eta)))


def damped_inverse(matrices: Array, damping: float) -> Array:
    """Of semi-definite matrices (..., p, p), with a share of their trace added to the diagonal."""
    p, tiny = matrices.shape[-1], jnp.finfo(matrices.dtype).tiny ** 0.5
    ridge = damping * jnp.trace(matrices, axis1=-2, axis2=-1)[..., None, None] + tiny
    matrices = matrices + ridge * jnp.eye(p, dtype=matrices.dtype)
    if p == 1:
        return 1 / matrices
    invert = sequential_vmap(jnp.linalg.inv) if on_cpu() else jnp.linalg.inv  # See `each_matrix`.
    return jnp.vectorize(invert, signature="(p,p)->(p,p)")(matrices)


def profile(labels: Array, root: Array, basis: Array, offset: Array) -> tuple[Array, Array]:
    """Minimise the deviance over eta = offset + c basis / root. Returns c (..., W, p) and eta.

    offset is (..., W, n), labels and the root weights are (..., n), and basis is (..., p, n).
    """
    labels, root, eps = labels[..., None, :], root[..., None, :], float(jnp.finfo(root.dtype).eps)
    lifted = basis * reciprocal(root)
    norm = partial(jnp.linalg.norm, axis=-1)

    def slope(eta: Array) -> tuple[Array, Array]:
        residual = root * error(labels, eta)
        g = einsum("...wn,...pn->...wp", residual, basis)
        return g, norm(g) > eps**0.85 * (norm(residual) + eps**0.5)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        c, eta, g, moving, count = state
        hessian = einsum("...wn,...pn,...qn->...wpq", curvature(eta), basis, basis)
        move = einsum("...wpq,...wq->...wp", damped_inverse(hessian, 4 * eps), g)
        change = einsum("...wp,...pn->...wn", move, lifted)
        # The curvature changes by at most a factor of e^|change|, so this length always descends.
        reach = jnp.maximum(largest(jnp.abs(change) * (root > eps)), eps)
        length = (moving * jnp.log1p(reach) / reach)[..., None]
        eta += length * change
        return c + length * move, eta, *slope(eta), count + 1

    g, moving = slope(offset)
    start: tuple[Array, ...] = (0 * g, offset, g, moving, jnp.int32(0))
    c, eta, *_ = lax.while_loop(lambda s: s[3].any() & (s[4] < _MOST_STEPS), step, start)
    return c, eta
