"""How often 95% intervals hold under the default priors: `python -m benchmarks.coverage [seed]`.

For each named family and length it gives the percentage of clean values that their intervals held,
with the plug-in's in brackets, and the worst among the unknown parameters. The run fails if X's
coverage is under 93% by more than two standard errors.
"""

import sys

import numpy as np

import cmix
from cmix import UNKNOWN

LEVEL, TARGET = 0.95, 0.93
RUNS = {2: 400, 3: 400, 5: 400, 8: 400, 20: 200, 100: 100}  # by length

# A family, its truth, and the range of its per-position data.
STUDIES = {
    "studies": (cmix.NormalMeans(noise=1), {"mean": 0.3, "scale": 0.5}, {"se": (0.1, 0.2)}),
    "noisy means": (cmix.NormalMeans(noise=1), {"mean": 0, "scale": 1}, {"se": (0.5, 1.5)}),
    "sparse means": (
        cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN),
        {"scale": 3, "sparsity": 0.7},
        {"se": (0.5, 1.5)},
    ),
    "replicates": (
        cmix.NormalMeans(noise=UNKNOWN, replicates=3),
        {"noise": 1.5, "mean": 10, "scale": 1},
        {},
    ),
    "rates": (cmix.GammaPoisson(), {"shape": 3, "mean": 0.01}, {"exposure": (200, 2000)}),
    "rare rates": (cmix.GammaPoisson(), {"shape": 1, "mean": 0.001}, {"exposure": (200, 2000)}),
    "proportions": (cmix.BetaBinomial(), {"mean": 0.27, "concentration": 30}, {"trials": (10, 80)}),
    "rare events": (
        cmix.BetaBinomial(),
        {"mean": 3e-4, "concentration": 3e4},
        {"trials": (1e4, 2e5)},
    ),
    "background": (cmix.PoissonBackground(UNKNOWN, 2), {"signal": 3}, {}),
    "levels": (
        cmix.Levels([-1, 1], noise=UNKNOWN, probabilities=[0.3, 0.7]),
        {"noise": 0.7},
        {},
    ),
}


def one_run(name, length, rng, method="mixture"):
    """The share of X covered, and whether each parameter was covered."""
    family, truth, ranges = STUDIES[name]
    data = {key: rng.uniform(*ends, length) for key, ends in ranges.items()}
    data = {key: column.round() if key == "trials" else column for key, column in data.items()}
    x, y = family.given(**truth).sample(length, rng, **data)
    fit = cmix.fit(y, family, method=method, **data)
    law = fit.posterior(y, **data)
    low, high = law.interval(LEVEL)
    ends = {key: fit.parameter(key).interval(LEVEL) for key in truth if method == "mixture"}
    held = [least <= truth[key] <= most for key, (least, most) in ends.items()]
    return np.mean((low <= x) & (x <= high)), *held


def main(seed):
    print("| data | T =", " | ".join(map(str, RUNS)), "| the parameter held least |")
    print("|---" + "|--:" * len(RUNS) + "|---|")
    short = []
    for name, (_, truth, _) in STUDIES.items():
        cells, parameters = [], []
        for length, runs in RUNS.items():
            mixture, plugin = (
                np.array(
                    [
                        one_run(name, length, np.random.default_rng([seed, length, run]), method)
                        for run in range(runs)
                    ]
                )
                for method in ("mixture", "plugin")
            )
            covered, *held = mixture.mean(axis=0)
            if covered + 2 * mixture[:, 0].std() / runs**0.5 < TARGET:
                short.append(f"{name} at T = {length}")
            cells.append(f"{100 * covered:.1f} ({100 * plugin[:, 0].mean():.0f})")
            parameters += [(share, key, length) for key, share in zip(truth, held, strict=True)]
        least = "{:.0%}: `{}` at T = {}".format(*min(parameters))
        print(f"| {name} | {' | '.join(cells)} | {least} |", flush=True)
    if short:
        sys.exit(f"X's coverage fell short of {TARGET:.0%} for {', '.join(short)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
