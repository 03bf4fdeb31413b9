"""The posterior of the few parameters that are not coefficients, on a grid about its mode.

Each evaluation integrates over all the coefficients and levels, so there must be few. The
trapezoidal rule converges geometrically, and its nodes give each parameter's marginal density.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cmix._errors import ConvergenceError
from cmix._priors import Continuous
from cmix._typing import Array

Heights = Callable[[Array], Array]  # of K points, (K, d)

_END = 40.0  # of a coordinate
_MOST_NODES = 2**16
_NARROW = 0.1  # a coordinate's sd, below which the posterior is nearly normal
_STRETCH = 4.0  # standard deviations, beyond which the steps grow


class Coordinates:
    """Unconstraining transforms of some continuous parameters."""

    def __init__(self, priors: Mapping[str, Continuous]) -> None:
        self.priors = priors

    def values(self, points: Array) -> dict[str, Array]:
        return {n: value_at(p, t) for (n, p), t in zip(self.priors.items(), points.T, strict=True)}

    def log_prior(self, points: Array) -> Array:
        total = np.where((abs(points) < _END).all(axis=1), 0.0, -math.inf)
        for prior, t in zip(self.priors.values(), points.T, strict=True):
            total += prior.logpdf(value_at(prior, t)) + _log_slope(prior, t)
        return np.where(total < math.inf, total, -math.inf)

    def point(self, guess: Mapping[str, float]) -> Array:
        """That of a guess, or of the priors' medians where they do not allow it."""
        values = [
            guess[name] if prior.low < guess.get(name, math.nan) < prior.high else prior.middle()[0]
            for name, prior in self.priors.items()
        ]
        return np.array([*map(coordinate_of, self.priors.values(), values)]).clip(-30, 30)


def value_at(prior: Continuous, t: Array) -> Array:
    """The parameter at a coordinate."""
    (median, width), low, high = prior.middle(), prior.low, prior.high
    if math.isinf(low):
        return median + width * np.sinh(t) if math.isinf(high) else high - width * np.exp(-t)
    return low + (width * np.exp(t) if math.isinf(high) else (high - low) / (1 + np.exp(-t)))


def coordinate_of(prior: Continuous, value: Array | float) -> Array:
    """The inverse of `value_at`."""
    (median, width), low, high = prior.middle(), prior.low, prior.high
    value = np.clip(value, low, high)
    if math.isinf(low) and math.isinf(high):
        return np.arcsinh((value - median) / width)
    above = width if math.isinf(low) else value - low
    return np.log(above) - np.log(width if math.isinf(high) else high - value)


def _log_slope(prior: Continuous, t: Array) -> Array:
    width, low, high = prior.middle()[1], prior.low, prior.high
    if math.isinf(low):
        return math.log(width) + (np.log(np.cosh(t)) if math.isinf(high) else -t)
    if math.isinf(high):
        return math.log(width) + t
    return math.log(high - low) - np.logaddexp(0, t) - np.logaddexp(0, -t)


def climb(heights: Heights, point: Array, widths: Array, near: float) -> tuple[Array, Array]:
    """A point within about `near` standard deviations of a mode, and those sds along each axis."""
    eye = np.eye(point.size)
    first, second = np.triu_indices(point.size, 1)
    stencil = np.vstack([0 * point, eye, -eye, eye[first] + eye[second]])
    best, best_point, reach, spacing = -math.inf, point, 2.0, min(1.0, near**0.5)
    for _ in range(200 if point.size else 0):
        top, *others = found = heights(point + stencil * widths * spacing)
        if not top >= best - near**2 / 4:
            reach = abs(point - best_point).max() / 2
            point = (point + best_point) / 2
            if reach > 1e-3 * near * widths.min():
                continue
            return best_point, widths
        if not np.isfinite(found).all():
            if top == -math.inf or widths.max() < 1e-6:
                break
            widths = widths / 4
            continue
        up, down, both = np.split(others - top, [point.size, 2 * point.size])
        curvature = np.diag(-up - down)
        curvature[first, second] = curvature[second, first] = up[first] + up[second] - both
        values, vectors = np.linalg.eigh(curvature / spacing**2)
        slope = vectors.T @ (up - down) / (2 * spacing)
        steps = slope / np.fmax(abs(values), 1e-3 * near**2)
        step = vectors @ steps * widths
        best, best_point, before = top, point, widths
        point = (point + step / max(abs(step).max() / reach, 1)).clip(5 - _END, _END - 5)
        factors = np.fmax(curvature.diagonal() / spacing**2, 1 / 16) ** -0.5
        widths, reach = np.fmin(widths * np.fmax(factors, 0.01), 1.0), min(2 * reach, 2.0)
        change = abs(np.log(widths / before)).max()
        if (slope @ steps < near**2 and change < 0.7) or (point == best_point).all():
            return (point if abs(step).max() < 0.5 else best_point), widths
    return point, widths


