"""The default call's errors and coverage on many truths: `python -m benchmarks.quality`.

Each truth is a mixture of normal laws: of X itself, read with `se` from 0.5 to 2; of ln X, read as
counts; or of logit X, read as successes. The oracle knows it. The dictionary's constants were
chosen on `TUNING`, so the table is of `HELD_OUT` unless `--tuning` is given.
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import cmix


class Truth(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def draw(self, shape, rng):
        chosen = rng.choice(self.weights.size, shape, p=self.weights)
        return self.means[chosen] + self.sds[chosen] * rng.standard_normal(shape)


def mixture(weights, means, sds):
    weights, means, sds = np.array(np.broadcast_arrays(np.atleast_1d(weights), means, sds), float)
    return Truth(weights / weights.sum(), means, sds)


def like(law, shift=0.0):
    """Close to a law of scipy's."""
    edges = law.ppf(special.expit(np.linspace(-7, 7, 41)))
    return mixture(
        np.diff(law.cdf(edges)), shift + edges[:-1] + np.diff(edges) / 2, np.diff(edges) / 2
    )


def sparse(share, truth):
    return mixture(
        np.r_[share, (1 - share) * truth.weights], np.r_[0, truth.means], np.r_[0, truth.sds]
    )


# The first six are those of Stephens (2017).
TUNING = {
    "spiky": mixture([0.4, 0.2, 0.2, 0.2], 0, [0.25, 0.5, 1, 2]),
    "near normal": mixture([2, 1], 0, [1, 2]),
    "flat top": mixture(1, np.linspace(-1.5, 1.5, 7), 0.5),
    "skew": mixture([3, 3, 4, 2], [-2, -1, 0, 1], [2, 1.5, 1, 1]),
    "big normal": mixture(1, 0, 4),
    "bimodal": mixture(1, [-2, 2], 1),
    "normal": mixture(1, 0, 1),
    "two points": mixture(1, [0, 3], 0),
    "t3": like(stats.t(3)),
    "sparse normal": sparse(0.8, mixture(1, 0, 3)),
    "sparse point": sparse(0.9, mixture(1, 4, 0)),
    "exponential": like(stats.expon(scale=2)),
    "weak pair": sparse(0.5, mixture(1, [-1.5, 1.5], 0)),
    "shifted": mixture(1, 3, 0.7),
}
HELD_OUT = {
    "normal 0.7": mixture(1, 0, 0.7),
    "normal 2": mixture(1, 1, 2),
    "normal 8": mixture(1, 0, 8),
    "Laplace": like(stats.laplace(scale=1.2)),
    "t2": like(stats.t(2, scale=0.8)),
    "uniform": like(stats.uniform(-3, 6)),
    "gamma": like(stats.gamma(2, scale=1.2), -1),
    "log-normal": like(stats.lognorm(0.9, scale=1.5)),
    "uneven modes": mixture([7, 3], [-1, 3], [0.6, 1]),
    "three points": mixture([1, 2, 1], [-3, 0, 3], 0),
    "sparse Laplace": sparse(0.7, like(stats.laplace(scale=2))),
    "sparse one-sided": sparse(0.85, mixture(1, 3, 1)),
    "half null": sparse(0.5, mixture(1, 0, 2)),
    "outliers": mixture([95, 5], 0, [1, 8]),
}
SIZES = (20, 100, 1000)


def normal(truth, shape, rng):
    """X, its raw estimates, the oracle's, how extreme each reading is, and the call's data."""
    x, se = truth.draw(shape, rng), np.exp(rng.uniform(np.log(0.5), np.log(2), shape))
    y = x + se * rng.standard_normal(shape)
    offsets, variances = y[..., None] - truth.means, truth.sds**2 + se[..., None] ** 2
    logs = np.log(truth.weights) - 0.5 * (offsets**2 / variances + np.log(variances))
    best = (special.softmax(logs, -1) * (truth.means + truth.sds**2 / variances * offsets)).sum(-1)
    return x, y, best, abs(y - truth.weights @ truth.means) / se, {"y": y, "se": se}


