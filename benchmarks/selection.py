"""`select` beside its peers, and on awkward noise: `python -m benchmarks.selection`."""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.report import table
from benchmarks.settings import NOISES, RARE_COLUMNS, RARE_ROWS, autoregressive, rare_variants
from benchmarks.solvers import HERE, clean_environment, command


class Setting(NamedTuple):
    """k effects of random sign, from `least` to `most` in size, with unit Gaussian noise."""

    n: int
    m: int = 5_000
    rho: float = 0
    k: int = 10
    least: float = 1
    most: float = 1


SETTINGS = [
    Setting(125),
    Setting(135, rho=0.8),
    Setting(60, k=3),
    Setting(350, rho=0.5, k=40),
    Setting(170, m=30_000, rho=0.5),
    Setting(100, m=200, rho=0.5),
    Setting(200, rho=0.5, least=0.4, most=3),
    Setting(400, rho=0.5, least=0.3, most=0.3),
    Setting(400, rho=0.5, least=0.2, most=0.2),
]


def wlasso_jax(X: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    import wlasso_jax as wl

    return wl.select(X, y).support


def abess(X: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    from abess import LinearRegression

    return LinearRegression(support_size=range(most + 1), ic_type="ebic").fit(X, y).coef_ != 0


def lasso_cv(X: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    from sklearn.linear_model import LassoCV

    return LassoCV(eps=0.02, alphas=20, cv=5, tol=1e-3).fit(X, y).coef_ != 0


def mcp(X: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    """skglm's path, with the support whose least-squares refit has the best extended BIC."""
    from scipy.special import gammaln
    from skglm import MCPRegression

    (n, m), X, y = X.shape, np.asfortranarray((X - X.mean(0)) / X.std(0)), y - y.mean()
    grid = np.abs(y @ X).max() / n * np.geomspace(1, 0.03, 30)
    supports = MCPRegression(gamma=3, fit_intercept=False).path(X, y, grid)[1].T != 0

    def ebic(support: np.ndarray) -> float:
        k, e = support.sum(), y - X[:, support] @ np.linalg.lstsq(X[:, support], y)[0]
        return n * np.log(e @ e) + k * np.log(n) - 2 * (gammaln(k + 1) + gammaln(m - k + 1))

    return min(supports[supports.sum(1) <= most], key=ebic)


METHODS: dict[str, Callable[..., np.ndarray]] = {
    method.__name__: method for method in (wlasso_jax, abess, mcp, lasso_cv)
}


def trials(method: str, replicates: int) -> None:
    """Runs in the method's own environment. Every method sees the same data."""
    warnings.simplefilter("ignore")
    for number, (n, m, rho, k, least, most) in enumerate(SETTINGS):
        rng, rows = np.random.default_rng(number), []
        for _ in range(replicates if number < 2 else max(replicates // 4, 1)):
            X, truth = autoregressive(rng, n, m, rho), rng.choice(m, k, replace=False)
            effects = np.geomspace(least, most, k) * rng.choice([-1, 1], k)
            y = X[:, truth] @ effects + rng.standard_normal(n)
            start = time.perf_counter()
            found = METHODS[method](X, y, 2 * k + 5)
            seconds, hits = time.perf_counter() - start, found[truth].sum()
            rows.append([hits == k == found.sum(), k - hits, found.sum() - hits, seconds])
        exact, missed, false, _ = np.mean(rows, 0)
        cell = f"{exact:.2f} ({missed:.1f}, {false:.1f}), {1000 * np.median(rows, 0)[3]:.0f} ms"
        print(json.dumps(cell), flush=True)


def recovery(replicates: dict[str, int]) -> None:
    columns = []
    for method, count in replicates.items():
        python = command("ours" if method == "wlasso_jax" else "selection")
        if python is None:
            columns.append(["missing"] * len(SETTINGS))
            continue
        line = [python[0], "-m", __spec__.name, "--worker", method, "--replicates", str(count)]
        output = subprocess.check_output(line, cwd=HERE.parent, env=clean_environment())
        columns.append(list(map(json.loads, output.splitlines())))
        print(method, *columns[-1], sep="\n", file=sys.stderr)
    names = [f"{s.n} x {s.m:,}, {s.rho}, {s.k}, {s.least} to {s.most}" for s in SETTINGS]
    table(
        "Exact recovery (mean missed, mean false), and median time",
        ["n x M, rho, k, effects", *replicates],
        list(zip(names, *columns, strict=True)),
    )


def robustness(replicates: int) -> None:
    import wlasso_jax as wl

    rng, rows = np.random.default_rng(0), []
    gaussian, rare = autoregressive(rng, 200, 5_000, 0), rare_variants(rng, RARE_ROWS, RARE_COLUMNS)
    rare = np.asfortranarray(rare)
    for name, noise in NOISES.items():
        rows.append([name])
        for X in (gaussian, rare):
            found = wl.select(X, noise(rng, (replicates, len(X)), X)).support
            rows[-1].append(f"{1 - found.any(-1).mean():.3f}")
        errors = noise(rng, (replicates // 8, RARE_ROWS), rare)
        truth = rng.random((len(errors), RARE_COLUMNS)).argsort()[:, :10]
        columns = rare.T[truth] / rare.T[truth].std(-1, keepdims=True)
        signal = np.einsum("rk,rkn->rn", rng.choice([-0.15, 0.15], truth.shape), columns)
        found = wl.select(rare, signal + errors / errors.std()).support
        hits = np.take_along_axis(found, truth, -1)
        rows[-1] += [f"{hits.mean():.3f}", f"{(found.sum() - hits.sum()) / len(hits):.2f}"]
        print(*rows[-1], file=sys.stderr)
    header = ["Noise", "Empty: Gaussian", "Empty: rare", "Effects found", "False selections"]
    table("Pure noise, and ten effects of 0.15 sigma on rare variants", header, rows)


def binary(replicates: int) -> None:
    from scipy.special import expit

    import wlasso_jax as wl

    rng, rows = np.random.default_rng(0), []
    gaussian, rare = (
        autoregressive(rng, 400, 5_000, 0.5),
        rare_variants(rng, RARE_ROWS, RARE_COLUMNS),
    )
    for name, X, share, k, effect in (
        ("Variants, 1% cases; 2 effects of 3", rare, 0.01, 2, 3),
        ("Variants, 30% cases; 5 effects of 1.5", rare, 0.3, 5, 1.5),
        ("Gaussian, 30% cases; 5 effects of 1.5", gaussian, 0.3, 5, 1.5),
    ):
        noise = wl.select(X, rng.random((replicates, len(X))) < share, family="binomial").support
        coef = np.zeros((replicates // 8, X.shape[1]))
        for row in coef:
            row[rng.choice(np.flatnonzero(X.var(0) > 0.04), k, replace=False)] = effect
        y = rng.random((len(coef), len(X))) < expit(np.log(share / (1 - share)) + coef @ X.T)
        found = wl.select(X, y, family="binomial").support
        rates = 1 - noise.any(-1).mean(), found[coef != 0].mean(), found[coef == 0].sum() / len(y)
        rows.append([name, *(f"{rate:.3f}" for rate in rates)])
    table("Binary traits", ["Setting", "Empty", "Effects found", "False selections"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.selection", description=__doc__)
    parts = ["recovery", "robustness", "binary"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--replicates", type=int, default=200, help="twice this on pure noise")
    parser.add_argument("--peer-replicates", type=int, default=40)
    parser.add_argument("--worker", choices=METHODS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return trials(options.worker, options.replicates)
    if "recovery" in options.parts:
        peers = dict.fromkeys(METHODS, options.peer_replicates)
        recovery(peers | {"wlasso_jax": options.replicates})
    if "robustness" in options.parts:
        robustness(2 * options.replicates)
    if "binary" in options.parts:
        binary(options.replicates)
    return None


if __name__ == "__main__":
    main()
