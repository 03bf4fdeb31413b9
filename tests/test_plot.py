"""The pictures show the right numbers, and users' labels as they were written."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import plot

KNOWN = cmix.NormalMeans(noise=1, mean=0, scale=1)
Y = np.array([2.0, -1, np.nan, 4])


@pytest.fixture
def ax():
    return Figure().subplots()


def bars(ax):
    return np.array([segment[:, 1] for segment in ax.collections[0].get_segments() if len(segment)])


def test_a_dollar_in_a_label_stays_text_in_a_legend_that_the_user_draws(ax):
    curve = cmix.regret.exact(cmix.paper.example1(), cmix.paper.example1().given(member=0), [1, 2])
    curve.plot(ax, label=r"$\one$")
    plot.regret({r"$\two$": curve}, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\one$", r"$\two$"]
    ax.legend()
    ax.figure.savefig(io.BytesIO())  # matplotlib refuses these labels as mathematics


def test_few_estimates_stand_beside_their_readings(ax):
    assert plot.estimates(cmix.fit(Y, KNOWN), Y, level=0.9, ax=ax) is ax
    assert_array_equal(ax.lines[0].get_ydata(), Y)
    assert_allclose(ax.lines[1].get_ydata(), Y / 2)
    assert_allclose(bars(ax).T, stats.norm.interval(0.9, Y[[0, 1, 3]] / 2, 0.5**0.5))


def test_many_estimates_are_drawn_against_readings_with_the_extremes(ax):
    y = np.random.default_rng(0).normal(size=(50, 100))
    y[0, :2] = np.nan, 30
    plot.estimates(cmix.fit(y, KNOWN, se=2), y, se=2, ax=ax)
    readings, estimates = ax.lines[1].get_data()
    assert readings.size <= 1000 and (readings.min(), readings.max()) == (np.nanmin(y), 30)
    assert_allclose(estimates, readings / 5)


def test_readings_are_put_on_the_scale_of_the_estimates(ax):
    fit = cmix.fit([1, 6], cmix.BetaBinomial(0.5, 2), trials=[2, 8])
    plot.estimates(fit, [1, 6], trials=[2, 8], ax=ax)
    pairs = [[1, 3], [5, np.nan]]
    fit = cmix.fit(pairs, cmix.NormalMeans(noise=1, mean=0, scale=1, replicates=2))
    plot.estimates(fit, pairs, ax=ax)
    wanted = [[0.5, 0.75], [0.5, 0.7], [2, 5], [4 / 3, 2.5]]
    assert_allclose([line.get_ydata() for line in ax.lines], wanted)


def test_labels_stay_text(ax):
    labels = [r"$\nonsense$", "$5 to $10", "a_b", "50%"]
    y = pd.Series(Y, pd.Index(labels, name="$^$"))
    fit = cmix.fit(y, KNOWN)
    plot.estimates({"_first": fit, r"$\second$": fit}, y, ax=ax)
    ax.figure.savefig(io.BytesIO())  # which raises if any of them is read as a formula
    assert [text.get_text() for text in ax.get_xticklabels()] == labels
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["reading", "_first", r"$\second$"] and ax.get_xlabel() == "$^$"


def test_a_continuous_parameter_has_its_exact_density(ax):
    y = np.array([3, 0, 2])
    family = cmix.PoissonBackground(stats.gamma(2), 0)
    plot.parameter(cmix.fit(y, family), "signal", ax=ax)
    values, density = ax.lines[0].get_data()
    exact = stats.gamma(2 + y.sum(), scale=1 / (1 + y.size))
    assert_allclose(density, exact.pdf(values), rtol=0.02)
    assert exact.cdf(values[-1]) - exact.cdf(values[0]) > 0.996


def test_a_discrete_parameter_has_its_marginal_probabilities(ax):
    family = cmix.PoissonBackground(cmix.Choice([1, 2]), cmix.Choice([1, 3]))
    plot.parameter(cmix.fit([3], family), "signal", ax=ax)
    mass = stats.poisson.pmf(3, [[2, 4], [3, 5]]).sum(axis=1)
    assert_allclose(ax.lines[0].get_data(), [[1, 2], mass / mass.sum()])


def test_the_fit_to_counts_is_averaged_over_their_trials(ax):
    y, trials = [0, 1, 3], [1, 1, 3]
    plot.predictive(cmix.fit(y, cmix.BetaBinomial(0.5, 2), trials=trials), y, trials=trials, ax=ax)
    assert_allclose(ax.lines[0].get_data(), [range(4), np.array([5, 5, 1, 1]) / 12])
    assert_allclose(ax.patches[0].get_data().values, np.array([1, 1, 0, 1]) / 3)


def test_wide_bars_of_counts(ax):
    y = np.random.default_rng(0).poisson(1e6, 1000)
    plot.predictive(cmix.fit(y, cmix.PoissonBackground(1e6, 0)), y, ax=ax)
    values, probability = ax.lines[0].get_data()
    assert values.size <= 60
    assert_allclose(probability, stats.poisson.pmf(values.round(), 1e6), rtol=0.02)


@pytest.mark.parametrize("replicates", [None, 2])
def test_the_fit_to_real_readings(ax, replicates):
    y = Y.reshape(2, 2)
    family = cmix.NormalMeans(noise=1, mean=0, scale=1, replicates=replicates)
    plot.predictive(cmix.fit(y, family), y, se=2, ax=ax)
    values, density = ax.lines[0].get_data()
    assert_allclose(density, stats.norm.pdf(values, 0, 5**0.5))


def test_regret_curves(ax):
    family = cmix.paper.example3()
    study = family, family.given(signal=2.0, background=(2 / 3) ** 0.5), [1, 5], "absolute"
    exact = cmix.regret.exact(*study)
    curves = {r"$\exact$": exact, "runs": cmix.regret.simulate(*study, runs=300, rng=0)}
    plot.regret(curves, total=True, ax=ax).figure.savefig(io.BytesIO())
    assert_array_equal(ax.lines[0].get_ydata(), exact.total)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(curves)


def test_what_cannot_be_drawn_is_refused(ax):
    fit = cmix.fit(Y, KNOWN)
    with pytest.raises(TypeError, match="fits must be a Fit"):
        plot.estimates(Y, fit, ax=ax)
    with pytest.raises(ValueError, match="labels has 1 entries"):
        plot.estimates(fit, Y, labels=["a"], ax=ax)
    with pytest.raises(ValueError, match=r"fit\[i\]"):
        plot.predictive(cmix.fit([Y, Y], KNOWN, axis=1), Y, ax=ax)
    with pytest.raises(ValueError, match="'scale' is known"):
        plot.parameter(fit, "scale", ax=ax)
    with pytest.raises(ValueError, match="no readings"):
        plot.predictive(fit, [np.nan], ax=ax)


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "xarray", "dask", "sklearn", "matplotlib"]))
import pydoc
import cmix
pydoc.render_doc(cmix)  # help() needs no extra
fit = cmix.fit((1, 2), cmix.paper.example3())
for call in (lambda: cmix.sklearn, lambda: cmix.plot.parameter(fit, "signal")):
    try:
        call()
    except ImportError as error:
        print(error)
"""


