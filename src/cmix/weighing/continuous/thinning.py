"""A few of a rule's nodes, reweighted to give the same smooth averages."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from cmix._typing import Array
from cmix.weighing.continuous.accuracy import moments
from cmix.weighing.members import Likelihood, Weights

_MOST_NODES = 350
_CANDIDATES = 12  # for each polynomial


def thin(likelihood: Likelihood, weights: Weights, tol: float) -> Weights:
    """Nodes that match the posterior's low moments, and so X's at the probes to tol / 4.

    The degree rises until the probes, which take no part in the fit, agree. If they never do, or
    too few nodes would be saved, the result is the input.
    """
    from scipy.optimize import nnls

    mass = weights.weights[0]
    members = {name: column[0] for name, column in weights.members.items()}
    coordinates = _standardise(members, mass)
    no_values = np.empty((0, len(mass)))
    (wanted,) = moments(likelihood, members, no_values, mass[None], 0)
    for degree in (1, 2, 3, 4, 6, 8, 12, 16, 24):
        count = math.comb(degree + len(coordinates), degree)
        if count > min(_MOST_NODES, len(mass) // 2):
            break
        candidates = _candidates(mass, _CANDIDATES * count)
        root = np.sqrt(mass[candidates])
        basis = np.array(list(_polynomials(coordinates[:, candidates], degree)))
        averages = [(row * mass).sum() for row in _polynomials(coordinates, degree)]
        try:
            found = nnls(basis * root, averages, maxiter=30 * count)[0] * root
        except RuntimeError:  # no solution at this degree
            continue
        kept, found = candidates[found > 0], found[found > 0] / found.sum()
        few = {name: column[kept] for name, column in members.items()}
        (got,) = moments(likelihood, few, no_values[:, kept], found[None], 0)
        if wanted.distance(got).max() <= tol / 4:
            return weights._replace(
                members={name: column[:, kept] for name, column in weights.members.items()},
                weights=found[None],
                log_prior=weights.log_prior[:, kept] + np.log(found / mass[kept]),
            )
    return weights


def _standardise(members: dict[str, Array], mass: Array) -> Array:
    """Each varying parameter, squeezed into (−1, 1) around its median."""
    rows = []
    for column in members.values():
        for row in column.reshape(len(mass), -1).T:
            low, median, high = np.quantile(
                row, [0.02, 0.5, 0.98], weights=mass, method="inverted_cdf"
            )
            if spread := (high - low) or np.ptp(row):
                offsets = (row - median) / spread
                rows.append(offsets / np.hypot(offsets, 1))
    return np.array(rows).reshape(-1, len(mass))


def _candidates(mass: Array, count: int) -> Array:
    """About `count` nodes, spread more widely than the posterior."""
    if count >= len(mass):
        return np.flatnonzero(mass)
    totals = np.cumsum(mass**0.25)
    marks = np.arange(1, count + 1) * (math.sqrt(5) - 1) / 2 % 1
    return np.unique(np.searchsorted(totals, marks * totals[-1]))


def _polynomials(coordinates: Array, degree: int) -> Iterator[Array]:
    """Products of Chebyshev's polynomials up to a total degree."""
    tables = [np.polynomial.chebyshev.chebvander(row, degree).T for row in coordinates]
    for powers in itertools.product(range(degree + 1), repeat=len(tables)):
        if sum(powers) <= degree:
            factors = (table[power] for table, power in zip(tables, powers, strict=True) if power)
            yield math.prod(factors, start=np.ones(coordinates.shape[1]))
