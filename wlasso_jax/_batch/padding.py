"""Inert columns and rows of weight 0, which change a call's shapes but not its answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from wlasso_jax._batch.layout import Operands
from wlasso_jax._jax import namespace

_PADDING = {"penalty_factor": np.inf, "init": 0, "coef": 0, "support": False}
# A matrix that is this small once padded is solved in a few milliseconds, and compiled in seconds.
_TINY = 2**15
_FEWEST_ROWS, _FEWEST_COLUMNS = 64, 32


def with_more_columns(operands: Operands, extra: int) -> Operands:
    """Pad every array that has an entry for each column."""

    def padded(named: dict[str, Any]) -> dict[str, Any]:
        return named | {
            name: namespace(a).pad(
                a, [(0, 0)] * (a.ndim - 1) + [(0, extra)], constant_values=_PADDING[name]
            )
            for name, a in named.items()
            if extra and name in _PADDING and a is not None
        }

    model = replace(operands.model, **padded(vars(operands.model)))
    return Operands(model, padded(operands.per_problem), padded(operands.per_value))


def in_common_shape(X: Any, operands: Operands) -> tuple[Any, Operands]:
    """A tiny matrix with sides of a power of two, so that it shares compiled code with others."""
    if not isinstance(X, np.ndarray) or X.ndim > 2:
        return X, operands
    (n, m), model = X.shape, operands.model
    rows, columns = (
        1 << (max(*sizes) - 1).bit_length() for sizes in ((n, _FEWEST_ROWS), (m, _FEWEST_COLUMNS))
    )
    if rows * columns > _TINY:
        return X, operands

    def longer(array: Any, axis: int) -> Any:
        wide = np.zeros((*array.shape[:axis], rows, *array.shape[axis:][1:]), array.dtype)
        np.moveaxis(wide, axis, 0)[:n] = np.moveaxis(array, axis, 0)
        return wide

    weight = (
        np.ones((1,) * (model.y.ndim - 1) + (n,))
        if model.sample_weight is None
        else model.sample_weight
    )
    covariates = None if model.covariates is None else longer(model.covariates, -2)
    model = replace(
        model, y=longer(model.y, -1), sample_weight=longer(weight, -1), covariates=covariates
    )
    wide = np.zeros((rows, columns), X.dtype)
    wide[:n, :m] = X
    return wide, with_more_columns(replace(operands, model=model), columns - m)
