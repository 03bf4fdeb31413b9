"""Rows sorted into the cells of a chart."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace

import numpy as np

from cmix._core import mesh as kernels
from cmix._core.gather import gather
from cmix._core.tally import tally
from cmix._typing import Array
from cmix.meshing.axes import ORDER, axis_for, legendre_powers
from cmix.meshing.charts import Chart

_SAMPLE = 2048
_PARTS = 8  # of the rows, whose moments are summed apart and then in order


class Mesh:
    """The cells that hold more rows than they have nodes. Each level halves an axis's cells.

    Values at the nodes have the shape (cells, nodes along v, nodes along u). The small matrix
    products here are too small for BLAS to thread.

    Attributes:
        shape: That shape.
        population: The number of rows in each cell.
        nodes: The nodes as rows, each column (1, number of nodes) or constant.
    """

    def __init__(self, chart: Chart, rows: Mapping[str, Array], levels: Sequence[int]) -> None:
        u, v = chart.forward(SimpleNamespace(**{name: c[0] for name, c in rows.items()}))
        self.u = np.ascontiguousarray(np.broadcast_to(u, np.broadcast(u, v).shape), float)
        self.v = np.ascontiguousarray(v, float) if v.size > 1 else None
        some = slice(None, None, 1 + self.u.size // _SAMPLE)
        along = axis_for(chart.kinds[0], self.u[some], levels[0] + chart.levels[0])
        across = (
            None
            if self.v is None
            else axis_for(chart.kinds[1], self.v[some], levels[1] + chart.levels[1])
        )
        self.cells = np.empty(self.u.size, np.int32)
        kernels.locate(self.u, self.v, along, across, self.cells)

        self.cell_count = along.cells * (across.cells if across else 1)
        population = tally(self.cells[None], 0, self.cell_count)[0]
        self.kept = np.flatnonzero(population > 1.5 * ORDER * (ORDER if across else 1))
        self.population = population[self.kept]
        i, j = np.divmod(self.kept, across.cells if across else 1)
        self.shape = (i.size, ORDER if across else 1, ORDER)
        self.frames = np.ones((i.size, 4))
        self.frames[:, 0], self.frames[:, 1] = along.centres[i], 1 / along.radii[i]
        self.u_fits, self.u_open = along.fits[i], ~along.exact[i]
        self.v_fits, self.v_open = np.ones((1, 1, 1)), np.zeros(i.size, bool)
        if across:
            self.frames[:, 2], self.frames[:, 3] = across.centres[j], 1 / across.radii[j]
            self.v_fits, self.v_open = across.fits[j], ~across.exact[j]
            v = np.repeat(across.nodes[j], ORDER)
        u = np.repeat(along.nodes[i], self.shape[1], axis=0).ravel()
        self.nodes = {name: c if c.size == 1 else np.zeros((1, 1)) for name, c in rows.items()}
        for name, column in chart.backward(u, v).items():
            if rows[name].size > 1:
                self.nodes[name] = column.reshape(1, -1)

    def moments(self, counts: Array) -> Array:
        """Σ count · v^j · u^i over each cell's rows, in the cell's own frame."""
        parts = _aligned_zeros((min(_PARTS, 1 + self.u.size // 2**16), *self.shape))
        everywhere = self._slots(np.ones(self.shape[0], bool))
        kernels.spread(self.u, self.v, self.cells, everywhere, self.frames, counts, parts)
        return parts.sum(axis=0)

    def node_weights(self, moments: Array) -> Array:
        """Weights, some negative, under which the nodes sum any polynomial as the rows do."""
        return self.v_fits.mT @ moments @ self.u_fits

    def polynomials(self, values: Array) -> Array:
        """The coefficients of the polynomial through each cell's values; exact for constants."""
        corner = values[..., :1, :1]
        coefficients = self.v_fits @ (values - corner) @ self.u_fits.mT
        coefficients[..., :1, :1] += corner
        return coefficients

    def roughness(self, polynomials: Array) -> Array:
        """For u and for v: the size of each cell's last two Legendre terms.

        The polynomial errs by about a tenth of that if the function is analytic, and by up to
        four times that if it has a kink.
        """
        to_legendre = legendre_powers()[1]
        terms = polynomials @ to_legendre.T
        if self.v is not None:
            terms = to_legendre @ terms
        terms = np.abs(terms)
        sizes = np.zeros((2, *terms.shape[:-2]))
        sizes[0] = self.u_open * terms[..., -2:].sum(axis=(-1, -2))
        if self.v is not None:
            sizes[1] = self.v_open * terms[..., -2:, :].sum(axis=(-1, -2))
        return sizes

    def interpolate(self, polynomials: Array, trusted: Array) -> Array:
        """The polynomials at each row of the trusted cells, and NaN at the other rows."""
        out = np.empty(self.u.size)
        slots, aligned = self._slots(trusted), _aligned_zeros(self.shape)
        aligned[:] = polynomials
        kernels.interpolate(self.u, self.v, self.cells, slots, self.frames, aligned, out)
        return out

    def rows_outside(self, chosen: Array) -> Array:
        """The indices of the rows that are in none of the chosen cells."""
        outside = np.empty((1, self.u.size), bool)
        gather(self.cells[None], 0, self._slots(chosen)[None] < 0, None, outside)
        return np.flatnonzero(outside)

    def _slots(self, chosen: Array) -> Array:
        slots = np.full(self.cell_count + 1, -1, np.int32)
        slots[self.kept[chosen]] = np.flatnonzero(chosen)
        return slots


def _aligned_zeros(shape: tuple[int, ...]) -> Array:
    """Zeros that start on a cache line, so that no vector of eight straddles two."""
    room = np.zeros(math.prod(shape) + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + room.size - 8].reshape(shape)
