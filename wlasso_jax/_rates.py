"""The paper's two tuning sequences."""

from typing import Any, Literal

import numpy as np
from jax.typing import ArrayLike

from wlasso_jax._inputs import Checks

Rate = Literal["parametric", "nonparametric"]
DEFAULT_A = 2**0.5
_POWERS = {"parametric": 1 / 2, "nonparametric": 1 / 4}


def power(rate: Rate) -> float:
    if rate not in _POWERS:
        raise ValueError(f"rate is {rate!r}, but it must be 'parametric' or 'nonparametric'.")
    return _POWERS[rate]


def tuning(
    n: ArrayLike,
    M: ArrayLike,
    A: ArrayLike = DEFAULT_A,
    sigma: ArrayLike = 1.0,
    rate: Rate = "parametric",
) -> Any:
    """r = A sigma (log(M n) / n)^p, where p is 1/2 if `rate` is parametric and otherwise 1/4.

    The paper's A hides the noise level, which is `sigma` here. Arguments broadcast.

    Example:
        >>> from wlasso_jax import theory
        >>> round(float(theory.tuning(n=400, M=5000, A=2, sigma=0.5)), 4)
        0.1905
    """
    check = Checks(traced=False)
    rows, columns = (check.positive(name, a).astype(float) for name, a in (("n", n), ("M", M)))
    sigma = check.check(
        "sigma", check.array("sigma", sigma), lambda a: ~(a < 0), "it cannot be negative"
    )
    return check.positive("A", A) * sigma * (np.log(rows * columns) / rows) ** power(rate)
