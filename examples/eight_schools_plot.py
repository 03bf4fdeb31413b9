"""Eight schools, in one picture

The most likely spread between schools is 0, so the plug-in gives every school the same estimate,
with no uncertainty. The mixture averages over all spreads, and keeps honest intervals.
Give a path to choose where the picture goes.
"""

import sys

import matplotlib.pyplot as plt

import cmix

y, se = cmix.datasets.eight_schools()
family = cmix.NormalMeans(noise=1)
fits = {
    "mixture, with 95% interval": cmix.fit(y, family, se=se),
    "plug-in: collapses to one value": cmix.fit(y, family, method="plugin", se=se),
}

figure, ax = plt.subplots(figsize=(7.2, 3.2), layout="constrained")
cmix.plot.estimates(fits, y, se=se, labels=list("ABCDEFGH"), ax=ax)
ax.set(xlabel="school", ylabel="effect of coaching, in points")
ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, handletextpad=0.1)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[1] if sys.argv[1:] else "eight_schools.png", dpi=110)
