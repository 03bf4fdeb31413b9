"""Files that cmix 0.1.0 stored, with the answers that it gave for them, and today's records."""

import copy
import io
import lzma
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fixtures import questions, users_code
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import _stored

DATA = Path(__file__).parents[1] / "fixtures"
OLD = pickle.loads(lzma.decompress((DATA / "format_0.pickle.xz").read_bytes()))
FITS = OLD["fits"]


def needs_new_style_laws(needed=True):
    if needed and not hasattr(stats, "Normal"):
        pytest.skip("SciPy has these laws from 1.15 on")


def names_in(pickled):
    """The names of cmix and of SciPy that a pickle holds."""
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Reader(io.BytesIO(pickled)).load()
    return {name for name in names if name.startswith(("cmix", "scipy"))}


def again(value):
    return pickle.loads(pickle.dumps(value))


def answers_of(fit, law, data, x):
    answers = questions.of_fit(fit, data, x) | questions.of_posterior(law, x)
    if not fit._declared.unknown:
        columns = {name: column for name, column in data.items() if name != "y"}
        answers["updated"] = fit.update(data["y"], **columns).denoise(**data)
    return {name: questions.plain(answer) for name, answer in answers.items()}


@pytest.mark.parametrize("name", FITS)
def test_an_old_fit_gives_its_answers_and_is_stored_again_as_a_record(name):
    needs_new_style_laws("new-style" in name)
    fit, law, data, x = pickle.loads(FITS[name]["pickle"])
    assert isinstance(fit, cmix.Fit) and isinstance(law, cmix.Posterior)
    if not name.startswith("own"):  # which are pickled with all their attributes
        assert names_in(pickle.dumps((fit, law))) == {"cmix._stored.restore"}
    fit, law = again((fit, law))
    assert_array_equal(law.fit.weights, fit.weights)
    means = [questions.plain(each.posterior(**data).mean())[0] for each in (law.fit, fit)]
    assert_array_equal(*means)
    assert repr(fit.family).split(" at 0x")[0] == FITS[name]["family"].split(" at 0x")[0]
    stored = FITS[name]["answers"]
    # Each version is within 1e-4 posterior standard deviations of the truth.
    error = 2e-4 * np.nanmax(stored["sd"][0])
    for question, (values, form) in answers_of(fit, law, data, x).items():
        wanted, wanted_form = stored[question]
        values = values[::100] if values.size == 5000 else values
        assert form == wanted_form, question
        if question.startswith(("weights", "members", "mean of", "evidence")):
            assert_allclose(values, wanted, rtol=1e-12, err_msg=question)
        elif question.startswith("upper end"):
            spread = np.max(np.asarray(fit.parameter(question.split()[-1]).std()))
            assert_allclose(values, wanted, rtol=0, atol=4e-3 * spread, err_msg=question)
        else:
            # Where a cdf is within 2e-4, the quantile at 0.9 is within six times that.
            atol = {"high": 6 * error, "cdf": 2e-4, "sf": 2e-4, "predictive": 2e-4}
            assert_allclose(values, wanted, 1e-12, atol.get(question, error), err_msg=question)


@pytest.mark.parametrize("name", OLD["families"])
def test_an_old_family_opens(name):
    pickled, (text, estimates) = OLD["families"][name]
    family = pickle.loads(pickled)
    for each in family, again(family), copy.deepcopy(family), copy.copy(family):
        assert each == family or name == "Dirichlet"  # whose laws SciPy does not compare
        assert questions.of_family(each)[0].split(" at 0x")[0] == text.split(" at 0x")[0]
        assert_allclose(questions.of_family(each)[1], estimates, rtol=1e-9)


@pytest.mark.parametrize("name", OLD["objects"])
def test_every_other_old_object_opens(name):
    pickled, text = OLD["objects"][name]
    value = pickle.loads(pickled)
    assert repr(again(value)) == repr(copy.deepcopy(value)) == repr(value)
    if name == "Diagnosis":  # whose wording may change
        assert f"{value.regret_bound:.3g}" in text and value.positions == 40
    elif name == "Column":  # which has gained a field
        assert repr(value) == text.replace("ceiling=None", "ceiling=None, describes=None")
    else:
        assert repr(value) == text


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in ("calls", "by value") for name in OLD[kind]]
)
def test_an_old_function_of_readings_gives_its_result(kind, name):
    if kind == "by value" and sys.version_info[:2] != (3, 11):
        pytest.skip("cloudpickle stored bytecode of Python 3.11")
    needs_new_style_laws("new-style" in name or name == "closure")
    pickled, wanted = OLD[kind][name]
    function, readings = pickle.loads(pickled)
    assert_allclose(function(readings), wanted, rtol=0, atol=2e-4)


def test_old_files_open_in_a_process_that_has_imported_nothing():
    needs_new_style_laws()
    code = (
        "import pickle, sys; fit, law, data, x = pickle.loads(sys.stdin.buffer.read()); "
        "sys.stdout.buffer.write(pickle.dumps([law.mean(), fit.denoise(**data)]))"
    )
    stored = FITS["new-style prior"]
    found = subprocess.check_output([sys.executable, "-c", code], input=stored["pickle"])
    assert_allclose(pickle.loads(found), [stored["answers"]["mean"][0]] * 2, rtol=1e-9)


