"""FISTA and pivoting each solve the restricted problem alone."""

import jax
import jax.numpy as jnp
import numpy as np
from generators import gaussian
from hypothesis import given
from hypothesis import strategies as st
from oracle import Oracle

from wlasso_jax._solver.fista import fista, soft_threshold
from wlasso_jax._solver.pivoting import Tableau, finish
from wlasso_jax._solver.restricted import Restricted

K = 48
R = np.array([0.5, 0.1, 0.02])
seeds = st.integers(0, 1000)


def restricted(X, y):
    t = R[:, None] * np.ones(K)
    return Restricted(X.T @ X / len(y), np.zeros(K), X.T @ y / len(y), t, 1e-9 * t)


def assert_solved(X, y, u):
    oracle = Oracle(X, y, intercept=False, standardize=False)
    assert max(map(oracle.violation, np.asarray(u), R)) < 2e-9


@given(st.floats(-9, 9), st.floats(-9, 9), st.floats(0, 9))
def test_soft_threshold(u, d, t):
    expected = np.sign(u + d) * max(abs(u + d) - t, 0)
    np.testing.assert_allclose(
        u + soft_threshold(jnp.float32(u), d - t, d + t), expected, atol=1e-5
    )


@jax.jit
def run_fista(problem):
    u = jnp.zeros((len(R), K))
    return fista(problem, u, problem.gradient(u), jnp.full(len(R), 5000), True)


@given(seeds)
def test_fista_reaches_float64_accuracy_with_float32_steps(seed):
    X, y = gaussian(seed, n=100, m=K, rho=0.8)
    with jax.enable_x64(True):
        u, _, steps = run_fista(restricted(X, y))
        assert steps.max() < 1000
    assert_solved(X, y, u)


@given(seeds, st.sampled_from([10, 30, 100]), st.booleans())
def test_pivoting_solves_singular_problems_from_any_start(seed, n, dense_start):
    X, y = gaussian(seed, n=n, m=K, rho=0.99)
    X[:, 1], X[:, 2] = X[:, 0], X[:, 0] - X[:, 3]
    start = dense_start * np.random.default_rng(seed).standard_normal((len(R), K))
    empty = Tableau(np.zeros((K, K)), np.zeros(K, bool))
    with jax.enable_x64(True):
        u, tableau, _ = jax.jit(finish)(
            restricted(X, y), empty, start, np.full(len(R), 1000, np.int32)
        )
    assert_solved(X, y, u)
    basic = np.asarray(tableau.basic)
    assert np.linalg.matrix_rank(X[:, basic]) == basic.sum()
