"""Quantities are converted or refused."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cmix
from cmix.sklearn import Denoiser

pint = pytest.importorskip("pint")
u = pytest.importorskip("astropy.units")
Column = pytest.importorskip("astropy.table").Column
MaskedColumn = pytest.importorskip("astropy.table").MaskedColumn
Masked = pytest.importorskip("astropy.utils.masked").Masked

PINT = pint.UnitRegistry().Quantity
Y, SE = np.array([5.0, 10, -20, 30]), np.array([4.0, 8, 6, 10])
K = np.array([3, 0, 7, 2])
NORMAL = cmix.NormalMeans(noise=1, mean=0, scale=cmix.Choice([5.0, 30.0]))
RATES = cmix.GammaPoisson(shape=2, mean=cmix.Choice([0.5, 3.0]))
WANTED = cmix.denoise(Y, NORMAL, se=SE)


@pytest.fixture(params=[u.Quantity, PINT], ids=["astropy", "pint"])
def q(request):
    return request.param


def objects(quantity):
    array = np.empty(len(quantity), object)
    for k, item in enumerate(quantity):
        array[k] = item
    return array


@pytest.mark.parametrize(
    "held", [lambda a: a, list, objects, xr.DataArray, lambda a: pd.Series(objects(a))]
)
def test_se_is_converted_to_the_unit_of_y(q, held):
    if held is xr.DataArray and type(held(q(Y, "m")).data) is np.ndarray:
        pytest.skip("this version of xarray drops the unit itself")
    assert_allclose(cmix.denoise(held(q(Y, "m")), NORMAL, se=held(q(SE / 1000, "km"))), WANTED)


@pytest.mark.parametrize(
    ("y", "se"),
    [
        (Column(Y, unit="m"), MaskedColumn(SE * 100, unit="cm")),
        (pd.Series(Y * u.m), pd.Series(SE * 100 * u.cm)),
        (Y * u.m, PINT(SE * 100, "cm")),
        (PINT(da.from_array(Y, 2), "m"), PINT(da.from_array(SE * 100, 2), "cm")),
        (xr.DataArray(PINT(da.from_array(Y, 2), "m")), PINT(SE * 100, "cm")),
        (PINT(Y, "degC"), PINT(SE, "kelvin")),
        (PINT(Y, "degC"), PINT(SE * 1.8, "degF")),
        (Y * u.ABmag, SE * 1000 * u.mmag),
        (Y * u.one, SE * 100 * u.percent),
        (Y * u.percent, SE / 100 * u.one),
        ([5 * u.m, 0.01 * u.km, -2000 * u.cm, 30 * u.m], SE * u.m),
        (Y * u.km, SE),
    ],
    ids=lambda _: "",
)
def test_other_forms_and_kinds_of_unit(y, se):
    assert_allclose(cmix.denoise(y, NORMAL, se=se), WANTED)


@pytest.mark.parametrize(
    "masked",
    [
        lambda values, mask: Masked(values * u.cm, mask),
        lambda values, mask: MaskedColumn(values, mask=mask, unit="cm"),
        lambda values, mask: np.ma.array(values * u.cm, mask=mask),
    ],
)
def test_a_masked_quantity_keeps_both_its_gaps_and_its_unit(masked):
    wanted = cmix.denoise(Y, NORMAL, se=np.where(K == 0, np.nan, SE))
    assert_allclose(cmix.denoise(Y * u.m, NORMAL, se=masked(SE * 100, K == 0)), wanted)


def test_refusals(q):
    with pytest.raises(ValueError, match=r"se is in .* but y has no unit"):
        cmix.denoise(Y, NORMAL, se=q(SE, "km"))
    with pytest.raises(ValueError, match=r"se is in .* but y has no unit"):
        cmix.denoise(Y, NORMAL, se=q(SE, "percent"))
    with pytest.raises(ValueError, match=r"se is in .* cannot be converted"):
        cmix.denoise(q(Y, "m"), NORMAL, se=q(SE, "percent"))
    with pytest.raises(ValueError, match=r"y mixes .* and plain numbers"):
        cmix.denoise([q(1.0, "m"), 2.0], NORMAL)
    for family in RATES, cmix.paper.example3():
        with pytest.raises(ValueError, match="y is in"):
            cmix.denoise(q(K, "count/s"), family)
    with pytest.raises(ValueError, match="se is in"):
        cmix.regret.simulate(NORMAL, NORMAL.given(scale=5.0), [4], runs=2, se=q(SE, "km"))
    with pytest.raises(ValueError, match="y is in"):
        cmix.denoise(da.from_array(Y * u.m, 2), NORMAL, se=SE).compute()
    with pytest.raises(TypeError, match="out must be"):
        cmix.denoise(Y, NORMAL, out=Y * u.km)


def test_rates_are_per_unit_of_exposure_and_a_percentage_is_a_number(q):
    wanted = cmix.denoise(K, RATES, exposure=SE)
    assert_allclose(cmix.denoise(q(K, "count"), RATES, exposure=q(SE, "hour")), wanted)
    assert_allclose(cmix.denoise(K, RATES, exposure=q(SE, "deg**2")), wanted)
    assert_allclose(cmix.denoise(K, RATES, exposure=q(100 * SE, "percent")), wanted)
    hours = {"exposure": q(SE, "hour")}
    law = cmix.fit(K, RATES, **hours).posterior(K, **hours)
    assert_allclose(law.cdf(q(0.01, "1/min")), law.cdf(0.6))


def test_x_and_q_are_converted(q):
    y = q(Y, "m")
    law = cmix.fit(y, NORMAL, se=SE).posterior(y, se=SE)
    assert_allclose(law.cdf(q(0.004, "km")), law.cdf(4))
    assert_allclose(law.sf(q(SE / 1000, "km")), law.sf(SE))
    assert_allclose(law.ppf(q(90, "percent")), law.ppf(0.9))
    with pytest.raises(ValueError, match="x is in"):
        law.cdf(q(1, "s"))


def test_a_fit_refuses_readings_in_other_units(q):
    fit = pickle.loads(pickle.dumps(cmix.fit(q(Y, "m"), NORMAL, se=SE)))
    assert_allclose(fit.denoise(q(Y, "m"), se=q(SE * 100, "cm")), WANTED)
    for method in fit.denoise, fit.posterior, fit.predictive, fit.update(Y, se=SE).update:
        with pytest.raises(ValueError, match=r"y is in .* but this fit was made in"):
            method(q(Y, "km"), se=SE)
    with pytest.raises(ValueError, match=r"exposure is in .* but this fit was made in"):
        cmix.fit(K, RATES, exposure=q(SE, "hour")).denoise(K, exposure=q(SE, "min"))
    with pytest.raises(ValueError, match="made on plain numbers"):
        cmix.fit(Y, NORMAL).denoise(q(Y, "km"))
    with pytest.raises(ValueError, match="this fit was made in"):
        Denoiser(NORMAL).fit(q(Y[:, None], "m")).transform(q(Y[:, None], "km"))


def test_counts_in_chunks_have_no_unit_either():
    with pytest.raises(ValueError, match="reads whole counts"):
        cmix.denoise(PINT(da.from_array(K, 2), "count/s"), RATES)


def test_the_values_of_a_prior_are_plain_numbers(q):
    with pytest.raises(ValueError, match="only plain numbers"):
        cmix.Choice(q([1.0, 2], "km"))


def test_outcomes_are_coded_in_their_own_unit(q):
    model = cmix.codes.Exponential()
    assert cmix.codes.length(q(SE, "hour"), model) == cmix.codes.length(SE, model)


def test_the_transformer_converts(q):
    found = Denoiser(NORMAL).fit_transform(q(Y[:, None], "m"), se=q(SE * 100, "cm"))
    assert_allclose(found[:, 0], WANTED)
