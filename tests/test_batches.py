"""Batches by leading axes agree with a loop, however they are chunked."""

import numpy as np
import pytest
from generators import M, N, gaussian
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from oracle import assert_certified, objectives

import wlasso_jax as wl
from wlasso_jax._batch import eager
from wlasso_jax._batch.layout import Chunks, Layout, Operands
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.problem import Model

Xs, ys = map(np.array, zip(*(gaussian(seed) for seed in range(35)), strict=True))
rng = np.random.default_rng(0)


def test_every_argument_broadcasts():
    model = {
        "sample_weight": rng.uniform(0, 1, (3, 1, N)),
        "covariates": rng.standard_normal((2, N, 2)),
        "penalty_factor": rng.uniform(0.5, 2, (3, 1, M)),
    }
    r = np.array([0.4, 0.1])[:, None, None]
    fit = wl.fit(Xs[:2], ys[:2], r, **model)
    assert fit.coef.shape == (2, 3, 2, M)
    assert fit.predict(Xs[:2], model["covariates"]).shape == (2, 3, 2, N)
    np.testing.assert_array_equal(fit.r, np.broadcast_to(r, fit.shape))
    assert_certified(fit, Xs[:2], ys[:2], **model)
    assert wl.check_kkt(Xs[:2], ys[:2], fit, **model).ok.all()


def test_each_response_has_its_own_grid_and_matches_its_own_call():
    together = wl.path(Xs[0], ys[:3], n_r=20)
    assert_certified(together, Xs[0], ys[:3])
    np.testing.assert_allclose(wl.r_max(Xs[0], ys[:3]), together.r[:, 0])
    for at, y in enumerate(ys[:3]):
        alone = wl.path(Xs[0], y, n_r=20)
        np.testing.assert_allclose(together.r[at], alone.r)
        np.testing.assert_allclose(
            objectives(together[at], Xs[0], y), objectives(alone, Xs[0], y), rtol=1e-9
        )


def test_a_small_memory_budget_only_changes_the_chunks(monkeypatch):
    monkeypatch.setattr(eager, "memory_budget", lambda device: 1)
    calls = []
    X = Xs[:4].reshape(2, 2, 1, N, M)
    fit = wl.path(X, ys[:3], n_r=20, progress=lambda *counts: calls.append(counts))
    assert len(calls) > 12
    assert max(calls) == (240, 240)
    assert_certified(fit, X, ys[:3])


@pytest.mark.parametrize("order", "CF")
def test_many_small_designs(order):
    assert_certified(wl.fit(np.asarray(Xs, order=order), ys, 0.1), Xs, ys)


def test_bad_value_among_many_designs():
    spoiled = Xs.copy()
    spoiled[33, 2, 5] = np.nan
    with pytest.raises(ValueError, match=r"X\[33, 2, 5\] is nan"):
        wl.fit(spoiled, ys, 0.1)


def test_one_failure_leaves_the_rest():
    with pytest.warns(wl.ConvergenceWarning, match="1 of 3"):
        fit = wl.path(Xs[0], ys[:3], n_r=1, r_min_ratio=1, tol=[1e-6, 1e-20, 1e-6])
    assert fit.converged.ravel().tolist() == [True, False, True]
    assert_certified(fit[::2], Xs[0], ys[:3:2])


@given(mutually_broadcastable_shapes(num_shapes=3, max_dims=4, max_side=3))
def test_chunks_cover_the_batch_and_restore_its_shape(shapes):
    rank = len(shapes.result_shape)
    design, y, r = (
        np.arange(np.prod(shape), dtype=float).reshape((1,) * (rank - len(shape)) + shape)
        for shape in shapes.input_shapes
    )
    operands = Operands(Model(y[..., None], None, None, None, True, True, False), {}, {"r": r})
    chunks = Chunks(
        Layout(operands, design.shape), (1, 1), operands, Plan(False, True, None), 10_000
    )
    results = []
    for start in chunks.starts:
        mine = chunks.operands(chunks.rows(*start), y.dtype)
        matrix = start[0] + np.arange(len(mine.model.y)) // chunks.problems.size
        results.append(1e4 * matrix[:, None] + 100 * mine.model.y + mine.per_value["r"])
    np.testing.assert_array_equal(chunks.assemble(np.array(results)), 1e4 * design + 100 * y + r)
