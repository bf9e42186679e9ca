"""How each Python peer solves one path: (X, y, r, tol, threads) -> coefficients (L, M).

The columns have unit norm and the data is centred, so every peer solves the same problem
without weights or an intercept. Imports are local because the peers live in different
environments.
"""

from functools import cache
from typing import Any

import numpy as np

from benchmarks.workloads import is_binary

Array = np.ndarray


def adelie(X: Array, y: Array, r: Array, tol: float, threads: int) -> Any:
    import adelie as ad

    return ad.grpnet(
        ad.matrix.dense(X, n_threads=threads),
        (ad.glm.binomial if is_binary(y) else ad.glm.gaussian)(y),
        lmda_path=r,
        early_exit=False,
        tol=tol,
        irls_tol=tol,
        max_iters=10**8,
        n_threads=threads,
        progress_bar=False,
    ).betas


def celer(X: Array, y: Array, r: Array, tol: float, threads: int) -> Any:
    from celer import celer_path

    return celer_path(X, y, "lasso", alphas=r, tol=tol, max_iter=200)[1].T


def skglm(X: Array, y: Array, r: Array, tol: float, threads: int) -> Any:
    from skglm import Lasso, SparseLogisticRegression

    if is_binary(y):
        model = SparseLogisticRegression(tol=tol, max_iter=200, warm_start=True)
        return np.array([model.set_params(alpha=a).fit(X, y).coef_.ravel().copy() for a in r])
    return Lasso(tol=tol, fit_intercept=False, max_iter=200).path(X, y, r)[1].T


def sklearn_cd(X: Array, y: Array, r: Array, tol: float, threads: int) -> Any:
    from sklearn.linear_model import lasso_path

    gram = X.shape[0] > X.shape[1]
    return lasso_path(X, y, alphas=r, tol=tol, precompute=gram, copy_X=False, max_iter=10**6)[1].T


def sklearn_lars(X: Array, y: Array, r: Array, tol: float, threads: int) -> Any:
    from sklearn.linear_model import lars_path

    steps = 5 * min(X.shape)  # It reserves a row of M coefficients for each.
    knots, _, coef = lars_path(X, y, Gram="auto", method="lasso", alpha_min=r[-1], max_iter=steps)
    position = np.interp(-r, -knots, np.arange(len(knots)))
    left = np.minimum(position.astype(int), len(knots) - 2)
    share = position - left
    path = (coef[:, left] * (1 - share) + coef[:, left + 1] * share).T
    path[np.abs(path) < 1e-14] = 0  # A dropped column keeps a speck of round-off, of either sign.
    return path


@cache
def _jaxopt_path(tol: float) -> Any:
    import jax
    from jaxopt import ProximalGradient, objective, prox

    jax.config.update("jax_enable_x64", True)
    solver = ProximalGradient(objective.least_squares, prox.prox_lasso, tol=tol, maxiter=10**5)

    def path(X: Any, y: Any, r: Any) -> Any:
        def step(coef: Any, alpha: Any) -> Any:
            coef = solver.run(coef, alpha, (X, y)).params
            return coef, coef

        return jax.lax.scan(step, np.zeros(X.shape[1]), r)[1]

    return jax.jit(path)


def jaxopt(X: Array, y: Array, r: Array, tol: float, threads: int) -> Any:
    return np.asarray(_jaxopt_path(tol)(X, y, r))