def test_a_missing_extra_is_named_with_its_install_command():
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    lines = run.stdout.splitlines()
    assert len(lines) == 2 and all("pip install" in line for line in lines), run.stderr
    assert "[sklearn]" in lines[0] and "[plot]" in lines[1]


@pytest.mark.parametrize("draw", [plot.estimates, plot.predictive])
def test_data_that_the_fit_was_given_are_needed_again(ax, draw):
    with pytest.raises(TypeError, match="this fit was given se="):
        draw(cmix.fit(Y, KNOWN, se=10), Y, ax=ax)


def test_a_wide_bar_holds_the_mass_of_a_steep_law(ax):
    family = cmix.GammaPoisson(shape=0.1, mean=1e4)
    y = family.sample(2000, rng=0)[1]
    plot.predictive(cmix.fit(y, family), y, ax=ax)
    edges = ax.patches[0].get_data().edges
    mass = np.diff(stats.nbinom.cdf(edges, 0.1, 0.1 / (0.1 + 1e4)))
    assert_allclose(ax.lines[0].get_ydata() * np.diff(edges), mass, rtol=0.01)


def test_an_outlier_does_not_hide_the_peak_of_the_law(ax):
    y = np.r_[KNOWN.sample(500, rng=0)[1], 1e4]
    plot.predictive(cmix.fit(y, KNOWN), y, ax=ax)
    assert_allclose(ax.lines[0].get_ydata().max(), stats.norm.pdf(0, 0, 2**0.5), rtol=0.01)


