"""Each picture holds the numbers of its result."""

import filesets
import numpy as np
import pandas as pd
import pytest
from generators import gaussian
from matplotlib.figure import Figure
from matplotlib.image import imread

import wlasso_jax as wl
from wlasso_jax import plot

X, Y = gaussian(0, noise=0.3)
FRAME = pd.DataFrame(X).add_prefix(r"$\g")


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()  # Names that look like broken TeX must stay text.


def test_path(ax):
    fit = wl.path(FRAME, Y, n_r=20)
    assert plot.path(fit, ax, labels=2) is ax
    first = np.abs(fit.coef[1]).argmax()
    assert any(np.array_equal(line.get_ydata(), fit.coef[:, first]) for line in ax.lines)
    assert FRAME.columns[first] in [text.get_text() for text in ax.texts]
    assert len(ax.collections[0].get_paths()) == fit.support.any(0).sum() - 2
    with pytest.raises(ValueError, match="Index it"):
        plot.coefficients(fit, ax)


def test_cross_validation(ax):
    cv = wl.cross_validate(X, Y, folds=4, n_r=20)
    curve, best, simplest = plot.cross_validation(cv, ax).lines
    np.testing.assert_array_equal(curve.get_ydata(), cv.loss[::-1])
    assert (best.get_xdata()[0], simplest.get_xdata()[0]) == (cv.r_min, cv.r_1se)


def test_margins(ax):
    fit = wl.fit(X, Y, 0.5)
    expected = np.abs((Y - fit.predict(X)) @ X) / len(Y) / X.std(0) / 0.5 * ~fit.support
    drawn = plot.margins(X, Y, fit, ax).patches[0].get_data().values
    np.testing.assert_allclose(drawn, expected, atol=1e-9)


def test_stability(ax):
    stable = wl.stability_selection(X, 3 * X[:, 4] + Y / 4, pairs=3)
    assert plot.stability(stable, ax).texts[0].get_text() == "4"
    np.testing.assert_allclose(stable.by_size[-1], stable.frequency[stable.leaders])


def test_nothing_selected(ax):
    fit = wl.path(X, Y, np.linspace(50, 60, 20))
    assert not plot.path(fit, ax).lines
    assert not plot.coefficients(fit[0], ax.figure.add_subplot()).texts


def test_the_genome_is_in_natural_order(ax, tmp_path):
    calls = filesets.random_calls(0)
    names = np.repeat(["10", "2", "X"], filesets.M // 3)
    genotypes = wl.read_plink(filesets.write(tmp_path / "g", calls, chromosome=names))
    fit = wl.fit(genotypes, filesets.trait(calls, 0), 0.3)
    assert [tick.get_text() for tick in plot.genome(fit, ax).get_xticklabels()] == ["2", "10", "X"]
    np.testing.assert_array_equal(ax.collections[1].get_offsets()[:, 1], fit.coef[fit.support])


@pytest.mark.parametrize(
    "line",
    [
        "path t.csv --response y --n-r 20",
        "cv t.csv --response y --n-r 20 --folds 4",
        "simulate --n 30 --replicates 2",
    ],
)
def test_the_command_saves_a_picture(run, line):
    FRAME.assign(y=Y).to_csv("t.csv", index=False)
    assert "o.png" in run(f"{line} --plot --out o")
    assert imread("o.png").std() > 0.05
