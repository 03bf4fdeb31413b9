"""How well regressions hold their intervals: `python -m benchmarks.regression_quality`.

Each row has 30 positions and three normal covariates, whose coefficients are drawn afresh for each
data set. On the link's scale X varies about its centre by a normal law or a t₃ law, which is the
family's own law only in the first row.
"""

import numpy as np
from scipy.special import expit

import cmix
from cmix import sources

RUNS, SIZE = 300, 30
SOURCES = {"effects": sources.Normal(), "counts": sources.Gamma(), "proportions": sources.Beta()}


def simulate(kind, tails, grouped, rng):
    """X, the readings, their data, and the coefficients."""
    table, slopes = rng.normal(size=(SIZE, 3)), rng.normal(0, 0.4, 3)
    link, data = table @ slopes + 0.5 * rng.standard_t(tails, SIZE), {"covariates": table}
    if grouped:
        data["group"] = np.arange(SIZE) % 6
        link += rng.normal(0, 0.5, 6)[data["group"]]
    if kind == "effects":
        se = rng.uniform(0.25, 1, SIZE)
        return link, rng.normal(link, se), data | {"se": se}, slopes
    if kind == "counts":
        x, exposure = np.exp(link.clip(max=20)), rng.uniform(1, 10, SIZE)
        return x, rng.poisson(x * exposure), data | {"exposure": exposure}, slopes
    x, trials = expit(link - 1), rng.integers(10, 60, SIZE)
    return x, rng.binomial(trials, x), data | {"trials": trials}, slopes


def held(source, *truth):
    """The shares of X and of the coefficients that their 95% intervals hold."""
    rng, found = np.random.default_rng(2027), []
    for _ in range(RUNS):
        x, y, data, slopes = simulate(*truth, rng)
        law = cmix.infer(y, source, **data)
        below = [law.fit.parameter(j).cdf(slope) for j, slope in enumerate(slopes)]
        found.append([np.mean(abs(np.asarray(p) - 0.5) < 0.475) for p in (law.cdf(x), below)])
    return np.mean(found, axis=0)


def main():
    print("| readings | truth | named source: X, coefficients | `Flexible`: X, coefficients |")
    print("|---|---|--:|--:|")
    truths = {"normal": (1e9, False), "t₃": (3, False), "normal, in 6 groups": (1e9, True)}
    for kind, source in SOURCES.items():
        for name, truth in truths.items():
            cells = ("{:.1%}, {:.1%}".format(*held(s, kind, *truth)) for s in (source, None))
            print(f"| {kind} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
