"""`frequency` equals repeating the rows."""

import pickle

import dask.array as da
import numpy as np
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal

import cmix
from cmix import channels, sources

NORMAL = cmix.NormalMeans(noise=1)
TIMES = np.array([1, 40, 3, 0, 7, 1, 1, 12, 2, 90])


def check_against_repeats(y, family, data, tol, **options):
    law = cmix.infer(y, family, frequency=TIMES, **data, **options)
    repeated = {name: np.repeat(column, TIMES, axis=0) for name, column in data.items()}
    whole = cmix.infer(np.repeat(y, TIMES, axis=0), family, **repeated, **options)
    table, wanted = law.table(), whole.table()
    near = {"rtol": 0, "atol": tol * max(1, table.sd.max())}
    assert_allclose(np.repeat(table, TIMES, axis=0), wanted, **near)
    assert_allclose(pickle.loads(pickle.dumps(law)).table(), table, **near)
    if "qvalue" in table:
        assert_array_equal(np.repeat(law.discoveries(0.3), TIMES), whole.discoveries(0.3))
    return law.fit, whole.fit, near


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family_with_its_default_priors(case):
    _, y, data = case.draw(10)
    family = case.continuous or case.family
    fit, whole, near = check_against_repeats(y, family, data, 2e-3)
    assert fit.log_evidence == pytest.approx(whole.log_evidence, abs=2e-3)
    first = cmix.fit(y, family, frequency=TIMES // 2, **data)
    updated = first.update(y, frequency=TIMES - TIMES // 2, **data)
    assert_allclose(updated.posterior(y, **data).mean(), fit.posterior(y, **data).mean(), **near)


@pytest.mark.parametrize(
    ("family", "extra", "options"),
    [
        (NORMAL, (), {"method": "plugin"}),
        (None, (), {}),
        (sources.Flexible(null=0), (), {}),
        (NORMAL, ["df"], {}),
        (NORMAL, ["covariates"], {}),
        (NORMAL, ["group"], {}),
        (NORMAL, ["by"], {}),
    ],
    ids=["plugin", "default", "null", "df", "covariates", "group", "by"],
)
def test_every_engine(family, extra, options):
    rng = np.random.default_rng(0)
    data = {"df": np.full(10, 4), "covariates": rng.normal(size=(10, 1))}
    data |= dict.fromkeys(["group", "by"], np.arange(10) % 3)
    data = {"se": rng.uniform(0.5, 2, 10)} | {name: data[name] for name in extra}
    check_against_repeats(rng.normal(1, 3, 10), family, data, 5e-3, **options)


def test_a_table_of_counts_gives_the_published_estimates():
    policies = [7840, 1317, 239, 42, 14, 4, 4, 1]
    found = cmix.denoise(range(8), cmix.GammaPoisson(), method="plugin", frequency=policies)
    assert_allclose(found[:7], [0.164, 0.398, 0.632, 0.866, 1.100, 1.334, 1.568], atol=2e-3)


def test_slices_and_chunks_take_it():
    family = cmix.NormalMeans(noise=1, mean=0, scale=3, sparsity=cmix.Choice([0.2, 0.9]))
    y = np.random.default_rng(0).normal(0, 3, (2, 10))
    times = np.maximum(TIMES, 1)
    whole = cmix.infer(y.repeat(times, axis=1), family, axis=1)
    for form in (y, da.from_array(y, 4)):
        law = cmix.infer(form, family, axis=1, frequency=times)
        assert_allclose(np.repeat(np.asarray(law.mean()), times, 1), whole.mean())
        assert_array_equal(
            np.repeat(np.asarray(law.discoveries(0.1)), times, 1), whole.discoveries(0.1)
        )
    assert_allclose(
        cmix.denoise([1, 4], NORMAL, frequency=2), cmix.denoise([1, 4] * 2, NORMAL)[:2], 1e-3
    )


def test_what_it_cannot_mean_is_refused():
    for bad in (-1, 0.5):
        with pytest.raises(ValueError, match=r"frequency\[1\]"):
            cmix.fit([1, 2], NORMAL, frequency=[1, bad])
    with pytest.raises(ValueError, match="repeat the rows"):
        cmix.infer([1, 2], NORMAL, frequency=[1, 2]).ranks()
    with pytest.raises(ValueError, match="frequency needs independent positions"):
        cmix.fit([1, 2], cmix.Compound(sources.Walk(), channels.Normal()), frequency=2)
