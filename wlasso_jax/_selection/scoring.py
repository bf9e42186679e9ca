"""How well predictions (..., L, n) fit y (..., n), under weights (..., n) that may be 0."""

import numpy as np


def _mean(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    share = weight / np.maximum(weight.sum(-1, keepdims=True), np.finfo(float).tiny)
    return np.einsum("...ln,...n->...l", rows, share)


def squared_error(predicted: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return _mean((y[..., None, :] - predicted) ** 2, weight)


def deviance(eta: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A failed fit predicts NaN.
        return _mean(2 * (np.logaddexp(0, eta) - y[..., None, :] * eta), weight)


def pair_weight(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The total weight of the pairs of a case and a control."""
    return (weight * y).sum(-1) * (weight * (1 - y)).sum(-1)


def auc(eta: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The share of those pairs in which the case scores higher, with ties as half; 0 if none."""
    order = np.argsort(eta, -1)
    ascending, cases, controls = (
        np.take_along_axis(np.broadcast_to(a, eta.shape), order, -1)
        for a in (eta, (weight * y)[..., None, :], (weight * (1 - y))[..., None, :])
    )
    # The controls' weight before each run of tied scores, and up to its end.
    upto, rises = controls.cumsum(-1), np.diff(ascending) > 0
    edge = np.ones_like(ascending[..., :1], bool)
    starts, ends = np.concatenate([edge, rises], -1), np.concatenate([rises, edge], -1)
    below = np.maximum.accumulate(np.where(starts, upto - controls, 0), -1)
    within = np.minimum.accumulate(np.where(ends, upto, np.inf)[..., ::-1], -1)[..., ::-1]
    pairs = np.maximum(pair_weight(y, weight), np.finfo(float).tiny)[..., None]
    return (cases * (below + within)).sum(-1) / (2 * pairs) + 0 * ascending[..., -1]
