"""The picture that `--plot` saves."""

from pathlib import Path
from types import ModuleType
from typing import Any

import wlasso_jax as wl

SUFFIX = ".png"


def plots() -> ModuleType:
    """Imported on demand, since matplotlib is an extra."""
    from wlasso_jax import plot

    return plot


def save(path: Path, result: Any) -> None:
    plot = plots()
    from matplotlib.figure import Figure

    if isinstance(result, wl.Fit):
        one = plot.coefficients if result.trained is None else plot.genome
        draw = plot.path if result.is_path else one
    else:
        draw = plot.recovery if isinstance(result, wl.Simulation) else plot.cross_validation
    figure = Figure((8, 4), dpi=150, layout="constrained")
    draw(result, figure.subplots())
    figure.savefig(path, format="png")


def suffixes(wanted: bool) -> tuple[str, ...]:
    """Also checks, before the long work, that the picture could be drawn."""
    if wanted:
        plots()
    return (SUFFIX,) * wanted
