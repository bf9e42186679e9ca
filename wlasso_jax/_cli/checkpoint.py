"""The certified part of a run, kept on disk so that the same command can go on from there."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wlasso_jax._files import replacing
from wlasso_jax._result import Fit, load


def _extended(path: Fit | None, more: Fit) -> Fit:
    if path is None:
        return more

    def join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if first.ndim == 2:
            width = max(first.shape[1], second.shape[1])
            first, second = (np.pad(a, ((0, 0), (0, width - a.shape[1]))) for a in (first, second))
        return np.concatenate([first, second])

    return jax.tree.map(join, replace(path, trained=more.trained), more)


class Checkpoint:
    """A folder with a description of the inputs, and each trait's path so far.

    In a cluster job every process reads it, and one `writes`.
    """

    def __init__(
        self, folder: Path, inputs: dict[str, Any], traits: int, restart: bool, writes: bool
    ) -> None:
        self.folder, self._inputs, self._writes = folder, folder / "inputs.json", writes
        self.paths: list[Fit | None] = [None] * traits
        inputs = json.loads(json.dumps(inputs))
        if self._inputs.exists() and not restart:
            before = json.loads(self._inputs.read_text(encoding="utf-8"))
            if changed := [key for key in inputs if before.get(key) != inputs[key]]:
                raise ValueError(
                    f"{folder} holds an unfinished run, but the {' and '.join(changed)} have "
                    "changed since. Restore them to resume, or pass --restart to begin again."
                )
            self.paths = [load(p) if p.exists() else None for p in map(self._file, range(traits))]
        elif writes:
            self.discard()
            folder.mkdir(exist_ok=True)
            with replacing(self._inputs) as (draft,):
                draft.write_text(json.dumps(inputs, indent=2), encoding="utf-8")

    def _file(self, trait: int) -> Path:
        return self.folder / f"trait{trait}.npz"

    def length(self, trait: int) -> int:
        path = self.paths[trait]
        return 0 if path is None else path.shape[0]

    def add(self, trait: int, values: Fit) -> None:
        self.paths[trait] = path = _extended(self.paths[trait], values)
        if self._writes:
            path.save(self._file(trait))

    def discard(self) -> None:
        """Remove only what a run writes, with the description last."""
        if not self._writes:
            return
        for file in (*self.folder.glob("trait*.npz"), *self.folder.glob(".*.part"), self._inputs):
            file.unlink(missing_ok=True)
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
