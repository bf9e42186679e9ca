"""`read_plink`, and genotypes wherever X goes."""

import tempfile
from pathlib import Path

import filesets
import jax
import numpy as np
import pgenlib
import pytest
from bed_reader import open_bed
from filesets import M, N, imputed, random_calls, write
from hypothesis import given
from hypothesis import strategies as st
from oracle import Oracle, assert_certified, violations

import wlasso_jax as wl
from wlasso_jax._designs.digits import sketch
from wlasso_jax._plink.cohort import write_cohort

CALLS = random_calls(0)
X, y = imputed(CALLS), filesets.trait(CALLS, 0)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return write(tmp_path_factory.mktemp("plink") / "all", CALLS)


@given(st.integers(0, 1000), st.integers(1, 8))
def test_genotypes_equal_bed_reader(seed, n):
    with tempfile.TemporaryDirectory() as folder:
        prefix = write(Path(folder) / "g", random_calls(seed, n, 12))
        genotypes = wl.read_plink(prefix)
        with open_bed(prefix + ".bed") as bed:
            expected = bed.read(dtype="float64")
            assert genotypes.variants.a1.tolist() == bed.allele_1.tolist()
        np.testing.assert_array_equal(genotypes.read(), expected)
        classes = [*(expected == copies for copies in range(3)), np.isnan(expected)]
        np.testing.assert_array_equal(genotypes.counts(), np.sum(classes, 1))


def test_simulated_cohort_is_a_valid_fileset(tmp_path):
    write_cohort(str(tmp_path / "c"), 1001, 205, np.random.default_rng(0))
    with open_bed(tmp_path / "c.bed") as bed:
        calls = bed.read()
    np.testing.assert_array_equal(wl.read_plink(tmp_path / "c").read(), calls)
    assert np.isnan(calls).mean() == pytest.approx(0.01, rel=0.05)
    assert np.nanmean(calls) / 2 == pytest.approx(0.495 / np.log(100), rel=0.25)


@given(st.integers(0, 1000), st.booleans())
def test_each_problem_imputes_from_its_own_people(prefix, seed, binary):
    rng = np.random.default_rng(seed)
    weight = (rng.random((2, N)) > 0.3) * (1.0 if binary else rng.uniform(0.01, 3, (2, N)))
    traits = np.array([filesets.trait(CALLS, seed + t) for t in range(2)])
    model = {"sample_weight": weight, "intercept": bool(seed % 2)}
    genotypes, dense = wl.read_plink(prefix), np.array([imputed(CALLS, w) for w in weight])
    fit = wl.path(genotypes, traits, n_r=15, **model)
    assert_certified(fit, dense, traits, **model)
    assert fit.gap.max() < 1e-5
    np.testing.assert_allclose(fit.predict(genotypes), fit.predict(dense), atol=1e-9)


@given(st.integers(0, 1000))
def test_screening_with_free_and_excluded_variants(prefix, seed):
    rng = np.random.default_rng(seed)
    factor = rng.choice([0, 0.1, 1, 5, np.inf], M, p=[0.02, 0.08, 0.7, 0.1, 0.1])
    factor[0] = 0
    model = {"penalty_factor": factor, "standardize": False}
    fit = wl.path(wl.read_plink(prefix), y, n_r=15, **model)
    assert fit.r[0] == pytest.approx(Oracle(X, y, **model).r_max(), rel=1e-9)
    assert_certified(fit, X, y, **model)


def test_a_screened_failure_reports_its_true_violation(prefix):
    with pytest.warns(wl.ConvergenceWarning, match="max_iter"):
        fit = wl.path(wl.read_plink(prefix), y, n_r=15, max_iter=2, on_failure="keep")
    np.testing.assert_allclose(fit.kkt, violations(fit, X, y), atol=1e-9)


@given(st.integers(0, 1000), st.floats(1e-3, 0.5))
def test_a_sketch_knows_its_error(seed, allowed):
    rng = np.random.default_rng(seed)
    metric = rng.choice([0, 1, 3], N).astype(np.float32)
    vectors = np.float32(rng.standard_t(2, (5, N)).cumsum(0) * (metric > 0))
    limits = allowed * np.linalg.norm(vectors, axis=1)
    digits, mix, count, error = map(np.asarray, sketch(vectors, metric, limits, 30))
    lost = np.linalg.norm((vectors - mix[:, :count] @ digits[:count]) * metric, axis=1)
    np.testing.assert_allclose(error, lost, atol=1e-2 * limits.min())
    assert (error <= limits).all()
    assert not digits[:, metric == 0].any()


def test_every_function_streams_small_blocks_of_two_files(tmp_path, monkeypatch):
    monkeypatch.setitem(wl._plink.genotypes._BLOCK_BYTES, "cpu", 700)
    parts = write(tmp_path / "a", CALLS[:, :70]), write(tmp_path / "b", CALLS[:, 70:], first=70)
    genotypes = wl.read_plink(parts)
    fit = wl.fit(genotypes, y, 0.2, max_active=48)
    assert_certified(fit, X, y)
    assert wl.r_max(genotypes, y) == pytest.approx(Oracle(X, y).r_max(), rel=1e-12)
    check = wl.check_kkt(genotypes, y, 0.99 * fit.coef, 0.2)
    assert check.violation == pytest.approx(Oracle(X, y).violation(0.99 * fit.coef, 0.2), rel=1e-9)
    assert wl.witness(genotypes, y, fit.support, 0.2).holds


