"""Subsets of the rows as sample weights, on a new first batch axis, so that X is never copied."""

import numpy as np

from wlasso_jax._call import Call


def weights(call: Call) -> np.ndarray:
    """The call's sample weights, with an axis for each of its batch axes."""
    given = call.model.sample_weight
    weight = np.ones(call.check.n) if given is None else np.asarray(given, float)
    return weight.reshape((1,) * (call.rank + 1 - weight.ndim) + weight.shape)


def shuffled(call: Call, rng: np.random.Generator) -> np.ndarray:
    """Random ranks for the rows of positive weight, as if the others were absent. Those get -1.

    Cases come after controls, so that dealing rows out by rank is stratified.
    """
    present = weights(call) > 0
    keys = rng.random(present.sum(-1).max())[present.cumsum(-1) - 1]
    if call.model.family == "binomial":
        keys = keys + (call.model.y > 0.5)
    ranks = np.argsort(np.argsort(np.where(present, keys, np.inf), -1), -1)
    return np.where(present, ranks, -1)


def require_both_classes(call: Call, subsets: np.ndarray, what: str) -> None:
    """Check the sample weights of some subsets of the rows."""
    y, used = call.model.y, subsets > 0
    if call.model.family == "binomial" and not (
        ((y > 0) & used).any(-1).all() and ((y < 1) & used).any(-1).all()
    ):
        raise ValueError(f"{what} would have one class only. It needs more cases, or controls.")
