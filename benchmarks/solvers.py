"""The solvers under comparison, and the environments that they are installed in."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE / ".cache"
ENVIRONMENTS = {
    "adelie": ["adelie", "numpy<2"],
    "numpy": ["celer", "skglm", "scikit-learn"],
    "jaxopt": ["jaxopt"],
    "selection": ["abess", "skglm", "scikit-learn>=1.7"],
}


@dataclass(frozen=True)
class Solver:
    """`tols` runs from loose to tight. `default` is set for peers also timed at their default."""

    name: str
    environment: str
    tols: tuple[float, ...]
    default: float | None = None
    modes: tuple[str, ...] = ("threads", "one thread", "processes")
    grace: float = 2  # Seconds for imports, compilation and writing, beyond any time limit.


def _decades(loosest: int, tightest: int) -> tuple[float, ...]:
    return tuple(float(f"1e-{power}") for power in range(loosest, tightest + 1))


OURS = Solver("wlasso_jax", "ours", (1e-6,), modes=("C", "F"))
PEERS = {
    peer.name: peer
    for peer in (
        Solver("adelie", "adelie", _decades(8, 22), default=1e-7),
        Solver("sklearn_lars", "numpy", (0.0,)),
        Solver("sklearn_cd", "numpy", _decades(3, 13)),
        Solver("celer", "numpy", _decades(3, 14)),
        Solver("glmnet", "R", _decades(8, 22), default=1e-7, modes=("one thread", "processes")),
        Solver("skglm", "numpy", _decades(3, 10), grace=8),
        Solver("jaxopt", "jaxopt", _decades(3, 10), modes=("threads",), grace=4),
    )
}
# The others have no logistic path with an unpenalised intercept.
LOGISTIC_PEERS = ("adelie", "glmnet", "skglm")


def clean_environment() -> dict[str, str]:
    """Without the settings that would stop OpenBLAS from choosing its own kernels."""
    return {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}


def _succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0


def as_installed(solver: Solver) -> Solver | None:
    """The solver in whichever environment already has it, so that nothing is downloaded."""
    if solver.environment == "R":
        return solver if command("R") else None
    if (CACHE / solver.environment / "ready").exists():
        return solver
    return replace(solver, environment="ours") if find_spec(solver.name.split("_")[0]) else None


@cache
def command(environment: str) -> list[str] | None:
    """The worker's command line, after installing what it needs. None if that is impossible."""
    if environment == "ours":
        return [sys.executable, "-m", "benchmarks.worker"]
    if environment == "R":
        found = shutil.which("Rscript") and _succeeds("Rscript", "-e", "x=find.package('glmnet')")
        return ["Rscript", str(HERE / "glmnet.R")] if found else None
    folder = CACHE / environment
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if not _succeeds(python, "-m", "pip", "install", "--quiet", *ENVIRONMENTS[environment]):
            return None
        ready.touch()
    return [str(python), "-m", "benchmarks.worker"]
