"""The subcommands and their options."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Argument, Option

import wlasso_jax as wl
from wlasso_jax._cli import outputs
from wlasso_jax._cli.dataset import Source, predict_table, read_training
from wlasso_jax._cli.demo import run_demo

app = typer.Typer(
    help="The weighted Lasso, certified on every column.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _positive(value: Any) -> Any:
    if value is not None and not np.all(np.isfinite(value) & (np.asarray(value) > 0)):
        raise typer.BadParameter("it must be positive and finite.")
    return value


def _grid(text: str) -> np.ndarray:
    return _positive(np.array(text.split(","), float))


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


Table = Annotated[Path, Argument(help="A CSV, TSV, Parquet or .npz file.", metavar="TABLE")]
Out = Annotated[str, Option(help="The start of each output file's name.")]
Response = Annotated[str | None, Option(help="The column to predict. In an .npz it is y.")]
Covariates = Annotated[str | None, Option(help="Unpenalised columns.", metavar="A,B")]
Weights = Annotated[str | None, Option(help="A column of sample weights.")]
Ignore = Annotated[str | None, Option(help="Columns to leave out.", metavar="A,B")]
IdColumn = Annotated[str | None, Option(help="A column of row names.")]
DecimalComma = Annotated[bool, Option("--decimal-comma", help="Read 1,5 as 1.5.")]
Intercept = Annotated[bool, Option(help="Fit an unpenalised intercept.")]
Standardize = Annotated[bool, Option(help="Weight each penalty by its column's scale.")]
Tol = Annotated[float | None, Option(help="The largest violation to certify.", callback=_positive)]
MaxIter = Annotated[int | None, Option(help="The most steps for each tuning value.", min=1)]


def _finish(result: wl.Fit) -> None:
    if not result.converged.all():
        print(f"Not certified. {result.status}.", file=sys.stderr)
        raise typer.Exit(1)


def _train(solve: Callable[..., wl.Fit], given: dict[str, Any]) -> None:
    """Read, solve and write. `given` holds the options that `fit` and `path` share."""
    table, response, covariates = given["table"], given["response"], _names(given["covar_name"])
    source = Source(table, _names(given["ignore"]), given["id_column"], given["decimal_comma"])
    if response is None and not source.is_archive:
        raise ValueError("Name the column to predict with --response.")
    paths = outputs.output_paths(given["out"], outputs.FIT_SUFFIXES, [table])
    data = read_training(source, response or "y", covariates, given["weight_name"])
    options = {key: given[key] for key in ("intercept", "standardize", "tol", "max_iter")}
    with warnings.catch_warnings(action="ignore", category=wl.ConvergenceWarning):
        result = solve(
            data.X,
            data.y,
            covariates=data.covariates,
            sample_weight=data.sample_weight,
            progress=True,
            **options,
        )
    result = replace(result, names=tuple(data.names), covariate_names=tuple(covariates))
    details = {
        "input": str(table),
        "response": response or "y",
        "options": options | {"weight_name": given["weight_name"]},
        "n": len(data.y),
        "dropped": data.dropped,
    }
    outputs.write_fit(paths, result, details)
    missing = data.dropped["rows_without_response"]
    print(f"Used {len(data.y):,} rows, and dropped {missing:,} that had no response.")
    print(result)
    print("Wrote", ", ".join(map(str, paths)))
    _finish(result)


@app.command()
def demo(
    rows: Annotated[int, Option(min=10)] = 600,
    columns: Annotated[int, Option(min=10)] = 200_000,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Find a few planted effects among very many columns."""
    _finish(run_demo(rows, columns, seed))


@app.command()
def fit(
    table: Table,
    r: Annotated[float, Option(help="The tuning value.", callback=_positive)],
    out: Out,
    response: Response = None,
    covar_name: Covariates = None,
    weight_name: Weights = None,
    ignore: Ignore = None,
    id_column: IdColumn = None,
    decimal_comma: DecimalComma = False,
    intercept: Intercept = True,
    standardize: Standardize = True,
    tol: Tol = None,
    max_iter: MaxIter = None,
) -> None:
    """Solve at one tuning value."""
    _train(partial(wl.fit, r=r), locals())


@app.command()
def path(
    table: Table,
    out: Out,
    r: Annotated[
        np.ndarray | None, Option(help="Tuning values.", metavar="R1,R2", parser=_grid)
    ] = None,
    n_r: Annotated[int | None, Option(help="The grid's length. [default: 100]", min=1)] = None,
    r_min_ratio: Annotated[
        float | None, Option(help="The grid's last value over r_max.", max=1, callback=_positive)
    ] = None,
    response: Response = None,
    covar_name: Covariates = None,
    weight_name: Weights = None,
    ignore: Ignore = None,
    id_column: IdColumn = None,
    decimal_comma: DecimalComma = False,
    intercept: Intercept = True,
    standardize: Standardize = True,
    tol: Tol = None,
    max_iter: MaxIter = None,
) -> None:
    """Solve along a grid of tuning values."""
    if r is not None and (n_r or r_min_ratio):
        raise ValueError("Give either a list in --r, or --n-r and --r-min-ratio.")
    _train(partial(wl.path, r=r, n_r=n_r or 100, r_min_ratio=r_min_ratio), locals())


@app.command()
def predict(
    model: Annotated[Path, Argument(help="OUT.model.npz, or just OUT.", metavar="MODEL")],
    table: Table,
    out: Out,
    ignore: Ignore = None,
    id_column: IdColumn = None,
    decimal_comma: DecimalComma = False,
) -> None:
    """Apply a fitted model to a table."""
    model = outputs.find_model(model)
    (target,) = outputs.output_paths(out, [outputs.PREDICTIONS], [model, table])
    result = wl.load(model)
    if len(result.shape) > result.is_path:
        raise ValueError(f"{model} holds a batch of shape {result.shape}. Save one fit or path.")
    source = Source(table, _names(ignore), id_column, decimal_comma)
    ids, predictions = predict_table(result, source)
    outputs.write_predictions(target, result, ids, predictions)
    print(f"Wrote predictions for {len(ids):,} rows to {target}")
    _finish(result)
