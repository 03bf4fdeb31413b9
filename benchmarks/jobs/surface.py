"""Other shapes, types, losses and methods.

From T = 1e5 the aim is twice the faster peer, or within 1.25× of a copy; at T = 1e3, NumPy's time.
"""

from functools import partial

import numpy as np
from scipy import stats

import cmix
from benchmarks import count_peers, peers
from benchmarks.harness import Job

SIZES = {10: "10", 1000: "1e3", 100_000: "1e5", 10_000_000: "1e7"}
POISSON = cmix.paper.example3()
MEDIANS = partial(count_peers.poisson_any_numpy, decide=partial(count_peers.quantile, 0.5))


def job(name, y, call, numpy=None, numba=None, dtype=None):
    others = {"NumPy": numpy, "Numba": numba}
    others = {kind: partial(peer, y) for kind, peer in others.items() if peer}
    limits, target = {}, ("NumPy", 1) if numpy and y.size >= 1000 else None
    if y.size >= 100_000:
        limits["copy"] = partial(peers.threaded_copy, y.T if y.flags.f_contiguous else y, dtype)
        target = ("goal", 2)
    return Job(name, partial(call, y), others, limits, target)


def jobs():
    rng = np.random.default_rng(20270104)
    yield from types_and_layouts(rng)
    yield from rates(rng)
    yield from losses_and_methods(rng)
    yield from alphabets(rng)
    yield from fits(rng)


def types_and_layouts(rng):
    y = rng.poisson(3.7, 10_000_000)
    median = partial(cmix.denoise, family=POISSON, loss="absolute")
    both = peers.poisson_numpy, peers.poisson_numba
    for size, label in SIZES.items():
        yield job(f"Poisson, T = {label}, int64", y[:size], median, *both)
    for dtype in ("int8", "int16", "int32", "uint64"):
        yield job(f"Poisson, T = 1e7, {dtype}", y.astype(dtype), median, MEDIANS, both[1])
    for dtype in ("float32", "float64"):
        yield job(f"Poisson, T = 1e7, {dtype}", y.astype(dtype), median, MEDIANS, dtype=float)
    gaps = np.where(rng.random(y.size) < 0.01, np.nan, y)
    yield job("Poisson, T = 1e7, 1% missing", gaps, median, MEDIANS)
    yield job("Poisson, T = 1e7, every other value", np.repeat(y, 2)[::2], median, *both)
    yield job("Poisson, T = 1e7, Fortran order", y.reshape(2000, -1).T, median, MEDIANS)
    for shape in ((10, 1_000_000), (100_000, 10)):
        rows, slices = y[: np.prod(shape)].reshape(shape), f"{shape[0]:,} slices of {shape[1]:,}"
        by_row = partial(median, axis=1)
        yield job(f"Poisson, {slices}, axis=1", rows, by_row, numba=peers.poisson_rows_numba)
        yield job(
            f"Poisson, {slices}, axis=0",
            rows.T.copy(),
            partial(median, axis=0),
            numba=lambda columns: peers.poisson_rows_numba(columns.T).T,
        )


def rates(rng):
    for mean in (0.05, 50, 5000, 1e6):
        for size in (1000, 10_000_000):
            y, name = rng.poisson(mean, size), f"Poisson, mean {mean:g}, T = {SIZES[size]}"
            call = partial(cmix.denoise, family=POISSON)
            yield job(f"{name}, squared", y, call, count_peers.poisson_any_numpy, dtype=float)
            plain = MEDIANS if mean < 100 else count_peers.large_medians_numpy
            yield job(f"{name}, absolute", y, partial(call, loss="absolute"), plain)


