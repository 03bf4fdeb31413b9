"""What a skilled person would write instead of calling cmix's diagnostics.

A diagnosis starts from what a fit holds. It returns the expected regret, its 95% bound, and a
simpler check of fit than cmix's.
"""

import math

import numpy as np
from scipy import optimize, special

from benchmarks.peers import LOG_MEAN, LOG_PRIOR, MEAN, SHARE
from benchmarks.regret_peers import binomial_pmfs


def diagnose_counts(histogram, limit):
    """Example 3 under the truncated absolute loss, for a histogram of 30 cells."""
    y, size = np.arange(histogram.size), histogram.sum()
    heights = (histogram @ y) * LOG_MEAN - size * MEAN
    heights -= special.logsumexp(heights + LOG_PRIOR)
    weights = np.exp(heights + LOG_PRIOR)
    inside = heights >= math.log(0.05)
    kept = inside | (weights > 1e-12)
    risks = binomial_pmfs(SHARE[kept]) @ np.minimum(abs(y - y[:, None]), limit)
    rule = np.tensordot(weights[kept], risks, 1).argmin(axis=1)
    regrets = (risks[:, y, rule] - risks.min(axis=2)) @ histogram / size
    best = heights.argmax()
    expected = size * np.exp(y * LOG_MEAN[best] - MEAN[best] - special.gammaln(y + 1))
    terms = ((histogram - expected) ** 2 / expected)[expected > 5]
    pvalue = special.chdtrc(terms.size - 1, terms.sum())
    return weights[kept] @ regrets, regrets[inside[kept]].max(), pvalue


def _point_normal(scale, sparsity, y, se):
    """The density of the readings times √(2π), and the means of X."""
    variance = se**2 + scale**2
    slab = (1 - sparsity) * np.exp(-(y**2) / (2 * variance)) / np.sqrt(variance)
    density = slab + sparsity * np.exp(-((y / se) ** 2) / 2) / se
    return density, slab / density * y * scale**2 / variance


def diagnose_normal_means(y, se, members, weights, log_evidence):
    """The bound is sought on Laplace's ellipse, and 1,000 readings stand for the rest."""
    nodes = np.array([members["scale"], members["sparsity"]])
    free = np.array([np.log(nodes[0]), special.logit(nodes[1])])
    centre, spread = nodes @ weights, np.linalg.cholesky(np.cov(free, aweights=weights, ddof=0))
    peak = np.log(_point_normal(*centre, y, se)[0]).sum() - y.size * math.log(math.tau) / 2
    radius = math.sqrt(2 * (peak - log_evidence - math.log(0.05)))
    angles = np.linspace(0, math.tau, 64)
    ring = (free @ weights)[:, None] + radius * spread @ [np.cos(angles), np.sin(angles)]
    ring = np.exp(ring[0]), special.expit(ring[1])
    means = _point_normal(*np.hstack([nodes, ring])[..., None], y[:1000], se[:1000])[1]
    regrets = ((means - weights @ means[: weights.size]) ** 2).mean(axis=1)
    ranks = centre[1] * special.ndtr(y / se)
    ranks += (1 - centre[1]) * special.ndtr(y / np.hypot(se, centre[0]))
    counts = np.bincount((ranks * 20).astype(int), minlength=20)
    pvalue = special.chdtrc(19, ((counts - y.size / 20) ** 2).sum() / (y.size / 20))
    return weights @ regrets[: weights.size], regrets[weights.size :].max(), pvalue


def closest_pair(tables):
    roots = np.sqrt(tables.sum(axis=1))
    overlaps = roots @ roots.T
    np.fill_diagonal(overlaps, 0)
    return sorted(np.unravel_index(overlaps.argmax(), overlaps.shape))


def _root_masses(place):
    """Of `GammaPoisson`'s readings, with all four parameters on the real line."""
    (shape, mean, background), sparsity = np.exp(place[:3]), special.expit(place[3])
    y = np.arange(64)
    gamma = np.cumprod(np.r_[1, (shape + y[:-1]) / y[1:] * (mean / (shape + mean))])
    gamma *= (1 - sparsity) * (1 + mean / shape) ** -shape
    gamma[0] += sparsity
    poisson = np.cumprod(np.r_[math.exp(-background), background / y[1:]])
    return np.sqrt(np.convolve(gamma, poisson)[: y.size])


def four_unknowns_are_identified():
    """At three members: the scores' rank, and a search from four starts for a distant twin."""
    rng = np.random.default_rng(0)
    for place in rng.normal(size=(3, 4)):
        wanted = _root_masses(place)
        scores = [(_root_masses(place + 1e-6 * step) - wanted) / 1e-6 for step in np.eye(4)]
        if np.linalg.matrix_rank(scores, 1e-7) < 4:
            return False
        for start in rng.normal(size=(4, 4)):
            found = optimize.least_squares(
                lambda other, wanted=wanted: _root_masses(other) - wanted,
                start,
                bounds=(-12, 12),
                max_nfev=40,
                xtol=1e-15,
                gtol=None,
            )
            if found.cost < 1e-20 and abs(found.x - place).max() > 1e-2:
                return False
    return True
