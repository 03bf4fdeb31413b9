"""Denoises Poisson counts with the installed cmix, and checks the result against plain sums."""

import sys
import sysconfig

import numpy as np
from scipy import special, stats

import cmix

UNIT = (2 / 3) ** 0.5


def direct_means(y, most_units=40):
    """The posterior mean of X at each reading, summed over every member that matters."""
    signal, units = (axis.ravel() for axis in np.mgrid[1:most_units, 1:most_units])
    total = signal + UNIT * units
    tally = np.bincount(y)
    log_likelihood = stats.poisson.logpmf(np.arange(len(tally)), total[:, None]) @ tally
    weights = special.softmax(log_likelihood - (signal + units) * np.log(2))
    return y * (weights @ (signal / total))


cmix.show_config()
family = cmix.PoissonBackground(signal=cmix.Multiples(1.0), background=cmix.Multiples(UNIT))
_, readings = family.given(signal=2.0, background=3 * UNIT).sample(1_000_000, rng=0)

# The weights are spread for a few readings, and the threads start for many.
for y in readings[:30], readings:
    with cmix.threads(2):
        estimates = cmix.denoise(y, family)
    with cmix.threads(1):
        np.testing.assert_array_equal(cmix.denoise(y, family), estimates)
    np.testing.assert_allclose(estimates, direct_means(y), rtol=1e-9)

if sysconfig.get_config_var("Py_GIL_DISABLED"):
    assert not sys._is_gil_enabled(), "an extension turned the GIL back on"
print("The main job is right.")
