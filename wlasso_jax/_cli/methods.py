"""What a subcommand does with its data, whether that came from a table or from filesets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import wlasso_jax as wl
from wlasso_jax._cli.options import Tuning

_SHOWN = 10


@dataclass(frozen=True)
class Outcome:
    """One response's result."""

    fit: wl.Fit
    record: dict[str, Any] = field(default_factory=dict)
    lines: Sequence[str] = ()  # To print.
    tables: Sequence[dict[str, Any]] = ()  # Columns by name, for each of the method's own files.
    pictured: Any = None  # What `--plot` draws, if not the fit.


class Method(NamedTuple):
    """`run(X, y (T, n), column names, fold labels or None, **options)` gives T outcomes."""

    run: Callable[..., list[Outcome]]
    suffixes: tuple[str, ...] = ()


def family_of(binary: bool, asked: str | None, name: str) -> tuple[str, str]:
    """A response's family, and a sentence that tells the user so."""
    if asked == "binomial" and not binary:
        raise ValueError(f"--family is binomial, but {name!r} is not made of 0 and 1, or 1 and 2.")
    if not binary:
        return "gaussian", ""
    if asked == "gaussian":
        return asked, " The response is binary, but is fitted by least squares."
    return "binomial", " The response is binary, so the fit is logistic. --family overrides that."


def solving(tuning: Tuning, is_path: bool) -> Method:
    def run(X: Any, y: np.ndarray, *_: Any, **options: Any) -> list[Outcome]:
        found = wl.path(X, y, **tuning._asdict(), **options)
        return [Outcome(found[t] if is_path else found[t, 0]) for t in range(len(y))]

    return Method(run)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more


def selecting(rule: dict[str, Any]) -> Method:
    def outcome(found: wl.Selection, names: Sequence[str]) -> Outcome:
        near = [
            (names[j], [names[k] for k in others]) for j, others in found.near_duplicates.items()
        ]
        lines = [
            f"Selected {_listed([name for name, _ in near]) or 'nothing'}. The noise is about "
            f"{found.sigma:.4g}, and the threshold {found.threshold:.4g}.",
            *[f"{name} is hard to tell from {_listed(others)}." for name, others in near if others][
                :_SHOWN
            ],
        ]
        record = {
            "rule": rule,
            "sigma": found.sigma,
            "threshold": found.threshold,
            "near_duplicates": {name: others for name, others in near if others},
        }
        return Outcome(found.fit, record, lines)

    def run(X: Any, y: np.ndarray, names: Sequence[str], _: None, **options: Any) -> list[Outcome]:
        found = wl.select(X, y, **rule, **options)
        return [outcome(found[t], names) for t in range(len(y))]

    return Method(run)


def validating(tuning: Tuning, count: int, seed: int, one_se: bool, measure: Any) -> Method:
    def outcome(cv: wl.CrossValidation) -> Outcome:
        curve = {"R": cv.r, "LOSS": cv.loss, "SE": cv.se, "N_SELECTED": cv.path.n_selected}
        curve |= {} if cv.auc is None else {"AUC": cv.auc}
        record = {
            "folds": len(cv.fold_loss),
            "seed": seed,
            "measure": cv.measure,
            "r_min": cv.r_min,
            "r_1se": cv.r_1se,
        }
        lines = [f"The held-out loss is least at r = {cv.r_min:.4g}; r_1se is {cv.r_1se:.4g}."]
        if cv.r_min == cv.r.min():
            lines.append("That is the end of the grid, so a smaller r may predict better.")
        return Outcome(cv.fit_1se if one_se else cv.fit, record, lines, [curve], cv)

    def run(X: Any, y: np.ndarray, _: Any, labels: Any, **options: Any) -> list[Outcome]:
        folds = count if labels is None else labels
        found = wl.cross_validate(
            X, y, **tuning._asdict(), folds=folds, seed=seed, measure=measure, **options
        )
        return [outcome(found[t]) for t in range(len(y))]

    return Method(run, (".cv.tsv",))
