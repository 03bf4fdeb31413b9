"""Modes that are narrow along one axis, such as at a precise reading that may be the mean.

Such a mode is a thin slab across the rest of the posterior. Stretching the axis around it makes it
an ordinary bump, which one lattice resolves together with all else.
"""

import copy

import numpy as np

from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.target import Target
from cmix._inference.continuous.transform import ONE_CELL, Transform
from cmix._typing import Array

_NARROW = 5  # a ratio of widths
_APART = 5  # in widths
_SHOULDERS = np.array([-1e3, -30, 30, 1e3])  # in widths
_KNOTS = np.sinh(np.arange(-300, 301) / 5)  # around each spike, in its widths


class Stretched(Transform):
    """A transform with one coordinate y replaced by Σ asinh((y − centre) / width)."""

    def __init__(self, transform: Transform, axis: int, centres: Array, widths: Array) -> None:
        from scipy.interpolate import CubicHermiteSpline

        vars(self).update(vars(transform))
        self.plain, self.stretched, self.centres, self.widths = transform, axis, centres, widths
        knots = centres[:, None] + widths[:, None] * _KNOTS
        nearest = np.hypot(knots[..., None] - centres, widths).argmin(axis=-1)
        knots = np.unique(knots[nearest == np.arange(len(centres))[:, None]])
        images, slopes = self.stretch(knots)
        rising = np.diff(images, prepend=-np.inf) > 1e-3
        # The Jacobian is that of this spline, so its error of interpolation biases nothing.
        self.inverse = CubicHermiteSpline(images[rising], knots[rising], 1 / slopes[rising])

    def stretch(self, y: Array) -> tuple[Array, Array]:
        """The new coordinate and its slope."""
        offsets = y[:, None] - self.centres
        image = np.arcsinh(offsets / self.widths).sum(axis=1)
        return image, (1 / np.hypot(offsets, self.widths)).sum(axis=1)

    def values(self, points: Array, cells: Array = ONE_CELL) -> Array:
        return self.plain.values(self._plain(points)[0])

    def place(self, points: Array, cells: Array = ONE_CELL) -> tuple[Array, Array]:
        plain, held = self._plain(points)
        values, log_priors = self.plain.place(plain)
        inside = held == points[self.stretched]
        log_priors[self.stretched] += np.where(inside, np.log(self.inverse(held, 1)), -np.inf)
        return values, log_priors

    def _plain(self, points: Array) -> tuple[Array, Array]:
        plain, held = points.copy(), points[self.stretched].clip(*self.inverse.x[[0, -1]])
        plain[self.stretched] = self.inverse(held)
        return plain, held


def _on_shoulders(target: Target, modes: Modes, widths: Array) -> Array:
    """By axis and mode, whether the highest has mass far to its sides, though no other mode."""
    best, found = modes.heights.argmax(), np.zeros(widths.shape, bool)
    for index, axis in enumerate(target.transform.axes):
        if axis.linear or widths[index, best] < 0.01:
            points = modes.points[:, [best] * len(_SHOULDERS)].copy()
            points[index] += widths[index, best] * _SHOULDERS
            drops = target.log_posterior(points) - modes.heights[best]
            found[index, best] = (np.exp(drops) * abs(_SHOULDERS)).max() > 1e-5
    return found


def stretch_spikes(target: Target, modes: Modes) -> tuple[Target, Modes]:
    """The same posterior and modes, in a transform that widens the spikes if there are any."""
    widths = modes.sds()
    own, other = widths[:, :, None], widths[:, None]  # by axis, mode and other mode
    gaps = abs(modes.points[:, :, None] - modes.points[:, None])
    alike = (np.maximum(own / other, other / own) < _NARROW) & (gaps < _APART * (own + other))
    alike_elsewhere = alike.sum(axis=0) - alike == len(widths) - 1
    surroundings = np.where(alike_elsewhere, np.maximum(other, gaps / 2), 0).max(axis=2)
    surroundings[_on_shoulders(target, modes, widths)] = np.inf
    upright = (np.linalg.inv(modes.frames) ** 2).sum(axis=2).T * widths**2 < 4  # unlike a ridge
    spikes = upright & (surroundings > _NARROW * widths)
    if not spikes.any():
        return target, modes
    axis = spikes.sum(axis=1).argmax()
    centres, narrow = modes.points[axis, spikes[axis]], widths[axis, spikes[axis]]
    target = copy.copy(target)
    target.transform = transform = Stretched(target.transform, axis, centres, narrow)
    points, frames = modes.points.copy(), modes.frames.copy()
    points[axis], slopes = transform.stretch(points[axis])
    frames[:, :, axis] *= slopes[:, None]
    heights, log_volumes = modes.heights - np.log(slopes), modes.log_volumes + np.log(slopes)
    return target, modes._replace(
        points=points, frames=frames, heights=heights, log_volumes=log_volumes
    )
