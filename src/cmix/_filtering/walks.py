"""A walk in normal noise. Its filter depends on the step and the noise only through their ratio."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from cmix._core import kalman
from cmix._data.times import GAP
from cmix._decision.laws import Law
from cmix._extremes import extent
from cmix._filtering.laws import Normals
from cmix._filtering.series import BLOCK, LONG, Series, backwards, count_of, padded, typical
from cmix._inference.members import Guesses
from cmix._lazy import once
from cmix._typing import Array, Generator, Named
from cmix.families.ordered import Ordered

_WIDEST = 120.0  # the log of a ratio of variances that stands for 0 or for infinity
_LEAST = 1e-140  # times the readings' size: the step or the noise that stands for 0
_NODES = chebyshev.chebpts1(16)
_TO_SERIES = chebyshev.chebvander(_NODES, 15).T * np.r_[1, [2] * 15][:, None] / 16
# The filter's sums are analytic within π of the real log ratios, so that on a panel of this
# half-width those nodes interpolate them to 1e-13.
_PANEL = 1.0
_WORTH_A_PANEL = 3  # ratios


class Walks(Series):
    """A block is (2, K, n): X's means, and its variances over the noise's.

    The kernels work with a typical gap and a typical `se` as their units.
    """

    method = "the Kalman filter"

    def __init__(self, family: Ordered, rows: Named) -> None:
        super().__init__(family, rows)
        self.order = family._source.order
        y, se, gaps = (np.ascontiguousarray(self.rows[name], float) for name in ("y", "se", GAP))
        self._se, gap = typical(se), typical(gaps)
        self._step = gap ** (self.order - 0.5)
        self._unit = typical(abs(y[:: y.size // 256 + 1]))
        noise, gaps = se / self._se, gaps if gap == 1 else gaps / gap
        self._series = y, np.square(noise, out=noise), gaps, self.order, 1 / self._unit
        self._panels: dict[float, Array] = {}  # by their middles

    @once
    def _present(self) -> Array | None:
        """Which readings say something, or None if all do."""
        y, noise = self._series[:2]
        complete = not extent(y).gaps and noise.max(initial=0) < math.inf
        return None if complete else (y == y) & (noise < math.inf)

    @once
    def _terms(self) -> int:
        """The number of readings beyond those that settle each sequence's start."""
        count = self.size if self._present is None else np.count_nonzero(self._present)
        return int(count - self.order * (1 + np.count_nonzero(self._series[2][1:] == math.inf)))

    def check(self) -> None:
        _, noise, gaps, *_ = self._series
        starts = np.append(0, 1 + np.flatnonzero(gaps[1:] == math.inf))
        present = np.ones(self.size, bool) if self._present is None else self._present
        if gaps.min(initial=1) == 0:
            instants = np.broadcast_to(gaps > 0, self.size).cumsum(dtype=np.uint32)
            exact = instants[present & ((noise == 0) | (self.family.known.get("noise") == 0))]
            if (repeats := exact[1:][exact[1:] == exact[:-1]]).size:
                raise ValueError(
                    f"time repeats at position {np.searchsorted(instants, repeats[0])}, where two "
                    "readings have no error; drop one of them, or give them an se above 0"
                )
            seen, present = instants[present], present.copy()
            present[present] = np.append(True, seen[1:] != seen[:-1])[: seen.size]
        counts = np.add.reduceat(present, starts, dtype=np.uint32) if starts.size > 1 else None
        counts = np.array([np.count_nonzero(present)]) if counts is None else counts
        if counts.min() < self.order:
            needed = "one reading" if self.order == 1 else "readings at two different times"
            raise ValueError(
                f"the series from position {starts[counts.argmin()]} of y needs {needed} to place "
                f"a Walk of order {self.order}; leave that series out"
            )

    def scales(self, members: Named) -> tuple[Array, Array]:
        """The logs of the ratio of the variances, and of the noise's variance in `_unit`s."""
        theta, count = self.family.complete(members), count_of(members)
        step, noise = (
            2 * np.log(np.broadcast_to(value * unit / self._unit, count).clip(_LEAST))
            for value, unit in ((theta.step, self._step), (theta.noise, self._se))
        )
        noise = np.maximum(noise, step - _WIDEST)
        return np.maximum(step - noise, -_WIDEST), noise

    def _begin(self, ratios: Array) -> Array:
        return kalman.begin(
            np.exp(padded(ratios, ratios.size)).reshape(-1, kalman.GROUP), self.order
        )

    def _filtered(self, ratios: Array) -> Array:
        """`kalman.totals`, as (2, K)."""
        state = self._begin(ratios)
        kalman.advance(self._series, state, 0, self.size)
        return np.array(kalman.totals(state))[:, : ratios.size]

    def _interpolated(self, ratios: Array) -> Array:
        """The same for a long series, from panels wherever several ratios lie close together."""
        totals, left = np.empty((2, ratios.size)), np.ones(ratios.size, bool)
        origin = self._summits[0][0]
        middles = origin + 2 * _PANEL * np.round((ratios - origin) / (2 * _PANEL))
        for middle, count in zip(*np.unique(middles, return_counts=True), strict=True):
            if middle not in self._panels and count >= _WORTH_A_PANEL:
                at_nodes = self._filtered(middle + _PANEL * _NODES)
                self._panels[middle] = np.einsum("jn,fn->jf", _TO_SERIES, at_nodes)
            if middle in self._panels:
                own = middles == middle
                angles = np.arccos(((ratios[own] - middle) / _PANEL).clip(-1, 1))
                terms = np.cos(np.arange(_NODES.size)[:, None] * angles)
                totals[:, own], left[own] = np.einsum("jf,jk->fk", self._panels[middle], terms), 0
        if left.any():
            totals[:, left] = self._filtered(ratios[left])
        return totals

    def log_likelihood(self, members: Named) -> Array:
        ratios, noise = self.scales(members)
        totals = self._interpolated(ratios) if self.size > LONG else self._filtered(ratios)
        return self._from_totals(totals, noise)

    def _from_totals(self, totals: Array, noise: Array) -> Array:
        squares, log_variances = totals
        log_unit = math.log(2 * math.pi) + 2 * math.log(self._unit)
        deviance = squares.clip(0) * np.exp(-noise) + log_variances
        found = -(deviance + self._terms * (noise + log_unit)) / 2 if self._terms else 0 * squares
        allowed = (noise < math.inf) & ((noise > 2 * math.log(_LEAST) + 1) | (squares < 1e-20))
        return np.where(allowed, found, -math.inf)

    @once
    def _summits(self) -> list[tuple[float, float]]:
        """The scales at the maxima of the profile likelihood on a wide grid, the highest first."""
        ratios = np.linspace(-2 * self.order * math.log(self.size + 1), 6, _NODES.size)
        totals = self._filtered(ratios)
        noise = np.log((totals[0] / max(self._terms, 1)).clip(1e-280))
        known = self.family.known
        if known.get("noise"):
            noise[:] = 2 * math.log(known["noise"] * self._se / self._unit)
        elif known.get("step"):
            noise = 2 * math.log(known["step"] * self._step / self._unit) - ratios
        heights = self._from_totals(totals, noise)
        walled = np.r_[-math.inf, heights, -math.inf]
        tops = np.flatnonzero((heights >= walled[:-2]) & (heights > walled[2:]))
        summits = []
        for top in tops[np.argsort(-heights[tops])][:3]:
            if heights[top] < heights.max() - 20 - self._terms / 10:
                break
            below, at, above = walled[top : top + 3]
            inner = 0 < top < ratios.size - 1
            place = top + ((above - below) / (2 * (2 * at - above - below)) if inner else 0)
            ratio, level = (np.interp(place, np.arange(ratios.size), v) for v in (ratios, noise))
            summits.append((float(ratio), float(level)))
        return summits or [(0.0, 0.0)]

    def guesses(self) -> Guesses:
        guesses = []
        for ratio, noise in self._summits:
            sd = self._unit * math.exp(noise / 2)
            guess = {"step": sd * math.exp(ratio / 2) / self._step, "noise": sd / self._se}
            guesses.append({name: guess[name] for name in self.family.priors})
        return guesses

    def smoothed(self, members: Named, rng: "Generator | None") -> Iterator[tuple[slice, Array]]:
        ratios, noise = self.scales(members)
        state, count, sds = self._begin(ratios), ratios.size, self._unit * np.exp(noise / 2)
        later, normals = np.zeros((len(state), 7, kalman.GROUP)), None
        advance, length = (
            partial(kalman.advance, self._series),
            2 * BLOCK // len(state) // kalman.GROUP,
        )
        for start, stop, before in backwards(advance, state, 0, self.size, length):
            if rng is not None:
                normals = rng.standard_normal((len(state), stop - start, self.order, kalman.GROUP))
                normals *= padded(sds, count).reshape(-1, 1, 1, kalman.GROUP)
            block = kalman.smooth(self._series, before, start, stop, later, normals)
            yield slice(start, stop), block[:, :count]

    def moments(self, block: Array, members: Named) -> tuple[Array, Array]:
        return block[0] / self._unit, block[1] * np.exp(self.scales(members)[1][:, None]) + 1e-20

    def laws(self, members: Named, weights: Array) -> Iterator[tuple[slice, Law]]:
        sds = self._unit * np.exp(self.scales(members)[1][:, None] / 2)
        for part, block in self.smoothed(members, None):
            yield part, Normals(block[0], block[1], sds, weights)

    def path(self, block: Array, members: Named) -> Array:
        return block[0]
