"""`select`: what it finds, what it must not, and the statistics behind it."""

from itertools import combinations

import filesets
import jax
import numpy as np
import pytest
from generators import M, N, gaussian
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import Lasso

import wlasso_jax as wl
from wlasso_jax._selection.evidence import log_tail, normal_scores

RNG = np.random.default_rng(0)
X = RNG.standard_normal((N, M))
y = 3 * X[:, 7] - 2 * X[:, 50] + 0.5 * RNG.standard_normal(N)

ROWS, COLUMNS = 600, 800
FREQUENCY = np.tile(np.exp(RNG.uniform(np.log(0.005), np.log(0.05), COLUMNS)), (ROWS, 1))
FREQUENCY[:, 500:] *= 4 * (np.arange(ROWS) < 150)[:, None]  # A group has these to itself.
RARE = RNG.binomial(2, FREQUENCY).astype(float)
GROUP = 1.0 + 2 * (np.arange(ROWS) < 150)


def chosen(selection):
    return np.flatnonzero(selection.support).tolist()


def test_the_refit_is_weighted_least_squares():
    weight, z = RNG.choice([0.0, 1, 2], N, p=[0.1, 0.6, 0.3]), RNG.standard_normal((N, 2))
    factor = np.r_[0, np.inf, np.ones(M - 2)]
    target = y + z[:, 0] + 0.01 * X[:, 0]
    found = wl.select(X, target, sample_weight=weight, covariates=z, penalty_factor=factor)
    assert chosen(found) == [0, 7, 50]
    A, root = np.c_[np.ones(N), z, X[:, [0, 7, 50]]], np.sqrt(weight / weight.sum())
    coef, (rss,), *_ = np.linalg.lstsq(A * root[:, None], target * root)
    np.testing.assert_allclose(found.predict(X, z), A @ coef, atol=1e-10)
    n = np.count_nonzero(weight)
    assert found.sigma == pytest.approx(np.sqrt(rss * n / (n - 6)))
    t = stats.t.isf(0.01 / (M - 2) / 2, n - 6)
    assert found.threshold == pytest.approx(t * found.sigma / np.sqrt(n))


@given(st.integers(0, 10_000))
@settings(max_examples=15)
def test_units_do_not_matter(seed):
    X, y = gaussian(seed, rho=0.5, k=3, noise=0.7)
    rng = np.random.default_rng(seed)
    scale, unit = 10 ** rng.uniform(-6, 6, M) * rng.choice([-1, 1], M), 10 ** rng.uniform(-6, 6)
    plain, scaled = wl.select(X, y), wl.select((X + 50) * scale, (y - 9) * unit)
    np.testing.assert_allclose(scaled.coef * scale / unit, plain.coef, rtol=1e-7)
    assert scaled.sigma == pytest.approx(plain.sigma * unit)


@given(st.integers(0, 10_000))
@settings(max_examples=15)
def test_no_pair_of_columns_fits_better_than_a_selected_pair(seed):
    X, y = gaussian(seed, rho=0.9, k=2, noise=0.5)
    found = wl.select(X, y)
    if len(chosen(found)) == 2:
        Xc, yc = X - X.mean(0), y - y.mean()
        pairs = np.array(list(combinations(range(M), 2)))
        cross = (yc @ Xc)[pairs][..., None]
        gram = (Xc.T @ Xc)[pairs[:, :, None], pairs[:, None]]
        assert (
            chosen(found)
            == pairs[(cross * np.linalg.solve(gram, cross)).sum((1, 2)).argmax()].tolist()
        )


def test_batches_equal_separate_calls():
    designs, responses = np.stack([X, X[:, ::-1]]), np.stack([y, X[:, 3], 0 * y + 2])
    found = wl.select(designs[:, None], responses)
    expected = [[[7, 50], [3], []], [[M - 51, M - 8], [M - 4], []]]
    assert [[chosen(found[d, t]) for t in range(3)] for d in range(2)] == expected
    np.testing.assert_allclose(found.coef[0, 0], wl.select(X, y).coef)
    assert found.converged.all()


def test_near_duplicates_are_named_and_the_first_exact_copy_is_chosen():
    copies = X.copy()
    copies[:, 2], copies[:, 80] = 1 - 4 * X[:, 7], X[:, 50] + 0.2 * X[:, 80]
    found = wl.select(copies, 3 * X[:, 7] - 2 * X[:, 50] + 0.05 * X[:, 0] ** 2)
    assert found.near_duplicates == {2: [7], 50: [80]}
    expected = [-1, np.corrcoef(copies[:, [50, 80]].T)[0, 1]]
    np.testing.assert_allclose(sorted(found.pairs.correlation), expected)


