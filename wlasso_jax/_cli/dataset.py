"""A table's columns, sorted into the roles that the user gave them."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wlasso_jax._cli.tables import Names, locate, read_table
from wlasso_jax._result import Fit
from wlasso_jax._sparse import selected


@dataclass(frozen=True)
class Source:
    """A table, and how to read it."""

    path: Path
    ignore: list[str]
    id_column: str | None
    decimal_comma: bool

    @property
    def is_archive(self) -> bool:
        return self.path.suffix.lower() == ".npz"


@dataclass(frozen=True)
class Training:
    X: np.ndarray
    y: np.ndarray
    covariates: np.ndarray
    sample_weight: np.ndarray | None
    folds: np.ndarray | None
    names: list[str]
    dropped: dict[str, Any]


def _is_total(values: np.ndarray) -> bool:
    """Whether the last row is a spreadsheet's column totals, which would pass for a sample."""
    if len(values) < 5 or not values[-1].any():
        return False
    return np.allclose(np.nansum(values[:-1], 0), values[-1], rtol=1e-3, atol=0)


def read_training(
    source: Source, response: str, covariates: list[str], weight: str | None, folds: str | None
) -> Training:
    path, others = source.path, [*covariates, *filter(None, [folds, weight]), response]
    roles = Counter([*others, *source.ignore, source.id_column])
    for name in roles:
        if roles[name] > 1:
            raise ValueError(f"Column {name!r} is named twice in the options. Give it one role.")

    def choose(names: list[str]) -> Names:
        locate(path, names, [*others, *source.ignore])
        return [name for name in names if name not in roles], others

    table = read_table(path, choose, source.id_column, source.decimal_comma)
    if not table.names[0]:
        raise ValueError(f"{path} has no columns left to select from.")
    rows = np.flatnonzero(~np.isnan(table.beside[:, -1]))
    if len(rows) == 0:
        raise ValueError(f"{path} has no row with a value in column {response!r}.")
    table.require_complete(rows)
    if _is_total(table.beside[:, -1:]) and _is_total(table.X):
        place = table.place(len(table.X) - 1, response)
        raise ValueError(f"{place}: this row is the sum of those above it. Remove the totals.")
    beside, missing = table.beside[rows], len(table.X) - len(rows)
    if weight and (negative := rows[beside[:, -2] < 0]).size:
        raise ValueError(f"{table.place(negative[0], weight)}: a weight cannot be negative.")
    return Training(
        X=table.X[rows] if missing else table.X,
        y=beside[:, -1],
        covariates=beside[:, : len(covariates)],
        sample_weight=beside[:, -2] if weight else None,
        folds=beside[:, len(covariates)] if folds else None,
        names=table.names[0],
        dropped={"rows_without_response": missing, "ignored_columns": source.ignore},
    )


def predict_table(model: Fit, source: Source) -> tuple[list[str], np.ndarray]:
    """Row IDs and predictions. Only selected columns are read, by name if the model has names."""
    used = selected(model.indices, model.values)
    m, q = model.n_columns, model.covariate_coef.shape[-1]

    def choose(names: list[str]) -> Names:
        names = [name for name in names if name not in source.ignore]
        if model.names is not None:
            return [model.names[j] for j in used], list(model.covariate_names or ())
        names = [name for name in names if name != "y"] if source.is_archive else names
        if len(names) != m + q:
            raise ValueError(
                f"The model has no column names, so {source.path} must hold just its {m} columns "
                f"and then its {q} covariates, but it has {len(names)}. See --ignore."
            )
        return [names[j] for j in used], names[m:]

    table = read_table(source.path, choose, source.id_column, source.decimal_comma)
    n = len(table.X)
    table.require_complete(np.arange(n))
    narrow = replace(model, indices=np.searchsorted(used, model.indices), n_columns=len(used) + 1)
    X = np.column_stack([table.X, np.zeros(n)])  # A model may select no column.
    return table.ids or [str(row + 1) for row in range(n)], narrow.predict(X, table.beside)
