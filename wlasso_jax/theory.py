"""The theory of Bunea (2008): tuning sequences, the target set and the assumptions."""

from wlasso_jax._rates import tuning
from wlasso_jax._theory.report import Report, report
from wlasso_jax._theory.target import Target, orthonormal_target, target

__all__ = ["Report", "Target", "orthonormal_target", "report", "target", "tuning"]
