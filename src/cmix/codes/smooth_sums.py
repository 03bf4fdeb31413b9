"""Sums of very many terms that vary smoothly with their index."""

import functools
from collections.abc import Callable

import numpy as np

from cmix._typing import Array

_EDGE = 2048  # terms at either end that are added one by one
_DIRECT = 64  # running sums interpolate from here on
_NODES = 14


@functools.cache
def _gauss_rule() -> tuple[Array, Array]:
    return np.polynomial.legendre.leggauss(12)


def gauss_panels(edges: Array) -> tuple[Array, Array]:
    """The nodes and weights of Gauss's rule, applied between each two neighbouring edges."""
    nodes, weights = _gauss_rule()
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


@functools.cache
def _closed_rule() -> tuple[Array, Array]:
    """Clenshaw and Curtis's, on [0, 1]. Its nodes include the ends, so no jump escapes it."""
    nodes, integrals = -np.cos(np.linspace(0, np.pi, 17)), np.eye(17)[0]
    vandermonde = np.polynomial.legendre.legvander(nodes, 16)
    return (1 + nodes) / 2, np.linalg.solve(vandermonde.T, integrals)


def adaptive_integral(function: Callable[[Array], Array], edges: Array) -> float:
    """The integral of a function with a few jumps or kinks, to about a relative 1e-9."""
    nodes, weights = _closed_rule()

    def panels(starts: Array, widths: Array) -> Array:
        points = starts[:, None] + widths[:, None] * nodes
        return widths * (function(points.ravel()).reshape(points.shape) * weights).sum(axis=1)

    starts, widths = edges[:-1], np.diff(edges)
    wholes, total = panels(starts, widths), 0.0
    tol = 1e-10 * abs(wholes).sum()
    while starts.size:
        if starts.size > 2**14:
            raise ValueError("the estimator is too rough to integrate; give runs=... to simulate")
        starts, widths = np.append(starts, starts + widths / 2), np.tile(widths / 2, 2)
        halves = panels(starts, widths)
        rough = np.tile(abs(halves.reshape(2, -1).sum(axis=0) - wholes) > tol, 2)
        total += halves[~rough].sum()
        starts, widths, wholes = starts[rough], widths[rough], halves[rough]
    return total


def long_sum(term: Callable[[Array], Array], first: float, last: float) -> float:
    """term(first) + … + term(last), in logarithmic time and to a relative 1e-14.

    `term` takes real arguments, and must be analytic but for singularities beyond the two ends.
    """
    if last - first < 4 * _EDGE:
        return float(term(first + np.arange(last - first + 1)).sum())
    left, right = term(first + np.arange(_EDGE + 1.0)), term(last - np.arange(_EDGE + 1.0))
    # Euler and Maclaurin: the terms between are an integral, corrected by the slopes at its ends.
    middle = (last - first) / 2
    panels = int(np.log2(middle / _EDGE)) + 1
    offsets, weights = gauss_panels(np.geomspace(_EDGE - 0.5, middle, panels + 1))
    integral = (weights * (term(first + offsets) + term(last - offsets))).sum()
    ends = left + right
    return float(ends[:-1].sum() + integral + (ends[-1] - ends[-2]) / 24)


def running_sums(term: Callable[[int], float], first: int, stops: Array) -> Array:
    """term(first) + … + term(stop − 1) for each stop, from 14 terms for each doubling of it.

    `term` takes whole arguments i ≥ 0, and must vary smoothly with ln i.
    """
    top = int(stops.max())
    start = max(first, min(_DIRECT, top))
    direct = np.cumsum([0.0, *map(term, range(first, start))])
    sums = direct[np.clip(stops - first, 0, start - first)]
    chebyshev = (1 - np.cos(np.linspace(0, np.pi, _NODES))) / 2
    while start < top:
        end = min(2 * start, max(top, start + _DIRECT))
        nodes = np.rint(start + (end - start) * chebyshev)
        values = np.array([term(int(node)) for node in nodes])
        # Scaling by i makes terms like 1/i nearly constant.
        fit = np.polynomial.Chebyshev.fit(nodes, values * nodes, _NODES - 1)
        covered = np.clip(stops, start, end)
        for stop in np.unique(covered):
            sums[covered == stop] += long_sum(lambda i: fit(i) / i, start, stop - 1)  # noqa: B023
        start = end
    return sums