def test_days_are_labelled_without_their_midnight(ax):
    y = pd.Series([1.0, 2], pd.date_range("2020-01-01", periods=2))
    plot.estimates(cmix.fit(y, KNOWN), y, ax=ax)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["2020-01-01", "2020-01-02"]


def rows_of(ax):
    """A forest's labels, from the top down."""
    return [t.get_text() for t in sorted(ax.get_yticklabels(), key=lambda t: t.get_position()[1])]


def test_a_forest_has_raw_shrunk_and_pooled_intervals():
    y, se = cmix.datasets.eight_schools()
    y = pd.Series(y, [*"ABCDEFG", r"$\frac$"])
    law = cmix.infer(y, cmix.NormalMeans(noise=1), se=se)
    ax = plot.forest(law, 0.9)
    ax.figure.canvas.draw()
    assert rows_of(ax) == [*y.index, "pooled", "a new X"]
    raw, shrunk = (np.array(lines.get_segments())[..., 0].T for lines in ax.collections)
    assert_allclose(raw, stats.norm.interval(0.9, y, se))
    assert_allclose(shrunk, law.interval(0.9))
    diamond = ax.patches[0].get_xy()[:, 0]
    assert_allclose(diamond[[0, 2]], law.fit.parameter("mean").interval(0.9))


def test_a_forests_raw_intervals_of_shares_are_exact():
    law = cmix.infer([0, 4, 10], cmix.BetaBinomial(), trials=10)
    raw = np.array(plot.forest(law).collections[0].get_segments())[..., 0]
    assert_allclose(raw, [stats.binomtest(k, 10).proportion_ci() for k in (0, 4, 10)])


def test_a_long_forest_shows_its_ends():
    law = cmix.infer(np.r_[np.nan, :500], cmix.NormalMeans(noise=1, mean=0, scale=200))
    wanted = ["500", "499", "(496 more)", "2", "1", "a new X"]
    assert rows_of(plot.forest(law, rows=4)) == wanted


def test_the_source_shows_its_atom_and_its_density():
    fit = cmix.fit([0.0], cmix.NormalMeans(noise=1, mean=0, scale=2, sparsity=0.9))
    ax = plot.source(fit)
    x, density = ax.lines[0].get_data()
    assert_allclose(density, 0.1 * stats.norm.pdf(x, 0, 2))
    assert x[-1] == pytest.approx(2 * stats.norm.ppf(0.995))
    assert ax.get_legend().get_texts()[1].get_text() == "P(X = 0) = 0.9"
    counts, masses = plot.source(cmix.fit([3], cmix.PoissonBackground(2, 1))).lines[0].get_data()
    assert_allclose(masses, stats.poisson.pmf(counts, 2), atol=1e-9)


@pytest.mark.parametrize("size", [8, 60, 3000])
def test_intervals_fill_the_axes_and_the_legend_covers_none(size):
    y = np.random.default_rng(0).normal(0, 50, size)
    fit = cmix.fit(y, cmix.NormalMeans(noise=50, mean=0, scale=1))
    ax = plot.estimates(fit, y)
    ax.figure.canvas.draw()
    ends = ax.transData.transform(np.concatenate(ax.collections[0].get_segments()))[:, 1]
    assert np.ptp(ends) > ax.bbox.height / 5
    assert ends.max() < ax.get_legend().get_window_extent().y0


