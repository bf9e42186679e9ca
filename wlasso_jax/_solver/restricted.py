"""The Lasso on the working set of one problem, at a window of tuning values."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from wlasso_jax._jax import matmul
from wlasso_jax._solver.certificate import defect


class Restricted(NamedTuple):
    """Gradients are taken relative to an anchor where they were computed from the residual, so
    that each round corrects the Gram matrix's round-off instead of repeating it.
    """

    gram: Array  # (K, K)
    anchor: Array  # (K,)
    anchor_gradient: Array  # (K,)
    threshold: Array  # (W, K)
    accuracy: Array  # (W, K), the defect to aim for

    def gradient(self, u: Array) -> Array:
        """The inner products of the columns with the residual of u (..., K)."""
        if u.ndim == 1:
            return self.anchor_gradient - matmul(self.gram, u - self.anchor)
        return self.anchor_gradient - matmul(u - self.anchor, self.gram)

    def aim(self, u: Array, lane: Array | slice = slice(None)) -> Array:
        """The defect to reach near u, which is never finer than round-off."""
        floor = jnp.finfo(u.dtype).eps * (jnp.linalg.norm(u, axis=-1, keepdims=True) + 0.25)
        return jnp.maximum(self.accuracy[lane], floor)

    def excess(self, u: Array, g: Array, lane: Array | slice = slice(None)) -> Array:
        """Each column's defect over its aim. The problem is solved where none is above 1."""
        t = self.threshold[lane]
        return jnp.abs(defect(u, g - t, g + t)) / self.aim(u, lane)
