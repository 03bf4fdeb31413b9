"""Modes of a parameter's variance that lie far from the posterior's mass.

They arise where the likelihood levels off under a prior with a long tail. They need not be modes of
the posterior, so no climb finds them.
"""

import numpy as np

from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.target import Target
from cmix._typing import Array

_OFFSETS = np.outer([-1, 1], [0.3, 1, 3, 8]).ravel()  # in the transform's units
_FAR = 6  # in standard deviations


def remote_modes(target: Target, modes: Modes, tols: Array) -> Modes:
    """Those on lines through the modes, as if they were modes as heavy as their influence."""
    axes = len(modes.points)
    covariances = np.einsum("nia,nib->nab", modes.frames, modes.frames)
    sds = np.sqrt(np.einsum("naa->na", covariances))[..., None]
    steps = np.concatenate([np.broadcast_to(_OFFSETS, (*sds.shape[:2], 8)), sds, -sds], axis=2)
    points = np.add(
        modes.points[..., None, None], np.eye(axes)[:, None, :, None] * steps, order="C"
    )
    values, log_prior = target.place(points.reshape(axes, -1), modes.cells)
    along = np.einsum("anak->nak", values.reshape(points.shape)).copy()
    heights = target.weigh(values, log_prior, modes.cells).reshape(steps.shape)[..., :-2]
    above, below = along[..., -2:-1], along[..., -1:]
    squares = ((2 * along[..., :-2] - above - below) / (above - below)) ** 2
    squares[target.heavy_tailed(modes.cells).T] = 0
    shares = np.exp(heights - modes.heights[:, None, None]) * abs(_OFFSETS) / sds * (1 + squares)
    rising = (abs(_OFFSETS) > 0.5) & (shares > np.roll(shares, 1, axis=2))
    shares = np.where(rising & (abs(_OFFSETS) > _FAR * sds) & (shares < np.inf), shares, 0)
    mode, axis = (shares.max(axis=2) > tols[modes.cells, None] / 30).nonzero()
    place = shares.argmax(axis=2)[mode, axis]
    frames = modes.frames[mode]
    widening = np.maximum(abs(_OFFSETS[place]) / 3 / sds[mode, axis, 0], 1)
    frames[np.arange(len(mode)), :, axis] *= widening[:, None]
    heights = modes.heights[mode] + np.log(shares[mode, axis, place].clip(max=0.5) / widening)
    at = np.ascontiguousarray(points[:, mode, axis, place])
    log_volumes = modes.log_volumes[mode] + np.log(widening)
    return Modes(at, heights, frames, log_volumes, modes.rested[mode], modes.cells[mode])
