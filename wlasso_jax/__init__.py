"""The weighted Lasso of Bunea (2008) in JAX, certified on all M columns."""

from wlasso_jax import dictionaries, scenarios, theory
from wlasso_jax._check import KKTCheck, check_kkt
from wlasso_jax._fit import fit, path, r_max
from wlasso_jax._learn import Learned, learn_penalty_factors
from wlasso_jax._plink.genotypes import Genotypes
from wlasso_jax._plink.read import read_plink
from wlasso_jax._result import Fit, load
from wlasso_jax._selection.cross_validation import CrossValidation, cross_validate
from wlasso_jax._selection.result import Selection
from wlasso_jax._selection.select import select
from wlasso_jax._selection.stability import Stability, stability_selection
from wlasso_jax._simulation.run import simulate
from wlasso_jax._simulation.summary import Simulation
from wlasso_jax._status import ConvergenceWarning, Status
from wlasso_jax._witness import Witness, witness

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "Genotypes",
    "KKTCheck",
    "Learned",
    "Selection",
    "Simulation",
    "Stability",
    "Status",
    "Witness",
    "check_kkt",
    "cross_validate",
    "dictionaries",
    "fit",
    "learn_penalty_factors",
    "load",
    "path",
    "r_max",
    "read_plink",
    "scenarios",
    "select",
    "simulate",
    "stability_selection",
    "theory",
    "witness",
]
