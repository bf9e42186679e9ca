"""The subcommands."""

import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import typer

import wlasso_jax as wl
from wlasso_jax._cli import options as o
from wlasso_jax._cli import outputs
from wlasso_jax._cli.dataset import Source, predict_table, read_training
from wlasso_jax._cli.demo import run_demo
from wlasso_jax._cli.screen import score, screen
from wlasso_jax._cli.study import input_files
from wlasso_jax._plink.read import refuse_foreign

app = typer.Typer(
    help="The weighted Lasso, certified on every column.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _finish(result: wl.Fit) -> None:
    if not result.converged.all():
        print(f"Not certified. {result.status}.", file=sys.stderr)
        raise typer.Exit(1)


def _table(given: o.Options) -> Source | None:
    """The table, or None for filesets. An option that would have no effect is refused."""
    filesets = [*(given["bfile"] or []), *(given["pfile"] or [])]
    for name in [*filesets, str(given["table"])]:
        refuse_foreign(name)
    if bool(filesets) == (given["table"] is not None):
        raise ValueError("Give either a table, or filesets with --bfile or --pfile.")
    for key in o.TABLE_ONLY if filesets else o.FILESET_ONLY:
        if given.get(key) is not None and given[key] is not False:
            kind = "tables" if filesets else "PLINK filesets"
            raise ValueError(f"--{key.replace('_', '-')} applies only to {kind}.")
    if filesets:
        return None
    return Source(
        given["table"], o.split_names(given["ignore"]), given["id_column"], given["decimal_comma"]
    )


def _train(given: o.Options, tuning: o.Tuning, is_path: bool) -> None:
    if (source := _table(given)) is None:
        raise typer.Exit(0 if screen(given, tuning, is_path) else 1)
    response, covariates = given["response"], o.split_names(given["covar_name"])
    if response is None and not source.is_archive:
        raise ValueError("Name the column to predict with --response.")
    paths = outputs.output_paths(given["out"], outputs.FIT_SUFFIXES, [source.path])
    data = read_training(source, response or "y", covariates, given["weight_name"])
    options = {key: given[key] for key in o.SOLVER_OPTIONS}
    with warnings.catch_warnings(action="ignore", category=wl.ConvergenceWarning):
        result = wl.path(
            data.X,
            data.y,
            **tuning._asdict(),
            covariates=data.covariates,
            sample_weight=data.sample_weight,
            progress=True,
            **options,
        )
    result = replace(result, names=tuple(data.names), covariate_names=tuple(covariates))
    result = result if is_path else result[0]
    details = {
        "input": str(source.path),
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


def _shared_options(
    *,
    table: o.Table = None,
    out: o.Out,
    response: o.Response = None,
    weight_name: o.Weights = None,
    ignore: o.Ignore = None,
    decimal_comma: o.DecimalComma = False,
    bfile: o.Bfile = None,
    pfile: o.Pfile = None,
    pheno: o.Pheno = None,
    pheno_name: o.PhenoName = None,
    covar: o.Covar = None,
    covar_name: o.Covariates = None,
    id_column: o.IdColumn = None,
    keep: o.PeopleList = None,
    remove: o.PeopleList = None,
    extract: o.VariantList = None,
    exclude: o.VariantList = None,
    maf: o.Maf = None,
    geno: o.Geno = None,
    minus_nine: o.MinusNine = None,
    zero: o.Zero = None,
    hard_calls: o.HardCalls = False,
    memory: o.Memory = None,
    restart: o.Restart = False,
    intercept: o.Intercept = True,
    standardize: o.Standardize = True,
    tol: o.Tol = None,
    max_iter: o.MaxIter = None,
) -> None:
    """The options of every subcommand that fits."""


def _with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the shared options in place of the command's `**shared`."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_shared_options).parameters.values()
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ |= _shared_options.__annotations__
    return command


@app.command()
def demo(
    people: Annotated[int, typer.Option(min=50)] = 5_000,
    variants: Annotated[int, typer.Option(min=100)] = 100_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Find a few planted variants in a simulated cohort."""
    _finish(run_demo(people, variants, seed, lambda line: app(line, standalone_mode=False)))


@app.command()
@_with_shared_options
def fit(
    r: o.R,
    **shared: Any,
) -> None:
    """Solve at one tuning value."""
    _train(shared, o.Tuning([r]), is_path=False)


@app.command()
@_with_shared_options
def path(
    r: o.Grid = None,
    n_r: o.GridLength = None,
    r_min_ratio: o.GridDepth = None,
    max_selected: o.MaxSelected = None,
    **shared: Any,
) -> None:
    """Solve along a grid of tuning values."""
    if r is not None and (n_r or r_min_ratio):
        raise ValueError("Give either a list in --r, or --n-r and --r-min-ratio.")
    _train(
        shared | {"max_selected": max_selected},
        o.Tuning(None if r is None else r.tolist(), n_r or 100, r_min_ratio),
        is_path=True,
    )


@app.command()
def predict(
    model: o.Model,
    out: o.Out,
    table: o.Table = None,
    ignore: o.Ignore = None,
    id_column: o.IdColumn = None,
    decimal_comma: o.DecimalComma = False,
    bfile: o.Bfile = None,
    pfile: o.Pfile = None,
    covar: o.Covar = None,
    keep: o.PeopleList = None,
    remove: o.PeopleList = None,
    minus_nine: o.MinusNine = None,
    hard_calls: o.HardCalls = False,
    allow_absent: o.AllowAbsent = False,
) -> None:
    """Apply a fitted model to a table or to filesets."""
    model = outputs.find_model(model)
    given = dict(locals())
    source = _table(given)
    (target,) = outputs.output_paths(out, [outputs.PREDICTIONS], input_files(given))
    result = wl.load(model)
    if len(result.shape) > result.is_path:
        raise ValueError(f"{model} holds a batch of shape {result.shape}. Save one fit or path.")
    if source is None:
        score(result, given, target)
    elif result.trained is not None:
        raise ValueError(f"{model} was fitted on genotypes, so it needs --bfile or --pfile.")
    else:
        ids, predictions = predict_table(result, source)
        outputs.write_predictions(target, result, {"ID": ids}, {"PREDICTION": predictions})
    print(f"Wrote {target}")
    _finish(result)
