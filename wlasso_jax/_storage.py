"""The saved form of a Fit: a NumPy `.npz` archive, with no pickle. See docs/formats.md."""

import dataclasses
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from wlasso_jax._files import replacing
from wlasso_jax._inputs import FAMILIES
from wlasso_jax._plink.variants import Trained, Variants
from wlasso_jax._sparse import compact, selected

FORMAT_VERSION = 1
# Each array's kind of dtype, and how many axes it has beyond the batch axes.
_ARRAYS = {
    "indices": ("i", 1),
    "values": ("f", 1),
    "intercept": ("f", 0),
    "covariate_coef": ("f", 1),
    "r": ("f", 0),
    "kkt": ("f", 0),
    "gap": ("f", 0),
    "status": ("i", 0),
    "n_iter": ("i", 0),
}
_NAMES = ("names", "covariate_names")
_OTHERS = ("format_version", "n_columns", "is_path", "family", "fill", *_NAMES)
_VARIANTS = ["variant_column", *(f"variant_{field.name}" for field in dataclasses.fields(Variants))]
# zipfile raises the last two for a bad offset, and for flags that it does not support.
DAMAGE = (
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    RuntimeError,
)


def write_fields(fields: dict[str, Any], path: str | os.PathLike[str]) -> None:
    fields = dict(fields)
    trained = fields.pop("trained")
    fields["names"] = fields["names"] and list(fields["names"])
    arrays: dict[str, Any] = {key: np.asarray(a) for key, a in fields.items() if a is not None}
    sparse = [key for key in ("values", "indices", "fill") if key in arrays]
    arrays.update(zip(sparse, compact(*(arrays[key] for key in sparse)), strict=True))
    if trained is not None:
        arrays["variant_column"] = used = selected(arrays["indices"], arrays["values"])
        for key, column in vars(trained.at(used)).items():
            arrays[f"variant_{key}"] = column if key == "pos" else column.astype(str)
    with replacing(Path(path)) as (draft,), draft.open("wb") as file:
        # The version goes last, since damage to a zip's directory can hide its later entries.
        np.savez_compressed(file, allow_pickle=False, **arrays, format_version=FORMAT_VERSION)


def read_fields(path: str | os.PathLike[str]) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            version = int(archive["format_version"])
            if version == FORMAT_VERSION:
                return _fields(archive)
        except DAMAGE as error:
            raise ValueError(f"{path} is not a saved Fit, or it is damaged: {error}") from None
    raise ValueError(
        f"{path} has format version {version}, but this release reads version {FORMAT_VERSION}. "
        "Upgrade wlasso-jax."
    )


def _fields(archive: Any) -> dict[str, Any]:
    if unknown := set(archive) - {*_ARRAYS, *_OTHERS, *_VARIANTS}:
        raise ValueError(f"it holds {min(unknown)!r}")
    fields = {key: archive[key] for key in _ARRAYS}
    for key, (kind, core) in _ARRAYS.items():
        array = fields[key]
        if array.dtype.kind != kind or array.shape[: array.ndim - core] != fields["r"].shape:
            raise ValueError(f"{key} has the wrong dtype or shape")
    indices, m = fields["indices"], int(archive["n_columns"])
    if indices.shape != fields["values"].shape or indices.min() < 0 or indices.max() >= m:
        raise ValueError("indices do not match values and n_columns")
    for key, length in zip(_NAMES, (m, fields["covariate_coef"].shape[-1]), strict=True):
        if key in archive:
            fields[key] = tuple(archive[key].tolist())
            if len(fields[key]) != length:
                raise ValueError(f"{key} has the wrong length")
    fields["fill"] = archive.get("fill")
    if "variant_column" in archive:
        used, *columns = (archive[key] for key in _VARIANTS)
        fields["trained"] = Trained(
            Variants(*(c if c.dtype.kind == "i" else c.astype(object) for c in columns)), used
        )
        whole = np.array_equal(used, selected(indices, fields["values"]))
        if (
            not whole
            or {c.shape for c in columns} != {used.shape}
            or np.shape(fields["fill"]) != indices.shape
        ):
            raise ValueError("the variants do not match the coefficients")
    fields["family"] = str(archive["family"])
    if fields["family"] not in FAMILIES:
        raise ValueError("the family is unknown")
    return fields | {"n_columns": m, "is_path": bool(archive["is_path"])}
