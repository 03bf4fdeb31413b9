"""Rows sorted into the cells of their bin coordinates."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from cmix._binning.axes import ORDER, Nodes, axis_for, legendre_powers
from cmix._binning.coordinates import BinCoordinates, Scaled
from cmix._core import mesh as kernels
from cmix._data.summaries import scattered
from cmix._lazy import once
from cmix._typing import Array

_SAMPLE = 2048  # rows that set the axes
_CENSUS = 2**13  # rows at least, and one in 32 at least, that choose the cells
_PARTS = 8  # of the rows, whose moments are summed apart and then in order
_POINT = Nodes(np.ones((1, 1)), np.ones((1, 1, 1)))


class Mesh:
    """The cells that hold more rows than they have nodes. Each level halves an axis's cells.

    Values at the nodes have the shape (cells, nodes along v, nodes along u). The small matrix
    products here are too small for BLAS to thread.

    Attributes:
        shape: That shape.
        population: About the number of rows in each cell.
    """

    def __init__(
        self,
        coordinates: BinCoordinates,
        rows: Mapping[str, Array],
        levels: Sequence[int],
        least: int | None = None,
    ) -> None:
        self.coordinates, self.rows = coordinates, rows
        u, v = coordinates.forward(SimpleNamespace(**{name: c[0] for name, c in rows.items()}))
        u = u if isinstance(u, Scaled) else Scaled(u)
        self.size = max(np.size(u.values), v.size)
        self.v = None if v.size == 1 else self._column(v)
        if u.relative and self.v is None:
            u = u._replace(gain=u.gain / v.flat[0], relative=False)
        self.u, self._constant = u._replace(values=self._column(u.values)), v

        some = scattered(self.size, _SAMPLE)
        sample = (self.u.values[some] - u.centre) / (v[some] if u.relative else 1) * u.gain
        self.along = axis_for(coordinates.kinds[0], sample, levels[0] + coordinates.levels[0])
        self.across = (
            None
            if self.v is None
            else axis_for(coordinates.kinds[1], self.v[some], levels[1] + coordinates.levels[1])
        )
        grid = np.zeros((self.along.cells + 1, self.across.cells + 1 if self.across else 1))
        kernels.census(self, min(1 + self.size // _CENSUS, 32), grid.ravel())
        order = ORDER if self.across else 1
        on_axes = grid[:-1, :-1] if self.across else grid[:-1]
        self._i, self._j = i, j = np.nonzero(on_axes >= (least or 1.5 * ORDER * order))
        self._grid_shape, self.population = grid.shape, grid[i, j]
        self.shape = (i.size, order, ORDER)
        self._along_nodes = self.along.nodes_of(i)
        self._across_nodes = self.across.nodes_of(j) if self.across else _POINT
        self.u_open = ~self.along.exact[i]
        self.v_open = ~self.across.exact[j] if self.across else np.zeros(i.size, bool)

    def _column(self, values: Array) -> Array:
        column = np.require(values, float, "A")
        return column if column.shape == (self.size,) else np.broadcast_to(column, self.size)

    @once
    def nodes(self) -> dict[str, Array]:
        """The nodes as rows, each column (1, number of nodes) or constant."""
        along, across = self._along_nodes, self._across_nodes
        u = along.points.repeat(across.points.shape[1], axis=0).ravel()
        v = across.points.repeat(along.points.shape[1]) if self.across else self._constant
        nodes = {name: c if c.size == 1 else np.zeros((1, 1)) for name, c in self.rows.items()}
        for name, column in self.coordinates.backward(u, v).items():
            if self.rows[name].size > 1:
                nodes[name] = column.reshape(1, -1)
        return nodes

    def moments(self, counts: Array) -> tuple[Array, Array]:
        """Σ count · v^j · u^i over each cell's rows, in its own frame; and the rows in no cell."""
        parts = self._tables(min(_PARTS, 1 + self.size // 2**15))
        loose = kernels.spread(self, self._slots(np.ones(self.shape[0], bool)), counts, parts)
        return parts[:, :-1].sum(axis=0), loose

    def weights(self, moments: Array) -> Array:
        """Weights, some negative, under which the nodes sum any polynomial as the rows do."""
        return self._across_nodes.fits.mT @ moments @ self._along_nodes.fits

    def polynomials(self, values: Array) -> Array:
        """The coefficients of the polynomial through each cell's values; exact for constants."""
        corner = values[..., :1, :1]
        coefficients = self._across_nodes.fits @ (values - corner) @ self._along_nodes.fits.mT
        coefficients[..., :1, :1] += corner
        return coefficients

    def roughness(self, polynomials: Array) -> Array:
        """For u and for v: the size of each cell's last two Legendre terms.

        The polynomial errs by about a tenth of that if the function is analytic, and by
        up to four times that if it has a kink.
        """
        to_legendre = legendre_powers()[1]
        terms = polynomials @ to_legendre.T
        if self.shape[1] == ORDER:
            terms = to_legendre @ terms
        terms = np.abs(terms)
        sizes = np.zeros((2, *terms.shape[:-2]))
        sizes[0] = self.u_open * terms[..., -2:].sum(axis=(-1, -2))
        if self.shape[1] == ORDER:
            sizes[1] = self.v_open * terms[..., -2:, :].sum(axis=(-1, -2))
        return sizes

    def interpolate(
        self, polynomials: Array, trusted: Array, rounding: float = 0.0
    ) -> tuple[Array, Array]:
        """The polynomials at the trusted cells' rows, 0 within `rounding`; and the other rows."""
        out, aligned = np.empty(self.size), self._tables(1)[0]
        aligned[:-1] = polynomials
        return out, kernels.interpolate(self, self._slots(trusted), aligned, out, rounding)

    def rows_outside(self, chosen: Array) -> Array:
        """The indices of the rows that are in none of the chosen cells."""
        return kernels.outside(self, self._slots(chosen))

    def _slots(self, chosen: Array) -> Array:
        slots = np.full(self._grid_shape, -1, np.int32)
        slots[self._i, self._j] = np.where(chosen, np.arange(chosen.size), -1)
        return slots.ravel()

    def _tables(self, count: int) -> Array:
        """Zeros for each cell and a spare one, aligned so that no vector straddles cache lines."""
        shape = count, self.shape[0] + 1, *self.shape[1:]
        room = np.zeros(math.prod(shape) + 8)
        start = -room.ctypes.data % 64 // 8
        return room[start : start + room.size - 8].reshape(shape)
