"""Picking the winners of A/B tests, on simulated data

The arm that wins a test was lucky as well as good, so its raw lead overstates its true one. With a
level for each test, the estimated lead is right on average, and so is the chance of being best.
"""

import numpy as np

import cmix

rng = np.random.default_rng(0)
tests, arms, views = 500, 4, 3000
rates = rng.beta(5, 95, (tests, 1)) * rng.lognormal(0, 0.1, (tests, arms))
clicks = rng.binomial(views, rates)

test = np.arange(tests)[:, None]
law = cmix.infer(clicks, cmix.BetaBinomial(), trials=views, group=test)
chance = law.probability_best(within=test, draws=1000)
winners = np.arange(tests), chance.argmax(axis=1)

for name, values in {"raw": clicks / views, "estimated": law.mean(), "true": rates}.items():
    lead = values[winners].sum() / values.mean(axis=1).sum() - 1
    print(f"{name} lead of the winners over their tests' averages: {lead:.1%}")
right = np.mean(winners[1] == rates.argmax(axis=1))
print(f"winners that are truly best: {chance[winners].mean():.0%} expected, and {right:.0%} found")