def losses_and_methods(rng):
    values = np.arange(40)
    errors = values[:, None] - values
    matrices = {
        "zero_one": ("zero_one", 1.0 * (errors != 0)),
        "truncated": (cmix.TruncatedAbsolute(2.5), np.minimum(np.abs(errors), 2.5)),
        "pinball": (cmix.Pinball(0.8), np.maximum(-0.8 * errors, 0.2 * errors)),
        "array": (np.abs(errors) ** 1.5,) * 2,
        "callable": (lambda estimate, x: np.abs(estimate - x) ** 1.5, np.abs(errors) ** 1.5),
    }
    for size in (1000, 100_000):
        y = rng.poisson(6.1, size)
        for name, (loss, matrix) in matrices.items():
            for method in ("mixture", "plugin")[: 1 + (name == "zero_one")]:
                yield job(
                    f"Poisson, T = {SIZES[size]}, {name}, {method}",
                    y,
                    partial(cmix.denoise, family=POISSON, loss=loss, method=method),
                    partial(
                        count_peers.poisson_any_numpy, decide=partial(best, matrix), method=method
                    ),
                )


def best(matrix, pmfs):
    return (pmfs @ matrix[:, : pmfs.shape[1]].T).argmin(axis=1)


def alphabets(rng):
    for letters, members in ((2, 2), (2, 100_000), (20, 1000), (256, 100)):
        tables = rng.dirichlet(np.ones(letters**2), members).reshape(members, letters, letters)
        family = cmix.Finite(tables)
        y = family.given(member=1).sample(10_000_000, rng)[1]
        for size, dtype in ((1000, "int64"), (10_000_000, "int64"), (10_000_000, "uint8")):
            yield job(
                f"{letters} letters, {members:,} members, T = {SIZES[size]}, {dtype}",
                y[:size].astype(dtype),
                partial(cmix.denoise, family=family),
                partial(peers.finite_numpy, tables=tables),
                partial(peers.finite_numba, tables=tables),
            )


def fits(rng):
    y = rng.poisson(5.3, 10_000_000)
    fit = cmix.fit(y[:1000], POISSON)
    mean, w = fit.members["signal"] + fit.members["background"], fit.weights
    share = fit.members["signal"] / mean

    def by_table(rule):
        return lambda y: rule(np.arange(y.max() + 1)[:, None]).take(y)

    def std(y):
        first = y * share
        return np.sqrt((first * (1 - share) + first**2) @ w - (first @ w) ** 2)

    def ppf(y):
        return count_peers.quantile(0.9, stats.binom.pmf(y.T[..., None], y[..., None], share) @ w)

    for name, call in ("fit", partial(cmix.fit, family=POISSON)), ("update", fit.update):
        limits = {"bincount": partial(np.bincount, y)}
        yield Job(f"{name}, T = 1e7", partial(call, y), limits=limits, target=("bincount", 2))
    yield job("Fit.denoise, T = 1e7", y, fit.denoise, lambda y: y * (share @ w))
    predictive = by_table(lambda y: stats.poisson.pmf(y, mean) @ w)
    yield job("Fit.predictive, T = 1e7", y, fit.predictive, predictive)
    law = fit.posterior(y)
    cdf = by_table(lambda y: stats.binom.cdf(2, y, share) @ w)
    yield job("Posterior.cdf, T = 1e7", y, lambda _: law.cdf(2), cdf)
    yield job("Posterior.std, T = 1e7", y, lambda _: law.std(), by_table(std))
    yield job("Posterior.ppf, T = 1e7", y, lambda _: law.ppf(0.9), by_table(ppf))

    def thinnings(draws):
        """The draws' distance from a member's share, and their variance over a binomial's."""
        shares = draws.sum(axis=1, keepdims=True) / y.sum()
        variances = ((draws - y * shares) ** 2).sum(axis=1) / (y * shares * (1 - shares)).sum(
            axis=1
        )
        return abs(shares - share).min(axis=1).mean(), variances.mean()

    y = y[:100_000]
    yield Job(
        "Posterior.sample, 10 of T = 1e5",
        partial(fit.posterior(y).sample, 10, 0),
        {"NumPy": lambda: rng.binomial(y, rng.choice(share, (10, 1), p=w))},
        target=("NumPy", 2),
        agree=lambda *both: np.testing.assert_allclose(*map(thinnings, both), atol=0.01),
    )
    x = rng.binomial(y, 0.4)
    yield Job(
        "Fit.self_information, T = 1e5",
        partial(fit.self_information, x, y),
        {"NumPy": partial(count_peers.self_information_numpy, x, y)},
        target=("NumPy", 2),
    )
