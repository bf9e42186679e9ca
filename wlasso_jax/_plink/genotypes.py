"""The design that `read_plink` returns."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from wlasso_jax._designs import Design, Source, Span, memory_budget
from wlasso_jax._designs.genotypes import Packed, PackedStream, decode
from wlasso_jax._designs.sharded import ShardedStream
from wlasso_jax._jax import ordinary
from wlasso_jax._mesh import exchange
from wlasso_jax._plink.bed import CodeFile
from wlasso_jax._plink.people import People
from wlasso_jax._plink.variants import Trained, Variants

_BLOCK_BYTES = {"cpu": 2**24, "gpu": 2**28}


@dataclass(frozen=True, eq=False)
class Fileset:
    """The kept people and variants of one or more filesets, and where their codes are."""

    people: People
    variants: Variants
    rows: np.ndarray  # (n,): each person's place in the files
    files: tuple[CodeFile, ...]
    places: np.ndarray  # (M, 2): each column's file, and its row there
    paths: tuple[Path, ...]
    dropped: dict[str, int]

    @property
    def width(self) -> int:
        return self.files[0].width

    def read_codes(self, variants: np.ndarray, out: np.ndarray) -> None:
        which, rows = self.places[variants].T
        for number in np.unique(which):
            file, mine = self.files[number], which == number
            file.prepare(rows[mine])
            if mine.all() and (np.diff(rows) == 1).all():
                file.read_run(rows[0], out)
            else:
                out[mine] = file.rows()[rows[mine]]

    def codes(self, variants: np.ndarray | slice) -> np.ndarray:
        if isinstance(variants, slice):
            variants = np.arange(*variants.indices(len(self.places)))
        out = np.empty((len(variants), self.width), np.uint8)
        self.read_codes(variants, out)
        return out


@jax.jit
def _add_shares(total: Any, block: Packed, span: Span) -> Any:
    return span.paste(total, block.shares(jnp.ones((1, block.shape[1]), total.dtype))[:, 0])


@jax.tree_util.register_pytree_node_class
class Genotypes(Source):
    """Allele counts (n, M) in PLINK files, accepted wherever X is.

    They stay on disk as 2-bit codes. `jax.device_put`, or passing them to a jitted function, loads
    all the codes: n M / 4 bytes.

    Attributes:
        people: `fid` and `iid` for each row.
        variants: `chrom`, `id`, `pos`, `a1` and `a2` for each column, which counts `a1`.
        dropped: How many people and variants each filter removed.
    """

    screens = True
    splits = True
    dtype = np.dtype(np.int8)

    def __init__(self, fileset: Fileset, codes: Any = None) -> None:
        self.fileset, self.codes = fileset, codes
        self.people, self.variants, self.dropped = fileset.people, fileset.variants, fileset.dropped
        self.shape = len(self.people), len(self.variants)

    def read(self, columns: Any = slice(None)) -> Any:
        """Counts (n, k) of some columns, as floats with NaN for a missing call."""
        columns, rows = np.atleast_1d(np.arange(self.shape[1])[columns]), self.fileset.rows
        if isinstance(self.codes, jax.core.Tracer):
            return decode(self.codes[columns], jnp.asarray(rows), jnp.result_type(float)).T
        return decode(self.fileset.codes(columns), rows, float).T

    def counts(self, mesh: Mesh | None = None) -> np.ndarray:
        """How many people have 0, 1 and 2 copies and a missing call in each column: (4, M).

        Given a mesh, each of its processes counts only its own share.
        """
        if mesh is not None and mesh.is_multi_process:
            columns = np.array_split(np.arange(self.shape[1]), mesh.size)
            own = dict(zip(mesh.devices.flat, columns, strict=True))
            found = {
                d: self.subset(variants=own[d]).counts().T.tobytes() for d in mesh.local_devices
            }
            return np.frombuffer(b"".join(exchange(mesh, found)), int).reshape(-1, 4).T
        if self.shape[1] == 0:
            return np.zeros((4, 0), int)
        with ordinary(device := jax.local_devices()[0]):
            design = self.design(np.dtype(float), device)
            return np.asarray(design.fold(_add_shares, jnp.zeros((4, self.shape[1]))), int)

    def subset(
        self, people: Any = slice(None), variants: Any = slice(None), **dropped: int
    ) -> "Genotypes":
        """Some rows and columns, chosen by masks or indices. No genotypes are read."""
        old = self.fileset
        if len(np.unique(old.rows[people])) < len(old.rows[people]):
            raise ValueError("A person cannot be repeated. Use sample_weight instead.")
        return Genotypes(
            replace(
                old,
                people=old.people[people],
                rows=old.rows[people],
                variants=old.variants[variants],
                places=old.places[variants],
                dropped=old.dropped | dropped,
            ),
            None if self.codes is None else self.codes[np.arange(self.shape[1])[variants]],
        )

    def resident(self, dtype: np.dtype) -> Packed:
        (codes,), _ = self.tree_flatten()
        return Packed(jnp.asarray(codes), jnp.asarray(self.fileset.rows), jnp.zeros(0, dtype))

    def labels(self) -> dict[str, Any]:
        return {"trained": Trained(self.variants)}

    def loaded(self) -> Any:
        return self.codes

    def design(self, dtype: np.dtype, device: Any, memory: int = 2**62) -> Design:
        """Resident if it is loaded, or if it fits on an accelerator. Otherwise streamed."""
        mesh = device if isinstance(device, Mesh) else None
        device, files = mesh.local_devices[0] if mesh else device, self.fileset
        m, on_cpu, rows = self.shape[1], device.platform == "cpu", jnp.asarray(files.rows)
        room = 0 if on_cpu else 2 * memory_budget(device)
        block = min(_BLOCK_BYTES["cpu" if on_cpu else "gpu"], memory // 32)
        if mesh:
            empty = Packed(files.codes(slice(0)), rows, jnp.zeros(0, dtype))  # type: ignore[arg-type]
            return ShardedStream(empty, files.codes, m, mesh).sized(room, block)
        if self.codes is not None or m * files.width <= room:
            return jax.device_put(self.resident(dtype), device)
        return PackedStream(files, m, files.width, rows, dtype, device, block)

    def tree_flatten(self) -> tuple[tuple[Any], Fileset]:
        loaded = self.codes is not None
        return (self.codes if loaded else self.fileset.codes(slice(None)),), self.fileset

    @classmethod
    def tree_unflatten(cls, fileset: Fileset, leaves: tuple[Any]) -> "Genotypes":
        return cls(fileset, *leaves)

    def __repr__(self) -> str:
        return f"Genotypes({self.shape[0]:,} people, {self.shape[1]:,} variants)"
