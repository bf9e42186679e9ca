"""Against R glmnet, scikit-learn's exact path and a published result."""

import json

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle, assert_certified, objectives
from sklearn.linear_model import lars_path

import wlasso_jax as wl
from wlasso_jax._cli import main

NAMES = ["riboflavin", "gasoline", "diabetes"]
ENTRY_ORDER = ["bmi", "ltg", "map", "hdl", "sex", "glu", "tc", "tch", "ldl", "age"]


def command(*arguments):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    assert end.value.code == 0


@pytest.mark.parametrize("name", NAMES)
def test_path_matches_glmnet(real, name):
    X, y, glmnet = real(name)
    fit = wl.path(X, y, glmnet["r"])
    assert_certified(fit, X, y)
    np.testing.assert_allclose(objectives(fit, X, y), glmnet["objective"], rtol=1e-9)
    np.testing.assert_allclose(
        fit.predict(X), glmnet["coef"] @ X.T + glmnet["intercept"][:, None], atol=1e-4 * y.std()
    )
    np.testing.assert_allclose(wl.r_max(X, y), glmnet["r"][0], rtol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_command_matches_glmnet(real, data_folder, tmp_path, name):
    X, y, glmnet = real(name)
    source, grid = data_folder / f"{name}.npz", glmnet["r"].tolist()
    command("path", source, "--r", ",".join(map(repr, grid)), "--out", tmp_path / "out")
    record = json.loads((tmp_path / "out.json").read_text())
    assert record["r"] == grid
    assert all(record["converged"])
    rows = pd.read_csv(tmp_path / "out.coef.tsv", sep="\t")
    with np.load(source) as data:
        names = data["names"].tolist()
    coef, oracle = np.zeros_like(glmnet["coef"]), Oracle(X, y)
    coef[
        np.abs(rows.R.to_numpy()[:, None] - grid).argmin(1), [names.index(name) for name in rows.ID]
    ] = rows.BETA
    for at, r in enumerate(grid):
        assert oracle.violation(coef[at], r, record["intercept"][at], []) <= 1e-6
        assert oracle.objective(coef[at], r) == pytest.approx(glmnet["objective"][at], rel=1e-9)


def test_diabetes_shows_the_published_entry_order(real, data_folder, tmp_path):
    X, y, _ = real("diabetes")
    fit = wl.path(X, y, n_r=1000, r_min_ratio=0.001)
    assert_certified(fit, X, y)
    assert (np.argsort(fit.support.argmax(0)) + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]

    source = data_folder / "diabetes.npz"
    command("path", source, "--n-r", 1000, "--r-min-ratio", 0.001, "--out", tmp_path / "out")
    assert pd.read_csv(tmp_path / "out.coef.tsv", sep="\t").ID.unique().tolist() == ENTRY_ORDER


@pytest.mark.parametrize("name", NAMES[:2])
def test_witness_on_both_sides_of_every_entry_knot(real, name):
    X, y, _ = real(name)
    standard = (X - X.mean(0)) / X.std(0)
    knots, _, coef = lars_path(standard, y - y.mean(), method="lasso", max_iter=2000)
    # Segment i runs from knot i - 1 down to knot i. Nothing is active above the first knot.
    middle = np.c_[np.zeros(X.shape[1]), (coef[:, 1:] + coef[:, :-1]) / 2]
    active = np.abs(middle.T) > 1e-12
    entries = np.flatnonzero((active[1:] & ~active[:-1]).any(1))
    assert len(entries) > len(y)

    spacing = -np.diff(np.r_[np.inf, knots])
    step = np.minimum(1e-5 * knots[entries], np.minimum(spacing[entries], spacing[entries + 1]) / 2)
    r = knots[entries, None] + step[:, None] * [1, -1]
    before = wl.witness(X, y, active[entries, None], r)
    assert before.holds[:, 0].all()
    assert not before.holds[:, 1].any()
    assert (before.margin[:, 1] < 0).all()

    after = wl.witness(X, y, active[entries + 1, None] | active[entries, None], r)
    assert after.holds.all()
    assert_certified(after.fit, X, y)
