"""`check_kkt` and `witness`."""

import re

import jax
import numpy as np
import pytest
from generators import M, awkward, gaussian
from hypothesis import given
from hypothesis import strategies as st
from oracle import Oracle
from sklearn.linear_model import Lasso

import wlasso_jax as wl

WIDE = 5000  # Above 4,096, where a maximum on the CPU can drop a NaN.
R = 0.5


@pytest.fixture(scope="module")
def solved():
    X, y = gaussian(0, m=WIDE)
    X = (X - X.mean(0)) / X.std(0)
    return X, y, Lasso(R, tol=1e-14, max_iter=10**5).fit(X, y).coef_


def test_accepts_the_answer_of_scikit_learn(solved):
    check = wl.check_kkt(*solved, R)
    assert check.ok
    assert check.violation < 1e-10
    assert 0 <= check.gap < 1e-10


def test_rejects_slightly_wrong_answers(solved):
    X, y, coef = solved
    oracle, largest = Oracle(X, y), np.abs(coef).argmax()
    for column, change in ((largest, 1e-5), (WIDE - 1, 1e-12), (largest, -coef[largest])):
        wrong = coef.copy()
        wrong[column] += change
        check = wl.check_kkt(X, y, wrong, R)
        assert not check.ok
        assert check.worst == column
        assert check.violation == pytest.approx(oracle.violation(wrong, R), rel=1e-6)
    assert not wl.check_kkt(X, y, coef, R * (1 + 1e-5)).ok


def test_finds_a_violation_in_the_last_column_alone(solved):
    X, y, coef = solved
    X = X.copy()
    X[:, -1] = y - X @ coef
    check = wl.check_kkt(X, y, coef, R)
    assert (check.ok, check.worst) == (False, WIDE - 1)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("checker", [wl.check_kkt, jax.jit(wl.check_kkt)])
def test_rejects_nan(solved, checker, value):
    X, y, coef = solved
    assert checker(X, y, coef, R).ok
    for column in (0, 4500, WIDE - 1):
        check = checker(X, y, np.where(np.arange(WIDE) == column, value, coef), R)
        assert (check.ok, check.violation, check.worst) == (False, np.inf, column)


@given(st.integers(0, 10_000), st.sampled_from([1e-4, 1e-2, 1.0]))
def test_violation_and_gap_of_perturbed_answers(seed, size):
    X, y, model = awkward(seed)
    oracle = Oracle(X, y, **model)
    r = 0.2 * oracle.r_max() + 0.01 * np.sqrt(oracle.null)
    best = wl.fit(X, y, r, **model).coef
    coef = best * (1 + size * np.random.default_rng(seed).standard_normal(M))
    check = wl.check_kkt(X, y, coef, r, **model)
    assert check.violation == pytest.approx(oracle.violation(coef, r), rel=1e-6, abs=1e-8)
    assert check.gap >= (oracle.objective(coef, r) - oracle.objective(best, r)) / oracle.null - 1e-9


def test_a_fit_aligns_its_path_axis():
    X, y = gaussian(1)
    responses = np.array([y, -y[::-1]])
    fit = wl.path(X, responses, n_r=20)
    assert wl.check_kkt(X, responses, fit).ok.tolist() == [[True] * 20] * 2
    assert wl.check_kkt(X, responses[:, None], fit.coef, fit.r).ok.all()
    assert not wl.check_kkt(X, responses[::-1], fit).ok[:, 1:].any()


def test_witness_margin_and_coefficients(solved):
    X, y, coef = solved
    support = coef != 0
    margin = 1 - np.abs(X.T @ (y - X @ coef))[~support].max() / len(y) / R
    for form in (support, np.flatnonzero(support), set(np.flatnonzero(support))):
        witness = wl.witness(X, y, form, R)
        assert witness.holds
        assert witness.margin == pytest.approx(margin, abs=1e-10)
        assert 0 < witness.error < 1e-10
        np.testing.assert_allclose(witness.coef, coef, atol=1e-9)
    assert not wl.witness(X, y, np.flatnonzero(support)[1:], R).holds


def test_witness_of_the_empty_set(solved):
    X, y, _ = solved
    top = Oracle(X, y).r_max()
    assert wl.witness(X, y, [], top * (1 + 1e-9)).holds
    assert not wl.witness(X, y, [], top * (1 - 1e-9)).holds


def test_witness_is_strict_about_a_duplicate_outside_but_not_inside(solved):
    X, y, coef = solved
    X, support = X.copy(), np.flatnonzero(coef)
    X[:, -1] = -X[:, support[0]]
    outside = wl.witness(X, y, support, R)
    assert not outside.holds
    assert abs(outside.margin) <= outside.error
    assert wl.witness(X, y, [*support, WIDE - 1], R).holds


def test_witness_fails_with_an_unpenalised_column_outside():
    X, y = gaussian(2)
    factor = np.r_[0, np.ones(M - 1)]
    witness = wl.witness(X, y, [[1], [0]], 100, penalty_factor=factor)
    assert witness.holds.tolist() == [False, True]


def test_no_factorisation_is_batched_on_the_cpu():
    """Batched LAPACK calls from several threads can deadlock XLA's thread pool."""
    designs, responses, covariates = np.ones((3, 40, 90)), np.ones((3, 40)), np.ones((3, 40, 2))

    def test(X, y, z):
        return wl.witness(X, y, [1, 2], 0.5, covariates=z)

    text = jax.jit(test).lower(designs, responses, covariates).as_text()
    calls = re.findall(r'@lapack_\w+\(.*num_batch_dims = "(\d)"', text)
    assert set(calls) == {"0"}
