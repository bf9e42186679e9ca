"""The Fit object, and its saved form."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
from generators import M, gaussian

import wlasso_jax as wl
from wlasso_jax import _predict

X, y = gaussian(0)
Z = X[:, :2] ** 2


@pytest.fixture(scope="module")
def fit():
    return wl.path(X, [y, -y], n_r=4, covariates=Z)


def test_is_an_immutable_sparse_pytree(fit):
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.r = 1
    with pytest.raises(ValueError, match="read-only"):
        fit.values[0] = 1
    assert fit.values.shape == (2, 4, fit.n_selected.max())
    np.testing.assert_array_equal(fit.support, fit.coef != 0)
    np.testing.assert_allclose(jax.jit(lambda fit: fit.coef)(fit), fit.coef, rtol=1e-6)


def test_repr_is_short(fit):
    assert "\n" not in repr(fit)
    assert "8 of 8: converged" in repr(fit)
    assert repr(fit[0, 0]).endswith(", converged)")
    assert "abstract" in repr(jax.eval_shape(lambda fit: fit, fit))


@pytest.mark.parametrize(
    ("key", "is_path"),
    [
        (0, True),
        ((0, -1), False),
        ((..., 2), False),
        ((slice(None), slice(2)), True),
        ((1, [0, 2]), True),
    ],
)
def test_indexing(fit, key, is_path):
    assert fit[key].is_path == is_path
    np.testing.assert_array_equal(
        fit[key].coef, np.moveaxis([c[key] for c in np.moveaxis(fit.coef, -1, 0)], 0, -1)
    )


@pytest.mark.parametrize("elements", [2**23, 1])
def test_predict(fit, monkeypatch, elements):
    monkeypatch.setattr(_predict, "_BLOCK_ELEMENTS", elements)
    expected = fit.coef @ X.T + fit.covariate_coef @ Z.T + fit.intercept[..., None]
    np.testing.assert_allclose(fit.predict(X, Z), expected, atol=1e-12)
    np.testing.assert_allclose(fit[1, 2].predict(X, Z), expected[1, 2], atol=1e-12)
    np.testing.assert_allclose(fit[0, 0].predict(X, Z), expected[0, 0], atol=1e-12)
    traced = jax.jit(lambda fit, X: fit.predict(X, Z))(fit, X)
    np.testing.assert_allclose(traced, expected, atol=1e-4)


def test_predict_refuses(fit):
    with pytest.raises(ValueError, match=r"0 covariates, but the fit has .* 2 covariates"):
        fit.predict(X)
    with pytest.raises(ValueError, match="X has 89 columns"):
        fit.predict(X[:, 1:], Z)
    column = fit.indices[0, -1, 0]
    with pytest.raises(ValueError, match=rf"X\[0, {column}\] is nan"):
        fit.predict(np.where(np.arange(M) == column, np.nan, X), Z)


def test_save_and_load(fit, tmp_path):
    named = dataclasses.replace(
        fit[0, 1], names=tuple(f"é{j}" for j in range(M)), covariate_names=("a", "b")
    )
    for original in (fit, fit[0, 0], named, jax.device_put(fit)):
        original.save(tmp_path / "model")
        loaded = wl.load(tmp_path / "model")
        assert jax.tree.structure(loaded) == jax.tree.structure(original)
        for name in ("coef", "intercept", "covariate_coef", "r", "kkt", "gap", "status", "n_iter"):
            np.testing.assert_array_equal(
                np.asarray(getattr(loaded, name)), np.asarray(getattr(original, name)), strict=True
            )
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_failed_save_leaves_the_earlier_file(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "model")

    def full_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit[0].save(tmp_path / "model")
    assert wl.load(tmp_path / "model").shape == fit.shape
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2.*Upgrade"),
        ({"values": np.array([print], object)}, "damaged"),
        ({"n_columns": 1}, "indices do not match"),
        ({"kkt": np.zeros(3)}, "kkt has the wrong"),
    ],
)
def test_load_refuses(fit, tmp_path, change, message):
    fit.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        np.savez(tmp_path / "changed.npz", **dict(archive) | change)
    with pytest.raises(ValueError, match=message):
        wl.load(tmp_path / "changed.npz")


def test_load_refuses_a_truncated_file(fit, tmp_path):
    fit.save(tmp_path / "model")
    whole = (tmp_path / "model").read_bytes()
    for length in (0, 100, len(whole) - 5):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            wl.load(tmp_path / "cut")


def test_import_adds_nothing_heavy_and_changes_no_setting():
    program = (
        "import sys, jax; before = set(sys.modules), dict(jax.config.values); import wlasso_jax;"
        "assert jax.config.values == before[1];"
        "print(*{m.split('.')[0] for m in set(sys.modules) - before[0]} - sys.stdlib_module_names)"
    )
    added = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(added) - {"numpy", "jax"} == {"wlasso_jax"}
