"""Quadrature rules for laws that are not far from a standard normal one."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array
from cmix._weights import normalised

PRODUCT_DIMENSIONS = 2  # up to which a product rule needs fewer points than a Sobol rule
_MOST_GAUSS, _MOST_HERMITE = 15, 125  # Gauss's nodes for a coefficient, and for anything else
_HEAVY, _TAILS = 2**14, 4.0  # points, from which a Sobol rule follows a t law; and its tails
_GAP = 1.3  # between a lattice's nodes, in sds of its terms
_WIDENING = 1.25  # a rule's sd is the posterior's variance to this power, to reach long tails


class Rule(NamedTuple):
    """Points, (N, p), and the logs of their weights under the standard normal law."""

    points: Array
    log_weights: Array

    def widened(self, covariance: Array) -> "Rule":
        """A rule for a law that is wider along some axes, which get its best coordinates."""
        values, vectors = np.linalg.eigh(covariance)
        least = 1 + min(4 / len(values) ** 2, 0.3)  # in many dimensions it would waste the points
        points, log_weights = self._stretched(np.full(len(values), least))
        weights, total = normalised(log_weights, 0)
        rule = Rule(_whitened(points, weights), log_weights - total)
        sds = values[::-1].clip(1, 3) ** _WIDENING
        points, log_weights = rule._stretched(np.fmax(sds / least**0.5, 1))
        return Rule(points @ vectors.T[::-1], log_weights)

    def _stretched(self, sds: Array) -> "Rule":
        change = self.points**2 @ (1 - sds**2) / 2 + np.log(sds).sum()
        return Rule(self.points * sds, self.log_weights + change)


@cache
def hermite(size: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights for the standard normal law, unless they are very many."""
    if size > _MOST_HERMITE:  # those would crowd in too slowly for a cliff
        return _far_reaching(size, 24.0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes, weights / weights.sum()


@cache
def normal_rule(size: int, dimension: int) -> Rule:
    """A product of Gauss's rules, or in more dimensions a Sobol sequence and its mirror image."""
    if size == 1:
        return Rule(np.zeros((1, dimension)), np.zeros(1))
    if dimension <= PRODUCT_DIMENSIONS:
        count = round(size ** (1 / dimension))
        nodes, weights = hermite(count) if count <= _MOST_GAUSS else _far_reaching(count)
        index = np.indices((nodes.size,) * dimension).reshape(dimension, -1).T
        return Rule(nodes[index], np.log(weights)[index].sum(axis=1))
    from scipy.stats import qmc

    points = scipy_special.ndtri(qmc.Sobol(dimension, seed=0).random(size // 2).clip(1e-12))
    weights = np.full(size, 1 / size)
    rule = Rule(_whitened(np.vstack([points, -points]), weights), np.log(weights))
    return rule if size < _HEAVY else _with_heavy_tails(rule)


def _with_heavy_tails(rule: Rule) -> Rule:
    """The same directions, with the radii of a t law, for the reason given in `_far_reaching`."""
    squares, half = np.square(rule.points).sum(axis=1), rule.points.shape[1] / 2
    beyond = scipy_special.gammaincc(half, squares / 2).clip(1e-9, 1 - 1e-9)
    share = scipy_special.betaincinv(_TAILS / 2, half, beyond)
    wider = _TAILS * (1 / share - 1)
    logs = -wider / 2 - (_TAILS / 2 + half) * np.log(share)
    return Rule(rule.points * np.sqrt(wider / squares)[:, None], logs - normalised(logs, 0)[1])


def _far_reaching(size: int, reach: float = 36.0) -> tuple[Array, Array]:
    """The trapezoidal rule in asinh, for a posterior whose tail is the much wider prior's.

    That is so where a background alone could have made the counts. Gauss's nodes stop too soon.
    """
    nodes = 2 * np.sinh(np.linspace(-1, 1, size) * np.arcsinh(reach / 2))
    weights = np.exp(-(nodes**2) / 2) * np.hypot(2, nodes)
    return nodes, weights / weights.sum()


def _whitened(points: Array, weights: Array) -> Array:
    """With an exact covariance, a rule's error vanishes as the posterior nears a normal law."""
    return points @ np.linalg.inv(np.linalg.cholesky((points.T * weights) @ points)).T


def average(values: Array, weights: Array) -> Array:
    """Over the middle axis of three, which is kept."""
    return np.einsum("kjr,kjr->kr", *np.broadcast_arrays(values, weights))[:, None]


def standardised(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The mean and sd over the middle axis, and the values in those units."""
    mean = average(values, weights)
    deviations = values - mean
    sd = np.sqrt(average(deviations**2, weights))
    return mean, sd, deviations / np.where(sd > 0, sd, 1)


def gauss(values: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """The `size` nodes and weights with the first 2·size − 1 moments of standardised values.

    Lanczos's recurrence gives the matrix whose eigenvalues are the nodes.
    """
    matrix = np.zeros((len(values), values.shape[2], size, size))
    last, vector = 0.0, np.sqrt(weights) + 0 * values
    for j in range(size):
        following = values * vector
        diagonal = average(following, vector)
        matrix[..., j, j] = diagonal[:, 0]
        if j + 1 < size:
            following -= diagonal * vector + last
            norm = np.sqrt(average(following, following))
            norm[norm < 1e-6] = 0  # the values are no more than the nodes so far
            matrix[..., j + 1, j] = norm[:, 0]
            last, vector = norm * vector, following / np.where(norm > 0, norm, math.inf)
    nodes, vectors = np.linalg.eigh(np.nan_to_num(matrix))
    return nodes.mT, vectors[..., 0, :].mT ** 2


def gauss_of_sample(
    values: Array, weights: Array, normal: Array, masses: Array, size: int, tol: float
) -> tuple[Array, Array]:
    """As `gauss`, for values at the points of a Sobol rule, whose high moments are mostly noise.

    A law that is nearly normal is taken as a cubic in a normal variable, with its own first four
    moments. `normal` and `masses` are the values and weights under a normal law, whose kurtosis
    is the noise.
    """
    squares, others = values * values, normal * normal
    skewness = average(squares * values, weights)
    noise = (masses @ (others * others) - 3 * (masses @ others) ** 2)[:, None]
    kurtosis = average(squares * squares, weights) - 3
    mild = (12 * tol) ** (1 / 3)  # a skewness, at which the cubic's cdf is off by about tol / 4
    members, _, rows = np.nonzero((abs(skewness) > mild) | (kurtosis - noise > 2 * mild))
    second = skewness / 6
    third = ((kurtosis - noise) / 24 - 2 * second**2).clip(-0.03, 0.05)
    z, shares = (column[None, :, None] for column in hermite(size))
    nodes = standardised(z + second * (z**2 - 1) + third * z * (z**2 - 3), shares)[2]
    shares = shares + 0 * nodes
    if rows.size:
        far = (np.broadcast_to(a, values.shape)[members, :, rows, None] for a in (values, weights))
        found = gauss(next(far), next(far), size)
        nodes[members, :, rows], shares[members, :, rows] = (a[..., 0] for a in found)
    return nodes, shares


def smoothed(
    nodes: Array, weights: Array, own: Array | float, skew: Array | float, tol: float
) -> tuple[Array, Array, Array]:
    """Nodes drawn together, their weights, and the sd of the kernel that restores their moments.

    A mixture over nodes has a smooth cdf only if its terms are about as wide as the gaps between
    them. They have the variance `own` already. A term of variance v has the third cumulant
    `skew` · v², and its mean and variance are set on X's scale.
    """
    size = math.pi / 2 / weights.max(axis=1, keepdims=True) ** 2  # of a Gauss–Hermite rule like it
    needed = (0.03 / min(tol, 0.003)) ** (1 / size) - 1
    added = np.clip((needed - own) / (1 + needed), 0, 0.8)
    if not added.any():
        return nodes, weights, added
    excess = np.where(added > 0, skew * added * (added + 2 * own), 0)
    kept = np.fmax(1 - added - skew * excess, 0.1)
    third = average(nodes**3, weights)
    bend = nodes**2 - third * nodes - 1
    room = average(bend**2, weights)
    # To first order the variance is unmoved, and the third moment gains 3 · size · room.
    size = np.clip(((third - excess) / kept**1.5 - third) / (3 * np.fmax(room, 0.1)), -0.25, 0.25)
    moved = (nodes + size * bend) * np.sqrt(kept / (1 + size**2 * room))
    if nodes.shape[1] > 9:
        fourth = average(nodes**4, weights) - 3 + 3 * kept**2 - 2 * skew**2 * added**3
        tilted = _tilted(moved, weights, [1.0, 0.0, kept, third - excess, fourth])
        weights = np.where(added > 0, tilted, weights)
    return moved - skew**2 * excess / 3, weights, np.sqrt(added)


def lattice(
    nodes: Array, weights: Array, own: Array, size: int, tol: float
) -> tuple[Array, Array, Array]:
    """As `smoothed`, but on `size` even steps, with kernels too narrow for a skew to matter."""
    nodes, weights, kernel = smoothed(nodes, weights, 0.0, 0.0, tol)
    held = np.where(weights > 1e-9, nodes, 0)
    low = held.min(axis=1, keepdims=True) - 3 * kernel
    step = (held.max(axis=1, keepdims=True) + 3 * kernel - low) / (size - 1)
    places, added = low + step * np.arange(size)[:, None], np.fmax((step / _GAP) ** 2 - own, 0)
    rest = np.fmax(kernel**2 - added, kernel**2 / 4)
    masses = np.zeros(np.broadcast_shapes(places.shape, rest.shape))
    for j in range(nodes.shape[1]):
        masses += weights[:, j, None] * np.exp(-((places - nodes[:, j, None]) ** 2) / (2 * rest))
    return places, masses / masses.sum(axis=1, keepdims=True), np.sqrt(added)


def _tilted(nodes: Array, weights: Array, wanted: list[Array | float]) -> Array:
    """Weights times a polynomial, damped in the tails, that gives them these first moments."""
    powers = np.polynomial.polynomial.polyvander(nodes.mT, len(wanted) - 1)
    weights, damping = weights.mT[..., None], 1 / (1 + (powers[..., 3:4] / 64) ** 2)
    gaps = np.stack(np.broadcast_arrays(*wanted), axis=-1)[:, 0, ..., None] - powers.mT @ weights
    products = (powers * (weights * damping)).mT @ powers + 1e-6 * np.eye(len(wanted))
    factors = 1 + damping * (powers @ np.linalg.solve(products, gaps))
    tilted = (weights * factors.clip(0, 3))[..., 0].mT
    return tilted / tilted.sum(axis=1, keepdims=True)
