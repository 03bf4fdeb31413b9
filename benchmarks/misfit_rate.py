"""How often MisfitWarning accuses a right family: python -m benchmarks.misfit_rate [runs]"""

import sys
import warnings

import numpy as np

import cmix

SHAPES = [1, 2, 3, 5, 8, 12, 30, 100, 1000, (4, 7)]  # the last is fitted along an axis


def models(rng, shape):
    """Families, each with a member and per-position data that are drawn over many decades."""

    def decades(low, high, size=None):
        return 10 ** rng.uniform(low, high, size)

    se = decades(-1, 1, shape) ** rng.integers(2)
    mean = rng.normal() * decades(-1, 3)
    yield cmix.NormalMeans(noise=1), {"mean": mean, "scale": decades(-2, 4)}, {"se": se}
    sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    yield sparse, {"scale": decades(0, 4), "sparsity": 1 - decades(-3, 0)}, {"se": se}
    gamma = {"shape": decades(-1.5, 3), "mean": decades(-1, 5)}
    yield cmix.GammaPoisson(), gamma, {"exposure": se}
    beta = {"mean": decades(-3, -0.1), "concentration": decades(-0.5, 4)}
    yield cmix.BetaBinomial(), beta, {"trials": np.ceil(se * decades(1.5, 5))}
    counts = {"signal": rng.integers(1, 6), "background": rng.integers(1, 6) * (2 / 3) ** 0.5}
    yield cmix.paper.example3(), counts, {}


def main(runs):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        sets = accused = 0
        for _ in range(runs):
            for family, member, data in models(rng, shape):
                y = family.given(**member).sample(shape, rng, **data)[1]
                with warnings.catch_warnings(record=True, action="always") as caught:
                    cmix.fit(y, family, axis=1 if y.ndim > 1 else None, **data)
                sets += 1
                accused += any(each.category is cmix.MisfitWarning for each in caught)
        print(f"shape {shape}: {accused} of {sets}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 150)
