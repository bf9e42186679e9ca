"""`fit`, `path` and `r_max` against the independent certificate and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generators import M, N, awkward, gaussian
from hypothesis import given
from hypothesis import strategies as st
from oracle import Oracle, assert_certified, objectives, violations
from sklearn.linear_model import Lasso

import wlasso_jax as wl

seeds = st.integers(0, 10_000)


@given(seeds)
def test_awkward_problems_are_certified(seed):
    X, y, model = awkward(seed)
    fit = wl.path(X, y, n_r=20, **model)
    assert_certified(fit, X, y, **model)
    assert fit.gap.max() < 1e-5
    top = Oracle(X, y, **model).r_max()
    assert fit.r[0] == (1 if fit.r[0] == 1 else pytest.approx(top, rel=1e-7))
    assert not fit.coef[0][model["penalty_factor"] > 0].any()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_matches_scikit_learn(intercept, standardize):
    X, y = gaussian(1, rho=0.5)
    X = X * np.geomspace(0.3, 3, M) + 0.5
    s = np.sqrt(((X - intercept * X.mean(0)) ** 2).mean(0)) if standardize else 1
    reference = Lasso(0.1, fit_intercept=intercept, tol=1e-14, max_iter=10**6).fit(X / s, y)
    fit = wl.fit(X, y, 0.1, intercept=intercept, standardize=standardize, tol=1e-10)
    np.testing.assert_allclose(fit.coef, reference.coef_ / s, atol=1e-8)
    np.testing.assert_allclose(fit.intercept, reference.intercept_, atol=1e-8)
    np.testing.assert_array_equal(fit.support, reference.coef_ != 0)


def test_grid_keeps_the_users_order_and_repeats():
    X, y = gaussian(2)
    r = np.random.default_rng(0).permutation(np.r_[np.geomspace(5, 0.02, 18), 0.3, 0.3])
    fit = wl.path(X, y, r)
    np.testing.assert_array_equal(fit.r, r)
    assert_certified(fit, X, y)


def test_default_grid():
    X, y = gaussian(3)
    top = Oracle(X, y).r_max()
    np.testing.assert_allclose(wl.path(X, y, n_r=20).r, top * np.geomspace(1, 0.01, 20))
    tall = wl.path(X[:, :5], y).r
    np.testing.assert_allclose(tall, Oracle(X[:, :5], y).r_max() * np.geomspace(1, 0.001, 100))
    np.testing.assert_allclose(wl.path(X, 0 * y, n_r=20).r, np.geomspace(1, 0.01, 20))


def test_working_set_grows_on_a_deep_path():
    X, y = gaussian(4, n=200, m=1500, rho=0.5, k=30, noise=4)
    fit = wl.path(X, y, n_r=30)
    assert fit.n_selected.max() > 150
    assert_certified(fit, X, y)


def test_warm_start_at_the_answer_takes_no_steps():
    X, y = gaussian(5)
    cold = wl.fit(X, y, 0.1)
    assert cold.n_iter > 0
    for init in (cold, cold.coef):
        warm = wl.fit(X, y, 0.1, init=init)
        assert warm.n_iter == 0
        assert_certified(warm, X, y)


@pytest.mark.parametrize("size", [1, 1e3, 1e200])
def test_warm_start_on_wrong_columns_gives_the_cold_answer(size):
    X, y = gaussian(6)
    cold = wl.fit(X, y, 0.1)
    warm = wl.fit(X, y, 0.1, init=size * ~cold.support)
    assert_certified(warm, X, y)
    np.testing.assert_allclose(warm.coef, cold.coef, atol=1e-5)


def test_iteration_limit_is_reported_and_describes_the_last_iterate():
    X, y = gaussian(7, rho=0.9)
    with pytest.warns(wl.ConvergenceWarning, match="max_iter"):
        kept = wl.fit(X, y, 0.02, max_iter=3, on_failure="keep")
    assert not kept.converged
    assert kept.status == wl.Status.MAX_ITER
    assert kept.n_iter == 3
    assert kept.kkt == pytest.approx(violations(kept, X, y), rel=1e-9)
    excess = objectives(kept, X, y) - objectives(wl.fit(X, y, 0.02), X, y)
    assert 0 < excess / y.var() <= kept.gap

    with pytest.warns(wl.ConvergenceWarning):
        failed = wl.fit(X, y, 0.02, max_iter=3)
    assert np.isnan(failed.coef).all()
    assert np.isnan(failed.intercept)
    assert np.isnan(failed.predict(X)).all()
    assert not failed.support.any()
    assert failed.kkt == kept.kkt


def test_outgrowing_max_active_fails_only_those_values():
    X, y = gaussian(8)
    full = wl.path(X, y, n_r=20)
    with pytest.warns(wl.ConvergenceWarning, match="max_active"):
        capped = wl.path(X, y, n_r=20, max_active=16)
    assert capped.converged[full.n_selected <= 14].all()
    assert (capped.status[full.n_selected > 16] == wl.Status.MAX_ACTIVE).all()
    assert_certified(capped[capped.converged], X, y)


def test_unreachable_tolerance_is_reported():
    X, y = gaussian(9)
    with pytest.warns(wl.ConvergenceWarning, match="round-off"):
        assert wl.fit(X, y, 0.1, tol=1e-18).status == wl.Status.PRECISION


def test_progress_counts_every_tuning_value():
    X, y = gaussian(10)
    calls = []
    wl.path(X, y, n_r=20, progress=lambda *counts: calls.append(counts))
    assert calls == sorted(calls)
    assert len(set(calls)) > 1
    assert calls[-1] == (20, 20)


def test_numpy_gives_float64_numpy_and_changes_no_setting():
    X, y = gaussian(11)
    before = dict(jax.config.values)
    fit = wl.fit(X, y, 0.1, device="cpu")
    assert type(fit.coef) is np.ndarray
    assert fit.coef.dtype == np.float64
    assert jax.config.values == before
    assert jnp.zeros(1).dtype == jnp.float32


def test_new_data_compiles_nothing_and_holds_no_memory():
    X, y = gaussian(12)
    wl.fit(X, y, 0.2)
    events, rng = [], np.random.default_rng(0)

    def listen(event, *_, **__):
        events.append(event)

    live = len(jax.live_arrays())
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for _ in range(30):
            assert wl.fit(X, y + rng.standard_normal(N), rng.uniform(0.1, 0.5)).converged
        assert events == []
        assert len(jax.live_arrays()) <= live
        jax.jit(lambda x: x + 1)(1.0)
        assert events, "the listener must be able to hear a compilation"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
