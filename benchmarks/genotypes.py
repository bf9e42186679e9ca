"""The genotype benchmarks: `python -m benchmarks.genotypes`.

Our time starts from the .bed file. adelie's conversion to its own format is left out of its time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.solvers import HERE, clean_environment, command
from benchmarks.timing import ACCURACY
from benchmarks.worker import CORES, megabytes
from benchmarks.workloads import is_binary, residuals

PEOPLE, VARIANTS, EFFECTS, TRAITS = 20_000, 100_000, 200, 8
PREVALENCE = 0.2  # Of the binary trait, which is the first one cut at a quantile.
RATIOS = np.geomspace(1, 0.1, 50)
_FIELDS = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3


def blocks(prefix: str, n: int) -> Iterator[np.ndarray]:
    """int8 allele counts (variants, n), with -9 for missing, decoded without the package."""
    table = np.int8([2, -9, 1, 0])[_FIELDS].view(np.int32)[:, 0]
    codes = np.memmap(prefix + ".bed", np.uint8, "r", 3).reshape(-1, -(-n // 4))
    for first in range(0, len(codes), 100):
        yield table[codes[first : first + 100]].view(np.int8)[:, :n]


def centred(counts: np.ndarray) -> np.ndarray:
    called = counts >= 0
    mean = (counts * called).sum(1, keepdims=True) / called.sum(1, keepdims=True)
    return (counts - mean) * called


def gradients(prefix: str, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """g (L, M) and the columns' scales."""
    n, products, scales = residuals.shape[1], [], []
    for columns in map(centred, blocks(prefix, n)):
        scales.append(np.sqrt(np.einsum("mn,mn->m", columns, columns) / n))
        products.append(residuals @ columns.T / (n * scales[-1]))
    return np.hstack(products), np.concatenate(scales)


def violation(prefix: str, y: np.ndarray, r: np.ndarray, coef: np.ndarray) -> float:
    used = coef.any(0)
    parts = np.split(used, range(100, len(used), 100))
    counts = [block[part] for block, part in zip(blocks(prefix, len(y)), parts, strict=True)]
    g = gradients(prefix, residuals(y, coef[:, used] @ centred(np.vstack(counts))))[0] / r[:, None]
    return float(np.where(coef == 0, np.abs(g) - 1, np.abs(g - np.sign(coef))).max())


def simulate(prefix: str, n: int, m: int) -> None:
    import wlasso_jax as wl
    from wlasso_jax._plink.cohort import heritable_trait, write_cohort

    rng = np.random.default_rng(0)
    write_cohort(prefix, n, m, rng)
    genotypes, k = wl.read_plink(prefix), min(EFFECTS, m // 10)
    causes = (genotypes.read(rng.choice(m, k, replace=False)) for _ in range(TRAITS))
    y = np.array([heritable_trait(counts, rng.standard_normal(k), rng) for counts in causes])
    cases = 1.0 * (y[:1] > np.quantile(y[0], 1 - PREVALENCE))
    for suffix, traits in ((".binomial.npz", cases), (".gaussian.npz", y)):
        np.savez(prefix + suffix, y=traits, r=wl.r_max(genotypes, traits)[:, None] * RATIOS)


def _ours(prefix: str, y: np.ndarray, r: np.ndarray, traits: float) -> Callable[[], Any]:
    import wlasso_jax as wl

    def call() -> Any:
        family = "binomial" if is_binary(y) else "gaussian"
        fit = wl.path(wl.read_plink(prefix), y[: int(traits)], r[: int(traits)], family=family)
        if not fit.converged.all():
            sys.exit(f"Not certified: {fit.status}")
        return lambda: fit[0].coef

    return call


def _adelie(prefix: str, y: np.ndarray, r: np.ndarray, tol: float) -> Callable[[], Any]:
    import adelie as ad

    os.sched_setaffinity(0, CORES)
    io, threads = ad.io.snp_unphased(prefix + ".snpdat"), len(CORES)
    if not Path(prefix + ".snpdat").exists():
        np.save(prefix + ".scales.npy", gradients(prefix, y[:1])[1])
        io.write(np.vstack(list(blocks(prefix, y.shape[1]))).T, n_threads=threads)
    io.read()
    scales = np.load(prefix + ".scales.npy")
    glm = ad.glm.binomial if is_binary(y) else ad.glm.gaussian
    options = {"early_exit": False, "tol": tol, "n_threads": threads, "progress_bar": False}

    def call() -> Any:
        X = ad.matrix.snp_unphased(io, n_threads=threads)
        state = ad.grpnet(X, glm(y[0]), penalty=scales, irls_tol=tol, lmda_path=r[0], **options)
        return state.betas.toarray

    return call


def work(solver: str, prefix: str, family: str, setting: str, calls: str) -> None:
    """Runs in a process of its own. The setting is adelie's tol, or our number of traits."""
    with np.load(f"{prefix}.{family}.npz") as data:
        y, r = data["y"], data["r"]
    call, seconds = (_ours if solver == "ours" else _adelie)(prefix, y, r, float(setting)), []
    for _ in range(int(calls)):
        start = time.perf_counter()
        coef = call()
        seconds.append(time.perf_counter() - start)
    result = {"first": seconds[0], "warm": statistics.median(seconds[1:] or seconds)}
    result["memory"] = megabytes("VmHWM")
    if (coef := coef()).shape[1] <= VARIANTS:  # Beyond that, NumPy's check takes minutes.
        result["violation"] = violation(prefix, y[0], r[0], coef)
    print(json.dumps(result))


def run(
    solver: str, prefix: str, setting: float, calls: int, family: str = "gaussian"
) -> dict[str, float]:
    env = clean_environment()
    line = [
        command(solver)[0],
        "-m",
        __spec__.name,
        "--worker",
        solver,
        prefix,
        family,
        str(setting),
        str(calls),
    ]
    result = json.loads(subprocess.check_output(line, cwd=HERE.parent, env=env).splitlines()[-1])
    print(solver, setting, result, file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.genotypes", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies n and M")
    parser.add_argument("--folder", help="keeps the simulated files (6 GB) for another run")
    parser.add_argument("--worker", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(*options.worker)

    n, m, rows = round(PEOPLE * options.scale), round(VARIANTS * options.scale), {}
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {
            size: str(Path(options.folder or scratch).resolve() / f"{n}x{size}")
            for size in (m, 10 * m)
        }
        for size, prefix in sizes.items():
            if not Path(prefix + ".gaussian.npz").exists():
                simulate(prefix, n, size)
        for family in ("binomial", "gaussian"):
            for tol in (10.0**-power for power in range(10, 20) if command("adelie")):
                if run("adelie", sizes[m], tol, 1, family)["violation"] <= ACCURACY:
                    rows[f"adelie, {family}"] = run("adelie", sizes[m], tol, 3, family)
                    break
            base = rows[f"wlasso_jax, {family}"] = run("ours", sizes[m], 1, 4, family)
        rows[f"the same with {TRAITS} traits"] = run("ours", sizes[m], TRAITS, 2)
        rows[f"wlasso_jax, {n:,} x {10 * m:,}"] = run("ours", sizes[10 * m], 1, 2)
    print("| Run | Warm | Over ours | First call | Peak memory |\n| --- | --- | --- | --- | --- |")
    for name, t in rows.items():
        times = f"{t['warm']:.3g} s | {t['warm'] / base['warm']:.1f}x | {t['first']:.3g} s"
        print(f"| {name} | {times} | {t['memory']:.0f} MB |")
    return None


if __name__ == "__main__":
    main()
