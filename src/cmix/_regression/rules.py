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
) -> tuple[Array, Array]:
    """Nodes drawn together, and the sd of the kernel that then restores three moments.

    A mixture over nodes has a smooth cdf only if its terms are about as wide as the gaps between
    them. They have the variance `own` already. The kernel's third cumulant is `skew` · sd⁴.
    """
    size = math.pi / 2 / weights.max(axis=1, keepdims=True) ** 2  # of a Gauss–Hermite rule like it
    needed = (0.1 / min(tol, 0.01)) ** (1 / size) - 1
    added = np.clip((needed - own) / (1 + needed), 0, 0.8)
    kept = 1 - added
    third = average(nodes**3, weights)
    bend = nodes**2 - third * nodes - 1
    room = average(bend**2, weights)
    # To first order the variance is unmoved, and the third moment gains 3 · kept · size · room.
    missing = third * (1 - kept**1.5) - skew * added**2
    size = np.clip(missing / (3 * kept**1.5 * np.fmax(room, 0.1)), -0.25, 0.25)
    return (nodes + size * bend) * np.sqrt(kept / (1 + size**2 * room)), np.sqrt(added)
