"""Time one path through each way of calling the library: `python -m benchmarks.interfaces`."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import wlasso_jax as wl
from benchmarks.workloads import Workload, generate

SHAPES = [(60, 700), (700, 30_000), (30_000, 300)]
GRID = {"n_r": 50, "r_min_ratio": 0.05}


def warm_seconds(call: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def calls(n: int, m: int, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    data = generate(Workload(n, m, 0.3, 15, 1, 1, goal=0, responses=8), seed=1)
    rng = np.random.default_rng(1)
    X = np.ascontiguousarray(data.X[0] * rng.uniform(0.1, 10, m) + rng.normal(0, 1, m))
    y, X32 = data.y[0], X.astype(np.float32)
    on_device, responses = jax.device_put((X32, data.y))
    model = {"covariates": rng.standard_normal((n, 5)), "sample_weight": rng.uniform(0, 1, n)}
    np.save(folder / "X.npy", X)
    mapped = np.load(folder / "X.npy", mmap_mode="r")
    fit = wl.path(X, y, **GRID)
    jitted = jax.jit(lambda X, y: wl.path(X, y, **GRID))
    vmapped = jax.jit(jax.vmap(jitted, (None, 0)))

    yield "NumPy float64", lambda: wl.path(X, y, **GRID)
    yield "with covariates and weights", lambda: wl.path(X, y, **GRID, **model)
    yield "memory map", lambda: wl.path(mapped, y, **GRID)
    yield "NumPy float32", lambda: wl.path(X32, y, **GRID)
    yield "JAX float32", lambda: wl.path(on_device, y, **GRID)
    yield "under `jit`", lambda: jitted(on_device, y)
    yield "8 responses by a leading axis", lambda: wl.path(on_device, responses, **GRID)
    yield "8 responses under `jit(vmap)`", lambda: vmapped(on_device, responses)
    yield "`check_kkt` of the path", lambda: wl.check_kkt(X, y, fit)
    yield "`witness` along the path", lambda: wl.witness(X, y, fit[25].support, fit.r)


def main() -> None:
    table: dict[str, list[str]] = {"Call": [f"{n:,} x {m:,}" for n, m in SHAPES]}
    table["---"] = ["---"] * len(SHAPES)
    for n, m in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            for name, call in calls(n, m, Path(folder)):
                table.setdefault(name, []).append(f"{warm_seconds(call) * 1e3:.0f} ms")
    for name, cells in table.items():
        print("| " + " | ".join([name, *cells]) + " |")


if __name__ == "__main__":
    main()
