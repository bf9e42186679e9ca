"""`wlasso demo`: screen a simulated cohort, as a user would screen a real one."""

import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np

import wlasso_jax as wl
from wlasso_jax._plink.cohort import heritable_trait, write_cohort

_EFFECTS = np.array([1.5, -1.2, 1.2, -1.0, 1.0, 1.0])


def _write_study(n: int, m: int, rng: np.random.Generator) -> np.ndarray:
    write_cohort("cohort", n, m, rng)
    genotypes = wl.read_plink("cohort")
    planted = rng.choice(m, len(_EFFECTS), replace=False)
    age = rng.integers(40, 70, n)
    height = 190 - 0.2 * age + 7 * heritable_trait(genotypes.read(planted), _EFFECTS, rng)
    rows = zip(genotypes.people.iid, height, age, strict=True)
    Path("traits.txt").write_text(
        "IID height age\n" + "".join(f"{i} {h:.2f} {a}\n" for i, h, a in rows)
    )
    return planted


def run_demo(n: int, m: int, seed: int, command: Callable[[list[str]], object]) -> wl.Fit:
    print(f"Simulating {n:,} people and {m:,} variants, of which {len(_EFFECTS)} affect height.")
    inputs = "--bfile cohort --pheno traits.txt --pheno-name height --covar-name age"
    line = f"select {inputs} --out height"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        planted = _write_study(n, m, np.random.default_rng(seed))
        print(f"\n$ wlasso {line}", flush=True)
        start = time.perf_counter()
        command(line.split())
        seconds = time.perf_counter() - start
        fit = wl.load("height.model.npz")

    coef, found = fit.coef, fit.support
    print(f"\n{'variant':>10} {'planted':>8} {'cm per allele':>14}")
    for j in np.union1d(planted, np.flatnonzero(found)):
        print(f"{f'v{j}':>10} {'yes' if j in planted else 'no':>8} {coef[j]:>14.2f}")
    hits = found[planted].sum()
    print(f"\nFound {hits} of {len(planted)} planted variants, and {found.sum() - hits} others.")
    print(f"Certificate: {fit.status}. Every Lasso fit was checked on all {m:,} variants.")
    print(f"Time: {seconds:.1f} s, with reading and compiling.")
    return fit
