"""Random problems. Tests keep to a few shapes, because each new one takes seconds to compile."""

import numpy as np

N, M = 40, 90


def gaussian(seed, n=N, m=M, rho=0.0, k=4, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, m))
    for j in range(1, m if rho else 0):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    k = min(k, m)
    signal = X[:, rng.choice(m, k, replace=False)] @ rng.choice([-2.0, -1.0, 1.0, 2.0], k)
    return X, signal + noise * rng.standard_normal(n)


def cases(y, seed, share=0.4):
    """A noisy binary trait that rises with y."""
    liability = y + y.std() * np.random.default_rng(seed).standard_normal(len(y)) / 2
    return (liability > np.quantile(liability, 1 - share)).astype(float)


def awkward(seed, n=N, m=M):
    """X, y and every model keyword, with a random mix of degeneracies and scales."""
    rng = np.random.default_rng(seed)

    def sometimes():
        return rng.random() < 0.3

    def columns(count):
        return rng.integers(m, size=count)

    X, _ = gaussian(seed, n, m, rho=rng.choice([0, 0.5, 0.95, 0.9999]))
    if sometimes():
        X = (rng.uniform(0, 2) < X).astype(float)
    if sometimes():
        X[:, columns(m // 3)] = X[:, columns(m // 3)] * rng.choice([-1, 1, 3])
    if sometimes():
        X[:, columns(m // 4)] = X[:, columns(m // 4)] - X[:, columns(m // 4)]
    if sometimes():
        X[:, columns(3)] = [0, 0.1, 1]
    y = X[:, columns(5)] @ rng.standard_normal(5) + rng.choice([0, 0.1, 1]) * rng.standard_t(3, n)
    intercept, standardize = not sometimes(), not sometimes()
    if intercept and sometimes():
        X[:, columns(m // 2)] += 10 ** rng.uniform(0, 5)
    if sometimes():
        X *= 10 ** (rng.uniform(-1, 1, m) * (8 if standardize else 1))
    if sometimes():
        y = (y + 100 * intercept) * 10 ** rng.uniform(-6, 6)

    covariates = rng.standard_normal((n, 3)) * sometimes()
    if sometimes():
        covariates[:, 2] = covariates[:, 0] - 2 * covariates[:, 1]
    weight = rng.choice([0.0, 1.0, 3.0], n) if sometimes() else np.ones(n)
    weight[rng.integers(n)] = 1
    factor = rng.uniform(0.2, 5, m) if sometimes() else np.ones(m)
    if sometimes():
        factor[columns(3)] = 0
    if sometimes():
        factor[columns(m // 4)] = np.inf
    return (
        X,
        y,
        {
            "intercept": intercept,
            "standardize": standardize,
            "covariates": covariates,
            "sample_weight": weight,
            "penalty_factor": factor,
        },
    )
