"""`wlasso simulate`."""

import runpy
from pathlib import Path
from typing import Any

import wlasso_jax as wl
from wlasso_jax._cli import outputs, pictures
from wlasso_jax._files import replacing
from wlasso_jax._rates import Rate


def _find(name: str, gamma: float | None, rate: Rate) -> Any:
    if name in wl.scenarios.__all__:
        return getattr(wl.scenarios, name)(1 if gamma is None else gamma, rate)
    file, _, function = name.rpartition(":")
    if not file.endswith(".py"):
        known = ", ".join(wl.scenarios.__all__)
        raise ValueError(f"The scenario is {name!r}. Name one of {known}, or FILE.py:FUNCTION.")
    if gamma is not None:
        raise ValueError("--gamma applies only to the built-in scenarios.")
    if (found := runpy.run_path(str(Path(file).resolve(strict=True))).get(function)) is None:
        raise ValueError(f"{file} defines no {function!r}.")
    return found


def run_simulation(
    name: str, gamma: float | None, out: str | None, plot: bool, **study: Any
) -> bool:
    """Returns whether every fit is certified."""
    if plot and out is None:
        raise ValueError("--plot needs --out.")
    suffixes = ".sim.tsv", *pictures.suffixes(plot)
    paths = [] if out is None else outputs.output_paths(out, suffixes, [])
    found = wl.simulate(_find(name, gamma, study["rate"]), progress=True, **study)
    print(found)
    rows = list(found.rows())
    with replacing(*paths) as drafts:
        for draft in drafts[1:]:
            pictures.save(draft, found)
        for draft in drafts[:1]:
            outputs.write_columns(
                draft, {key.upper(): [row[key] for row in rows] for key in rows[0]}
            )
    for path in paths:
        print(f"Wrote {path}")
    return not found.uncertified.any()
