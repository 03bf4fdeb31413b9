"""How often 95% intervals hold the clean value: `python -m benchmarks.coverage`.

The readings are normal means with unequal standard errors, and the priors are the defaults. The
run fails if the mixture covers less than 92% at some length.
"""

import sys

import numpy as np

import cmix

LEVEL, TARGET = 0.95, 0.92
RUNS = {8: 600, 20: 300, 100: 100}  # by length
METHODS = ("mixture", "plugin")


def study(length, runs):
    """Each run's share of values covered and its mean squared error, as (runs, methods) arrays."""
    rng = np.random.default_rng(length)
    family = cmix.NormalMeans(noise=1)
    covered, errors = np.empty((2, runs, len(METHODS)))
    for run in range(runs):
        se = rng.uniform(0.5, 1.5, length)
        x, y = family.given(mean=0, scale=1).sample(length, rng, se=se)
        for column, method in enumerate(METHODS):
            posterior = cmix.fit(y, family, method=method, se=se).posterior(y, se=se)
            low, high = posterior.interval(LEVEL)
            covered[run, column] = np.mean((low <= x) & (x <= high))
            errors[run, column] = np.mean((posterior.mean() - x) ** 2)
    return covered, errors


def main():
    print("length  method   coverage        squared error")
    lowest = 1.0
    for length, runs in RUNS.items():
        covered, errors = study(length, runs)
        lowest = min(lowest, covered[:, 0].mean())
        for method, shares, squares in zip(METHODS, covered.T, errors.T, strict=True):
            coverage = f"{shares.mean():.1%} ± {shares.std() / runs**0.5:.1%}"
            print(f"{length:6}  {method:8} {coverage:15} {squares.mean():.3f}")
    if lowest < TARGET:
        sys.exit(f"the mixture's coverage fell to {lowest:.1%}; the target is {TARGET:.0%}")


if __name__ == "__main__":
    main()
