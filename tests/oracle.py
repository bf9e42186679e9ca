"""The certificate and the objective in plain NumPy, written from the formulas alone.

Nothing here comes from the package.
"""

import numpy as np
from scipy.special import expit


class Oracle:
    """One problem: X (n, M) and y (n,), with the model keywords of `fit`."""

    def __init__(
        self,
        X,
        y,
        intercept=True,
        covariates=None,
        sample_weight=None,
        penalty_factor=None,
        standardize=True,
        family="gaussian",
        l1_ratio=1.0,
        positive=False,
    ):
        X, self.y = np.asarray(X, float), np.asarray(y, float)
        n, m = X.shape
        v = np.ones(n) if sample_weight is None else np.asarray(sample_weight, float)
        self.v, self.intercept = v / v.sum(), intercept
        Z = np.zeros((n, 0)) if covariates is None else np.asarray(covariates, float).reshape(n, -1)
        self.X, self.X_mean, self.norm = self.centre(X)
        self.Z, self.Z_mean, self.Z_norm = self.centre(Z)
        self.yc, self.y_mean, _ = (a[..., 0] for a in self.centre(self.y[:, None]))
        self.p = np.ones(m) if penalty_factor is None else np.asarray(penalty_factor, float)
        self.s = self.norm if standardize else np.ones(m)
        self.logistic, self.a, self.positive = family == "binomial", l1_ratio, positive
        self.null = self.v @ self.best_residual(np.zeros(m)) ** 2

    def centre(self, A):
        mean = np.zeros(A.shape[1])
        if self.intercept:
            first = A[self.v.argmax()]
            rest = self.v @ (A - first)
            A, mean = A - first - rest, first + rest
        return A, mean, np.sqrt(self.v @ A**2)

    def profile(self, e):
        """e with its best fit on the covariates removed."""
        Z = self.Z / np.where(self.Z_norm > 0, self.Z_norm, 1)
        root = np.sqrt(self.v)
        return e - Z @ np.linalg.lstsq(Z * root[:, None], e * root, rcond=1e-10)[0]

    def log_odds(self, coef):
        """With the best intercept and covariates, by Newton's method with step halving."""
        Z = np.c_[np.full(len(self.v), self.intercept), self.Z / np.maximum(self.Z_norm, 1e-300)]
        eta = self.X @ coef
        for _ in range(60):
            p = expit(eta)
            g, H = Z.T @ (self.v * (self.y - p)), Z.T * (self.v * p * (1 - p)) @ Z
            if np.abs(g).max() < 1e-15:
                break
            step = Z @ np.linalg.lstsq(H, g, rcond=1e-14)[0]
            while self.deviance(eta + step) > self.deviance(eta) + 1e-13:
                step /= 2
            eta = eta + step
        return eta

    def deviance(self, eta):
        return 2 * self.v @ (np.logaddexp(0, eta) - self.y * eta)

    def best_residual(self, coef):
        if self.logistic:
            return self.y - expit(self.log_odds(coef))
        return self.profile(self.yc - self.X @ coef)

    def objective(self, coef, r):
        coef = np.asarray(coef, float)
        used = coef != 0
        u = self.s[used] * np.abs(coef[used])
        penalty = 2 * r * self.p[used] @ (self.a * u + (1 - self.a) * u**2 / 2)
        if self.logistic:
            return self.deviance(self.log_odds(coef)) + penalty
        return self.v @ self.best_residual(coef) ** 2 + penalty

    def violation(self, coef, r, intercept=None, covariate_coef=None):
        """The worst violation. The intercept and covariates are fitted unless they are given."""
        coef, r = np.asarray(coef, float), float(r)
        dead = (self.norm == 0) | np.isinf(self.p)
        if not np.isfinite(coef).all() or coef[dead].any() or (self.positive and coef.min() < 0):
            return np.inf
        # Where the null model leaves only round-off, there is no residual to measure against.
        size = np.sqrt(self.v @ self.y**2)
        scale = np.sqrt(self.null) if np.sqrt(self.null) > 1e-13 * size else size or 1.0
        e, worst = self.yc - self.X @ coef, [0.0]
        if intercept is None:
            e = self.best_residual(coef)
        else:
            c = np.asarray(covariate_coef, float)
            e = e - self.Z @ c
            shift = self.y_mean - float(intercept) - self.X_mean @ coef - self.Z_mean @ c
            if self.logistic:
                e = self.y - expit(self.yc - e + self.y_mean - shift)
                shift = self.v @ e * self.intercept
            live = self.Z_norm > 0
            worst += [
                abs(shift) / scale,
                *abs(self.v * e @ self.Z)[live] / self.Z_norm[live] / scale,
            ]
        g = self.v * e @ self.X
        free, penalised = ~dead & (self.p == 0), ~dead & (self.p > 0)
        ratio, b = g[penalised] / (r * self.p[penalised] * self.s[penalised]), coef[penalised]
        ratio = (ratio - (1 - self.a) * self.s[penalised] * b) / self.a
        push = np.positive if self.positive else np.abs
        on_columns = np.where(b == 0, push(ratio) - 1, np.abs(ratio - np.sign(b)))
        on_free = np.where(coef == 0, push(g), np.abs(g))[free] / self.norm[free] / scale
        return np.concatenate([worst, on_columns, on_free]).max()

    def r_max(self):
        live = self.norm > 0
        free, penalised = live & (self.p == 0), live & (self.p > 0)
        A = np.c_[self.Z, self.X[:, free] / self.norm[free]]
        root = np.sqrt(self.v)
        e = self.yc - A @ np.linalg.lstsq(A * root[:, None], self.yc * root, rcond=1e-10)[0]
        g = np.abs(self.v * e @ self.X)[penalised]
        return (g / self.s[penalised] / self.p[penalised]).max(initial=0)


_CORE = {"X": 2, "y": 1, "covariates": 2, "sample_weight": 1, "penalty_factor": 1}


def each_problem(fit, X, y, **model):
    """For every entry of a Fit, batched or not: its position and its Oracle."""
    arrays = {
        key: np.asarray(a)
        for key, a in dict(model, X=X, y=y).items()
        if key in _CORE and a is not None
    }
    flags = {key: value for key, value in model.items() if key not in _CORE}
    shape = fit.shape[:-1] if fit.is_path else fit.shape
    for at in np.ndindex(shape):
        own = {
            key: np.broadcast_to(a, shape + a.shape[-_CORE[key] :])[at] for key, a in arrays.items()
        }
        oracle = Oracle(**own, **flags)
        for rest in np.ndindex(fit.shape[len(shape) :]):
            yield at + rest, oracle


def violations(fit, X, y, **model):
    coef, r, b0, c = map(np.asarray, (fit.coef, fit.r, fit.intercept, fit.covariate_coef))
    found = np.empty(fit.shape)
    for at, oracle in each_problem(fit, X, y, **model):
        found[at] = oracle.violation(coef[at], r[at], b0[at], c[at])
    return found


def objectives(fit, X, y, **model):
    coef, r, found = np.asarray(fit.coef), np.asarray(fit.r), np.empty(fit.shape)
    for at, oracle in each_problem(fit, X, y, **model):
        found[at] = oracle.objective(coef[at], float(r[at]))
    return found


def assert_certified(fit, X, y, tol=1e-6, **model):
    assert np.all(fit.converged), fit.status
    assert np.asarray(fit.kkt).max() <= tol
    assert violations(fit, X, y, **model).max() <= tol
