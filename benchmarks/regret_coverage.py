"""Does `regret_bound` cover at its level? Run: python -m benchmarks.regret_coverage [--runs N]

The true regret is computed here from closed forms, with no help from the diagnosis.
"""

import argparse
import math

import numpy as np
from scipy import stats

import cmix

LEVELS = (0.95, 0.5)
UNIT = math.sqrt(2 / 3)


def truncated_counts(sources):
    """Example 3 under the loss min(|error|, 5)."""
    signal, background = sources[0], sources[1] * UNIT

    def regret(y, estimates):
        values, first, counts = np.unique(y, return_index=True, return_counts=True)
        x = np.arange(values.max() + 1)
        masses = stats.binom.pmf(x, values[:, None], signal / (signal + background))
        risks = masses @ np.minimum(abs(x[:, None] - x), 5)
        return (risks[np.arange(values.size), estimates[first]] - risks.min(1)) @ counts / y.size

    truth = {"signal": signal, "background": background}
    return (
        f"Example 3 at {sources}",
        cmix.paper.example3(),
        truth,
        cmix.TruncatedAbsolute(5),
        regret,
    )


def squared(name, family, truth, posterior_mean):
    def regret(y, estimates, **columns):
        return np.mean((estimates - posterior_mean(y, **columns)) ** 2)

    return name, family, truth, "squared", regret


def sparse_mean(y):
    slab, null = 0.3 * stats.norm.pdf(y, 0, 5**0.5), 0.7 * stats.norm.pdf(y)
    return 0.8 * y * slab / (slab + null)


def studies():
    """Each is a problem, a length and per-position data."""
    for sources, length in [((2, 3), 100), ((2, 3), 10**4), ((5, 5), 100), ((5, 5), 10**4)]:
        yield truncated_counts(sources), length, {}
    yield truncated_counts((1, 12)), 10**4, {}
    normal = squared(
        "normal means",
        cmix.NormalMeans(noise=1),
        {"mean": 1, "scale": 2},
        lambda y, se: 1 + (y - 1) * 4 / (4 + se**2),
    )
    for length in (8, 100):
        yield normal, length, {"se": np.resize([0.5, 2.0], length)}
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    yield squared("sparse means", family, {"scale": 2, "sparsity": 0.7}, sparse_mean), 300, {}
    rates = {"shape": 2, "mean": 3}
    yield squared("rates", cmix.GammaPoisson(), rates, lambda y: (2 + y) * 0.6), 100, {}
    family = cmix.PoissonBackground(stats.gamma(2), stats.expon())
    counts = {"signal": 1, "background": 4}
    yield squared("confounded counts", family, counts, lambda y: y / 5), 1000, {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300, help="a fifth for continuous families")
    runs = parser.parse_args().runs
    print(
        "| truth | T | runs | true regret | expected | 95% bound | covers | 50% bound covers |",
        end="",
    )
    print(" p < 0.05 |\n|---" + "|--:" * 8 + "|")
    for (name, family, truth, loss, regret), length, columns in studies():
        rng, figures = np.random.default_rng(0), []
        for _ in range(runs if family.countable else runs // 5):
            y = family.given(**truth).sample(length, rng, **columns)[1]
            fit = cmix.fit(y, family, **columns)
            true = regret(y, fit.denoise(y, loss, **columns), **columns)
            found = [fit.diagnose(loss, level) for level in LEVELS]
            covers = [one.regret_bound >= true * (1 - 1e-9) - 1e-12 for one in found]
            first = found[0]
            figures.append([true, first.expected_regret, first.regret_bound, *covers])
            figures[-1].append(first.fit_pvalue < 0.05)
        means = " | ".join(f"{mean:.3g}" for mean in np.mean(figures, axis=0))
        print(f"| {name} | {length:,} | {len(figures)} | {means} |", flush=True)


if __name__ == "__main__":
    main()
