"""Checks that need several devices. `test_scaling_out.py` runs them in processes of their own.

python on_devices.py FILESET CHECK,CHECK [COORDINATOR PROCESS]
"""

import re
import sys
from collections import Counter

import filesets
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generators import awkward, gaussian
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from oracle import assert_certified

import wlasso_jax as wl
from wlasso_jax._mesh import to_host
from wlasso_jax._plink.genotypes import Fileset

CALLS = filesets.random_calls(0)
R = np.array([1.0, 0.3, 0.1])


def placed(array, kind, *spec):
    mesh = jax.make_mesh((jax.device_count(),), ("d",), (kind,))
    sharding = NamedSharding(mesh, PartitionSpec(*spec))
    return jax.make_array_from_callback(array.shape, sharding, lambda at: array[at])


def assert_same(many, one):
    assert many.n_columns == one.n_columns
    np.testing.assert_allclose(many.coef, one.coef, atol=1e-5)


def uneven_columns(_):
    for seed in (0, 3, 5):
        X, y, model = awkward(seed)
        assert X.shape[1] % 4
        fit = wl.path(X, y, n_r=3, device="all", **model)
        assert_certified(fit, X, y, **model)
        assert wl.check_kkt(X, y, fit, device="all", **model).ok.all()
    X[3, -1] = np.nan
    with pytest.raises(ValueError, match=r"X\[3, 89\] is nan"):
        wl.path(X, y, n_r=3, device="all", **model)


def dense(_):
    X, y = gaussian(0)
    X[:, -1] += y
    fit = wl.path(X, y, R, device="all")
    assert fit.support[:, -1].all()
    assert_same(fit, wl.path(X, y, R))


def witness_and_select(_):
    X, y = gaussian(0, noise=0.2)
    support = wl.select(X, y, device="all").support
    assert np.array_equal(support, wl.select(X, y).support)
    many, one = (wl.witness(X, y, support, 0.3, device=device) for device in ("all", None))
    assert many.margin == pytest.approx(one.margin)


def genotypes(prefix):
    read, original = Counter(), Fileset.read_codes

    def counted(self, variants, out):
        read.update(self.places[variants, 1].tolist())
        original(self, variants, out)

    y = filesets.trait(CALLS, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fileset, "read_codes", counted)
        X = wl.read_plink(prefix, geno=1, device="all")
        fit = wl.path(X, y, R, device="all", memory=2**22)
    owners = np.array(list(read)) * jax.process_count() / filesets.M
    assert np.abs(owners - jax.process_index() - 0.5).max() <= 0.52
    assert_certified(fit, filesets.imputed(CALLS), y)
    assert_same(fit, wl.path(X, y, R))


def replicates(_):
    X, y = map(np.array, zip(*map(gaussian, range(12)), strict=True))
    assert_certified(wl.path(X[:11], y[:11], R, device="all"), X[:11], y[:11])
    assert_certified(wl.path(X[0], y[:3], R, device="all", shard="replicates"), X[0], y[:3])
    with jax.enable_x64(True):
        assert_certified(wl.path(placed(X, AxisType.Explicit, "d"), y, R), X, y)


def already_sharded(_):
    X, y = gaussian(1, m=92)
    one = wl.path(X, y, R)
    for kind, spec in ((AxisType.Explicit, (None, "d")), (AxisType.Auto, ("d", None))):
        with jax.enable_x64(True):
            shards = placed(X, kind, *spec)
            with jax.set_mesh(shards.sharding.mesh):
                fit = wl.path(shards, y, R)
                assert fit.values.devices() == shards.devices()
                assert_same(fit, one)
                np.testing.assert_allclose(to_host(fit.predict(shards)), one.predict(X), atol=1e-5)


def traffic(compiled):
    """The most entries in any array that a compiled program sends between devices."""
    sent = re.findall(r"= (.*?) (?:all-|collective-|reduce-scatter)[\w-]*\(", compiled.as_text())
    shapes = [dims.split(",") for line in sent for dims in re.findall(r"\[([\d,]+)\]", line)]
    return max((np.prod(np.array(dims, int)) for dims in shapes), default=0)


def traced_columns(_):
    X, y = gaussian(2, m=40_000)
    X, y = X.astype(np.float32), y.astype(np.float32)
    for kind in (AxisType.Explicit, AxisType.Auto):
        shards = placed(X, kind, None, "d")
        compiled = jax.jit(lambda X, y: wl.path(X, y, R)).lower(shards, y).compile()
        # Less than one number for each column of a share.
        assert 0 < traffic(compiled) < X.shape[1] // jax.device_count()
        assert_certified(compiled(shards, y), X, y, tol=1e-3)


def gradients(_):
    X, y = (a.astype(np.float32) for a in gaussian(1, m=92))
    grad = jax.jit(jax.grad(lambda y, X: (wl.fit(X, y, 0.5).predict(X) ** 2).sum()))
    many = grad(y, placed(X, AxisType.Explicit, None, "d"))
    np.testing.assert_allclose(many, grad(y, jnp.asarray(X)), atol=0.02)


def traced_replicates(_):
    X, y = (np.array(a, np.float32) for a in zip(*map(gaussian, range(8)), strict=True))
    shards = placed(X, AxisType.Auto, "d"), placed(y, AxisType.Auto, "d")
    compiled = jax.jit(jax.vmap(lambda X, y: wl.fit(X, y, 0.5))).lower(*shards).compile()
    assert traffic(compiled) == 0
    assert_certified(compiled(*shards), X, y, tol=1e-3)


def explicit_replicates(_):
    X, y = (np.array(a, np.float32) for a in zip(*map(gaussian, range(8)), strict=True))
    shards, spec = [placed(a, AxisType.Explicit, "d") for a in (X, y)], PartitionSpec("d")
    specs = {"mesh": shards[0].sharding.mesh, "in_specs": spec, "out_specs": spec}
    solve = jax.shard_map(lambda X, y: wl.fit(X, y, 0.5), **specs, check_vma=False)
    assert_certified(jax.jit(solve)(*shards), X, y, tol=1e-3)
    compiled = jax.jit(jax.vmap(lambda X, y: wl.fit(X, y, 0.5))).lower(*shards).compile()
    assert traffic(compiled) < X[0].size
    assert_certified(compiled(*shards), X, y, tol=1e-3)


def disagreement(_):
    X, y = gaussian(0)
    with pytest.raises(ValueError, match="different data"):
        wl.path(X, y + jax.process_index(), R, device="all")


if __name__ == "__main__":
    prefix, checks, *cluster = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    if cluster:
        address, process = cluster
        jax.distributed.initialize(
            address,
            2,
            int(process),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    for name in checks.split(","):
        globals()[name](prefix)
        print(name, "passed", flush=True)