def test_fits_with_covariates_are_drawn():
    data = {"se": 0.5, "covariates": pd.DataFrame({"dose": np.arange(6.0)})}
    y = np.array([0.3, 0.8, 2.5, 2.9, 4.4, 4.7])
    law = cmix.infer(y, cmix.NormalMeans(noise=1), **data)
    assert rows_of(plot.forest(law, sort=True)) == list("543210")
    assert_allclose(plot.estimates(law.fit, y, **data).lines[1].get_ydata(), law.mean())
    slopes, density = plot.parameter(law.fit, "dose").lines[0].get_data()
    assert slopes[density.argmax()] == pytest.approx(law.fit.parameter("dose").mean(), abs=0.02)
    with pytest.raises(ValueError, match=r"plot\.forest"):
        plot.predictive(law.fit, y, **data)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def test_a_frequency_counts_as_repeated_readings():
    y, times, trials = np.arange(5), [70, 20, 0, 3, 1], np.array([5, 9, 7, 20, 8])
    fit = cmix.fit(y, cmix.BetaBinomial(), trials=trials, frequency=times)
    short = plot.predictive(fit, y, trials=trials, frequency=times)
    long = plot.predictive(fit, y.repeat(times), trials=trials.repeat(times))
    assert_allclose(short.patches[0].get_data().values, long.patches[0].get_data().values)
    assert_allclose(short.lines[0].get_ydata(), long.lines[0].get_ydata())


def test_a_forest_of_slices_has_no_pooled_rows():
    y, family = np.array([1.0, 2, 3, 5]), cmix.NormalMeans(noise=1)
    by = plot.forest(cmix.infer(y, family, by=list("abab")))
    assert rows_of(by) == ["a, 0", "b, 1", "a, 2", "b, 3"]
    along = cmix.infer(y.reshape(2, 2), family, axis=0)
    assert_allclose(plot.forest(along).lines[1].get_xdata(), along.mean().ravel())


def test_long_labels_and_titles_leave_room():
    ax = plot.forest(cmix.infer(pd.Series([1.0, 2], ["x" * 150 + "end", "b"]), KNOWN))
    title = ax.set_title("a title")
    ax.figure.canvas.draw()
    assert ax.get_position().width > 0.5 and rows_of(ax)[0].endswith("end")
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.y1 - 1e-6 <= box.y0 and box.y1 <= title.get_window_extent().y0


def test_rates_that_span_decades_get_logarithmic_axes():
    family = cmix.GammaPoisson(shape=0.2, mean=300)
    y = family.sample(500, rng=0)[1]
    fit = cmix.fit(y, family)
    ax = plot.source(fit)
    x, density = ax.lines[0].get_data()
    assert ax.get_xscale() == "log" and density.max() < ax.get_ylim()[1]
    assert_allclose(density, stats.gamma.pdf(x, 0.2, scale=1500) * x * np.log(10), rtol=1e-6)
    assert plot.forest(fit.posterior(y)).get_xscale() == "log"
    ax = plot.predictive(fit, y)
    edges, law = ax.patches[0].get_data().edges, stats.nbinom(0.2, 1 / 1501)
    assert ax.get_xscale() == "symlog"
    assert_allclose(ax.lines[0].get_ydata(), np.diff(law.cdf(edges)) / np.diff(edges), rtol=0.02)


def test_a_series_stands_at_the_times_that_its_law_was_given():
    time = np.array([0.0, 1, 10, 11])
    law = cmix.infer([1.0, 2, 4, 3], cmix.sources.Walk(step=1), se=1, time=time)
    time[:] = 0
    assert_array_equal(plot.series(law).lines[0].get_xdata(), [0, 1, 10, 11])
