"""Rows of three varying columns, one of which has few values, as sets that vary in only two."""

from collections.abc import Sequence

import numpy as np

from cmix._binning.compression import Compression, Terms
from cmix._data.summaries import Summary, scattered
from cmix._typing import Array, Named

_SAMPLE = 2048
_LEAST_ROWS = 2048  # of a stratum that is worth binning
_MOST = 128
_FEW_VALUED = ("df", "spare", "off")  # the columns that measure a noise, and so count something


def strata(rows: Named) -> list[tuple[Array, dict[str, Array]]]:
    """The places and the rows of each common value of that column, and then of all the other rows.

    Columns that are constant in a stratum have one entry. It is empty if there is nothing to gain.
    """
    varying = [name for name, column in rows.items() if column.size > 1]
    if len(varying) < 3 or (name := next((n for n in _FEW_VALUED if n in varying), None)) is None:
        return []
    if (key := rows[name][0]).size < _LEAST_ROWS or any(len(c) > 1 for c in rows.values()):
        return []
    values, counts = np.unique(sample := key[scattered(key.size, _SAMPLE)], return_counts=True)
    common = values[(counts * key.size >= _LEAST_ROWS * sample.size) & (counts * _MOST > _SAMPLE)]
    found, rest = [], np.ones(key.size, bool)
    for value in common:
        places = np.flatnonzero(key == value)
        rest[places] = False
        found.append((places, {n: _collapsed(_taken(c, places)) for n, c in rows.items()}))
        found[-1][1]["y"] = _taken(rows["y"], places)
    if not found or any(sum(c.size > 1 for c in part.values()) > 2 for _, part in found):
        return []
    places = np.flatnonzero(rest)
    return [*found, (places, {name: _taken(column, places) for name, column in rows.items()})]


def _taken(column: Array, places: Array) -> Array:
    return column.take(places, axis=1) if column.size > 1 else column


def _collapsed(column: Array) -> Array:
    """Rounding may depend on which of an item's replicates are missing."""
    first = column[:, :1]
    if abs(column[0, -1] - first.item()) > 1e-14 * abs(first.item()):
        return column
    return (
        first if np.ptp(column) <= 1e-14 * abs(first.item()) or (column == first).all() else column
    )


class Stratified:
    """The `Compression` of each stratum, and the `rest` as they are."""

    def __init__(self, parts: Sequence[Compression], rest: Summary) -> None:
        self.parts, self.rest = parts, rest

    @property
    def trusted(self) -> Array:
        return np.concatenate([part.trusted for part in self.parts])

    def adapt(self, terms: Terms) -> bool:
        enough = [part.adapt(terms) for part in self.parts]
        return all(enough)

    def error(self, terms: Terms) -> float:
        return float(np.linalg.norm([part.error(terms) for part in self.parts]))

    def summary(self) -> Summary:
        parts = [*(part.summary() for part in self.parts), self.rest]
        rows = {
            name: np.concatenate([p.column(name) for p in parts])[None] for name in self.rest.rows
        }
        return Summary(rows, np.hstack([part.counts for part in parts]), signed=True)
