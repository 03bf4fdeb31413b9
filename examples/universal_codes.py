"""Why the plug-in code misleads under a wrong model: python examples/universal_codes.py [folder]

Draws redundancy curves and selection errors, then chooses a model for two published data sets.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from cmix import codes, datasets

POISSON, GEOMETRIC = MODELS = codes.Poisson(), codes.Geometric()
SOURCES = {"Poisson": stats.poisson(4), "geometric": stats.nbinom(1, 0.2)}  # both have mean 4
CODES = {
    "plug-in": codes.Prequential(skip=1),
    "Bayes": codes.Bayes(),
    "NML, mean ≤ 100": codes.NML((0, 100)),
    "two-part": codes.TwoPart(),
    "BIC": codes.BIC(),
}


def draw_redundancy(ax):
    lengths = np.unique(np.geomspace(1, 10_000, 40).astype(int))
    for colour, model, source in [
        ("C3", POISSON, "geometric"),
        ("k", POISSON, "Poisson"),
        ("C9", GEOMETRIC, "Poisson"),
    ]:
        c = codes.slope(model, SOURCES[source])
        label = f"{model} on {source} data, c = {c:.2g}"
        plugin = codes.redundancy(model, CODES["plug-in"], SOURCES[source], lengths)
        plugin.plot(ax, total=True, color=colour, label=label)
        bayes = codes.redundancy(model, CODES["Bayes"], SOURCES[source], lengths)
        bayes.plot(ax, total=True, color=colour, linestyle="--")
    ax.set(title="Plug-in (solid) and Bayes (dashed)", xlabel="n", ylabel="redundancy, nats")
    ax.legend(frameon=False)


def draw_errors(ax, runs=50_000):
    rng, lengths = np.random.default_rng(0), np.arange(4, 31, 2)
    samples = [source.rvs((runs, lengths[-1]), random_state=rng) for source in SOURCES.values()]
    for name, code in CODES.items():
        wrong = [
            [np.mean(codes.select(x[:, :n], MODELS, code, axis=1).index != truth) for n in lengths]
            for truth, x in enumerate(samples)
        ]
        ax.semilogy(lengths, np.mean(wrong, axis=0), marker=".", label=name)
    ax.set(title="Poisson or geometric, each true half the time", xlabel="n")
    ax.set_ylabel("chance of the wrong choice")
    ax.legend(frameon=False)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where the PNG goes")
path = parser.parse_args().folder / "universal_codes.png"
path.parent.mkdir(parents=True, exist_ok=True)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
draw_redundancy(left)
draw_errors(right)
figure.savefig(path, dpi=80)
print(path)

rivals = [POISSON, GEOMETRIC, codes.NegativeBinomial(0.5), codes.NegativeBinomial(5)]
for title, counts in [
    ("Alpha particles in each interval", datasets.alpha_decays()),
    ("Claims on each insurance policy", datasets.insurance_claims()),
]:
    print(f"\n{title}: mean {counts.mean():.3f}, variance {counts.var():.3f}")
    print(codes.select(counts, rivals))
