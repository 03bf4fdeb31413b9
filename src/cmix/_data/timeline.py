"""Where the positions of one series stand in a picture."""

import math
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from cmix._data.categories import labelled_like
from cmix._data.positions import Positions
from cmix._data.times import GAP, Sequences, as_instants
from cmix._typing import Array, Foreign

MOST_NAMED = 10  # sequences; a legend has no more colours


class Timeline(NamedTuple):
    """The `time` and the `sequence` of a call. Stored posteriors hold these fields.

    Attributes:
        time: Numbers, durations or dates in y's order, if any were given.
        name: That of their column.
        zone: In which to show dates, which are then in UTC.
        sequences: Each one's label, if they are few.
    """

    time: Array | None = None
    name: str | None = None
    zone: tzinfo | None = None
    sequences: tuple[str, ...] = ()


def timeline_of(
    positions: Positions, time: Foreign, sequences: Sequences | None = None
) -> Timeline:
    """For positions along one axis. Labelled data are matched to them as in a fit."""
    found = Timeline()
    if time is not None and np.ndim(time):
        values, zone = as_instants(time) or (np.asarray(time), None)
        name = getattr(time, "name", None)
        values = values[_places(positions, time)]
        found = Timeline(values, None if name in (None, "") else str(name), zone)
    if sequences is not None and 1 < (starts := starts_of(positions)).size <= MOST_NAMED:
        found = found._replace(sequences=tuple(map(_text, sequences.labels_at(starts))))
    return found


def starts_of(positions: Positions) -> Array:
    """Where the source starts afresh."""
    gaps = positions.readings.by_position().columns.get(GAP, np.empty(0))
    return np.append(0, 1 + np.flatnonzero(gaps.ravel()[1:] == math.inf))


def _places(positions: Positions, time: Foreign) -> Array:
    """Which entry of `time` each position has."""
    places = np.arange(len(time))
    return positions.beside("time", labelled_like(time, places), widen=False)[0].ravel()


def _text(label: object) -> str:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
