"""The guard's calls, by name.

Both sides run this file, so the data are drawn without cmix. Name a feature that a base may lack
only inside the call, where its absence costs that call alone.
"""

from functools import partial
from operator import methodcaller

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import cmix
from benchmarks import user_families
from cmix import UNKNOWN, backend, codes, regret, special

LONG = 1_000_000
SIZES = (20, 1000, LONG)
POISSON = cmix.paper.example3()
LOSSES = {"absolute": "absolute", "truncated": cmix.TruncatedAbsolute(1.5)}
DISCRETE_LOSSES = {
    "zero-one": "zero_one",
    "pinball": cmix.Pinball(0.8),
    "callable": lambda estimate, x: np.abs(estimate - x) ** 1.5,
}


def two_unknowns(rng):
    """Each family by name, with LONG readings and their per-position data."""
    se, exposure = rng.uniform(0.5, 2, LONG), rng.uniform(1, 9, LONG)
    trials, effects = 1 + rng.poisson(30, LONG), rng.normal(0, 3, LONG)
    sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN)
    yield "NormalMeans", cmix.NormalMeans(noise=1), rng.normal(effects, se), {"se": se}
    some = effects * (rng.random(LONG) < 0.3)
    yield "sparse NormalMeans", sparse, rng.normal(some, se), {"se": se}
    events = rng.poisson(exposure * rng.gamma(3, 1, LONG))
    yield "GammaPoisson", cmix.GammaPoisson(), events, {"exposure": exposure}
    successes = rng.binomial(trials, rng.beta(6, 14, LONG))
    yield "BetaBinomial", cmix.BetaBinomial(), successes, {"trials": trials}
    yield "Levels", cmix.Levels([-1, 1], noise=UNKNOWN), rng.normal(rng.choice([-1, 1], LONG)), {}


def countable(rng):
    yield "Poisson", POISSON, rng.poisson(4.5, LONG), {}
    tables = rng.dirichlet(np.ones(400), 300).reshape(-1, 20, 20)
    yield "Finite", cmix.Finite(tables), rng.choice(20, LONG, p=tables[0].sum(axis=0)), {}


def first(shape, y, columns):
    size = np.prod(shape)
    return y[:size].reshape(shape), {k: v[:size].reshape(shape) for k, v in columns.items()}


def denoise(shape, y, family, columns, **options):
    y, columns = first(shape, y, columns)
    return partial(cmix.denoise, y, family, **options, **columns)


def everyday_families(rng):
    for name, family, y, columns in [*countable(rng), *two_unknowns(rng)]:
        call = partial(denoise, y=y, family=family, columns=columns)
        for size in SIZES:
            for method in "mixture", "plugin":
                yield f"{name}, T = {size:,}, {method}", call(size, method=method)
        for label, loss in (LOSSES | DISCRETE_LOSSES if family.countable else LOSSES).items():
            for size in 1000, 100_000:
                yield f"{name}, T = {size:,}, {label}", call(size, loss=loss)
        slices = 2000 if family.countable else 30
        yield f"{name}, {slices:,} slices of 20", call((slices, 20), axis=1)
        yield f"{name}, 4 columns of 25,000", call((25_000, 4), axis=0)
        yield from after_the_fit(name, family, *first(20_000, y, columns))


def after_the_fit(name, family, y, columns):
    fit = cmix.fit(y, family, **columns)
    for method, *arguments in ("std",), ("cdf", 0.4), ("interval",), ("sample", 5, 0):
        use = methodcaller(method, *arguments)
        yield f"{name}, posterior's {method}", lambda use=use: use(fit.posterior(y, **columns))
    for method in "predictive", "update":
        yield f"{name}, {method}", partial(getattr(fit, method), y, **columns)
    few, columns = first(1000, y, columns)
    yield f"{name}, fit and diagnose", lambda: cmix.fit(few, family, **columns).diagnose()


def harder_families(rng):
    size = 100_000
    se, present = rng.uniform(0.5, 2, size), rng.random(size) < 0.5
    y = rng.normal(1 + present * rng.normal(0, 3, size), se)
    events = rng.poisson(se * (0.5 + present * rng.gamma(4, 2, size)))
    custom = cmix.Custom(
        lambda p: [1 - p.share, p.share],
        lambda x, p: stats.logistic(x, p.width),
        [0, 3],
        share=stats.uniform(),
        width=stats.expon(),
    )
    own = user_families.Means(mean=stats.cauchy(), scale=stats.halfcauchy())
    four = cmix.GammaPoisson(sparsity=UNKNOWN, background=UNKNOWN)
    for name, family, readings, columns in [
        ("NormalMeans, 3 unknowns", cmix.NormalMeans(noise=1, sparsity=UNKNOWN), y, {"se": se}),
        (
            "NormalMeans, 4 unknowns",
            cmix.NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN),
            y,
            {"se": se},
        ),
        ("GammaPoisson, background", cmix.GammaPoisson(background=0.5), events, {"exposure": se}),
        ("GammaPoisson, 4 unknowns", four, events, {"exposure": se}),
        ("Custom", custom, rng.logistic(3 * present, 0.8), {}),
        ("a user's Family", own, y, {"se": se}),
    ]:
        for length in 300, size:
            yield f"{name}, T = {length:,}", denoise(length, readings, family, columns)
    replicates = cmix.NormalMeans(noise=UNKNOWN, replicates=3)
    yield "replicates", partial(cmix.denoise, rng.normal(y[:, None], 2, (size, 3)), replicates)
    for mean in 0.05, 50, 5000:
        counts = rng.poisson(mean, LONG)
        yield f"Poisson, mean {mean:,}", partial(cmix.denoise, counts, POISSON, "absolute")


