"""PLINK files for tests, written by bed-reader."""

from pathlib import Path

import numpy as np
import pgenlib
from bed_reader import to_bed

N, M = 61, 150


def random_calls(seed, n=N, m=M):
    """Allele counts with NaN for missing calls, and with all-missing and constant variants."""
    rng = np.random.default_rng(seed)
    calls = rng.binomial(2, rng.uniform(0.02, 0.98, m), (n, m)).astype(float)
    calls[rng.random((n, m)) < rng.choice([0, 0.05, 0.5], m)] = np.nan
    calls[:, rng.integers(m, size=4)] = [np.nan, 0, 1, 2]
    return calls


def write(prefix, calls, first=0, **properties):
    n, m = calls.shape
    defaults = {
        "fid": [f"f{i}" for i in range(n)],
        "iid": [f"p{i}" for i in range(n)],
        "sid": [f"v{first + j}" for j in range(m)],
        "chromosome": ["1"] * m,
        "bp_position": first + 1 + np.arange(m),
        "allele_1": ["A"] * m,
        "allele_2": ["G"] * m,
    }
    to_bed(f"{prefix}.bed", np.ascontiguousarray(calls), properties=defaults | properties)
    return str(prefix)


def write_pgen(prefix, calls):
    """Beside the .bed fileset that `write` made."""
    with pgenlib.PgenWriter(f"{prefix}.pgen".encode(), *calls.shape, nonref_flags=False) as writer:
        writer.append_biallelic_batch(np.nan_to_num(calls.T, nan=-9).astype(np.int8, order="C"))
    for new, old in ((".psam", ".fam"), (".pvar", ".bim")):
        Path(prefix + new).write_text(Path(prefix + old).read_text())


def imputed(calls, weight=None):
    weight = np.ones(len(calls)) if weight is None else np.asarray(weight, float)
    called = ~np.isnan(calls)
    # Measuring from a called value keeps a constant variant exactly constant.
    base = np.where(called & (weight > 0)[:, None], calls, 0).max(0)
    mean = base + weight @ np.where(called, calls - base, 0) / np.maximum(weight @ called, 1e-300)
    return np.where(called, calls, mean)


def trait(calls, seed):
    rng = np.random.default_rng(seed)
    return imputed(calls)[:, :40:8] @ rng.choice([-2, 2], 5) + rng.standard_normal(len(calls))
