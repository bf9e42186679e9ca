"""SciPy matrices and data frames."""

import jax
import numpy as np
import pandas as pd
import pytest
from generators import M, N, cases, gaussian
from oracle import assert_certified
from scipy import sparse

import wlasso_jax as wl
from wlasso_jax._designs.sparse import SparseMatrix
from wlasso_jax._solver.problem import Model
from wlasso_jax._solver.restate import prepare

X, Y = gaussian(0)
MASK = np.random.default_rng(0).random((N, M)) < np.geomspace(0.005, 2, M)
X = X * MASK


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_every_format_gives_the_dense_answer(kind):
    fit = wl.path(kind(X), Y, n_r=20)
    np.testing.assert_allclose(fit.predict(kind(X)), wl.path(X, Y, n_r=20).predict(X), atol=1e-5)


def test_repeated_entries_are_summed_and_the_input_is_kept():
    half = sparse.csc_array(X / 2)
    twice = sparse.csc_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr))
    assert_certified(wl.path(twice, Y, n_r=20), X, Y)
    assert twice.nnz == 2 * half.nnz


def test_logistic_under_jit():
    matrix, y = sparse.csr_array(X, dtype=np.float32), cases(Y, 0)

    @jax.jit
    def run(y):
        fit = wl.fit(matrix, y, 0.05, family="binomial")
        return fit, fit.predict(matrix)

    fit, predicted = run(y)
    assert_certified(fit, matrix.toarray(), y, tol=1e-3, family="binomial")
    np.testing.assert_allclose(predicted, fit.predict(X), atol=1e-5)


def test_a_pass_never_holds_rows_by_columns():
    n = m = 100_000
    matrix = SparseMatrix(sparse.random_array((n, m), density=1e-5, rng=0))
    model = Model(np.ones((1, n), np.float32), None, None, None, True, True, False)
    compiled = jax.jit(prepare).lower(matrix.resident(np.float32), model).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200 * m


def test_a_nan_is_located():
    with pytest.raises(ValueError, match=r"X\[3, 89\] is nan"):
        wl.fit(sparse.csr_array(([np.nan], ([3], [89])), (N, M)), Y, 0.1)


def test_a_data_frame_keeps_its_names(tmp_path):
    frame = pd.DataFrame(X).add_prefix("gene")
    y = 5 * X[:, 80] + Y / 10
    fit = wl.fit(frame, y, 1.0)
    fit.save(tmp_path / "fit")
    assert wl.load(tmp_path / "fit").selected == fit.selected == {"gene80": fit.coef[80]}
    assert list(wl.select(frame, y).selected) == ["gene80"]
    shuffled = frame.iloc[:, ::-1].assign(note="text")
    np.testing.assert_array_equal(fit.predict(shuffled), fit.predict(X))
    with pytest.raises(ValueError, match="'gene0' is absent"):
        fit.predict(frame.rename(columns={"gene0": "other"}))
