"""float32, with `jax_enable_x64` off as most users have it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generators import M, N, awkward, gaussian
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_certified, objectives, violations

import wlasso_jax as wl

X, y = (a.astype(np.float32) for a in gaussian(0, rho=0.5))


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_float32_stays_float32_and_in_its_kind(convert):
    fit = wl.fit(convert(X), convert(y), 0.1)
    assert_certified(fit, X, y, tol=1e-3)
    for array in (fit.coef, fit.predict(convert(X)), fit.covariate_coef):
        assert isinstance(array, type(convert(X)))
        assert array.dtype == np.float32


def test_rare_binary_columns():
    rng = np.random.default_rng(1)
    rare = (rng.random((20_000, 50)) < 0.0005).astype(np.float32)
    rare[0] = 1  # The first row is a poor guess at the mean.
    trait = (rare[:, :5].sum(1) + 0.1 * rng.standard_normal(len(rare))).astype(np.float32)
    fit = wl.fit(rare, trait, 1e-3)
    assert fit.coef.dtype == np.float32
    assert_certified(fit, rare, trait, tol=1e-3)


def test_finishes_in_float64_where_round_off_demands():
    fit = wl.fit(X, y, 0.1, tol=1e-9)
    assert fit.coef.dtype == np.float64
    assert_certified(fit, X, y, tol=1e-9)
    on_device = wl.fit(jnp.asarray(X), y, 0.1, tol=1e-9)
    np.testing.assert_allclose(on_device.coef, fit.coef, rtol=1e-11)


def test_returns_float32_if_only_the_work_needed_float64():
    fit = wl.fit(X, y.astype(float) + 1000 + 1e-9, 0.1)
    assert fit.coef.dtype == np.float32
    assert_certified(fit, X, y.astype(float) + 1000 + 1e-9, tol=1e-3)


def test_float64_response_is_not_rounded_to_a_constant():
    shifted = y.astype(float) + 1e9
    fit = wl.fit(X, shifted, 0.1)
    assert fit.n_selected > 0
    assert_certified(fit, X, shifted, tol=1e-3)


def test_a_row_of_weight_zero_does_not_hide_that_rounding():
    weight = np.arange(N) > 0
    shifted = (y.astype(float) + 1e7) * weight
    fit = wl.fit(X, shifted, 0.3, sample_weight=weight)
    assert_certified(fit, X, shifted, tol=1e-3, sample_weight=weight)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_may_leave_the_range_of_float32(scale):
    scaled = X * np.float32(scale)
    assert_certified(wl.fit(scaled, y, 0.1), scaled, y, tol=1e-3)


def test_half_precision_is_solved_in_float32():
    half = X.astype(np.float16)
    assert_certified(wl.fit(half, y, 0.1), half, y, tol=1e-3)


def test_traced_call_recommends_float64():
    fit = jax.jit(lambda tol: wl.fit(X, y, 0.1, tol=tol))(1e-9)
    assert fit.status == wl.Status.PRECISION
    assert "float64" in str(fit.status)
    assert jnp.isnan(fit.coef).all()


traced_path = jax.jit(lambda X, y, model: wl.path(X, y, n_r=20, **model))


@given(st.integers(0, 10_000))
def test_traced_float32_never_gives_a_false_certificate(seed):
    X, y, model = awkward(seed)
    del model["intercept"], model["standardize"]
    X, y, model = jax.tree.map(np.float32, (X, y, model))
    fit = jax.device_get(traced_path(X, y, model))
    assert (violations(fit, X, y, **model)[fit.converged] <= 1e-3).all()
    assert np.isnan(fit.coef[~fit.converged]).all()


def test_traced_float32_solves_an_ordinary_problem():
    model = {
        "covariates": np.ones((N, 3)),
        "sample_weight": np.ones(N),
        "penalty_factor": np.ones(M),
    }
    fit = jax.device_get(traced_path(X, y, model))
    assert_certified(fit, X, y, tol=1e-3, **model)
    exact = wl.fit(X.astype(float), y, float(fit.r[-1]))
    assert objectives(fit, X, y)[-1] == pytest.approx(objectives(exact, X, y), rel=1e-5)
