"""The files that the command writes. See docs/formats.md."""

import csv
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import wlasso_jax
from wlasso_jax._files import replacing
from wlasso_jax._result import Fit

RECORD_VERSION = 1
MODEL = ".model.npz"
FIT_SUFFIXES = (".coef.tsv", ".json", MODEL)
PREDICTIONS = ".pred.tsv"


def output_paths(out: str, suffixes: Iterable[str], inputs: Iterable[Path]) -> list[Path]:
    """OUT with each suffix, checked before any long work is done."""
    if not out or out.endswith(("/", os.sep)):
        raise ValueError(f"--out is {out!r}, but it must end in a name, as in results/run1.")
    paths = [Path(out + suffix) for suffix in suffixes]
    folder = paths[0].parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"--out is in {folder}, which is not a folder that you can write to.")
    for source in inputs:
        for path in paths:
            if path.is_dir() or (path.exists() and source.exists() and path.samefile(source)):
                raise ValueError(f"{path} is an input or a folder. Choose another --out.")
    return paths


def find_model(given: Path) -> Path:
    """A saved model, named directly, by its OUT prefix, or by another file of the same run."""
    for suffix in FIT_SUFFIXES:
        if str(given).endswith(suffix):
            return Path(str(given).removesuffix(suffix) + MODEL)
    beside = Path(f"{given}{MODEL}")
    return beside if beside.exists() else given


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _write_tsv(path: Path, header: list[str], rows: Iterable[list[Any]], is_path: bool) -> None:
    """The last cell of each row is its r, which only a path keeps."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow([*header, "R"] if is_path else header)
        writer.writerows(
            [_as_text(name), *(rest if is_path else rest[:-1])] for name, *rest in rows
        )


def _coefficients(fit: Fit) -> Iterator[list[Any]]:
    assert fit.names is not None
    for at in np.ndindex(fit.shape):
        for j, value in sorted(zip(fit.indices[at].tolist(), fit.values[at].tolist(), strict=True)):
            if abs(value) > 0:
                yield [fit.names[j], value, float(fit.r[at])]


def _plain(values: Any) -> Any:
    """As lists and numbers, with null for the NaN and infinity that JSON lacks."""
    return np.ma.masked_invalid(values).tolist()


def write_fit(paths: list[Path], fit: Fit, details: dict[str, Any]) -> None:
    covariates = zip(fit.covariate_names or (), np.moveaxis(fit.covariate_coef, -1, 0), strict=True)
    record = {
        "format_version": RECORD_VERSION,
        "version": wlasso_jax.__version__,
        **details,
        "n_columns": fit.n_columns,
        **{
            key: _plain(getattr(fit, key)) for key in ("r", "intercept", "n_selected", "kkt", "gap")
        },
        "covariate_coef": {name: _plain(values) for name, values in covariates},
        "converged": fit.converged.tolist(),
        "status": np.asarray(fit.status.message).tolist(),
    }
    with replacing(*paths) as (coefficients, summary, model):
        _write_tsv(coefficients, ["ID", "BETA"], _coefficients(fit), fit.is_path)
        summary.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", encoding="utf-8")
        fit.save(model)


def write_predictions(path: Path, fit: Fit, ids: list[str], predictions: np.ndarray) -> None:
    rows = (
        [name, value if np.isfinite(value) else "NA", float(fit.r[at])]
        for at in np.ndindex(fit.shape)
        for name, value in zip(ids, predictions[at].tolist(), strict=True)
    )
    with replacing(path) as (draft,):
        _write_tsv(draft, ["ID", "PREDICTION"], rows, fit.is_path)
