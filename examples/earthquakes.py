"""Quiet and active years of earthquakes

Yearly counts of earthquakes of magnitude 7 or more, as a rate that switches between two unknown
levels. The data are the US Geological Survey's, as printed by Zucchini and MacDonald.
Give a path to choose where the picture goes.
"""

import sys

import matplotlib.pyplot as plt

import cmix
from cmix import channels, sources

counts, years = cmix.datasets.earthquakes()
law = cmix.infer(counts, cmix.Compound(sources.Chain(2), channels.Poisson()), time=years)
print(law.fit)
between = law.fit.parameter("levels").mean().mean()
print("probably active:", years[law.sf(between) > 0.5])

figure, ax = plt.subplots(figsize=(7.2, 3.2), layout="constrained")
cmix.plot.series(law, time=years, ax=ax)
ax.set(xlabel="year", ylabel="earthquakes a year")
figure.savefig(sys.argv[1] if sys.argv[1:] else "earthquakes.png", dpi=110)
