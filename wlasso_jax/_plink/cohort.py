"""A simulated cohort on disk, for the demo and the benchmarks."""

from pathlib import Path

import numpy as np

from wlasso_jax._plink.bed import MAGIC, pack

_LINKED = 10
_MISSING_SHARE = 0.01


def write_cohort(prefix: str, n: int, m: int, rng: np.random.Generator) -> None:
    """Write a .bed fileset with allele frequencies log-uniform from 0.005 to 0.5.

    Variants are linked in runs of ten. In a run each haplotype has one uniform label, and carries
    a variant's allele if the label lies in that variant's interval. The intervals overlap.
    """
    with Path(prefix + ".bed").open("wb") as bed:
        bed.write(MAGIC)
        for first in range(0, m, _LINKED):
            size = min(_LINKED, m - first)
            length = 2**16 * np.exp(rng.uniform(np.log(0.005), np.log(0.5), (size, 1, 1)))
            start = (length * rng.random(length.shape)).astype(np.uint16)
            labels = rng.integers(2**16, size=(2, n), dtype=np.uint16)
            carries = (labels - start < length.astype(np.uint16)).view(np.int8)
            counts = carries[:, 0] + carries[:, 1]
            counts.reshape(-1)[
                rng.integers(counts.size, size=round(_MISSING_SHARE * counts.size))
            ] = -9
            bed.write(pack(counts).data)
    variants = (f"{1 + 22 * j // m}\tv{j}\t0\t{1000 * (j % 100_000 + 1)}\tA\tG\n" for j in range(m))
    Path(prefix + ".bim").write_text("".join(variants))
    Path(prefix + ".fam").write_text("".join(f"f{i} p{i} 0 0 0 -9\n" for i in range(n)))


def heritable_trait(
    counts: np.ndarray, effects: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A trait of variance near 1, half of it from standardised columns of counts (n, k)."""
    centred = np.nan_to_num(counts - np.nanmean(counts, 0))
    signal = centred / np.maximum(centred.std(0), 1e-9) @ effects
    return (signal / signal.std() + rng.standard_normal(len(signal))) / np.sqrt(2)
