"""The Nile, smoothed and forecast

A century of yearly flows, as a random walk in noise whose sizes are both unknown. Ten missing years
at the end become a forecast. The data are from Cobb (1978).
Give a path to choose where the picture goes.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import cmix
from cmix import channels, sources

flow, years = cmix.datasets.nile()
flow, years = np.append(flow, [np.nan] * 10), np.arange(years[0], years[-1] + 11)
river = cmix.Compound(sources.Walk(), channels.Normal(noise=cmix.UNKNOWN))
law = cmix.infer(flow, river, time=years)
print(law.fit)

figure, ax = plt.subplots(figsize=(7.2, 3.2), layout="constrained")
cmix.plot.series(law, time=years, ax=ax)
ax.set(xlabel="year", ylabel="flow at Aswan, in 10⁸ m³")
figure.savefig(sys.argv[1] if sys.argv[1:] else "nile.png", dpi=110)
