"""`check_kkt`: the solver's certificate, for anyone's coefficients."""

import math
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from wlasso_jax._batch.layout import over_windows
from wlasso_jax._batch.task import Chunk
from wlasso_jax._call import Call, CheckKeywords, batch_shape
from wlasso_jax._mesh import to_host
from wlasso_jax._result import Fit
from wlasso_jax._solver.certificate import Certificate, examine
from wlasso_jax._sparse import densify

_densify = jax.jit(densify, static_argnames="m")


class KKTCheck(NamedTuple):
    """Each array has the batch's shape.

    Attributes:
        ok: Whether `violation <= tol`.
        violation: The largest over all M columns. Infinite for NaN coefficients.
        gap: The duality gap over the null model's objective.
        worst: The column that has that violation.
    """

    ok: Any
    violation: Any
    gap: Any
    worst: Any


@jax.jit
def _judge(certificate: Certificate, r: Array, valid: Array, tol: Array) -> KKTCheck:
    good = valid[:, None] & (r > 0) & jnp.isfinite(r)
    violation, gap = (
        jnp.where(good, a, jnp.inf) for a in (certificate.violation.value, certificate.gap)
    )
    return KKTCheck(violation <= tol[:, None], violation, gap, certificate.violation.column)


def _check(chunk: Chunk) -> KKTCheck:
    design, problem, tol, given = (
        chunk.design,
        chunk.problem,
        chunk.per_problem["tol"],
        chunk.per_value,
    )

    def one_window(r: Array, *coef: Array) -> KKTCheck:
        dense = coef[0] if len(coef) == 1 else _densify(*coef, design.shape[2])
        result = _judge(examine(design, problem, dense, r, tol), r, problem.valid, tol)
        chunk.report(doubtful=~result.ok)
        return result

    names = ("r", "coef") if "coef" in given else ("r", "indices", "values")
    return over_windows(one_window, chunk.window, chunk.plan.traced, *(given[key] for key in names))


def _pressures(chunk: Chunk) -> np.ndarray:
    given, tol = (chunk.per_value[key] for key in ("coef", "r")), chunk.per_problem["tol"]
    score = examine(chunk.design, chunk.problem, *given, tol).score
    return to_host(score)[:, None, : chunk.m]


def pressures(X: Any, y: ArrayLike, fit: Fit, **options: Unpack[CheckKeywords]) -> Any:
    """Each unselected column's |g_j| over its threshold, (M,)."""
    call = Call("margins", X, y, {"family": fit.family} | options, CheckKeywords).untraced()
    coef = call.unbatched().check.per_column("fit.coef", fit.coef)
    call.per_value = {"coef": call.check.finite("fit.coef", coef), "r": np.asarray(fit.r)}
    return call.run(_pressures)


def check_kkt(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike | Fit,
    r: ArrayLike | None = None,
    **options: Unpack[CheckKeywords],
) -> KKTCheck:
    """Test coefficients from any source against the optimality conditions, on all M columns.

    With g_j = sum_i v_i x_ij e_i / s_j for the residual e, the violation of column j is

        |g_j / (r p_j) - sign(b_j)|      where b_j != 0
        max(|g_j| / (r p_j) - 1, 0)      where b_j == 0

    The intercept and the covariates are fitted here, given `coef`.

    Args:
        X, y: As for `fit`.
        coef: (..., M), on the scale of X. Or a Fit, which brings its r and its family, and
            aligns its path axis.
        r: (...).
        options: The model keywords of `fit`, and `tol`, `progress` and `device`.

    Example:
        >>> import numpy as np, wlasso_jax as wl
        >>> X = np.random.default_rng(0).standard_normal((100, 1000))
        >>> y = 3 * X[:, 7]
        >>> bool(wl.check_kkt(X, y, wl.fit(X, y, 0.5)).ok)
        True
        >>> int(wl.check_kkt(X, y, np.zeros(1000), 0.5).worst)
        7
    """
    own = {"family": coef.family} if isinstance(coef, Fit) else {}
    call = Call("check_kkt", X, y, own | options, CheckKeywords, coef, r)
    check = call.check
    if isinstance(coef, Fit):
        if r is not None:
            raise TypeError("A Fit brings its own r. To try another, pass fit.coef and r.")
        if coef.n_columns != check.m:
            raise ValueError(f"The fit has {coef.n_columns} columns, but X has {check.m}.")
        call.per_value = {
            "indices": check.array("coef", coef.indices),
            "values": call.real(check.array("coef", coef.values)),
            "r": call.real(check.array("r", coef.r)),
        }
        return call.deliver(call.run(_check, path=coef.is_path))

    if r is None:
        raise TypeError("r is needed to check raw coefficients. Pass it, or pass a Fit.")
    dense = call.real(check.per_column("coef", coef))
    for name, array in call.data.items():
        shape = batch_shape(name, array)
        if math.prod(shape) > 1 and len(shape) < dense.ndim - 1:
            core = ", :" * (array.ndim - len(shape))
            raise ValueError(
                f"{name} has shape {array.shape}, with fewer leading axes than coef {dense.shape}, "
                f"so they could be paired wrongly. Pass {name}[..., None{core}] for a path."
            )
    call.per_value = {"coef": dense, "r": call.real(check.positive("r", r))}
    return call.deliver(call.run(_check))
