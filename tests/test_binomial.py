"""The logistic loss, against R glmnet, scikit-learn and the oracle."""

import json
from pathlib import Path

import filesets
import jax
import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from generators import N, cases, gaussian
from oracle import Oracle, assert_certified, objectives
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import wlasso_jax as wl
from benchmarks.settings import rare_variants
from wlasso_jax._selection.likelihood import log_p_value

LOGISTIC = {"family": "binomial"}
X, Y = gaussian(0, rho=0.5)
Y = cases(Y, 0)
GLMNET = """library(glmnet); glmnet.control(fdev = 0, devmax = 1)
beta <- glmnet(X, y, "binomial", lambda = r, thresh = 1e-16, maxit = 1e8)$beta"""


def assert_matches_glmnet(fit, X, y, in_r):
    theirs = in_r(GLMNET, X=X, y=y, r=fit.r).reshape(len(fit.r), -1)
    expected = list(map(Oracle(X, y, **LOGISTIC).objective, theirs, fit.r))
    np.testing.assert_allclose(objectives(fit, X, y, **LOGISTIC), expected, rtol=1e-8)
    assert_certified(fit, X, y, **LOGISTIC)


def test_a_dense_path_matches_glmnet(in_r):
    assert_matches_glmnet(wl.path(X, Y, n_r=20, **LOGISTIC), X, Y, in_r)


def test_penncath_matches_glmnet(run, data_folder, in_r):
    Path("d").symlink_to(data_folder / "penncath")
    files = "--bfile d/penncath_lite --pheno d/penncath_clinical.csv --id-column FamID"
    assert "logistic" in run(f"path {files} --pheno-name CAD --n-r 20 --r-min-ratio 0.1 --out o")
    with open_bed("d/penncath_lite.bed") as bed:
        calls = filesets.imputed(bed.read(dtype="float64"))
    y = pd.read_csv("d/penncath_clinical.csv").CAD.to_numpy()
    assert_matches_glmnet(wl.load("o.model.npz"), calls, y, in_r)


def test_separable_columns_are_held_back_by_their_penalty():
    y = X[:, 3] > 0
    fit = wl.path(X, y, n_r=20, r_min_ratio=1e-5, **LOGISTIC)
    assert_certified(fit, X, y, **LOGISTIC)
    assert ((fit[-1].predict(X) > 0.5) == y).all()


@pytest.mark.parametrize("how", ["covariates", "penalty_factor"])
def test_unpenalised_separation_is_named(how):
    model = {how: X[:, 3:6] if how == "covariates" else np.arange(X.shape[1]) != 3}
    with pytest.warns(wl.ConvergenceWarning, match="separate the two"):
        fit = wl.path(X, X[:, 3] > 0, n_r=20, **model, **LOGISTIC)
    assert (fit.status == wl.Status.SEPARATED).all()
    assert np.isnan(fit.coef).all()


def test_a_site_without_cases():
    site = np.c_[X[:, :2], (Y == 0) & (np.arange(N) < 9)]
    fit = wl.path(X, Y, n_r=20, covariates=site, **LOGISTIC)
    assert_certified(fit, X, Y, covariates=site, **LOGISTIC)
    assert fit.predict(X, site)[:, site[:, 2] == 1].max() < 1e-6


@pytest.mark.parametrize(
    ("y", "message"), [(0 * Y, "one class only"), (Y + 1, "0 for a control and 1 for a case")]
)
def test_bad_responses(y, message):
    with pytest.raises(ValueError, match=message):
        wl.fit(X, y, 0.1, **LOGISTIC)


def test_check_kkt_and_the_witness():
    oracle, fit = Oracle(X, Y, **LOGISTIC), wl.fit(X, Y, 0.05, **LOGISTIC)
    assert wl.check_kkt(X, Y, fit).ok
    for coef in (0.9 * fit.coef, np.roll(fit.coef, 1), 30 * fit.coef):
        found = wl.check_kkt(X, Y, coef, 0.05, **LOGISTIC)
        assert found.violation == pytest.approx(oracle.violation(coef, 0.05), rel=1e-7)
        excess = oracle.objective(coef, 0.05) - oracle.objective(fit.coef, 0.05)
        assert found.gap >= excess / oracle.objective(0 * coef, 1)
    sets = [fit.support, fit.support & (np.cumsum(fit.support) > 1)]
    assert wl.witness(X, Y, sets, 0.05, **LOGISTIC).holds.tolist() == [True, False]


