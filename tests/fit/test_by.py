"""`by`: each label's positions are fitted as if they were alone."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from cases import CASES, at
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import channels, sources
from cmix._data import ragged

NORMAL = cmix.NormalMeans(noise=1)
SPARSE = cmix.NormalMeans(noise=1, mean=0, scale=3, sparsity=cmix.Choice([0.2, 0.9]))


def labels_for(lengths, seed=0):
    return np.random.default_rng(seed).permutation(np.repeat(list("cabd")[: len(lengths)], lengths))


def check_against_each_alone(y, family, by, data, tol=1e-9, **options):
    law = cmix.infer(y, family, by=by, **data, **options)
    table, above = law.table(), law.sf(np.array([[0.5], [2]]))
    for label in np.unique(by):
        some = by == label
        own = {name: column[some] for name, column in data.items()}
        alone = cmix.infer(y[some], family, **own, **options)
        near = {"rtol": 0, "atol": tol * max(1, table.sd.max())}
        assert_allclose(table[some], alone.table(), **near)
        assert_allclose(above[:, some], alone.sf(np.array([[0.5], [2]])), **near)
        assert_allclose(law.fit[label].denoise(y[some], "squared", **own), alone.mean(), **near)
    clone = pickle.loads(pickle.dumps(law))
    assert_allclose(clone.table(), table, **near)
    assert_allclose(clone.fit.denoise(y, "squared", by=by, **data), law.mean(), **near)
    assert_allclose(
        cmix.denoise(y, family, "squared", by=by, **data, **options), law.mean(), **near
    )
    error = abs(law.sample(2000, 0).mean(axis=0) - law.mean())
    assert (error <= 0.15 * law.std() + 0.01)[~np.isnan(error)].all()
    assert "slices" in repr(law.fit) and "Posterior" in repr(law)
    return law


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_family(case):
    _, y, data = case.draw(14)
    y = y.astype(float)
    y[3] = np.nan
    by = labels_for([1, 9, 4])
    fit = check_against_each_alone(y, case.family, by, data).fit
    alone = [cmix.fit(y[by == k], case.family, **at(data, by == k)) for k in fit.labels]
    assert_allclose(fit.log_evidence, [one.log_evidence for one in alone], atol=1e-9)


@pytest.mark.parametrize(
    ("family", "extra", "options"),
    [
        (NORMAL, (), {}),
        (NORMAL, (), {"method": "plugin"}),
        (None, (), {}),
        (sources.Flexible(null=0), (), {}),
        (cmix.NormalMeans(noise=1, mean=1, scale=2), ["df"], {}),
        (NORMAL, ["covariates"], {}),
        (cmix.Compound(sources.Walk(), channels.Normal()), ["time"], {}),
        (cmix.Compound(sources.Chain([0, 2]), channels.Normal()), ["sequence"], {}),
    ],
    ids=["normal", "plugin", "default", "null", "df", "covariates", "walk", "chain"],
)
def test_every_engine(family, extra, options):
    rng = np.random.default_rng(0)
    y, by = rng.normal(1, 2, 30), labels_for([14, 6, 10])
    y[7] = np.nan
    data = {"df": np.full(30, 4), "covariates": rng.normal(size=(30, 1))}
    data |= {"time": rng.exponential(size=30).cumsum(), "sequence": np.arange(30) // 20}
    data = {"se": rng.uniform(0.5, 2, 30)} | {name: data[name] for name in extra}
    check_against_each_alone(y, family, by, data, 5e-3, **options)


def test_unequal_slices_are_not_padded_to_the_longest():
    by = np.r_[np.arange(3000) // 3, np.full(20_000, 500)]
    y = np.random.default_rng(0).normal(0, 2, by.size)
    tracemalloc.start()
    fit = pickle.loads(pickle.dumps(cmix.fit(y, SPARSE, by=by)))
    estimates = fit.denoise(y, by=by)
    moved = fit.denoise(y[3000:], by=np.full(20_000, 7))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 20_000  # bytes; padding would take 8 times as many
    for label in (0, 500, 999):
        assert_allclose(estimates[by == label], cmix.denoise(y[by == label], SPARSE))
    assert_allclose(moved, fit[7].denoise(y[3000:]))
    assert_allclose(fit[[999, 500]].log_evidence, fit.log_evidence[[999, 500]])
    updated = fit.update(y[:4], by=[2, 2, 500, 5000])
    whole = cmix.fit(np.r_[y, y[:4]], SPARSE, by=np.r_[by, 2, 2, 500, 5000])
    assert_allclose(updated.log_evidence, whole.log_evidence)


def test_a_long_table_is_copied_one_run_at_a_time(monkeypatch):
    monkeypatch.setattr(ragged, "_MOST_CELLS", 2**10)
    rng = np.random.default_rng(0)
    by = rng.permutation(np.repeat(np.arange(600), rng.zipf(1.6, 600).clip(0, 1500)))
    y, frequency = rng.normal(0, 2, by.size), rng.integers(3, size=by.size)
    y[::7] = np.nan
    data = {"by": by, "frequency": frequency}
    law, fit = cmix.infer(y, NORMAL, **data), cmix.fit(y, NORMAL, **data)
    wanted, first = y.copy(), by == by[1]
    y[:] = 0
    assert f"{frequency[wanted == wanted].sum():,} positions" in repr(law.fit)
    assert_array_equal(law.mean(), fit.denoise(wanted, **data))
    alone = cmix.denoise(wanted[first], NORMAL, frequency=frequency[first])
    assert_allclose(pickle.loads(pickle.dumps(law)).mean()[first], alone, atol=1e-4)


@pytest.fixture
def tests():
    frame = pd.DataFrame({"test": [20, 10, 20, 10, None, 20], "y": [9.0, 0, 1, 8, 3, 5]})
    return frame.set_axis(list("uvwxyz")).astype({"test": "Int64"})


def test_labels_are_aligned_and_label_the_results(tests):
    law = cmix.infer(tests.y, NORMAL, se=0.01, by=tests.test[::-1])
    means = law.fit.parameter("mean").mean()
    assert means.index.name == "test" and means.index.tolist() == [10, 20]
    assert means[20] == pytest.approx(law.fit[20].parameter("mean").mean())
    assert law.fit.source().interval()[0].index.equals(means.index)
    assert_array_equal(law.ranks().mean, [1, 2, 3, 1, np.nan, 2])
    assert_array_equal(law.probability_best(), [1, 0, 0, 1, np.nan, 0])
    assert_array_equal(law.probability_best([0, 0, 1, 0, 0, 1]), [1, 0, 0, 1, np.nan, 1])
    assert law.fit.diagnose().positions.tolist() == [2, 3]
    with pytest.raises(KeyError, match="no slice labelled 0"):
        law.fit[0]


def test_labels_of_any_kind(tests):
    wanted = cmix.denoise(tests.y, NORMAL, by=tests.test)
    words = ["b", "a", "b", "a", None, "b"]
    days = pd.to_datetime(tests.test, unit="D")
    both = pd.DataFrame({"site": words, "year": 2000}, tests.index)
    mixed = [1, "a", 1, "a", np.nan, 1]
    for by in (words, pd.Categorical(words), days, days.to_numpy(), both, mixed):
        assert_allclose(cmix.denoise(tests.y, NORMAL, by=by), wanted)
        assert_allclose(cmix.fit(tests.y, NORMAL, by=by).denoise(tests.y, by=by), wanted)
    assert cmix.fit(tests.y, NORMAL, by=both)["a", 2000].log_evidence < 0
    grid = np.arange(6.0).reshape(2, 3).T
    assert_allclose(cmix.denoise(grid, NORMAL, by=["a", "b"]), cmix.denoise(grid, NORMAL, axis=0))
    assert cmix.infer([], NORMAL, by=[]).table().empty


def test_slices_are_chosen_by_labels_or_by_a_mask():
    by = pd.Series([0, 0, 1, 1, 2, 2] * 3)
    y = 10.0 * by + np.linspace(0, 1, 18)
    fit = cmix.fit(y, NORMAL, by=by)
    large = fit.parameter("mean").mean() > 5
    for index in (large, large[::-1], large.to_numpy(), [False, True, True], [2, 1]):
        assert sorted(fit[index].labels) == [1, 2]
    some = fit[[2, 1]].denoise(y[by > 0], by=by[by > 0])
    assert_allclose(some, fit.denoise(y, by=by)[by > 0])
    assert [one.log_evidence for one in fit] == pytest.approx(fit.log_evidence.tolist())
    assert 2 in fit and 3 not in fit
    days = pd.to_datetime(by, unit="D")
    for labels in (days, days.to_numpy()):
        assert cmix.fit(y, NORMAL, by=labels)["1970-01-02"].log_evidence == fit[1].log_evidence


def test_columns_label_together_by_their_names():
    frame = pd.DataFrame({"a": [0, 0, 1, 1] * 3, "b": [0, 1, 0, 1] * 3})
    y = 10.0 * frame.a + np.linspace(0, 1, 12)
    fit, wanted = cmix.fit(y, NORMAL, by=frame), cmix.denoise(y, NORMAL, by=2 * frame.a + frame.b)
    for by in (frame[["b", "a"]], [frame.b, frame.a]):
        assert_allclose(fit.denoise(y, by=by), wanted)
    table = pytest.importorskip("polars").DataFrame(frame.to_dict("list"))
    for by in (table, table.get_columns()):
        assert_allclose(cmix.denoise(y, NORMAL, by=by), wanted)


def test_polars_columns_give_polars_results(tests):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"test": ["b", "a", "b", "a", None, "b"], "y": tests.y.to_numpy()})
    law = cmix.infer(frame["y"], NORMAL, se=0.01, by=frame["test"])
    assert law.ranks().mean.to_list() == [1, 2, 3, 1, None, 2]
    assert law.probability_best(frame["test"]).to_list() == [1, 0, 0, 1, None, 0]
    assert isinstance(law.table(), pl.DataFrame) and law.fit.labels.tolist() == ["a", "b"]


@pytest.mark.parametrize("call", [cmix.denoise, cmix.fit, cmix.infer])
def test_a_bar_counts_the_slices(call, tests, capsys):
    call(tests.y, NORMAL, by=tests.test, progress=True)
    assert "2/2" in capsys.readouterr().err


def test_a_slice_whose_estimates_do_not_converge_is_named(monkeypatch):
    def refine(self, query):
        raise cmix.ConvergenceError("too rough")

    family = cmix.NormalMeans(noise=1, mean=stats.uniform(0, 10), scale=1)
    fit = cmix.fit([1, 2, 8, 9], family, by=list("aabb"))
    monkeypatch.setattr(type(fit._mixtures[1][1]), "refine", refine)
    with pytest.raises(cmix.ConvergenceError, match="in the slice labelled 'b': too rough"):
        fit.denoise([8.5], by=["b"])


def test_what_is_wrong_is_named(tests):
    fit = cmix.fit(tests.y, NORMAL, by=tests.test)
    with pytest.raises(ValueError, match="the label 30, which this fit has not seen"):
        fit.denoise([1.0], by=[30])
    with pytest.raises(TypeError, match="by="):
        fit.denoise([1.0])
    with pytest.raises(TypeError, match="without by="):
        fit[10].denoise([1.0], by=[10])
    with pytest.raises(TypeError, match="by='test' is a name"):
        cmix.fit(tests.y, NORMAL, by="test")
    with pytest.raises(TypeError, match="within='test' is a name"):
        cmix.infer(tests.y, NORMAL).probability_best("test")
    with pytest.raises(ValueError, match="by has shape"):
        cmix.fit(tests.y, NORMAL, by=[1, 2])
    with pytest.raises(ValueError, match="by= and axis="):
        cmix.fit(tests.y, NORMAL, by=tests.test, axis=0)
    with pytest.raises(ValueError, match="in the slice labelled 20: "):
        cmix.fit(tests.y > 4, cmix.BetaBinomial(), trials=[1, 5, 1, 5, 5, 1], by=tests.test)
    with pytest.raises(ValueError, match=r"label 'x'.* no member"):
        cmix.fit((tests.y == 8) * 1, cmix.PoissonBackground(0, 0), by=tests.test)
    with pytest.warns(cmix.MisfitWarning, match="slice labelled 10: .*label 'x'"):
        cmix.fit(tests.y * [0, 0, 0, 50, 0, 0], SPARSE, by=tests.test)


@pytest.mark.parametrize(
    ("y", "data"),
    [
        ([1e5, 1.1e5, 1.05e5, np.nan], {}),
        ([1e5, 1.1e5, 1.05e5, 1e5], {"frequency": [1, 1, 1, 0]}),
        (pd.Series([1e5, 1.1e5, 1.05e5]), {}),
    ],
    ids=["missing", "never occurs", "not among y's rows"],
)
@pytest.mark.parametrize("family", [None, NORMAL])
def test_a_label_with_no_readings_is_a_new_one(y, data, family):
    data = {"se": 5e4, "by": pd.Series(list("aaab")), **data}
    fit = cmix.fit(y, family, **data)
    assert fit.labels.tolist() == ["a"] and "b" not in fit
    with pytest.raises(ValueError, match=r"label 'b', which this fit has not seen.*update"):
        fit.posterior([2e5], se=5e4, by=["b"])
    assert_array_equal(fit.denoise(y, **data), cmix.denoise(y, family, **data))
    more = [2e5, 3e5, 2.5e5]
    updated = fit.update(more, se=5e4, by=["b"])
    alone = cmix.denoise(more, family, se=5e4)
    assert_allclose(updated.denoise(more, se=5e4, by=["b"]), alone, rtol=1e-4)


def test_a_known_label_needs_no_weight_or_reading_to_get_a_result():
    fit = cmix.fit([1.0, 2, 4], NORMAL, by=list("aaa"))
    assert fit.denoise([3.0], by=["a"], frequency=0) == fit.denoise([3.0], by=["a"])
    assert np.isnan(cmix.denoise([np.nan], NORMAL, by=["a"])).all()
    chain = cmix.Compound(sources.Chain([0, 2]), channels.Normal())
    fit = cmix.fit([0, 2, 0, np.nan], chain, se=1, by=list("aaab"))
    assert fit.labels.tolist() == ["a"]
    assert fit.denoise([np.nan], se=1, by=["a"]) == pytest.approx(1)


@pytest.mark.parametrize("family", [None, cmix.NormalMeans(noise=1)])
def test_a_slice_that_had_no_readings_refuses_new_ones(family):
    y = np.array([[1e5, 1.1e5, 1.05e5], [np.nan] * 3])
    fit = cmix.fit(y, family, se=5e4, axis=1)
    assert np.isnan(fit.denoise(y, se=5e4)[1]).all()
    with pytest.raises(ValueError, match="had no readings for the default priors"):
        fit.denoise([[2e5], [2e5]], se=5e4)
    alone = cmix.denoise([2e5], family, se=5e4)
    np.testing.assert_allclose(fit[1].posterior([2e5], se=5e4).mean(), alone, rtol=1e-3)
    assert (fit.update([[2e5], [2e5]], se=5e4).denoise([[2e5], [2e5]], se=5e4) > 1e5).all()