def atoms(truth):
    """The truth on a grid."""
    places = (truth.means[:, None] + truth.sds[:, None] * np.linspace(-5, 5, 201)).ravel()
    masses = np.outer(truth.weights, stats.norm.pdf(np.linspace(-5, 5, 201))).ravel()
    cells = np.unique(np.round(np.arcsinh(places / 4) * 50), return_inverse=True)[1]
    totals = np.bincount(cells, masses)
    return np.bincount(cells, masses * places) / totals, np.log(totals)


def poisson(truth, shape, rng):
    def rate(values):
        return np.exp(np.tanh(values / 12) * 4)

    x, exposure = rate(truth.draw(shape, rng)), np.exp(rng.uniform(np.log(2), np.log(30), shape))
    y, (places, logs) = rng.poisson(x * exposure), atoms(truth)
    logs = logs + y[..., None] * np.log(rate(places)) - exposure[..., None] * rate(places)
    extremity = abs(y - exposure * np.median(x)) / exposure**0.5
    best = special.softmax(logs, -1) @ rate(places)
    return x, y / exposure, best, extremity, {"y": y, "exposure": exposure}


def binomial(truth, shape, rng):
    def share(values):
        return special.expit(np.tanh(values / 12) * 4 - 1)

    x, trials = share(truth.draw(shape, rng)), np.exp(rng.uniform(2.3, 5.3, shape)).astype(int)
    y, (places, logs) = rng.binomial(trials, x), atoms(truth)
    logs = logs + y[..., None] * special.logit(share(places))
    logs += trials[..., None] * np.log1p(-share(places))
    extremity = abs(y - trials * np.median(x)) / trials**0.5
    best = special.softmax(logs, -1) @ share(places)
    return x, y / trials, best, extremity, {"y": y, "trials": trials}


CHANNELS = {"normal": normal, "Poisson": poisson, "binomial": binomial}


def scores(sample, null):
    """Error over the oracle's and the raw one; two coverages; the false discovery rate."""
    x, raw, best, extremity, data = sample
    law = cmix.infer(family=cmix.sources.Flexible(null), axis=1, **data)
    errors = [np.mean((estimate - x) ** 2) ** 0.5 for estimate in (law.mean(), best, raw)]
    low, high = law.interval(0.95)
    held = (low <= x) & (x <= high)
    extreme = extremity >= np.quantile(extremity, 0.95, axis=1, keepdims=True)
    false = np.nan
    if null is not None and (x == null).any():
        found = law.discoveries(0.05)
        false = np.mean((found & (x == null)).sum(axis=1) / found.sum(axis=1).clip(1))
    return errors[0] / errors[1], errors[0] / errors[2], held.mean(), held[extreme].mean(), false


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the truths that were tuned on")
    parser.add_argument("--readings", type=int, default=100_000, help="for each truth and T")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--channels", nargs="+", default=CHANNELS, choices=CHANNELS)
    options = parser.parse_args()
    truths, rng = (TUNING, 1) if options.tuning else (HELD_OUT, 7)
    rng = np.random.default_rng(rng)
    print(
        "| readings | null | T | error ÷ oracle's: mean, worst | ÷ raw, worst | coverage, worst "
        "| at the extreme 5%, worst | false discoveries: mean, worst | noise with none |"
    )
    print("|---|---|--:|---|--:|--:|--:|---|--:|")
    for name in options.channels:
        for size in options.sizes:
            shape = max(options.readings // size, 1), size
            samples = [CHANNELS[name](truth, shape, rng) for truth in truths.values()]
            for null in (None, 0) if name == "normal" else (None,):
                ratio, raw, held, extreme, false = np.array([scores(s, null) for s in samples]).T
                cells = [name, null, size, f"{ratio.mean():.3f}, {ratio.max():.2f}"]
                cells += [f"{raw.max():.2f}", f"{held.min():.3f}", f"{extreme.min():.3f}", "", ""]
                if null is not None:
                    cells[-2] = f"{np.nanmean(false):.3f}, {np.nanmax(false):.3f}"
                    cells[-1] = f"{quiet_share(size, rng):.2f}"
                print("|", " | ".join(map(str, cells)), "|", flush=True)


def quiet_share(size, rng, runs=400):
    """The share of runs on pure noise that make no discovery."""
    data = normal(mixture(1, 0, 0), (runs, size), rng)[-1]
    law = cmix.infer(family=cmix.sources.Flexible(0), axis=1, **data)
    return 1 - law.discoveries(0.05).any(axis=1).mean()


if __name__ == "__main__":
    main()
