"""Inputs that have broken other Lasso software, each with its right answer."""

import numpy as np
import pandas as pd
import pytest
from generators import M, N, gaussian
from oracle import Oracle, assert_certified, objectives, violations

import wlasso_jax as wl

X, y = gaussian(0, rho=0.3)
R = 0.15


def certified(X, y, r=R, **model):
    fit = wl.fit(X, y, r, **model)
    assert_certified(fit, X, y, **model)
    return fit


def assert_same(coef, expected):
    np.testing.assert_array_equal(coef != 0, expected != 0)
    np.testing.assert_allclose(coef, expected, atol=1e-5)


def with_columns(columns):
    changed = X.copy()
    for j, values in columns.items():
        changed[:, j] = values
    return changed


def test_free_columns_get_least_squares():
    factor = np.r_[np.zeros(5), np.ones(M - 5)]
    expected = np.linalg.lstsq(np.c_[X[:, :5], np.ones(N)], y)[0][:5]
    top = wl.r_max(X, y, penalty_factor=factor)
    assert top == pytest.approx(Oracle(X, y, penalty_factor=factor).r_max(), rel=1e-9)
    for r, p in ((top, factor), (R, np.where(factor, np.inf, 0))):
        fit = certified(X, y, r, penalty_factor=p)
        assert_same(fit.coef, np.r_[expected, np.zeros(M - 5)])
        assert 0 <= fit.gap < 1e-9


def test_all_columns_free_interpolate():
    fit = certified(X, y, penalty_factor=np.zeros(M))
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-5)
    assert wl.r_max(X, y, penalty_factor=np.zeros(M)) == 0


def test_infinite_factors_delete_columns():
    gone = certified(X, y).support & (np.arange(M) % 2 == 0)
    fit = certified(X, y, penalty_factor=np.where(gone, np.inf, 1))
    assert gone.any()
    assert not fit.coef[gone].any()
    assert Oracle(X[:, ~gone], y).violation(fit.coef[~gone], R) <= 1e-6


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e-100])
def test_scaling_y_and_r_scales_the_fit(scale):
    assert_same(certified(X, y * scale, R * scale).coef / scale, certified(X, y).coef)


@pytest.mark.parametrize("scale", [1e-12, 1e12, 1e-200, 1e200])
def test_scaling_a_column_scales_its_coefficient(scale):
    base = certified(X, y).coef
    scales = np.where(np.arange(M) == np.abs(base).argmax(), scale, 1)
    assert_same(wl.fit(X * scales, y, R).coef * scales, base)


@pytest.mark.parametrize("c", [1e-8, 1e8])
def test_scaling_the_factors_against_r_changes_nothing(c):
    factor = np.linspace(0.5, 2, M)
    base = certified(X, y, penalty_factor=factor)
    fit = certified(X, y, R / c, penalty_factor=factor * c)
    assert_same(fit.coef, base.coef)
    assert fit.kkt == pytest.approx(base.kkt, abs=1e-9)


@pytest.mark.parametrize("offset", [1e6, 1e6 * (np.arange(M) % 2)])
def test_large_means_do_not_cancel(offset):
    fit = certified(X + offset, y + 1e6)
    assert_same(fit.coef, certified(X, y).coef)
    assert wl.r_max(X + offset, y + 1e6) == pytest.approx(wl.r_max(X, y), rel=1e-9)


def test_constant_columns_are_inert_even_if_unpenalised():
    constant = with_columns({0: 0, 1: 0.1, M - 1: 0.1})
    weight, factor = np.linspace(0.1, 3, N), np.r_[0, 0, np.ones(M - 2)]
    fit = certified(constant, y, sample_weight=weight, penalty_factor=factor)
    assert not fit.coef[[0, 1, M - 1]].any()
    assert not certified(0 * X, y).coef.any()


def test_ones_can_be_selected_without_an_intercept():
    fit = certified(with_columns({3: 1}), y + 10, intercept=False)
    assert fit.coef[3] > 9
    assert fit.intercept == 0


@pytest.mark.parametrize("free", [False, True])
def test_collinear_columns_and_covariates(free):
    a, b = X[:, np.argsort(-np.abs(certified(X, y).coef))[:2]].T
    collinear = with_columns({0: a, 1: -a, 2: a + b, 3: b, 4: 2 * a})
    z = np.random.default_rng(1).standard_normal(N)
    model = {
        "covariates": np.c_[z, -3 * z, np.ones(N)],
        "penalty_factor": np.r_[np.full(5, 1.0 - free), np.ones(M - 5)],
    }
    first, second = (certified(collinear, y, 0.02, **model) for _ in range(2))
    assert np.abs(first.coef).max() < 10
    np.testing.assert_array_equal(first.coef, second.coef)