class Grid(NamedTuple):
    """Nodes at centre + reach · sinh(index · step / reach), along each axis."""

    centre: Array
    step: Array
    reach: Array

    def points(self, index: Array) -> Array:
        return self.centre + self.reach * np.sinh(index * self.step / self.reach)

    def log_volumes(self, index: Array) -> Array:
        return np.log(self.step * np.cosh(index * self.step / self.reach)).sum(axis=1)


def explore(
    heights: Heights, centre: Array, widths: Array, tol: float
) -> tuple[Grid, Array, Array, float]:
    """A grid; its nodes' indices, (K, d); the logs of their masses; and the estimated error.

    It grows from the centre until its edge is negligible, and halves any step that is too long.
    """
    narrow = bool((widths < _NARROW).all())
    step = (1.35 if narrow else 0.7) * (math.log(1e-4) / math.log(min(tol, 0.03))) ** 0.5
    grid = Grid(centre, step * widths, widths * (100 if narrow else _STRETCH))
    depth = -math.log(min(tol * 10, 0.05) if narrow else tol / 10 / max(centre.size, 1))
    moves = np.vstack([np.eye(centre.size, dtype=int), -np.eye(centre.size, dtype=int)])
    seen: dict[tuple[int, ...], float] = {}
    wanted = {(0,) * centre.size}
    while True:
        while wanted:
            if len(seen) + len(wanted) > _MOST_NODES:
                raise ConvergenceError(
                    f"the regression needs over {_MOST_NODES:,} values of its parameters to reach "
                    f"tol={tol:g}; fix one of them, or raise tol"
                )
            index = np.array(keys := sorted(wanted), int)
            found = heights(grid.points(index))
            seen |= zip(keys, found.tolist(), strict=True)
            index = np.array([*seen], int)
            log_masses = np.array([*seen.values()]) + grid.log_volumes(index)
            fresh = slice(len(seen) - len(keys), None)
            heavy = index[fresh][log_masses[fresh] > log_masses.max() - depth]
            wanted = {*map(tuple, (heavy[:, None] + moves).reshape(-1, centre.size or 1).tolist())}
            wanted -= seen.keys()
        errors = _errors(index, np.exp(log_masses - log_masses.max()), narrow)
        if not (coarse := errors > 3 * tol).any():
            return grid, index, log_masses, float(errors.max(initial=0))
        grid, depth = grid._replace(step=grid.step / (1 + coarse)), depth + math.log(2)
        seen = dict(zip(map(tuple, (index * (1 + coarse)).tolist()), seen.values(), strict=True))
        heavy = (index * (1 + coarse))[log_masses > log_masses.max() - depth]
        between = np.array([*itertools.product(*([-1, 0, 1] if c else [0] for c in coarse))])
        wanted = {*map(tuple, (heavy[:, None] + between).reshape(-1, centre.size).tolist())}
        wanted -= seen.keys()


def _errors(index: Array, masses: Array, narrow: bool) -> Array:
    """Along each axis the error is twice the characteristic function at 2π.

    The nodes show it up to π, and it is extrapolated from there: its log falls with the square of
    the frequency for a normal law, and at least linearly for any analytic one.
    """
    if narrow:
        shares = masses / masses.sum()
        return 2 * np.exp(-2 * math.pi**2 * (shares @ (index - shares @ index) ** 2))
    waves = np.exp(1j * math.pi * np.array([0.4, 0.8])[:, None, None] * index.T)
    low, high = np.log(abs(waves @ masses).clip(1e-300) / masses.sum()).clip(max=-1e-9)
    power = np.clip(np.log2(high / low) - 0.1, 1, 2)
    return np.nan_to_num(2 * np.exp(high * 2.5**power))
