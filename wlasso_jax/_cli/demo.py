"""`wlasso demo`: find a few planted effects among very many columns."""

import time

import numpy as np

import wlasso_jax as wl

_EFFECTS = np.array([2.0, -1.5, 1.5, -1.0, 1.0])
_TOL = 1e-5


def run_demo(n: int, m: int, seed: int) -> wl.Fit:
    print(f"Planting {len(_EFFECTS)} effects among {m:,} columns, with {n:,} rows and unit noise.")
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, m), np.float32)
    truth = np.zeros(m)
    planted = rng.choice(m, len(_EFFECTS), replace=False)
    truth[planted] = _EFFECTS
    y = X[:, planted] @ _EFFECTS + rng.standard_normal(n)

    r = 1.5 * np.sqrt(np.log(m * n) / n)
    print(f"Solving at the paper's r = A sqrt(log(Mn) / n) = {r:.3f}, with A = 1.5.\n", flush=True)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        fit = wl.fit(X, y, r, tol=_TOL, progress=True)
        seconds.append(time.perf_counter() - start)

    coef, found = fit.coef, fit.support
    print(f"{'column':>10} {'planted':>9} {'estimate':>9}")
    for j in np.flatnonzero(found | (truth != 0)):
        print(f"{j:>10,} {truth[j]:>9.2f} {coef[j]:>9.2f}")
    hits = found[planted].sum()
    print(f"\nFound {hits} of {len(planted)} planted columns, and {found.sum() - hits} others.")
    print(
        f"Certificate: {fit.status}. The worst violation over all {m:,} columns is "
        f"{fit.kkt:.1e} (tol {_TOL:.0e}); the duality gap is {fit.gap:.1e}."
    )
    print(f"Time: {seconds[1]:.2f} s. The first call, which compiles, took {seconds[0]:.1f} s.")
    return fit