def test_without_an_intercept_a_column_of_ones_can_be_selected():
    ones = np.c_[np.ones(N), X[:, 1:]]
    assert chosen(wl.select(ones, y + 4, intercept=False)) == [0, 7, 50]


def test_float32_on_the_device():
    found = wl.select(jax.numpy.asarray(X, np.float32), y)
    assert chosen(found) == [7, 50]
    assert isinstance(found.coef, jax.Array)
    assert found.coef.dtype == found.sigma.dtype == np.float32


def test_genotypes_equal_their_imputed_matrix(tmp_path):
    calls = filesets.random_calls(0)
    calls[:, 100] = 2 - calls[:, 9]
    dense = filesets.imputed(calls)
    trait = dense[:, [9, 30]] / dense[:, [9, 30]].std(0) @ [3, -3] + RNG.standard_normal(len(calls))
    found = wl.select(wl.read_plink(filesets.write(tmp_path / "g", calls)), trait)
    assert found.near_duplicates == {9: [100], 30: []}
    A = np.c_[np.ones(len(calls)), dense[:, [9, 30]]]
    np.testing.assert_allclose(found.coef[[9, 30]], np.linalg.lstsq(A, trait)[0][1:])


def test_more_effects_than_the_first_path_holds():
    rng = np.random.default_rng(1)
    wide, truth = rng.standard_normal((ROWS, COLUMNS)), np.arange(0, COLUMNS, 10)
    found = wl.select(wide, wide[:, truth].sum(1) + rng.standard_normal(ROWS))
    assert chosen(found) == truth.tolist()


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, shape: rng.lognormal(size=shape),
        lambda rng, shape: 1.0 * (rng.random(shape) < 0.05),
        lambda rng, shape: rng.standard_normal(shape) * GROUP,
    ],
    ids=["skew", "ties", "unequal variances"],
)
def test_noise_on_rare_variants_selects_nothing(noise):
    found = wl.select(RARE, noise(np.random.default_rng(2), (16, ROWS)))
    assert found.support.any(-1).sum() <= 1


def test_a_column_that_marks_the_noisy_group_is_still_found():
    marked = np.c_[GROUP, RARE[:, 1:]]
    noise = np.random.default_rng(3).standard_normal(ROWS) * GROUP
    assert chosen(wl.select(marked, 1.5 * GROUP + RARE[:, 5] / RARE[:, 5].std() + noise)) == [0, 5]


@pytest.mark.parametrize("carriers", [3, 10, 100])
def test_the_saddlepoint_follows_the_tail_of_a_sum_of_exponentials(carriers):
    scores = stats.expon.ppf((np.arange(200_000) + 0.5) / 200_000)
    observed = stats.gamma.isf(1e-4, carriers) - carriers
    found = log_tail(np.ones(carriers), scores - scores.mean(), observed)
    assert np.exp(found) == pytest.approx(1e-4, rel=0.35)


def test_ties_share_a_score():
    values = np.array([0.3, 0.1 + 0.2, -5, 7])
    expected = stats.norm.ppf([0.5, 0.5, 0.125, 0.875])
    np.testing.assert_allclose(normal_scores(values), expected, atol=1e-12)


def test_the_papers_rule():
    r = 2 * 0.5 * (np.log(M * N) / N) ** 0.25
    found = wl.select(X, y, method="lasso", A=2, sigma=0.5, rate="nonparametric")
    assert found.threshold == pytest.approx(r)
    np.testing.assert_array_equal(found.support, wl.fit(X, y, r).support)

    def excess(sigma):
        lasso = Lasso(sigma * np.sqrt(2 * np.log(M) / N), tol=1e-12).fit(X / X.std(0), y)
        return np.std(y - lasso.predict(X / X.std(0))) - sigma

    found = wl.select(X, [y, 0 * y], method="lasso")
    assert found.sigma == pytest.approx([optimize.brentq(excess, 0.1, 10), 0], rel=1e-4)
    assert found.threshold[0] == pytest.approx(found.sigma[0] * np.sqrt(2 * np.log(M * N) / N))
    assert found.converged.all()


def test_diabetes(real):
    X, y, _ = real("diabetes")
    assert chosen(wl.select(X, y)) == [1, 2, 3, 6, 8]


def test_a_failed_path_gives_no_selection():
    with pytest.warns(wl.ConvergenceWarning, match="max_iter"):
        found = wl.select(X, y, max_iter=1)
    assert not found.converged
    assert not found.support.any()
    assert np.isnan(found.sigma)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1}, "alpha is 1"),
        ({"A": 2}, "A has no effect"),
        ({"method": "best"}, "method is 'best'"),
        ({"method": "lasso", "rate": "fast"}, "rate is 'fast'"),
        ({"method": "lasso", "sigma": 0}, "sigma must be positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        wl.select(X, y, **options)


def test_a_trace_is_refused():
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(wl.select)(X, y)
