"""A meta-regression: the BCG vaccine and latitude

The vaccine did better in trials far from the equator. metafor's slope is -0.0291 for each degree.
The band is the prediction interval of a new trial. Give a path to choose where the picture goes.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import cmix

trials = cmix.datasets.bcg()
latitude = trials["latitude"]
law = cmix.infer(
    trials["y"], cmix.sources.Normal(), se=trials["se"], covariates={"latitude": latitude}
)
print(law.fit)

grid = np.linspace(10, 58, 25)
new = law.fit.source(covariates={"latitude": grid})
figure, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
ax.fill_between(grid, *new.interval(), alpha=0.15, label="95% prediction interval")
ax.plot(grid, new.mean())
ax.plot(latitude, trials["y"], "x", color="grey", label="reading")
ax.errorbar(
    latitude, law.mean(), abs(np.array(law.interval()) - law.mean()), fmt="o", label="estimate"
)
ax.set(xlabel="latitude, in degrees", ylabel="log of the risk ratio")
ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
figure.savefig(sys.argv[1] if sys.argv[1:] else "bcg_vaccine.png", dpi=110)