def test_an_early_file_whose_objects_lack_later_attributes_opens():
    early = pickle.loads(lzma.decompress((DATA / "fits_0.1.0.pickle.xz").read_bytes()))
    assert len(early) == 16
    for stored in early.values():
        error = 2e-4 * stored["posterior"].std().max()
        for law in stored["posterior"], stored["fit"].posterior(**stored["data"]):
            assert_allclose(law.mean(), stored["mean"], rtol=0, atol=error)
            assert_allclose(law.ppf(0.5), stored["median"], rtol=0, atol=3 * error)


def test_a_stored_fit_keeps_its_priors_and_update_takes_todays(monkeypatch):
    y = np.random.default_rng(0).poisson(4, (2, 9))
    family = cmix.GammaPoisson()
    fit = cmix.fit(y, family, axis=1)
    pickled, wanted = pickle.dumps(fit), fit[1].parameter("mean").interval()
    others = {"shape": stats.lognorm(1), "mean": stats.lognorm(0.1)}
    monkeypatch.setattr(cmix.GammaPoisson, "default_priors", lambda *_: others)
    stored = pickle.loads(pickled)
    assert stored[1].family == fit[1].family
    assert stored[1].parameter("mean").interval() == wanted
    assert_array_equal(stored.posterior(y + 3).interval(), fit.posterior(y + 3).interval())
    both = cmix.fit(np.hstack([y, y]), family, axis=1)
    assert_allclose(stored.update(y).denoise(y), both.denoise(y), atol=2e-4)
    assert again(both)[0].family == both[0].family
    for copied in again, copy.copy, copy.deepcopy:
        assert_array_equal(copied(both.posterior(y)).mean(), both.denoise(y))


def test_a_record_holds_no_caches():
    y = np.random.default_rng(0).normal(0, 2, 5000)
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN))
    before = pickle.dumps(fit)
    interval = fit.posterior(y[:9] + 0.1).interval()
    assert pickle.dumps(fit) == before
    assert len(before) < y.nbytes + 4 * fit.weights.nbytes + 2000
    for other in pickle.loads(before), copy.copy(fit), copy.deepcopy(fit):
        assert other.plan == fit.plan
        assert_array_equal(other.weights, fit.weights)
        assert_allclose(other.posterior(y[:9] + 0.1).interval(), interval, rtol=0, atol=2e-4)


def test_labels_of_every_kind_are_stored():
    pairs = pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["letter", "number"])
    times = pd.date_range("2020", periods=5, tz="Europe/Oslo")
    frame = pd.DataFrame(np.arange(20).reshape(5, 4) % 7, times, pairs)
    family = cmix.paper.example3()
    fit = cmix.fit(frame, family, axis=0)
    pd.testing.assert_series_equal(again(fit).log_evidence, fit.log_evidence)
    pd.testing.assert_frame_equal(again(fit.posterior(frame)).mean(), fit.posterior(frame).mean())
    array = xr.DataArray(frame.rename_axis(index="time"), name="counts")
    fit = cmix.fit(array, family, axis="time")
    xr.testing.assert_identical(again(fit).log_evidence, fit.log_evidence)
    xr.testing.assert_identical(again(fit.posterior(array)).mean(), fit.posterior(array).mean())
    with pytest.raises(ValueError, match="select the fitted slices"):
        again(fit).denoise(array[:, ::-1])


def test_a_users_family_keeps_its_attributes_and_may_refer_to_itself():
    needs_new_style_laws()
    family = users_code.Biased(2.0, mean=stats.Normal(mu=100, sigma=1), scale=1)
    vars(family)["formula"] = family.log_likelihood
    for other in again(family), copy.deepcopy(family):
        assert other.formula.__self__ is other and other.gain == 2
        assert other.mean.mean() == 100
        assert cmix.denoise([103], other, bias=1) == cmix.denoise([103], family, bias=1)


@pytest.mark.parametrize("record", [(_stored.FORMAT + 1, "Choice", {}), (1, "sources.Later", {})])
def test_a_record_from_a_newer_cmix_is_refused(record):
    class Newer:
        def __reduce__(self):
            return _stored.restore, record

    with pytest.raises(pickle.UnpicklingError, match=r"newer cmix.*upgrade cmix"):
        again(Newer())


@pytest.mark.parametrize("name", ["NormalMeans", "GammaPoisson", "BetaBinomial", "Levels"])
def test_todays_default_priors_have_records(name):
    fit, _, data, _ = pickle.loads(FITS[name]["pickle"])
    columns = {key: column for key, column in data.items() if key != "y"}
    fit = fit.update(data["y"], **columns)
    assert names_in(pickle.dumps([fit, fit.family, fit.parameter(fit.family.free[0])])) == {
        "cmix._stored.restore"
    }


def test_multiples_remember_whether_their_count_was_given():
    assert again(cmix.Multiples(1)).default_count
    assert not again(cmix.Multiples(1, 2)).default_count


def test_unnamed_priors_are_told_apart():
    first, same, other = (
        cmix.NormalMeans(noise=1, mean=stats.rv_histogram((counts, [0, 1, 2])))
        for counts in ([1, 2], [1, 2], [2, 1])
    )
    assert first == same != other
