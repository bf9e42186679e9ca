"""The elastic net and positive coefficients, against scikit-learn and the oracle."""

import numpy as np
import pytest
from generators import M, gaussian
from oracle import Oracle, assert_certified
from sklearn.linear_model import enet_path

import wlasso_jax as wl

MODELS = [{"l1_ratio": 0.3}, {"positive": True}, {"l1_ratio": 0.8, "positive": True}]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_paths_match_scikit_learn(model):
    X, y = gaussian(0, rho=0.7)
    X *= np.geomspace(0.1, 10, M)
    fit = wl.path(X, y, n_r=20, **model)
    plain = {"l1_ratio": 1.0} | model
    scaled = (X - X.mean(0)) / X.std(0)
    theirs = enet_path(scaled, y - y.mean(), alphas=fit.r, tol=1e-13, max_iter=10**6, **plain)[1]
    np.testing.assert_allclose(fit.coef * X.std(0), theirs.T, atol=2e-6)
    assert fit.n_selected[0] == 0 < fit.n_selected[1]
    assert fit.gap.max() < 1e-6


@pytest.mark.parametrize("model", MODELS[:2], ids=str)
def test_check_kkt_measures_any_coefficients(model):
    X, y = gaussian(1)
    oracle, best = Oracle(X, y, **model), wl.fit(X, y, 0.2, **model).coef
    for coef in (best, 0.9 * best, np.abs(np.roll(best, 1))):
        found = wl.check_kkt(X, y, coef, 0.2, **model)
        assert found.violation == pytest.approx(oracle.violation(coef, 0.2), abs=1e-9)
        excess = oracle.objective(coef, 0.2) - oracle.objective(best, 0.2)
        assert found.gap >= excess / oracle.null - 1e-12
    assert wl.witness(X, y, best != 0, 0.2, **model).holds
    assert not wl.witness(X, y, np.flatnonzero(best)[1:], 0.2, **model).holds


def test_a_negative_coefficient_fails_and_is_no_start():
    X, y = gaussian(1)
    free = wl.fit(X, y, 0.2).coef
    found = wl.check_kkt(X, y, free, 0.2, positive=True)
    assert found.violation == np.inf
    assert free[found.worst] < 0
    assert_certified(wl.fit(X, y, 0.2, positive=True, init=free), X, y, positive=True)
    assert wl.r_max(np.abs(X[:, :1]), -np.abs(X[:, 0]), positive=True) == 0


def test_r_max_is_zero_where_only_round_off_pushes():
    X, y = gaussian(2)
    nearly_dependent = np.c_[X[:, :2], X[:, 0] - X[:, 1] + 1e-8 * y[::-1]]
    against = -y[:, None] * np.arange(1, M + 1)
    assert wl.r_max(against, y, covariates=nearly_dependent, positive=True) == 0


def test_l1_ratio_is_a_batch_axis():
    X, y = gaussian(2)
    fits = wl.fit(X, y, 0.3, l1_ratio=[0.2, 1.0])
    assert_certified(fits[0], X, y, l1_ratio=0.2)
    assert_certified(fits[1], X, y)


@pytest.mark.parametrize("ratio", [0, 1.5, np.nan])
def test_l1_ratio_out_of_range(ratio):
    with pytest.raises(ValueError, match="l1_ratio"):
        wl.fit(*gaussian(0), 0.3, l1_ratio=ratio)