def containers(rng):
    y = rng.poisson(4.5, LONG)
    gaps = np.where(rng.random(LONG) < 0.01, np.nan, y)
    median = partial(cmix.denoise, family=POISSON, loss="absolute")
    forms = {dtype: y.astype(dtype) for dtype in ("uint8", "int16", "int32", "float32", "float64")}
    forms |= {
        "strided": y[::2],
        "Fortran order": y.reshape(1000, -1).T,
        "list": y[:10_000].tolist(),
        "with NaN": gaps,
        "masked": np.ma.array(y, mask=np.isnan(gaps)),
        "Series": pd.Series(y),
        "short Series": pd.Series(y[:100]),
        "Int64 with gaps": pd.Series(gaps).astype("Int64"),
        "Arrow with gaps": pd.Series(gaps).astype("int64[pyarrow]"),
        "DataArray": xr.DataArray(y, {"time": np.arange(LONG)}),
    }
    for name, form in forms.items():
        yield f"counts, {name}", partial(median, form)
    table = y.reshape(-1, 10)
    yield "counts, DataFrame", partial(median, pd.DataFrame(table), axis=0)
    yield "counts, Dask", lambda: median(da.from_array(y, chunks=LONG // 4)).compute()
    yield "counts, scikit-learn", lambda: cmix.sklearn.Denoiser(POISSON).fit_transform(table)
    normal, se = cmix.NormalMeans(noise=1), rng.uniform(0.5, 2, LONG)
    z = rng.normal(0, np.hypot(1, se))
    for name, form in ("float32", np.float32), ("Series", pd.Series), ("DataArray", xr.DataArray):
        yield f"measurements, {name}", partial(cmix.denoise, form(z), normal, se=form(se))


def code_lengths(rng):
    counts, waits = 1 + rng.poisson(4, LONG), rng.exponential(size=LONG)
    for model, x in [
        (codes.Poisson(), counts),
        (codes.Geometric(), counts),
        (codes.Categorical(10), counts % 10),
        (codes.Exponential(), waits),
        (codes.NormalMean(1), np.log(waits)),
    ]:
        for code in codes.Bayes(), codes.Prequential(), codes.BIC():
            for size in 1000, LONG:
                name = f"length, {type(model).__name__}, {type(code).__name__}, n = {size:,}"
                yield name, partial(codes.length, x[:size], model, code)
    yield "length, NML", partial(codes.length, counts % 10, codes.Categorical(10), codes.NML())
    yield "length, two-part", partial(codes.length, counts, codes.Poisson(), codes.TwoPart())
    models = [codes.Poisson(), codes.Geometric()]
    yield "select by row", partial(codes.select, counts.reshape(-1, 20), models, axis=1)
    redundancy = partial(codes.redundancy, progress=False)
    yield "redundancy, exact", partial(redundancy, models[0], codes.Bayes(), stats.poisson(4), LONG)
    study = codes.Exponential(), codes.Bayes(), stats.lognorm(1), 1000
    yield "redundancy, simulated", partial(redundancy, *study, runs=1000, rng=0)


def regrets(rng):
    finite = cmix.Finite(rng.dirichlet(np.full(16, 30), 100).reshape(-1, 4, 4))
    poisson = POISSON, POISSON.given(signal=2, background=3 * (2 / 3) ** 0.5)
    normal = cmix.NormalMeans(noise=1)
    for name, problem, loss, runs in [
        ("Poisson", poisson, "absolute", 3000),
        ("Finite", (finite, finite.given(member=0)), "zero_one", 3000),
        ("NormalMeans", (normal, normal.given(mean=0, scale=1)), "squared", 30),
        ("GammaPoisson", (cmix.GammaPoisson(), cmix.GammaPoisson(2, 3)), "squared", 30),
    ]:
        simulate = partial(regret.simulate, *problem, runs=runs, rng=0, progress=False)
        for length in 20, 1000:
            yield f"simulate, {name}, T = {length:,}", partial(simulate, length, loss)
    yield "exact regret", partial(regret.exact, *poisson, 10_000, "absolute")
    yield "regret's bounds", partial(regret.bounds, *poisson, 1000, "self_information")
    levels = cmix.Levels([-1, 1], noise=UNKNOWN)
    truth = levels.given(noise=1, probabilities=[0.5, 0.5])
    yield "regret's limit", partial(regret.limit, levels, truth)
    yield "check_consistency", partial(cmix.check_consistency, finite)


def back_end(rng):
    for size in 1000, LONG:
        mean, p, n = rng.gamma(3, 3, size), rng.random(size), rng.integers(1, 50, size)
        table, weights = -mean.reshape(-1, 20), rng.dirichlet(np.ones(20))
        laws = rng.dirichlet(np.ones(5), (20, size // 100))
        for name, function, *arguments in [
            ("poisson_logpmf", special.poisson_logpmf, rng.poisson(mean), mean),
            ("poisson_logpmf, one mean", special.poisson_logpmf, n, 4.5),
            ("binomial_logpmf", special.binomial_logpmf, rng.binomial(n, p), n, p),
            ("log_rising", special.log_rising, mean, n),
            ("logsumexp", special.logsumexp, mean),
            ("logsumexp of rows", special.logsumexp, table, 1),
            ("logsumexp of columns", special.logsumexp, table, 0),
            ("posterior_weights", backend.posterior_weights, table, np.log(weights)),
            ("bayes_actions", backend.bayes_actions, weights, laws, 1 - np.eye(5)),
        ]:
            yield f"{name}, {size:,} values", partial(function, *arguments)


def calls():
    for group in everyday_families, harder_families, containers, code_lengths, regrets, back_end:
        yield from group(np.random.default_rng(0))
