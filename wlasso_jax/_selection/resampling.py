"""Subsets of the rows as sample weights, on a new first batch axis, so that X is never copied."""

import numpy as np

from wlasso_jax._call import Call


def weights(call: Call) -> np.ndarray:
    """The call's sample weights, with an axis for each of its batch axes."""
    given = call.model.sample_weight
    weight = np.ones(call.check.n) if given is None else np.asarray(given, float)
    return weight.reshape((1,) * (call.rank + 1 - weight.ndim) + weight.shape)


def shuffled(weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random ranks for the rows of positive weight, as if the others were absent. Those get -1."""
    present = weight > 0
    keys = rng.random(present.sum(-1).max())[present.cumsum(-1) - 1]
    ranks = np.argsort(np.argsort(np.where(present, keys, np.inf), -1), -1)
    return np.where(present, ranks, -1)
