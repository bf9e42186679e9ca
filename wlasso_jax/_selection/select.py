"""`select`."""

from dataclasses import replace
from typing import Any, Literal, Unpack

from jax.typing import ArrayLike

from wlasso_jax._call import Call, SolverKeywords
from wlasso_jax._fit import warn_of_failures
from wlasso_jax._inputs import number
from wlasso_jax._rates import DEFAULT_A, Rate, power
from wlasso_jax._selection.finish import Selecting
from wlasso_jax._selection.result import Selection
from wlasso_jax._selection.rules import LassoRule, RefitRule

DEFAULT_ALPHA = 0.01


def select(
    X: Any,
    y: ArrayLike,
    *,
    method: Literal["refit", "lasso"] = "refit",
    alpha: float | None = None,
    A: float | None = None,
    rate: Rate | None = None,
    sigma: ArrayLike | None = None,
    **options: Unpack[SolverKeywords],
) -> Selection:
    """Find the columns that y depends on, with no tuning.

    The default method searches for the best subset from the supports of a Lasso path, and keeps a
    column only if tests that allow for heavy tails, skew, ties and unequal variances confirm it.
    With `family="binomial"` it searches by deviance, and confirms by a saddlepoint score test.

    The coefficients are refitted on the data that chose them, so they and `sigma` are optimistic.
    Use `cross_validate` to predict, and `stability_selection` to see how reliable each column is.

    Args:
        X, y: As for `fit`. Leading axes are batch axes.
        method: "refit", or "lasso" for the paper's rule: the support at r = A sigma rate(n, M).
        alpha: For "refit", the chance of selecting anything from pure noise. Default 0.01.
        A: For "lasso". Default sqrt(2).
        rate: For "lasso": "parametric" (default) or "nonparametric".
        sigma: For "lasso", the noise level (...). By default the scaled Lasso estimates it.
        options: The keywords of `r_max`. n counts the rows of positive weight. A column with
            penalty factor 0 is always in, and one with infinity never. `positive` leaves out
            those with a negative effect.

    Example:
        >>> import numpy as np, wlasso_jax as wl
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((100, 1000))
        >>> found = wl.select(X, 3 * X[:, 7] - 2 * X[:, 500] + rng.standard_normal(100))
        >>> np.flatnonzero(found.support).tolist(), round(float(found.sigma), 1)
        ([7, 500], 0.9)
    """
    if method not in ("refit", "lasso"):
        raise ValueError(f"method is {method!r}, but it must be 'refit' or 'lasso'.")
    unused: dict[str, Any] = {"A": A, "rate": rate, "sigma": sigma}
    for name, value in (unused if method == "refit" else {"alpha": alpha}).items():
        if value is not None:
            raise ValueError(f"{name} has no effect with method={method!r}.")
    call = Call("select", X, y, options, SolverKeywords, sigma).untraced()
    rule: RefitRule | LassoRule
    if method == "refit":
        rule = RefitRule(number("alpha", DEFAULT_ALPHA if alpha is None else alpha, below=1))
    else:
        rule = LassoRule(number("A", DEFAULT_A if A is None else A), rate or "parametric")
        power(rule.rate)
        if sigma is not None:
            call.per_problem["sigma"] = call.real(call.check.positive("sigma", sigma))
    result = call.run(Selecting(rule), one_design=True)
    warn_of_failures(result.fit.status, 2)
    return call.deliver(replace(result, fit=call.labelled(result.fit)))
