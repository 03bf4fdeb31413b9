"""The slowest of many awkward calls: python -m benchmarks.slow_tail [--seeds 0:500] [--limit 10]

Each seed makes a family with up to three unknowns, and readings that it may well not have made. A
case is a fit, the means and the intervals of X, in CPU seconds.
"""

import argparse
import signal
import time
import warnings
from itertools import islice
from typing import NamedTuple

import numpy as np

import cmix
from cmix import UNKNOWN, Compound, channels, sources

SIZES = [1, 2, 3, 5, 10, 30, 100, 200, 1000, 3000, 10_000, 100_000]
SHAPES = ["plain", "no signal", "heavy tails", "outlier", "clusters", "few effects", "rounded"]
SPREADS = ["equal", "alike", "decades", "two groups"]  # of se, exposure or trials
STAGES = ["fit", "means", "intervals", "parameter"]
USUAL, LONGEST = 20, 200  # units: the aims for 99% of the cases, and for all

# By the column that says how precise each reading is.
NAMED = {
    "se": [
        cmix.NormalMeans(noise=1),
        cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN),
        cmix.NormalMeans(noise=1, sparsity=UNKNOWN),
        cmix.NormalMeans(noise=UNKNOWN, mean=0, sparsity=UNKNOWN),
    ],
    "exposure": [
        cmix.GammaPoisson(),
        cmix.GammaPoisson(sparsity=UNKNOWN),
        cmix.GammaPoisson(background=UNKNOWN),
    ],
    "trials": [cmix.BetaBinomial()],
}
COMPOUND = {
    "se": [
        Compound(sources.Laplace(), channels.Normal()),
        Compound(sources.StudentT(tails=3), channels.Normal()),
        Compound(sources.Sparse(sources.Laplace(mean=0)), channels.Normal(noise=UNKNOWN)),
        Compound(sources.Normal(), channels.StudentT(tails=4)),
    ],
    "exposure": [
        Compound(sources.LogNormal(), channels.Poisson()),
        Compound(sources.Gamma(), channels.NegativeBinomial()),
    ],
    "trials": [Compound(sources.Sparse(sources.Beta()), channels.Binomial())],
}


class Case(NamedTuple):
    family: cmix.Family
    y: np.ndarray
    columns: dict[str, np.ndarray]
    label: str


class OutOfTime(BaseException):
    """Not an Exception, which the search for modes might take for a formula's failure."""


def effects(rng, shape, size):
    """Standardised clean values."""
    x = rng.standard_t(2, size) if shape == "heavy tails" else rng.normal(size=size)
    if shape == "outlier":
        x[0] = 10 ** rng.uniform(1, 3)
    if shape == "clusters":
        x = 3 * rng.normal(size=3)[rng.integers(3, size=size)] + x / 30
    return x * (rng.random(size) < {"no signal": 0, "few effects": 0.05}.get(shape, 1))


def precisions(rng, spread, size):
    if spread == "two groups":
        return np.where(rng.random(size) < rng.uniform(0.1, 0.9), 10 ** rng.uniform(1, 4), 1)
    return 10 ** (rng.uniform(-1, 1, size) * {"equal": 0, "alike": 0.2, "decades": 2}[spread])


def case(seed):
    rng = np.random.default_rng(seed)
    families = COMPOUND if seed % 5 == 4 else NAMED
    choices = [(column, family) for column, some in families.items() for family in some]
    column, family = choices[rng.integers(len(choices))]
    size, shape, spread = (rng.choice(options).item() for options in (SIZES, SHAPES, SPREADS))
    x = effects(rng, shape, size) * 10 ** rng.uniform(-1, 0.7)
    precision = precisions(rng, spread, size)
    if column == "se":
        y, unit = x + rng.normal(size=size) / precision, 10 ** rng.uniform(-3, 3)
        y, known = unit * (y.round() if shape == "rounded" else y), unit / precision
    elif column == "exposure":
        known = precision * 10 ** rng.uniform(-1, 2)
        y = rng.poisson(known * np.exp(x.clip(-8, 8) / 2))
    else:
        known = 2 + np.rint(precision * 10 ** rng.uniform(0, 4)).astype(int)
        y = rng.binomial(known, 1 / (1 + np.exp(rng.uniform(0, 8) - x.clip(-30, 30))))
    return Case(family, y, {column: known}, f"{family!r}, T={size}, {shape}, {spread} {column}")


def stages(seed):
    """Runs a case, and pauses after each of the STAGES."""
    family, y, columns, _ = case(seed)
    fit = cmix.fit(y, family, **columns)
    yield
    law = fit.posterior(y, **columns)
    law.mean()
    yield
    law.interval(0.95)
    yield
    fit.parameter(list(family.priors)[seed % len(family.priors)]).interval(0.95)
    yield


def timed(seed, limit, count):
    """The seconds of each stage that began, and what went wrong."""
    marks, fault = [time.process_time()], ""
    signal.setitimer(signal.ITIMER_PROF, limit)
    try:
        marks.extend(time.process_time() for _ in islice(stages(seed), count))
    except (OutOfTime, ValueError, cmix.ConvergenceError) as error:
        marks.append(time.process_time())
        fault = repr(error)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return np.diff(marks), fault


def interrupt(*_):
    raise OutOfTime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:500", help="start:stop[:step]")
    parser.add_argument("--limit", type=float, default=10, help="seconds for each case")
    parser.add_argument("--show", type=int, default=25, help="how many of the slowest to list")
    parser.add_argument("--named", action="store_true", help="only the named families")
    parser.add_argument("--parameter", action="store_true", help="and one parameter's interval")
    parser.add_argument("--unit", type=float, default=0.0063, help="in seconds")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    seeds = [seed for seed in seeds if not (options.named and seed % 5 == 4)]
    warnings.simplefilter("ignore", cmix.MisfitWarning)
    signal.signal(signal.SIGPROF, interrupt)
    count = len(STAGES) - (not options.parameter)
    for seed in seeds[:3]:  # for the imports
        timed(seed, options.limit, count)
    results = {seed: timed(seed, options.limit, count) for seed in seeds}
    totals = {seed: seconds.sum() for seed, (seconds, _) in results.items()}
    print("seed", *STAGES[:count])
    for rank, seed in enumerate(sorted(seeds, key=totals.get, reverse=True)):
        seconds, fault = results[seed]
        if rank < options.show or fault:
            print(seed, *(f"{part:.2f}" for part in seconds), case(seed).label, fault)
    times = np.array([*totals.values()]) / options.unit
    print(
        f"{times.size} cases: median {np.median(times):.1f} units; {np.mean(times <= USUAL):.1%} "
        f"within {USUAL}, {np.mean(times <= LONGEST):.1%} within {LONGEST}; "
        f"{sum(bool(fault) for _, fault in results.values())} refused or out of time"
    )


if __name__ == "__main__":
    main()
