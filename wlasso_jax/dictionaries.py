"""The paper's three kinds of dictionary: raw variables, basis functions and fitted estimators.

`dictionary(points)` is a design, for `fit`, `select` and the rest, and for `predict` at new points.
"""

from wlasso_jax._dictionaries.base import Dictionary, Evaluated
from wlasso_jax._dictionaries.bases import bspline, cosine, haar, trigonometric
from wlasso_jax._dictionaries.listed import functions, variables

__all__ = [
    "Dictionary",
    "Evaluated",
    "bspline",
    "cosine",
    "functions",
    "haar",
    "trigonometric",
    "variables",
]