def test_resident_genotypes_pass_through_jit_and_vmap(prefix):
    def study(genotypes, y):
        fit = wl.fit(genotypes, y, 0.2)
        return fit, fit.predict(genotypes)

    genotypes, traits = jax.device_put(wl.read_plink(prefix)), np.float32([y, -2 * y])
    fit, predicted = jax.jit(jax.vmap(study, (None, 0)))(genotypes, traits)
    assert_certified(fit, X, traits, tol=1e-3)
    np.testing.assert_allclose(predicted, fit.coef @ X.T + fit.intercept[:, None], atol=1e-4)


def test_prediction_matches_variants_by_id_and_alleles(prefix, tmp_path):
    wl.fit(wl.read_plink(prefix), y, 0.2).save(tmp_path / "model")
    fit = wl.load(tmp_path / "model")
    new = random_calls(1)
    filled = np.where(np.isnan(new), X.mean(0), new)
    order, swap = np.random.default_rng(0).permutation(M), np.arange(M) % 2 == 0
    names = {
        "sid": [f"v{j}" for j in order],
        "allele_1": np.where(swap, "G", "A"),
        "allele_2": np.where(swap, "A", "G"),
    }
    other = write(tmp_path / "other", np.where(swap, 2 - new[:, order], new[:, order]), **names)
    np.testing.assert_allclose(fit.predict(wl.read_plink(other)), fit.predict(filled))

    gone, changed = fit.indices[:2]
    alleles = np.where(np.arange(M) == changed, "T", "A")
    other = wl.read_plink(write(tmp_path / "other", new, allele_1=alleles), exclude=[f"v{gone}"])
    with pytest.raises(ValueError, match=rf"2 of the model's.*v{gone} \(absent\)"):
        fit.predict(other)
    filled[:, [gone, changed]] = X.mean(0)[[gone, changed]]
    np.testing.assert_allclose(fit.predict(other, allow_absent=True), fit.predict(filled))


def test_filters_use_the_kept_people_and_keep_ties(tmp_path):
    columns = [[1] + [0] * 9, [1] + [2] * 9, [0] * 10, [np.nan] + [1] * 9, [np.nan] * 2 + [1] * 8]
    calls = np.vstack([np.transpose(columns), np.ones((2, 5))])
    prefix = write(tmp_path / "g", calls)
    (tmp_path / "keep").write_text("".join(f"f{i} p{i}\n" for i in reversed(range(11))))
    genotypes = wl.read_plink(prefix, keep=tmp_path / "keep", remove=["p10"], maf=0.05, geno=0.1)
    assert genotypes.dropped == {"keep": 1, "remove": 1, "geno": 1, "maf": 1}
    np.testing.assert_array_equal(genotypes.read(), calls[:10, [0, 1, 3]])
    chosen = wl.read_plink(prefix, extract=["v3", "v1", "v0"], exclude=["v1"])
    assert chosen.variants.id.tolist() == ["v0", "v3"]
    with pytest.raises(ValueError, match="leave no variants"):
        wl.read_plink(prefix, extract=["rs1"])


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".bed", lambda data: data[:-1], "truncated"),
        (".bed", lambda data: b"abc" + data[3:], "not a variant-major"),
        (".fam", lambda data: data + data, "do not belong together"),
        (".fam", lambda data: data + b"f p 0 0 0 0\n", "fewer people"),
        (".fam", lambda data: data[: data.rindex(b"f61")], "more people"),
        (".bim", lambda data: data + b"1 v\n", "must hold CHROM"),
    ],
)
def test_damaged_filesets(tmp_path, suffix, change, message):
    prefix = write(tmp_path / "g", np.minimum(random_calls(0, 62), 1))
    Path(prefix + suffix).write_bytes(change(Path(prefix + suffix).read_bytes()))
    with pytest.raises(ValueError, match=message):
        wl.read_plink(prefix)


def test_filesets_of_different_people_are_refused(prefix, tmp_path):
    other = write(
        tmp_path / "g",
        CALLS,
        fid=[f"f{N - 1 - i}" for i in range(N)],
        iid=[f"p{N - 1 - i}" for i in range(N)],
    )
    with pytest.raises(ValueError, match="same people in the same order"):
        wl.read_plink([prefix, other])


@pytest.mark.parametrize(("name", "flag"), [("a.vcf.gz", "--vcf"), ("a.bgen", "--bgen")])
def test_other_formats_get_the_command_that_converts_them(name, flag):
    with pytest.raises(ValueError, match=f"plink2 {flag} {name} .*--make-pgen --out a"):
        wl.read_plink(name)


def test_dosages_are_refused_by_name(tmp_path):
    with pgenlib.PgenWriter(bytes(tmp_path / "d.pgen"), 3, 2, dosage_present=True) as writer:
        writer.append_dosages_batch(np.array([[0, 1, 2], [0, 1.03, 2]]))
    (tmp_path / "d.psam").write_text("#IID\na\nb\nc\n")
    (tmp_path / "d.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t1\tv1\tG\tA\n1\t2\tv2\tG\tA\n")
    with pytest.raises(ValueError, match="dosages, first at variant v2"):
        wl.read_plink(tmp_path / "d")
    assert wl.read_plink(tmp_path / "d", hard_calls=True).read(1).ravel().tolist() == [0, 1, 2]
    (tmp_path / "d.psam").write_text("#IID\na\nb\n")
    with pytest.raises(ValueError, match="not a sound PLINK 2 fileset"):
        wl.read_plink(tmp_path / "d")


def test_chr21_gives_each_alt_allele_a_column(data_folder):
    genotypes = wl.read_plink(data_folder / "chr21" / "chr21_phase3_start")
    assert genotypes.shape == (2504, 485 + 3)
    totals, second = genotypes.read().sum(0), np.array([267, 363, 380])
    assert np.c_[totals[second - 1], totals[second]].tolist() == [[2, 8], [971, 2837], [2676, 1423]]
    assert np.delete(totals, second).sum() == 59781
