"""X's conditional law at a few telling rows, by which quadrature rules are checked."""

import math
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np

from cmix._data.summaries import Summary
from cmix._inference.members import Weights
from cmix._typing import Array, Real, Theta
from cmix.families.base import Family
from cmix.pieces import Atoms, Piece

Rows = Mapping[str, Array]  # each column broadcasts to (1, R)

FEW = 512  # rows
_RANKS = np.array([0, 0.15, 0.5, 0.85, 1])[:, None]
_CERTAIN = 1e-4  # of an alphabet's range: a smaller sd hangs on members of next to no weight
_SAMPLE = 2048
_DENSE = 2  # between the roots of neighbouring counts: four standard deviations
_CELL = 0.15  # the side of a cell of rows, on a logarithmic scale


def row_count(rows: Rows) -> int:
    """R."""
    return max(column.shape[1] for column in rows.values())


def heaviest(posterior: Weights, with_rivals: bool = False) -> dict[str, Array]:
    """One sequence's heaviest member; then the most extreme of the plausible ones."""
    members, weights = posterior.members, posterior.weights[0]
    chosen = [weights.argmax()]
    if with_rivals and (plausible := (weights > 0.02 * weights[chosen]).nonzero()[0]).size > 1:
        for values in members.values():
            some = values[0, plausible]
            chosen += [plausible[some.argmin()], plausible[some.argmax()]]
    return {name: values[0].take(chosen) for name, values in members.items()}


def among(rows: Rows, fitted: Rows, whole: bool) -> bool:
    """Whether all rows are plainly fitted ones, or counts within a dense run of those."""
    if not rows.keys() <= fitted.keys():
        return False
    differing = [
        n for n, row in rows.items() if not (row is fitted[n] or np.array_equal(row, fitted[n]))
    ]
    if not differing:
        return True
    if not 0 < fitted["y"].size <= _SAMPLE >= row_count(rows):
        return False
    if whole and all(rows[n].size == fitted[n].size == 1 for n in rows if n != "y"):
        seen = np.unique(fitted["y"])
        inside = differing == ["y"] and seen[0] <= rows["y"].min() and rows["y"].max() <= seen[-1]
        if inside and (np.diff(np.sqrt(seen)) <= _DENSE).all():
            return True
    ours, theirs = (np.broadcast_arrays(*(some[n] for n in rows)) for some in (rows, fitted))
    return {*zip(*(r.flat for r in ours), strict=True)} <= {
        *zip(*(r.flat for r in theirs), strict=True)
    }


def ranked_rows(family: Family, summary: Summary) -> dict[str, Array]:
    """Of B short sequences, (P, B) rows: a spread of readings, and the other columns' extremes."""
    real, sequences = summary.counts > 0, np.arange(summary.batch)
    order = np.where(real, summary.rows["y"], np.inf).argsort(axis=1, kind="stable")
    rows = {
        name: (column * np.ones(real.shape))[sequences[:, None], order]
        for name, column in summary.rows.items()
    }
    places = [*np.rint(_RANKS * (real.sum(axis=1) - 1)).astype(int)]
    for name, column in rows.items():
        if name != "y" and name in family.columns and (column != column[:, :1]).any():
            places += [column.argmin(axis=1), column.argmax(axis=1)]
    index = sequences, np.array(places)
    return {name: column[index] for name, column in rows.items()}


def telling_rows(family: Family, sources: list[Rows], count: int) -> dict[str, Array]:
    """About `count` of the sources' rows, as (P,) columns: the extremes, and a spread between."""
    names = [name for name in sources[0] if all(name in rows for rows in sources)]
    table = np.hstack([_sample(rows, names, min(32 * count, _SAMPLE)) for rows in sources])
    if table.shape[1] > count:
        varying = [
            (name, row)
            for name, row in zip(names, table, strict=True)
            if name in family.columns and row.min() < row.max()
        ]
        cells, ends = np.zeros(table.shape[1]), [0]
        side = _CELL if len(varying) > 1 else _CELL / 8
        for name, row in varying:
            cells = cells * 2**15 + np.rint(_logarithmic(name, row).clip(-100, 100) / side)
            ends += [row.argmin(), row.argmax()]
        occupied = np.unique(cells, return_index=True)[1]
        some = np.arange(count) * (len(occupied) - 1) // (count - 1)
        table = table[:, sorted({*occupied[some].tolist(), *ends})]
    return dict(zip(names, table, strict=True))


