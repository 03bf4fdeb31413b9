"""Posteriors that hug a thin, curved ridge, as where the readings fix only a sum of parameters."""

from typing import NamedTuple

import numpy as np

from cmix._core import ascent
from cmix._inference.continuous.points import neighbours
from cmix._inference.continuous.target import Target
from cmix._inference.continuous.transport import Transport, log_logistic, logistic
from cmix._typing import Array

ACROSS = 16  # nodes on each line across the ridge
_WIDENING = 1.3


class Ridge(NamedTuple):
    """A transport whose last axis crosses the ridge, which Newton's method finds on each line."""

    transport: Transport
    target: Target

    def draw(self, cube: Array) -> tuple[Array, Array]:
        """As a transport's, but with ACROSS images in a row for each point of the cube."""
        centres, widths = self._crests(logistic(cube)[0])
        cube = cube.repeat(ACROSS, axis=1)
        cube[-1] = (cube[-1] + np.arange(cube.shape[1]) % ACROSS) / ACROSS
        standard, log_density = logistic(cube)
        widths = widths.repeat(ACROSS)
        standard[-1] = centres.repeat(ACROSS) + widths * standard[-1]
        points, log_jacobian = self.transport.forward(standard)
        return points, log_density - log_jacobian - np.log(widths)

    def log_density(self, points: Array) -> Array:
        """Of the images of `draw`."""
        standard, log_jacobian = self.transport.backward(points)
        centres, widths = self._crests(standard)
        standard[-1] = (standard[-1] - centres) / widths
        return log_logistic(standard) - log_jacobian - np.log(widths)

    def _crests(self, standard: Array) -> tuple[Array, Array]:
        """The mode and its width along the last standard variable. A poor one costs no bias."""

        def height(last: Array, owners: Array) -> Array:
            lines = standard[:, owners.repeat(last.shape[1] // len(owners))]
            lines[-1] = last[0]
            points, log_jacobian = self.transport.forward(lines)
            return self.target.log_posterior(points) + log_jacobian

        starts = np.zeros((1, standard.shape[1]))
        centres, _, frames, *_ = ascent.climb(height, starts, np.array([2.0]), 1, 1e-4, 20)
        return centres[0], _WIDENING * abs(frames.ravel())


def crossing(target: Target, points: Array, weights: Array, thin: float) -> Array | None:
    """A direction that crosses the posterior's ridge everywhere; None if there is no thin ridge.

    Of the directions in which the posterior is narrower at each point than over all, it is the one
    of least mean width. It is thin if the two widths' ratio exceeds `thin`.
    Sums and products of parameters make diagonals likely.
    """

    def height(stencils: Array, owners: Array) -> Array:
        return target.log_posterior(stencils)

    linear = np.array([axis.linear for axis in target.transform.axes])[:, None]
    # A linear axis may have heavy tails, which would pass for the length of a ridge.
    held = np.where(
        linear, points.clip(*np.quantile(points, [0.2, 0.8], axis=1)[..., None]), points
    )
    offsets = held - np.einsum("ak,k->a", held, weights)[:, None]
    covariance = np.einsum("ak,bk->ab", offsets * weights, offsets)
    sds = np.sqrt(covariance.diagonal())
    if len(points) == 1 or not sds.all():
        return None
    precision = np.linalg.pinv(covariance / np.outer(sds, sds), hermitian=True)
    duals = np.linalg.inv(ascent.climb(height, points, target.transform.widest, 1, 0, 1)[2] / sds)
    units = np.where(linear, 1, 1 / sds[:, None])
    stiffest = np.linalg.eigh(precision)[1][:, -1:]
    directions = np.hstack(
        [units * neighbours(len(points)), stiffest / abs(stiffest / units).max()]
    )
    widths = (np.einsum("sai,an->sin", duals, directions) ** 2).sum(axis=1) ** -0.5
    overall = np.einsum("an,ab,bn->n", directions, precision, directions) ** -0.5
    thinness = overall / np.exp(np.einsum("sn,s->n", np.log(widths), weights))
    scores = np.einsum("sn,s->n", widths, weights) * (1 + np.count_nonzero(directions, axis=0) / 20)
    best = np.where(thinness > 2, scores, np.inf).argmin()
    return sds * directions[:, best] if thinness[best] > thin else None