def test_constant_in_one_fold_only():
    weight = np.array([np.arange(N) < 30, np.arange(N) >= 10], float)
    late = np.where(np.arange(N) < 30, 0.7, y)
    model = {"sample_weight": weight, "covariates": np.c_[late**2]}
    fit = certified(with_columns({0: late}), y, 0.05, **model)
    assert (fit.coef[:, 0] != 0).tolist() == [False, True]
    assert (fit.covariate_coef[:, 0] != 0).tolist() == [False, True]


@pytest.mark.parametrize("multiple", [1, 1.5, 1e12])
def test_exact_zeros_at_once_from_r_max_up(multiple):
    fit = certified(X, y, wl.r_max(X, y) * multiple)
    assert not fit.coef.any()
    assert fit.n_iter == 0
    assert fit.intercept == pytest.approx(y.mean())
    assert certified(X, y, wl.r_max(X, y) * 0.9999).n_selected == 1


def test_tiny_r_without_noise():
    X, y = gaussian(1, noise=0)
    assert certified(X, y, 1e-6 * wl.r_max(X, y)).n_selected >= 4


def test_constant_responses_in_a_batch():
    fit = certified(X, np.array([y, 0 * y, 0 * y + 0.1]))
    assert not fit.coef[1:].any()
    assert fit.intercept[1:].tolist() == [0, 0.1]
    assert fit.gap[1:].tolist() == [0, 0]
    assert_same(fit.coef[0], certified(X, y).coef)


def test_response_in_the_span_of_the_covariates():
    z = np.c_[X[:, 0] ** 2]
    fit = certified(X, 3 * z[:, 0] + 1, covariates=z)
    assert not fit.coef.any()
    np.testing.assert_allclose([fit.intercept, *fit.covariate_coef], [1, 3])


def test_weights_drop_and_repeat_rows():
    weight = np.resize([0, 1, 3, 0], N)  # As many rows after as before.
    rows = np.repeat(np.arange(N), weight)
    weighted, repeated = (
        wl.path(X, y, n_r=20, sample_weight=weight),
        wl.path(X[rows], y[rows], n_r=20),
    )
    np.testing.assert_allclose(weighted.r, repeated.r, rtol=1e-12)
    assert_certified(weighted, X[rows], y[rows])
    np.testing.assert_allclose(
        objectives(weighted, X[rows], y[rows]), objectives(repeated, X[rows], y[rows]), rtol=1e-9
    )


def test_traits_missing_in_different_people():
    rng = np.random.default_rng(2)
    present = rng.random((3, N)) > 0.2
    traits = np.where(present, y + rng.standard_normal((3, N)), -9999)
    fit = certified(X, traits, sample_weight=present)
    for coef, trait, rows in zip(fit.coef, traits, present, strict=True):
        assert Oracle(X[rows], trait[rows]).violation(coef, R) <= 1e-6


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "integer": lambda a: a.astype(np.int8),
    "boolean": lambda a: a.astype(bool),
    "big-endian": lambda a: a.astype(">f8"),
    "read-only": read_only,
    "strided": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "DataFrame": pd.DataFrame,
    "mixed DataFrame": lambda a: pd.DataFrame(a).astype({0: bool, 1: int}),
    "list": lambda a: a.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_X_give_the_float64_answer_and_are_unchanged(form):
    binary = (X > 0).astype(float)
    given = FORMS[form](binary.copy())
    fit = wl.fit(given, pd.Series(y), R)
    assert_certified(fit, binary, y)
    assert_same(fit.coef, certified(binary, y).coef)
    np.testing.assert_array_equal(np.asarray(given, float), binary)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 7), (9, 1)])
@pytest.mark.parametrize("intercept", [True, False])
def test_smallest_shapes(n, m, intercept):
    fit = wl.fit(X[:n, :m], y[:n], 1e-3, intercept=intercept)
    assert violations(fit, X[:n, :m], y[:n], intercept=intercept) <= 1e-6
    assert fit.support.any() == (n > 1 or not intercept)


def test_response_as_a_column():
    assert_same(wl.fit(X, y[:, None], R).coef, certified(X, y).coef)
