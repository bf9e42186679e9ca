"""`cross_validate`."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import jax
import numpy as np
from jax.typing import ArrayLike

from wlasso_jax._call import Call, SolverKeywords
from wlasso_jax._fit import grid, path, r_max
from wlasso_jax._inputs import count, random_seed
from wlasso_jax._plink.genotypes import Genotypes
from wlasso_jax._result import Fit
from wlasso_jax._selection.resampling import shuffled, weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out error along a path. Index it to take part of a batch.

    Attributes:
        loss: The held-out mean squared error, (..., L). NaN where a fold is not certified.
        se: Its standard error across folds.
        fold_loss: Each fold's own, (..., folds, L).
        r_min: The tuning value with the least loss, (...).
        r_1se: The largest whose loss is within one standard error of that.
        fit: The fit on all rows at `r_min`.
        path: The fit on all rows at every r.
        fold_paths: The fit on each fold's training rows, (..., folds, L).
        labels: Each row's fold from 0, (..., n), or -1 for a row of weight 0.
    """

    loss: Any
    se: Any
    fold_loss: Any
    r_min: Any
    r_1se: Any
    fit: Fit
    path: Fit
    fold_paths: Fit
    labels: Any

    @property
    def r(self) -> Any:
        """The grid, (..., L)."""
        return self.path.r

    def __getitem__(self, key: Any) -> "CrossValidation":
        return self.fit.index_like(self, key)

    def __repr__(self) -> str:
        return f"CrossValidation({self.fold_loss.shape[-2]} folds, at r_min: {self.fit!r})"


def _labels(folds: Any, weight: np.ndarray, seed: int) -> np.ndarray:
    n = weight.shape[-1]
    if np.ndim(folds) == 0:
        fewest = (weight > 0).sum(-1).min()
        if not 2 <= count("folds", folds) <= fewest:
            raise ValueError(f"folds is {folds}, but it must be from 2 to the {fewest} rows.")
        ranks = shuffled(weight, np.random.default_rng(random_seed(seed)))
        return np.where(ranks < 0, -1, ranks % folds)
    given = np.asarray(folds)
    if given.shape != (n,):
        raise ValueError(f"folds has shape {given.shape}. Pass a count, or {n} labels.")
    if (absent := np.flatnonzero([label is None or label != label for label in given])).size:
        raise ValueError(f"folds[{absent[0]}] is missing. Give every row a label.")
    labels = np.where(weight > 0, np.unique(given, return_inverse=True)[1], -1)
    if (np.where(labels < 0, n, labels).min(-1) == labels.max(-1)).any():
        raise ValueError("folds must put the rows of positive weight in at least two folds.")
    return np.searchsorted(np.unique(labels[labels >= 0]), labels) - (labels < 0)


def _held_out_loss(call: Call, fit: Fit, held: np.ndarray) -> np.ndarray:
    """The mean squared error (..., L) of a path under weights held (..., n); 0 if all are 0."""
    X, y, covariates = call.check.X, call.model.y, call.model.covariates
    if isinstance(X, Genotypes):  # Decoding is the cost, so only these rows are read.
        rows = held.reshape(-1, held.shape[-1]).any(0)
        X, y, held = X.subset(rows), y[..., rows], held[..., rows]
        covariates = None if covariates is None else covariates[..., rows, :]
    errors = y[..., None, :] - np.asarray(replace(fit, trained=None).predict(X, covariates), float)
    share = held / np.maximum(held.sum(-1, keepdims=True), np.finfo(float).tiny)
    return np.einsum("...ln,...ln,...n->...l", errors, errors, share)


def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    r: ArrayLike | None = None,
    *,
    folds: int | ArrayLike = 10,
    seed: int = 0,
    n_r: int = 100,
    r_min_ratio: ArrayLike | None = None,
    **options: Unpack[SolverKeywords],
) -> CrossValidation:
    """Estimate the prediction error along a path, and choose r by it.

    All folds are solved together on one X. Each has its own column norms, centring and imputation,
    and they share the grid of the full data. The r that predicts best selects too many columns:
    use `select` to find the right ones.

    Args:
        X, y, r, n_r, r_min_ratio: As for `path`.
        folds: How many random folds, or a label for each row, (n,).
        seed: For the random folds.
        options: The keywords of `r_max`. Sample weights also weight the held-out error.

    Example:
        >>> import numpy as np, wlasso_jax as wl
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((100, 1000))
        >>> cv = wl.cross_validate(X, 3 * X[:, 7] + rng.standard_normal(100), folds=5, n_r=20)
        >>> bool(cv.fit.support[7]), bool(cv.r_1se >= cv.r_min)
        (True, True)
    """
    call = Call("cross_validate", X, y, options, SolverKeywords, r, r_min_ratio).untraced()
    values = grid(call, r, n_r, r_min_ratio)
    call.per_value["r"] = values[..., 0]
    weight = weights(call)
    labels = _labels(folds, weight, seed)
    if r is None:
        once: Any = options | {"progress": None}
        top = np.asarray(r_max(X, y, **once), float)[..., None]
        values = values * np.where(top > 0, top, 1)
    held = np.stack([weight * (labels == fold) for fold in range(labels.max() + 1)])
    together: Any = options | {"sample_weight": np.concatenate([weight[None], weight - held])}
    fits = jax.device_get(path(X, y, values, **together))
    whole = fits[0]

    with jax.enable_x64(True):
        losses = np.stack(
            [_held_out_loss(call, fits[1 + f], held[f]) for f in range(len(held))], -2
        )
    share = np.moveaxis(held.sum(-1) / weight.sum(-1), 0, -1)[..., None]
    loss = np.where(whole.converged, (share * losses).sum(-2), np.nan)
    se = np.sqrt((share * (losses - loss[..., None, :]) ** 2).sum(-2) / ((share > 0).sum(-2) - 1))

    # A tie goes to the larger r.
    best = np.lexsort((-whole.r, loss))[..., :1]
    limit = np.take_along_axis(loss + se, best, -1)
    r_1se = np.fmax.reduce(np.where(loss <= limit, whole.r, np.nan), -1)
    fit = replace(whole[*np.indices(best.shape[:-1], sparse=True), best[..., 0]], is_path=False)
    fold_loss = np.where(share > 0, losses, np.nan)
    fold_paths = jax.tree.map(lambda a: np.moveaxis(a[1:], 0, len(fit.shape)), fits)
    labels = np.broadcast_to(labels, (*fit.shape, call.check.n))
    r_min = np.where(np.isnan(r_1se), np.nan, fit.r)
    return call.deliver(
        CrossValidation(loss, se, fold_loss, r_min, r_1se, fit, whole, fold_paths, labels)
    )
