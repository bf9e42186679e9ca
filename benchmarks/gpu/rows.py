"""One row of the table, in a process of its own: python -m benchmarks.gpu.rows NAME SCALE FOLDER

Prints each figure as a line of JSON as soon as it has it, since the process may run out of time.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import wlasso_jax as wl
from benchmarks.gpu import data, plain
from benchmarks.workloads import WORKLOADS, Data, Workload
from wlasso_jax._designs import Dense
from wlasso_jax._solver.problem import Model
from wlasso_jax._solver.restate import prepare
from wlasso_jax._solver.scan import Probe, scan

LARGE = {
    "dense": Workload(10_000, 1_000_000, 0.5, 100, 100, 0.05, goal=1),
    "genotypes": Workload(100_000, 1_000_000, 0, 500, 50, 0.1, goal=10),
    "replicates": replace(WORKLOADS["replicates"], designs=10_000, goal=0.5),
}
_FISTA_SECONDS = 3


def tell(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def timed(call: Callable[[], Any], repeats: int = 3) -> tuple[float, float, Any]:
    """The first call's seconds, the median of the rest, and the result."""
    seconds = []
    while len(seconds) <= repeats and sum(seconds[1:]) < 5:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:]), result


def scan_row(scale: float) -> None:
    """The bandwidth is the better of a sum and a copy."""
    n, m = round(10_000 * scale), round(250_000 * scale)
    X = data.autoregressive(jax.random.key(0), (n, m), 0.5)
    summing, copying = jax.jit(jnp.sum), jax.jit(jnp.negative)
    seconds = min(timed(lambda: summing(X), 9)[1], timed(lambda: copying(X), 9)[1] / 2)
    residual, ones = X[:, :8].T[None], jnp.ones((1, 8), X.dtype)
    problem = prepare(Dense(X), Model(residual[:, 0], None, None, None, True, True, False))
    probe = Probe(residual - residual.mean(-1, keepdims=True), 0 * ones, ones, ones[:, 0])
    _, warm, found = timed(lambda: scan(Dense(X), replace(problem, far=None), probe), 9)
    v = jnp.full(residual.shape, 1 / n, jnp.float64)
    exact = jnp.abs(plain.adjoint(X[None], probe.residual * v**0.5) / plain.scales(X[None], v))
    error = jnp.abs(found.penalised.value / exact.max(-1) - 1).max()
    tell(warm=warm, share=seconds / warm, bandwidth=X.nbytes / seconds / 1e9)
    tell(violation=float(error), tol=1e-5, device=X.device.device_kind)


def _solve_row(
    call: Callable[[], Any], paths: Callable[[Any], Any], X: Array, y: Any, v: Any, r: Any
) -> None:
    first, warm, result = timed(call)
    tell(first=first, warm=warm)
    coef = jnp.asarray(paths(result)).reshape(*r.shape, -1)
    tol = 1e-3 if X.dtype == np.float32 else 1e-6
    tell(violation=plain.violation(X, y, v, coef, r), tol=tol)
    del coef, result
    dtype = np.float64 if X.dtype == np.float64 else np.float32
    y, v = (jnp.asarray(a, dtype) for a in (y, v))
    seconds, solved = plain.fista(X, y, v, r, 1e-5 if dtype == np.float64 else 1e-3, _FISTA_SECONDS)
    tell(fista=seconds, solved=solved, length=r.shape[-1])


def large_row(name: str, scale: float) -> None:
    work, key, rng = LARGE[name].scaled(scale), jax.random.key(0), np.random.default_rng(0)
    if name == "genotypes":
        X = data.codes(key, work.n + -work.n % 4, work.m + -work.m % data.LINKED)
        design = data.as_genotypes(X)
    else:
        count = max(1, round(work.designs * scale))
        design = X = data.autoregressive(key, (count, work.n, work.m), work.rho)
    count, n, m = plain.extent(X)
    v = jnp.full((count, 1, n), 1 / n, jnp.float32)
    effects = np.zeros((count, 1, m), np.float32)
    for row in effects:
        row[0, rng.choice(m, work.k, replace=False)] = rng.standard_normal(work.k)
    signal = np.asarray(plain.forward(X, effects / plain.scales(X, v)))
    noise = signal.std(-1, keepdims=True) / (1 if name == "genotypes" else np.sqrt(3))
    y = (signal + noise * rng.standard_normal(signal.shape)).astype(np.float32)
    ratios = np.geomspace(1, work.r_min_ratio, work.n_r)
    r = (np.asarray(wl.r_max(design, y[:, 0]))[:, None] * ratios).astype(np.float32)
    _solve_row(lambda: wl.path(design, y[:, 0], r), lambda fit: fit.coef, X, y, v, r[:, None])


def compared_row(name: str, folder: Path) -> None:
    """A CPU workload in float64, on the data that the peers get."""
    given = Data.load(folder)
    host = np.ascontiguousarray(given.X[0])
    X, (problems, n) = jnp.asarray(host), given.y.shape
    design, v = host if name == "transfer" else X, np.ones((problems, n))

    def call() -> Any:
        if given.folds:
            return wl.cross_validate(
                design, given.y[0], given.r[0], folds=np.arange(n) % given.folds
            )
        return wl.path(design, given.y, given.r)

    def paths(result: Any) -> Any:
        return (
            jnp.vstack([result.path.coef[None], result.fold_paths.coef])
            if given.folds
            else result.coef
        )

    if given.folds:
        v = np.array([given.training(problem) for problem in range(problems)])
    _solve_row(
        call, paths, X[None], given.y[None], (v / v.sum(1, keepdims=True))[None], given.r[None]
    )


def main(name: str, scale: str, folder: str) -> None:
    jax.config.update("jax_enable_x64", True)
    if name == "scan":
        scan_row(float(scale))
    elif name in LARGE:
        large_row(name, float(scale))
    else:
        compared_row(name, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