def _sample(rows: Rows, names: list[str], most: int) -> Array:
    length = row_count(rows)
    places = np.arange(0, length, 1 + length // most)
    if len(places) < length:
        ends = [(rows[name].argmin(), rows[name].argmax()) for name in names]
        places = np.concatenate([places, *ends])
    return np.array([rows[name][0].take(places, mode="clip") for name in names], dtype=float)


def _logarithmic(name: str, column: Array) -> Array:
    """A reading counts by its distance from the bulk, and the other columns by their size."""
    if name != "y":
        return np.log(abs(column))
    offsets = column - np.sort(column)[len(column) // 2]
    return np.arcsinh(offsets / (np.sort(abs(offsets))[len(column) // 2] or abs(offsets).mean()))


class Probes:
    """A family's formulas at P rows and K members, as arrays that broadcast to (1, P, K).

    With rows of shape (P, n) and members of shape (n, K), for n sequences, it is (P, n, K).
    """

    def __init__(self, family: Family, rows: Mapping[str, Array]) -> None:
        self.family, self.size = family, len(rows["y"])
        self.rows = SimpleNamespace(**{n: np.atleast_2d(row)[..., None] for n, row in rows.items()})
        # Variances of readings near 1e±150 would overflow or underflow.
        top = np.abs(rows["y"]).max(axis=0, initial=0)
        self.unit = np.ldexp(1.0, np.frexp(top)[1])[..., None]

    def theta(self, members: Mapping[str, Array]) -> Theta:
        return self.family.complete(
            {n: row.reshape(1, -1, row.shape[-1]) for n, row in members.items()}
        )

    def pieces(self, members: Mapping[str, Array]) -> list[Piece]:
        return self.family.conditional(self.theta(members), self.rows)

    def table(self, members: Mapping[str, Array], values: Real) -> Array:
        """Values as (P, K) or (P, n · K), with 0 where a member does not allow a row."""
        table = np.empty((*self.rows.y.shape[:2], next(iter(members.values())).shape[-1]))
        table[...] = values
        if not math.isfinite(table.sum()):
            table[~np.isfinite(table)] = 0
        return table.reshape(self.size, -1)

    def moments(
        self, members: Mapping[str, Array], pieces: list[Piece] | None = None
    ) -> tuple[Array, Array]:
        """X's conditional means and variances, in `unit`s."""
        parts = [
            (piece.weight, *self._mean_and_variance(piece))
            for piece in pieces or self.pieces(members)
            if np.ndim(piece.weight) or piece.weight
        ]
        _, mean, variance = parts[0]
        if len(parts) > 1:
            mean = sum(weight * own for weight, own, _ in parts)
            variance = sum(weight * (within + (own - mean) ** 2) for weight, own, within in parts)
        return self.table(members, mean), self.table(members, variance)

    def _mean_and_variance(self, piece: Piece) -> tuple[Real, Real]:
        if not isinstance(piece, Atoms):
            return piece.mean() / self.unit, (piece.std() / self.unit) ** 2
        unit = 2.0 ** math.frexp(np.abs(piece.values).max())[1]
        values, ratio = piece.values / unit, unit / self.unit
        mean = np.einsum("...n,n", piece.probabilities, values)
        variance = np.einsum("...n,...n", piece.probabilities, (values - mean[..., None]) ** 2)
        return mean * ratio, (variance + (_CERTAIN * np.ptp(values)) ** 2) * ratio**2
