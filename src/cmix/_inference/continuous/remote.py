"""Humps of a parameter's variance that lie far from the posterior's mass.

They arise where the likelihood levels off under a prior with a long tail. They need not be peaks of
the posterior, so no climb finds them.
"""

import numpy as np

from cmix._inference.continuous.peaks import Peaks
from cmix._inference.continuous.target import Target
from cmix._typing import Array

_OFFSETS = np.outer([-1, 1], [0.3, 1, 3, 8]).ravel()  # in the chart's units
_FAR = 6  # in standard deviations


def remote_humps(target: Target, peaks: Peaks, tols: Array) -> Peaks:
    """Those on lines through the peaks, as if they were peaks as heavy as their influence."""
    axes = len(peaks.points)
    covariances = np.einsum("nia,nib->nab", peaks.frames, peaks.frames)
    sds = np.sqrt(np.einsum("naa->na", covariances))[..., None]
    steps = np.concatenate([np.broadcast_to(_OFFSETS, (*sds.shape[:2], 8)), sds, -sds], axis=2)
    points = np.add(
        peaks.points[..., None, None], np.eye(axes)[:, None, :, None] * steps, order="C"
    )
    values, log_prior = target.place(points.reshape(axes, -1), peaks.cells)
    along = np.einsum("anak->nak", values.reshape(points.shape)).copy()
    heights = target.weigh(values, log_prior, peaks.cells).reshape(steps.shape)[..., :-2]
    above, below = along[..., -2:-1], along[..., -1:]
    squares = ((2 * along[..., :-2] - above - below) / (above - below)) ** 2
    squares[target.heavy_tailed(peaks.cells).T] = 0
    shares = np.exp(heights - peaks.heights[:, None, None]) * abs(_OFFSETS) / sds * (1 + squares)
    rising = (abs(_OFFSETS) > 0.5) & (shares > np.roll(shares, 1, axis=2))
    shares = np.where(rising & (abs(_OFFSETS) > _FAR * sds) & (shares < np.inf), shares, 0)
    peak, axis = (shares.max(axis=2) > tols[peaks.cells, None] / 30).nonzero()
    place = shares.argmax(axis=2)[peak, axis]
    frames = peaks.frames[peak]
    widening = np.maximum(abs(_OFFSETS[place]) / 3 / sds[peak, axis, 0], 1)
    frames[np.arange(len(peak)), :, axis] *= widening[:, None]
    heights = peaks.heights[peak] + np.log(shares[peak, axis, place].clip(max=0.5) / widening)
    at = np.ascontiguousarray(points[:, peak, axis, place])
    log_volumes = peaks.log_volumes[peak] + np.log(widening)
    return Peaks(at, heights, frames, log_volumes, peaks.rested[peak], peaks.cells[peak])
