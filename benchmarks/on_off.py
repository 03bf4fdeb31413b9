"""Checks on/off counts against gammapy's statistics. It needs `pip install gammapy`.

Under flat laws of X and of the background, the posterior is the likelihood with the background
integrated out, where WStat profiles it out, so they agree as the counts grow. With a known
background it is the Cash statistic's likelihood itself.
"""

import numpy as np
from gammapy.stats import CashCountsStatistic, WStatCountsStatistic, cash
from scipy import stats

import cmix

FLAT = 1e9  # the mean of an exponential law that is flat wherever the counts allow


def main():
    on, b, x = (
        np.array([0, 3, 12, 140]),
        np.array([0.3, 4.0, 2.5, 90.0]),
        np.array([[0.5, 1, 6, 40], [3, 5, 14, 66]]),
    )
    law = cmix.infer(on, cmix.GammaPoisson(1, FLAT), background_counts=b)
    density = law.cdf(x + 1e-3) - law.cdf(x - 1e-3)
    ours, theirs = -2 * np.diff(np.log(density), axis=0), np.diff(cash(on, x + b), axis=0)
    print(f"differences of the Cash statistic agree to {abs(ours - theirs).max():.1g}")
    excess = CashCountsStatistic(on[-1], b[-1]).n_sig
    print(f"140 counts over 90: excess {excess:.1f}, posterior mean {law.mean()[-1]:.1f}\n")

    print("| on | off | alpha | WStat: excess, 68% | cmix: median, 68% | largest gap, in sd |")
    print("|--:|--:|--:|---|---|--:|")
    family = cmix.GammaPoisson(1, FLAT, off_shape=1, off_mean=FLAT)
    for on, off, alpha in (25, 30, 0.2), (130, 300, 0.2), (1400, 1000, 1.0), (9000, 80_000, 0.1):
        law = cmix.infer(on, family, off=off, alpha=alpha)
        ours = np.array([law.ppf(level) for level in stats.norm.cdf([0, -1, 1])])
        wstat = WStatCountsStatistic(on, off, alpha)
        theirs = wstat.n_sig + np.array([0, -abs(wstat.compute_errn()), wstat.compute_errp()])
        cells = ("{:.1f}, {:.1f} to {:.1f}".format(*ends) for ends in (theirs, ours))
        gap = abs(ours - theirs).max() / law.std()
        print(f"| {on} | {off} | {alpha} | {' | '.join(cells)} | {gap:.3f} |")


if __name__ == "__main__":
    main()
