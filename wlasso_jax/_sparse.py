"""Coefficients stored as (index, values) along a last axis. A value of 0 is padding."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wlasso_jax._jax import namespace, put


def densify(index: Any, values: Any, m: int) -> Any:
    """Dense coefficients (..., m). Indices outside [0, m) are skipped, and a NaN fills its row."""
    xp, rows = namespace(values), math.prod(values.shape[:-1])
    stored = ((values != 0) & (index >= 0) & (index < m)).reshape(rows, -1)
    flat_index, flat = index.reshape(stored.shape), values.reshape(stored.shape)
    failed = xp.isnan(flat).any(-1)
    nan = np.array(np.nan).astype(values.dtype)  # A mask has none, and must stay a mask.
    dense: Any
    if isinstance(values, jax.Array):
        dense = put(jnp.zeros((rows, m), values.dtype), jnp.where(stored, flat_index, m), flat)
        dense = jnp.where(failed[:, None], nan, dense)
    else:
        dense = np.zeros((rows, m), values.dtype)
        dense[stored.nonzero()[0], flat_index[stored]] = flat[stored]
        dense[failed] = nan
    return dense.reshape(*values.shape[:-1], m)


def compact(values: np.ndarray, *beside: np.ndarray) -> list[np.ndarray]:
    """Values and the arrays beside them, with the least padding that leaves one entry."""
    stored = values != 0
    counts = stored.sum(-1, keepdims=True)
    filled = np.arange(max(counts.max(), 1)) < counts
    packed = [np.zeros(filled.shape, array.dtype) for array in (values, *beside)]
    for into, array in zip(packed, (values, *beside), strict=True):
        into[filled] = array[stored]
    return packed


def stack(*parts: np.ndarray) -> np.ndarray:
    """`np.stack`, with the last axis padded by zeros."""
    width = max(part.shape[-1] for part in parts)
    stacked = np.zeros((len(parts), *parts[0].shape[:-1], width), np.result_type(*parts))
    for into, part in zip(stacked, parts, strict=True):
        into[..., : part.shape[-1]] = part
    return stacked


def selected(index: Any, values: Any) -> np.ndarray:
    """The columns that are nonzero anywhere in the batch, ascending."""
    return np.unique(np.asarray(index)[np.abs(np.asarray(values)) > 0])
