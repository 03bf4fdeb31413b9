"""Averages over a model's members: the optimum, Gauss–Hermite nodes around it, or a fixed grid."""

import math

import numpy as np
from scipy import special as sp

from benchmarks.family_peers.laws import Normal, Spiked, TwoValues
from benchmarks.family_peers.models import Proportions


def plug_in(model, statistic, columns, compiled=False):
    """A statistic of X's law at the optimum."""
    return at_optimum(model, model.fit(*columns, compiled), statistic, columns)


def at_optimum(model, theta, statistic, columns):
    if model is not Proportions:
        return statistic(model.law(*theta, *columns))
    y, trials = columns  # few pairs occur
    top = trials.max() + 1
    codes = trials * top + y
    pairs = np.flatnonzero(np.bincount(codes))
    values = np.asarray(statistic(model.law(*theta, pairs % top, pairs // top)))
    table = np.empty((*values.shape[:-1], pairs[-1] + 1))
    table[..., pairs] = values
    return table.take(codes, axis=-1)


def hermite(model, columns):
    """X's laws at 3 × 3 nodes around the optimum, and their weights."""
    centre, nodes = np.array(model.fit(*columns, False)), np.mgrid[-1:2, -1:2].reshape(2, 9)
    around = centre[:, None, None] + 1e-3 * nodes[..., None]
    f = model.terms(*around, *columns).sum(axis=1).reshape(3, 3) * 1e6
    cross = (f[0, 0] + f[2, 2] - f[0, 2] - f[2, 0]) / 4
    hessian = [[f[:, 1] @ [1, -2, 1], cross], [cross, f[1] @ [1, -2, 1]]]
    root = np.linalg.cholesky(-3 * np.linalg.inv(hessian))
    theta = (centre[:, None] + root @ nodes)[..., None]
    logs = model.terms(*theta, *columns).sum(axis=1) + model.log_prior(*theta, *columns)[:, 0]
    weights = sp.softmax(logs + (1.5 - math.log(4)) * (nodes**2).sum(axis=0))
    return model.law(*theta, *columns), weights


def median_of_members(law, weights):
    """Members lie on the first axis, and are near enough for one Newton step from their mean."""
    if isinstance(law, TwoValues):
        return TwoValues(law.low, law.high, weights @ law.share).ppf(0.5)
    if isinstance(law, Spiked):
        share = weights @ law.share
        mean = weights @ (law.share * law.slab.mean) / share
        var = weights @ (law.share * (law.slab.var + (law.slab.mean - mean) ** 2)) / share
        return Spiked(law.at, share, Normal(mean, var)).ppf(0.5)
    x = weights @ law.mean
    for _ in range(1 if isinstance(law, Normal) else 2):
        x = x - (weights @ law.cdf(x) - 0.5) / (weights @ law.pdf(x))
    return x


def means_of_slices(model, columns):
    """The posterior means of short rows, each on its own fixed grid."""
    means = np.empty(columns[0].shape)
    for start in range(0, len(means), 10):  # keeps the temporaries in the cache
        some = [column[start : start + 10] for column in columns]
        theta = model.grid(*some)
        logs = model.terms(*theta, *some).sum(axis=-1) + model.log_prior(*theta, *some)[..., 0]
        weights = sp.softmax(logs, axis=(0, 1))
        means[start : start + 10] = np.einsum(
            "abs,abst->st", weights, model.law(*theta, *some).mean
        )
    return means
