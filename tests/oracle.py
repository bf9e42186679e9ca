"""The certificate and the objective in plain NumPy, written from the formulas alone.

Nothing here comes from the package.
"""

import numpy as np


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
        self.null = self.v @ self.profile(self.yc) ** 2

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

    def objective(self, coef, r):
        coef = np.asarray(coef, float)
        used = coef != 0
        penalty = np.sum(self.p[used] * self.s[used] * np.abs(coef[used]))
        return self.v @ self.profile(self.yc - self.X @ coef) ** 2 + 2 * r * penalty

    def violation(self, coef, r, intercept=None, covariate_coef=None):
        """The worst violation. The intercept and covariates are fitted unless they are given."""
        coef, r = np.asarray(coef, float), float(r)
        dead = (self.norm == 0) | np.isinf(self.p)
        if not np.isfinite(coef).all() or coef[dead].any():
            return np.inf
        # Where the null model leaves only round-off, there is no residual to measure against.
        size = np.sqrt(self.v @ self.y**2)
        scale = np.sqrt(self.null) if np.sqrt(self.null) > 1e-13 * size else size or 1.0
        e, worst = self.yc - self.X @ coef, [0.0]
        if intercept is None:
            e = self.profile(e)
        else:
            c = np.asarray(covariate_coef, float)
            e = e - self.Z @ c
            shift = self.y_mean - float(intercept) - self.X_mean @ coef - self.Z_mean @ c
            live = self.Z_norm > 0
            worst += [
                abs(shift) / scale,
                *abs(self.v * e @ self.Z)[live] / self.Z_norm[live] / scale,
            ]
        g = self.v * e @ self.X
        free, penalised = ~dead & (self.p == 0), ~dead & (self.p > 0)
        ratio, b = g[penalised] / (r * self.p[penalised] * self.s[penalised]), coef[penalised]
        on_columns = np.where(b == 0, np.abs(ratio) - 1, np.abs(ratio - np.sign(b)))
        return np.concatenate([worst, on_columns, np.abs(g[free]) / self.norm[free] / scale]).max()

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
