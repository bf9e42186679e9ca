"""The command's options, each declared once."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from typer import Argument, BadParameter, Option

# A subcommand's arguments, by name.
Options = dict[str, Any]
MODEL_OPTIONS = ("intercept", "standardize", "l1_ratio", "positive")
SOLVER_OPTIONS = (*MODEL_OPTIONS, "tol", "max_iter")
TABLE_ONLY = ("response", "weight_name", "ignore", "decimal_comma")
FILESET_ONLY = (
    *("pheno", "pheno_name", "covar", "minus_nine", "zero", "hard_calls", "allow_absent"),
    *("keep", "remove", "extract", "exclude", "maf", "geno", "memory", "max_selected", "restart"),
)


class Tuning(NamedTuple):
    r: list[float] | None
    n_r: int = 100
    r_min_ratio: float | None = None


def _positive(value: Any) -> Any:
    if value is not None and not np.all(np.isfinite(value) & (np.asarray(value) > 0)):
        raise BadParameter("it must be positive and finite.")
    return value


def _grid(text: str) -> np.ndarray:
    return _positive(np.array(text.split(","), float))


def _sizes(text: str) -> np.ndarray:
    return _positive(np.array(text.split(","), int))


def split_names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def _flag(name: str, text: str) -> Any:
    return Option(name, help=text)


Table = Annotated[Path | None, Argument(help="A CSV, TSV, Parquet or .npz file.", metavar="TABLE")]
Model = Annotated[Path, Argument(help="OUT.model.npz, or just OUT.", metavar="MODEL")]
Out = Annotated[str, Option(help="The start of each output file's name.")]
R = Annotated[float, Option(help="The tuning value.", callback=_positive)]
Grid = Annotated[np.ndarray | None, Option(help="Tuning values.", metavar="R1,R2", parser=_grid)]
GridLength = Annotated[int | None, Option(help="The grid's length. [default: 100]", min=1)]
GridDepth = Annotated[
    float | None, Option(help="The grid's last value over r_max.", max=1, callback=_positive)
]
Covariates = Annotated[str | None, Option(help="Unpenalised columns.", metavar="A,B")]
IdColumn = Annotated[str | None, Option(help="The column of IDs.")]
Intercept = Annotated[bool, Option(help="Fit an unpenalised intercept.")]
Standardize = Annotated[bool, Option(help="Weight each penalty by its column's scale.")]
Family = Annotated[
    Literal["gaussian", "binomial"] | None,
    Option(help="The loss. [default: binomial for a response of 0/1 or 1/2]"),
]
L1Ratio = Annotated[float, Option(help="Below 1, the elastic net.", max=1, callback=_positive)]
Positive = Annotated[bool, _flag("--positive", "Allow no negative coefficient.")]
Plot = Annotated[bool, _flag("--plot", "Also draw the result, in OUT.png.")]
Tol = Annotated[float | None, Option(help="The largest violation to certify.", callback=_positive)]
MaxIter = Annotated[int | None, Option(help="The most steps for each tuning value.", min=1)]

Device = Annotated[
    Literal["cpu", "gpu", "all"] | None,
    Option(help="Where to run. [default: a GPU if there is one]"),
]
Cluster = Annotated[bool, _flag("--cluster", "Join the other tasks of this Slurm or Open MPI job.")]
Coordinator = Annotated[
    str | None, Option(help="Without a launcher: where process 0 listens.", metavar="HOST:PORT")
]
Processes = Annotated[int | None, Option(help="Without a launcher: how many there are.", min=1)]
ProcessId = Annotated[int | None, Option(help="Without a launcher: which this is, from 0.", min=0)]

Rule = Annotated[Literal["refit", "lasso"], Option(help="Ours, or the paper's own rule.")]
Alpha = Annotated[
    float | None, Option(help="The chance of selecting from pure noise. [default: 0.01]")
]
Constant = Annotated[float | None, Option("--A", help="The paper's constant. [default: 1.414]")]
RateName = Literal["parametric", "nonparametric"]
Rate = Annotated[RateName | None, Option(help="The paper's rate. [default: parametric]")]
Sigma = Annotated[
    float | None, Option(help="The noise level for the paper's rule, if it is known.")
]
Folds = Annotated[int | None, Option(help="How many random folds. [default: 10]", min=2)]
FoldName = Annotated[str | None, Option(help="A column of fold labels, in the table or --pheno.")]
Measure = Annotated[
    Literal["mse", "deviance", "auc"] | None,
    Option(help="What chooses r. [default: mse or deviance]"),
]
OneSe = Annotated[bool, _flag("--one-se", "Write the fit at r_1se, in place of r_min.")]
Seed = Annotated[int, Option(help="For the random numbers.", min=0)]

Scenario = Annotated[str, Argument(help="raw, basis, estimators, decoy, weak or FILE.py:FUNCTION.")]
Sizes = Annotated[np.ndarray, Option(help="Sample sizes.", metavar="N1,N2", parser=_sizes)]
Constants = Annotated[
    np.ndarray, Option("--A", help="The paper's constants.", metavar="A1,A2", parser=_grid)
]
Gamma = Annotated[float | None, Option(help="Built-in scenarios have M = n^gamma. [default: 1]")]
Replicates = Annotated[int, Option(help="For each n.", min=2)]
MaybeOut = Annotated[str | None, Option(help="Write OUT.sim.tsv.")]

Response = Annotated[str | None, Option(help="Tables: the column to predict. In an .npz it is y.")]
Weights = Annotated[str | None, Option(help="Tables: a column of sample weights.")]
Ignore = Annotated[str | None, Option(help="Tables: columns to leave out.", metavar="A,B")]
DecimalComma = Annotated[bool, _flag("--decimal-comma", "Tables: read 1,5 as 1.5.")]

Bfile = Annotated[list[str] | None, Option(help="A .bed fileset. Repeat it for chromosomes.")]
Pfile = Annotated[list[str] | None, Option(help="A .pgen fileset. Repeat it for chromosomes.")]
Pheno = Annotated[Path | None, Option(help="The phenotype file.")]
PhenoName = Annotated[str | None, Option(help="Traits, or ranges of them.", metavar="A,B")]
Covar = Annotated[Path | None, Option(help="The covariate file.")]
PeopleList = Annotated[Path | None, Option(help="A file of people's IDs.")]
VariantList = Annotated[Path | None, Option(help="A file of variant IDs.")]
Maf = Annotated[float | None, Option(help="The least minor allele frequency.")]
Geno = Annotated[float | None, Option(help="The largest share of missing calls.")]
MinusNine = Annotated[Literal["missing", "number"] | None, Option(help="What an unclear -9 is.")]
Zero = Annotated[Literal["missing", "number"] | None, Option(help="What 0 is among 0, 1 and 2.")]
HardCalls = Annotated[bool, _flag("--hard-calls", "Use the hard calls of a .pgen with dosages.")]
Memory = Annotated[int | None, Option(help="The memory budget in MB.", min=1)]
MaxSelected = Annotated[int | None, Option(help="End the path beyond this many variants.", min=0)]
Restart = Annotated[bool, _flag("--restart", "Discard an unfinished run instead of resuming it.")]
AllowAbsent = Annotated[bool, _flag("--allow-absent", "Give unmatched variants their mean.")]
