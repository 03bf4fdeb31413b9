"""Quadrature rules for laws that are not far from a standard normal one."""

import math
from functools import cache

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array

_LIGHT_TAILS = 1024  # points; larger rules serve posteriors that may have heavier tails


@cache
def hermite(size: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights for the standard normal law."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes, weights / weights.sum()


@cache
def normal_rule(size: int, dimension: int) -> tuple[Array, Array]:
    """Points, (size, dimension), and the logs of their weights under the standard normal law.

    In several dimensions they are a fixed Sobol sequence and its mirror image.
    """
    if size == 1:
        return np.zeros((1, dimension)), np.zeros(1)
    if dimension == 1:
        return hermite(size)[0][:, None], np.log(hermite(size)[1])
    from scipy.stats import qmc

    cube = qmc.Sobol(dimension + 1, seed=0).random(size // 2).clip(1e-12)
    points, log_weights = scipy_special.ndtri(cube[:, :-1]), np.zeros(size // 2)
    if size <= _LIGHT_TAILS:  # the covariance is made exact
        values, vectors = np.linalg.eigh(points.T @ points / len(points))
        points = points @ (vectors / np.sqrt(values)) @ vectors.T
    else:
        tails = 4 + dimension / 2
        points *= np.sqrt(tails / scipy_special.chdtri(tails, cube[:, -1:]))
        squares = (points**2).sum(axis=1)
        log_weights = (tails + dimension) / 2 * np.log1p(squares / tails) - squares / 2
        log_weights += math.lgamma(tails / 2) - math.lgamma((tails + dimension) / 2)
        log_weights += dimension / 2 * math.log(tails / 2)
    return np.vstack([points, -points]), np.tile(log_weights, 2) - math.log(size)


def normalised(log_masses: Array, axis: int) -> tuple[Array, Array]:
    """Weights that sum to 1 along an axis, and the log of the total mass."""
    top = log_masses.max(axis=axis, keepdims=True)
    weights = np.exp(log_masses - top)
    total = weights.sum(axis=axis, keepdims=True)
    return weights / total, (top + np.log(total)).squeeze(axis)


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
    excess = np.where(added > 0, skew * added * (added + 2 * own), 0)
    kept = np.fmax(1 - added - skew * excess, 0.1)
    third = average(nodes**3, weights)
    bend = nodes**2 - third * nodes - 1
    room = average(bend**2, weights)
    # To first order the variance is unmoved, and the third moment gains 3 · size · room.
    size = np.clip(((third - excess) / kept**1.5 - third) / (3 * np.fmax(room, 0.1)), -0.25, 0.25)
    moved = (nodes + size * bend) * np.sqrt(kept / (1 + size**2 * room))
    if nodes.shape[1] > 9 and added.any():
        fourth = average(nodes**4, weights) - 3 + 3 * kept**2 - 2 * skew**2 * added**3
        tilted = _tilted(moved, weights, [1.0, 0.0, kept, third - excess, fourth])
        weights = np.where(added > 0, tilted, weights)
    return moved - skew**2 * excess / 3, weights, np.sqrt(added)


def _tilted(nodes: Array, weights: Array, wanted: list[Array | float]) -> Array:
    """Weights times a polynomial, damped in the tails, that gives them these first moments."""
    powers = np.polynomial.polynomial.polyvander(nodes.mT, len(wanted) - 1)
    weights, damping = weights.mT[..., None], 1 / (1 + (powers[..., 3:4] / 64) ** 2)
    gaps = np.stack(np.broadcast_arrays(*wanted), axis=-1)[:, 0, ..., None] - powers.mT @ weights
    products = (powers * (weights * damping)).mT @ powers + 1e-6 * np.eye(len(wanted))
    factors = 1 + damping * (powers @ np.linalg.solve(products, gaps))
    tilted = (weights * factors.clip(0, 3))[..., 0].mT
    return tilted / tilted.sum(axis=1, keepdims=True)
