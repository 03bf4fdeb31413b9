"""A league table: lip cancer in Scotland

Small districts top the raw table by chance. Each is shrunk towards the rate expected from its share
of outdoor workers. A negative binomial regression gives that share the slope 7.15.
"""

import numpy as np

import cmix

areas = cmix.datasets.lip_cancer()
outdoors = {"outdoors": areas["outdoors"]}
law = cmix.infer(
    areas["cases"], cmix.GammaPoisson(), exposure=areas["expected"], covariates=outdoors
)
print(law.fit)

raw, rate, ranks = areas["cases"] / areas["expected"], law.mean(), law.ranks()
for k in np.argsort(ranks.mean)[:8]:
    print(
        f"{areas['district'][k]:>14}: raw ratio {raw[k]:.1f}, estimate {rate[k]:.1f}, "
        f"rank {ranks.low[k]:.0f} to {ranks.high[k]:.0f}"
    )