def test_a_traced_float32_batch_with_a_failure():
    y = np.array([Y, Y[::-1], 0 * Y], np.float32)
    fits = jax.jit(jax.vmap(lambda y: wl.fit(X, y, 0.05, **LOGISTIC)))(y)
    assert fits.status.code.tolist() == [0, 0, wl.Status.SEPARATED]
    assert_certified(fits[:2], X.astype(np.float32), y[:2], tol=1e-3, **LOGISTIC)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    point = {
        "X": X,
        "y": 0.1 + 0.8 * Y,
        "r": 0.06,
        "l1_ratio": 0.7,
        "covariates": rng.standard_normal((N, 1)),
        "sample_weight": rng.uniform(0.5, 2, N),
        "penalty_factor": rng.uniform(0.5, 2, X.shape[1]),
    }

    def loss(point):
        return (wl.fit(**point, tol=1e-12, **LOGISTIC).predict(X, X[:, :1]) ** 2).sum()

    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(loss))(point)
    for name, value in point.items():
        step = 1e-6 * rng.standard_normal(np.shape(value))
        rise = loss(point | {name: value + step}) - loss(point | {name: value - step})
        assert 2 * np.vdot(slopes[name], step) == pytest.approx(rise, rel=1e-4), name


def test_stratified_cross_validation():
    cv = wl.cross_validate(X, Y, folds=4, n_r=20, **LOGISTIC)
    assert np.bincount(cv.labels, Y).tolist() == [4] * 4
    held = [(Y[cv.labels == f], cv.fold_paths[f].predict(X[cv.labels == f])) for f in range(4)]
    for measure, ours in ((roc_auc_score, cv.auc), (log_loss, cv.loss / 2)):
        theirs = [[measure(y, p) for p in path] for y, path in held]
        np.testing.assert_allclose(ours, np.mean(theirs, 0))
    by_auc = wl.cross_validate(X, Y, folds=4, n_r=20, measure="auc", **LOGISTIC)
    assert by_auc.r_min == cv.r[np.argmax(np.round(cv.auc, 12))]
    with pytest.raises(ValueError, match="one class only"):
        wl.cross_validate(X, np.arange(N) == 0, folds=4, **LOGISTIC)


def test_the_saddlepoint_follows_the_exact_tail():
    contrast, eta = np.ones(30), np.full(30, np.log(0.01 / 0.99))
    for count in (3, 6, 10):
        exact = 2 * stats.binom.sf(np.array([count, count - 1]), 30, 0.01)
        assert exact[0] < np.exp(log_p_value(contrast, eta, count - 0.3)) < exact[1]


def test_select_with_few_cases_and_rare_variants():
    rng = np.random.default_rng(0)
    calls = rare_variants(rng, 2000, 1000)
    planted = np.argsort(-calls.sum(0))[[0, 40]]
    odds = np.r_[np.full((20, 2000), -4.6), [calls[:, planted] @ [3, 3] - 5]]
    y = rng.random(odds.shape) < expit(odds)
    found = wl.select(calls, y, **LOGISTIC)
    assert found.converged.all()
    assert found.support[:20].any(1).sum() <= 1
    assert list(found[20].selected) == sorted(planted)
    unpenalised = Oracle(calls[:, planted], y[20], penalty_factor=[0, 0], **LOGISTIC)
    assert unpenalised.violation(found.coef[20, planted], 1, found.intercept[20], []) < 1e-6


def test_the_command_on_a_table(run):
    pd.DataFrame(X).add_prefix("x").assign(y=Y + 1).to_csv("t.csv", index=False)
    assert "the fit is logistic" in run("fit t.csv --response y --r 0.05 --out o")
    fit = wl.load("o.model.npz")
    assert_certified(fit, X, Y, **LOGISTIC)
    assert json.loads(Path("o.json").read_text())["family"] == "binomial"
    run("predict o t.csv --out p")
    predicted = pd.read_csv("p.pred.tsv", sep="\t").PREDICTION
    np.testing.assert_allclose(predicted, expit(fit.intercept + X @ fit.coef))
    assert "least squares" in run("fit t.csv --response y --r 0.05 --family gaussian --out o")
    assert "not made of 0" in run("fit t.csv --response x0 --r 1 --family binomial --out o", 2)
