"""Step 2 on many distinct rows: a few thousand weighted nodes take their place."""

from collections.abc import Callable, Mapping

import numpy as np

from cmix._binning.axes import legendre_powers
from cmix._binning.coordinates import BinCoordinates
from cmix._binning.mesh import Mesh
from cmix._data.summaries import Summary, pick
from cmix._typing import Array

_FINEST, _FINEST_ON_LINE = 5, 9

# The log-likelihood of each row, (M, R), under a typical member and then some that rival it.
Terms = Callable[[Mapping[str, Array]], Array]


class Compression:
    """One sequence's rows as nodes of a mesh, and as themselves in cells that are too rough."""

    def __init__(
        self, coordinates: BinCoordinates, rows: Summary, tol: float, terms: Terms | None = None
    ) -> None:
        self.coordinates, self.rows, self.tol = coordinates, rows, tol
        self.levels = np.zeros(2, int)
        self._build()
        if terms:
            self.adapt(terms)

    def _build(self) -> None:
        self.mesh = Mesh(self.coordinates, self.rows.rows, self.levels.tolist())
        self.trusted = np.zeros(self.mesh.shape[0], bool)
        if self.trusted.size:
            self.moments, self.loose = self.mesh.moments(self.rows.counts[0])

    def adapt(self, terms: Terms) -> bool:
        """Chooses the cells to trust near these members, on a finer mesh if too few would do.

        Returns False if the finest mesh allowed still has too few.
        """
        most_levels = _FINEST_ON_LINE if self.mesh.v is None else _FINEST
        while self.trusted.size:
            by_axis = self._errors(terms)
            errors = by_axis.sum(axis=0)
            order = np.argsort(errors, kind="stable")
            # Half the allowance is kept back, since the posterior may yet move.
            self.trusted[order] = np.cumsum(errors[order] ** 2) <= (self.tol / 2) ** 2
            rough = self.mesh.population * ~self.trusted
            affordable = np.prod(self.mesh.shape) + self.rows.counts.size / 100
            if rough.sum() <= affordable or self.levels.max() >= most_levels:
                return bool(rough.sum() <= affordable)
            self.levels += ((by_axis >= errors / 3) * rough).sum(axis=1) >= rough.sum() / 3
            self._build()
        return False

    def error(self, terms: Terms) -> float:
        """About how far off the differences between these members' log-likelihoods may be."""
        if not self.trusted.any():
            return 0.0
        return float(np.sum(self._errors(terms).sum(axis=0)[self.trusted] ** 2) ** 0.5)

    def _errors(self, terms: Terms) -> Array:
        """What each cell may add to the error of the posterior, along u and along v."""
        mesh = self.mesh
        values = terms(mesh.nodes).reshape(-1, *mesh.shape).copy()
        values[1:] -= values[0]
        # With no rivals at hand: those a standard error away differ by about this share.
        values[0] *= (len(values) == 1) / self.rows.size.item() ** 0.5
        # Rivals lie about three standard errors out, so a third of this would shift a mean.
        roughness = mesh.roughness(mesh.polynomials(values)).max(axis=1) / 3
        roughness *= 0.1 if self.coordinates.analytic else 4
        # The rows' last Legendre moments suggest the size of the next, which were not kept.
        last = legendre_powers()[0][-2:].T
        moments = np.abs(self.moments[:, 0] @ last).max(axis=1)
        if mesh.v is not None:
            moments = np.maximum(moments, np.abs(self.moments[:, :, 0] @ last).max(axis=1))
        moments += 0.3 * np.sqrt(self.moments[:, 0, 0])
        return np.where(np.isfinite(values).all(axis=(0, 2, 3)), roughness * moments, np.inf)

    def summary(self) -> Summary:
        """The rows' pseudo-observations, whose counts may be fractional or negative."""
        mesh = self.mesh
        if not self.trusted.any():
            return self.rows
        nodes, weights = mesh.nodes, mesh.weights(self.moments)
        weights *= self.trusted[:, None, None]
        # Counts that never occur get a weight of rounding errors.
        used = np.flatnonzero(np.abs(weights) > 1e-12 * self.moments[:, :1, :1])
        loose = self.loose if self.trusted.all() else mesh.rows_outside(self.trusted)
        loose, blind = self.coordinates.split_blind(self.rows.rows, loose)
        counts = self.rows.counts[0][loose]
        if blind.size:
            counts[0] = self.rows.counts[0][blind].sum()
        rest = Summary(pick(self.rows.rows, slice(1), loose), counts[None])
        rest = rest.counted() if loose.size > used.size else rest
        columns = dict(self.rows.rows)
        for name in [name for name, column in columns.items() if column.size > 1]:
            own = nodes[name].take(used, axis=1, mode="clip")
            columns[name] = np.concatenate([own, rest.rows[name]], axis=1)
        counts = np.concatenate([weights.ravel()[used], rest.counts[0]])
        return Summary(columns, counts[None], signed=True)
