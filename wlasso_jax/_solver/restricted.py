"""The Lasso on the working set of one problem, at a window of tuning values."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array

from wlasso_jax._jax import times_symmetric
from wlasso_jax._solver.certificate import defect


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Restricted:
    """Gradients are taken relative to an anchor where they were computed from the residual, so
    that each round corrects the Gram matrix's round-off instead of repeating it.
    """

    gram: Array  # (K, K)
    anchor: Array  # (K,)
    anchor_gradient: Array  # (K,), or (W, K) if each lane has a response of its own
    threshold: Array  # (W, K)
    accuracy: Array  # (W, K), the defect to aim for
    positive: bool = field(default=False, metadata={"static": True})

    def at_anchor(self, lane: Array | slice = slice(None)) -> Array:
        return (
            self.anchor_gradient if self.anchor_gradient.ndim == 1 else self.anchor_gradient[lane]
        )

    def pull(self, u: Array) -> Array:
        """How much lower the gradient is at u (..., K) than at the anchor."""
        return times_symmetric(u - self.anchor, self.gram)

    def gradient(self, u: Array) -> Array:
        """The inner products of the columns with the residuals of u (W, K)."""
        return self.at_anchor() - self.pull(u)

    def aim(self, u: Array, lane: Array | slice = slice(None)) -> Array:
        """The defect to reach near u, which is never finer than round-off."""
        floor = jnp.finfo(u.dtype).eps * (jnp.linalg.norm(u, axis=-1, keepdims=True) + 0.25)
        return jnp.maximum(self.accuracy[lane], floor)

    def excess(self, u: Array, g: Array, lane: Array | slice = slice(None)) -> Array:
        """Each column's defect over its aim. The problem is solved where none is above 1."""
        return jnp.abs(defect(u, g, self.threshold[lane], self.positive)) / self.aim(u, lane)
