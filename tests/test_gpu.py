"""What can be checked of the GPU path on any machine."""

import re
from dataclasses import replace

import filesets
import jax
import numpy as np
import pytest
from generators import awkward, gaussian
from oracle import assert_certified

import wlasso_jax as wl
from wlasso_jax import _call
from wlasso_jax._solver.fista import fista
from wlasso_jax._solver.plan import Plan
from wlasso_jax._solver.restricted import Restricted


def lowered_for_cuda(function, *arguments):
    with jax.default_device("gpu"):
        traced = jax.jit(function).trace(*arguments)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def rough_products(program):
    """Floating-point products that a GPU may round to TF32 or less, and the count of all."""
    lines = [line for line in program.splitlines() if re.search(r"\.(dot|convolution)", line)]
    floating = [line for line in lines if not re.search(r"xi8>.*xi8>.*xi32>", line)]
    exact = re.compile(r"precision = \[HIGHEST, HIGHEST\] : \(.*f(32|64)>, .*f(32|64)>\)")
    return [line for line in floating if not exact.search(line)], len(floating)


def test_a_rough_product_would_be_noticed():
    ones = np.ones((4, 4), np.float32)
    assert len(rough_products(lowered_for_cuda(jax.numpy.matmul, ones, ones))[0]) == 1


@pytest.mark.parametrize("kind", ["dense", "genotypes"])
def test_no_product_has_reduced_precision(kind, tmp_path):
    X, y, model = awkward(0, filesets.N, filesets.M)
    if kind == "genotypes":
        X = wl.read_plink(filesets.write(tmp_path / "g", filesets.random_calls(0)))

    def everything(X, y, model):
        model |= {"intercept": True, "standardize": True}
        fit, slope = jax.jvp(lambda y: wl.path(X, y, n_r=5, **model), [y], [y])
        checks = wl.check_kkt(X, y, fit, **model), wl.witness(X, y, [0, 1], 0.1, **model)
        return fit.predict(X, model["covariates"]), slope.values, checks

    rough, total = rough_products(lowered_for_cuda(everything, X, y, model))
    assert total > 20
    assert rough == []


def test_fista_steps_between_checks_on_a_gpu():
    def loops(on_cpu):
        eye, ones = np.eye(4, dtype=np.float32), np.ones((2, 4), np.float32)
        problem = Restricted(eye, ones[0], ones[0], ones, ones)
        program = jax.make_jaxpr(fista, static_argnums=4)(problem, ones, ones, ones[:, 0], on_cpu)
        return re.findall(r"length=(\d+)", str(program))

    assert (loops(True), loops(False)) == ([], ["24"])


def test_the_gpu_plan_is_certified_wherever_it_runs(monkeypatch):
    monkeypatch.setattr(_call, "Plan", lambda *a, **k: replace(Plan(*a, **k), on_cpu=False))
    X, y = map(np.array, zip(*(gaussian(seed, rho=0.9) for seed in range(3)), strict=True))
    assert_certified(wl.path(X, y, n_r=40), X, y)
