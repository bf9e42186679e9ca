"""A gradient beside the solve, on the `single` workload: `python -m benchmarks.gradients`."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import wlasso_jax as wl
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS, generate


def warm_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def size(X: jax.Array, y: jax.Array, r: jax.Array, factor: jax.Array) -> jax.Array:
    return (wl.fit(X, y, r, penalty_factor=factor).coef ** 2).sum()


def main() -> None:
    data = generate(WORKLOADS["single"], 0)
    with jax.enable_x64(True):
        point = jax.device_put((data.X[0], data.y[0], data.r[0, 0], np.ones(data.X.shape[2])))
        solve = warm_seconds(jax.jit(size), *point)
        rows = [["none", f"{solve:.3g} s", "1"]]
        for place, name in enumerate(("y", "r", "penalty_factor"), 1):
            seconds = warm_seconds(jax.jit(jax.grad(size, place)), *point)
            rows.append([name, f"{seconds:.3g} s", f"{seconds / solve:.2f}"])
    table("Under jit, in float64", ["Gradient in", "Time", "Over the solve"], rows)


if __name__ == "__main__":
    main()
