"""Mixtures of binomial laws whose trials vary by row and whose shares vary by member."""

from collections.abc import Callable, Iterator

import numpy as np

from cmix._core.binomial import add_binomial_mixture
from cmix._core.binomial_quantiles import binomial_quantiles
from cmix._decision.laws.base import TIE, DiscreteLaw, LossFunction
from cmix._decision.laws.blend import Blend
from cmix._decision.laws.table import Table
from cmix._errors import ConvergenceError
from cmix._extremes import greatest
from cmix._typing import Array, Real
from cmix.pieces import Binomial

MAX_SPREAD = 2**25  # values that one reading's law may spread over, except for quantiles
MAX_CALLABLE_SPREAD = 2**12  # the same under a callable loss, which is tried on all pairs
_DEEP_TAIL = 1e-14  # below this level, what tables leave out may move a quantile
_FEW_TRIALS = 64
_WALKED_TRIALS = 128  # up to here, a walk's rounding is well under TIE at levels from 0.01 to 0.99
_TABLE_ENTRIES = 2**19
_KERNEL_STEPS = 2**27  # between two chances for Ctrl-C
_VALUES = np.arange(_FEW_TRIALS + 1.0)


class BinomialMixture(DiscreteLaw):
    """`trials` is (U, R), `shares` and `weights` are (U, K); the first two may have U = 1.

    `impossible` marks the laws, (U, R), whose row no member allows.
    """

    def __init__(
        self, trials: Array, shares: Array, weights: Array, impossible: Array | None = None
    ) -> None:
        self.trials, self.shares, self.weights = trials, shares, weights
        self.impossible = impossible
        self.shape = (weights.shape[0], trials.shape[1])

    def mean(self) -> Array:
        return self._blanked(self.trials * self._over_members(self.shares))

    def std(self) -> Array:
        within = self._over_members(self.shares * (1 - self.shares))
        between = self._over_members((self.shares - self._over_members(self.shares)) ** 2)
        return self._blanked(np.sqrt(self.trials * (within + self.trials * between)))

    def _blanked(self, results: Array) -> Array:
        return results if self.impossible is None else np.where(self.impossible, np.nan, results)

    def _over_members(self, terms: Array) -> Array:
        return (self.weights * terms).sum(axis=1, keepdims=True)

    def pmf(self, x: Real) -> Array:
        return self._probability("pmf", x)

    def cdf(self, x: Real) -> Array:
        return self._probability("cdf", x)

    def sf(self, x: Real) -> Array:
        return self._probability("sf", x)

    def shortfall(self, x: Real) -> Array:
        one_wide_law = self.weights.shape[1] == 1 and self.trials.max() > _FEW_TRIALS
        return self._blend().shortfall(x) if one_wide_law else super().shortfall(x)

    def _probability(self, kind: str, x: Real) -> Array:
        # Tables end where their tails fall under 1e-25. The sum over members is exact, but slow.
        if self.weights.size * self.shape[1] <= 2**20:
            return self._blanked(getattr(self._blend(), kind)(x))
        return getattr(super(), kind)(x)

    def _blend(self) -> Blend:
        piece = Binomial(self.trials[:, None], self.shares[..., None])
        return Blend([piece], self.weights, self.shape[1])

    def quantile(self, q: Real) -> Array:
        top = int(greatest(self.trials))
        if isinstance(q, float) and 0.01 <= q <= 0.99 and top <= _WALKED_TRIALS:
            table = binomial_quantiles(self.shares, self.weights, q * (1 - TIE), top)
            places = self.trials.astype(np.intp)
            if len(places) == 1:
                return self._blanked(table.take(places[0], axis=1))
            return self._blanked(np.take_along_axis(table, places, axis=1))
        if (q if isinstance(q, float) else np.min(q)) < _DEEP_TAIL:
            return self._blanked(self._bisect(q))
        return self._on_tables(Table.quantile, q, wide=BinomialMixture._bisect)

    def mode(self) -> Array:
        return self._on_tables(Table.mode)

    def truncated(self, limit: float) -> Array:
        return self._on_tables(lambda table: table.truncated(limit))

    def expect(self, term: Callable[[Array, Array], Array], x: Real, index: bool = False) -> Array:
        def on_table(table: Table, x: Array) -> Array:
            table.values = table.values.astype(np.int64)  # a count is its own place
            return table.expect(term, x)

        return self._on_tables(on_table, np.broadcast_to(x, self.shape))

    def best_row(self, loss: Array) -> Array:
        top = int(greatest(self.trials))
        if loss.shape[1] <= top:
            raise ValueError(
                f"loss has {loss.shape[1]} columns, but X can be as large as the reading {top}; "
                f"give loss[estimate, x] at least {top + 1} columns"
            )
        return self._on_tables(
            lambda table: table.best_row(loss[:, : table.values.size]), from_zero=top
        )

    def best_value(self, loss: LossFunction) -> Array:
        def on_table(table: Table, trials: Array) -> Array:
            first = np.zeros(trials.shape) if table.first is None else table.first
            if table.first is None and table.values.size <= 256:
                best = Table(table.masses, table.values.astype(np.int64)).best_value(loss)
                redo = best > trials
            else:
                best, redo = np.empty(trials.shape), np.ones(trials.shape, bool)
            # Laws share a loss matrix if they have one window, and one reading to cap the estimate.
            for start, top in set(zip(first[redo], trials[redo], strict=True)):
                same = (first == start) & (trials == top)
                best[same] = _best_in_window(loss, table.masses[same], table.values + start, top)
            return best

        trials = np.broadcast_to(self.trials, self.shape)
        return self._on_tables(on_table, trials, from_zero=256)

    def _on_tables(
        self,
        statistic: Callable[..., Array],
        *per_row: Real,
        wide: Callable[..., Array] | None = None,
        from_zero: int = _FEW_TRIALS,
    ) -> Array:
        """Applies `statistic` to tables of bounded size that cover all the laws."""
        width = int(greatest(self.trials)) + 1
        if width <= _FEW_TRIALS and self.shape[0] * self.shape[1] * width <= _TABLE_ENTRIES:
            masses = np.zeros((*self.shape, width))
            add_binomial_mixture(self.trials, self.shares, self.weights, None, masses)
            return self._blanked(statistic(Table(masses, _VALUES[:width]), *per_row))

        result = np.empty(self.shape)
        order = np.broadcast_to(np.argsort(self.trials, axis=1), self.shape)
        trials = np.broadcast_to(np.sort(self.trials, axis=1), self.shape)
        first, last = self._windows(trials, from_zero)
        for sets, rows in _blocks(last - first + 1):
            shares = self.shares[sets] if len(self.shares) > 1 else self.shares
            part = BinomialMixture(trials[sets, rows].copy(), shares, self.weights[sets])
            places = (np.arange(self.shape[0])[sets, None], order[sets, rows])
            width = int((last[sets, rows] - first[sets, rows]).max()) + 1
            extra = [np.broadcast_to(argument, self.shape)[places] for argument in per_row]
            if width <= _TABLE_ENTRIES:
                starts = first[sets, rows].copy()
                masses = part._masses(starts, width)
                table = Table(masses, np.arange(float(width)), starts if starts.any() else None)
                result[places] = statistic(table, *extra)
            else:
                result[places] = wide(part, *extra) if wide else statistic(part._islands(), *extra)
        return self._blanked(result)

    def _windows(self, trials: Array, from_zero: int) -> tuple[Array, Array]:
        """The first and last value that each law reaches."""
        used = self.weights > 0
        low = np.where(used, self.shares, 1).min(axis=1, keepdims=True)
        high = np.where(used, self.shares, 0).max(axis=1, keepdims=True)
        first, last = _reach(trials, low, high)
        return np.where(trials <= from_zero, 0, first), np.where(trials <= from_zero, trials, last)

    def _masses(self, first: Array, width: int) -> Array:
        masses = np.zeros((*self.shape, width))
        step = max(1, _KERNEL_STEPS // (width * max(1, self.shape[1] // 64)))
        for start in range(0, self.weights.shape[1], step):
            shares, weights = (
                np.ascontiguousarray(array[:, start : start + step])
                for array in (self.shares, self.weights)
            )
            add_binomial_mixture(self.trials, shares, weights, first, masses)
        return masses

    def _islands(self) -> Table:
        """One very wide law, as a table that skips the gaps between its members."""
        order = np.argsort(self.shares[0])
        order = order[self.weights[0, order] > 1e-28]
        shares, weights = self.shares[:, order], self.weights[:, order]
        first, last = _reach(self.trials[0], shares[0], shares[0])
        first, last = np.minimum.accumulate(first[::-1])[::-1], np.maximum.accumulate(last)
        starts = np.flatnonzero(np.r_[True, first[1:] > last[:-1]])
        stops = np.r_[starts[1:], order.size]
        if (last[stops - 1] - first[starts]).sum() > MAX_SPREAD:
            raise ConvergenceError(_too_wide(self.trials[0, 0], MAX_SPREAD))
        masses, values = [], []
        for start, stop in zip(starts, stops, strict=True):
            values.append(np.arange(first[start], last[stop - 1] + 1))
            island = BinomialMixture(self.trials, shares[:, start:stop], weights[:, start:stop])
            masses.append(island._masses(first[None, start : start + 1], values[-1].size))
        return Table(np.concatenate(masses, axis=-1), np.concatenate(values))

    def _bisect(self, q: Real) -> Array:
        """Quantiles from the exact cdf, with no table."""
        blend, below = self._blend(), np.full(self.shape, -1.0)
        reached = np.broadcast_to(self.trials, self.shape)
        while (reached - below).max() > 1:
            middle = below + np.ceil((reached - below) / 2)
            enough = blend.cdf(middle) >= q * (1 - TIE)
            below, reached = np.where(enough, below, middle), np.where(enough, middle, reached)
        return reached.copy()


def _reach(trials: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Where binomials of shares from low to high end. Bernstein: each tail is under e^−60."""
    nearest_half = np.clip(0.5, low, high)
    margin = 11 * np.sqrt(trials * nearest_half * (1 - nearest_half)) + 40
    first, last = np.floor(trials * low - margin), np.ceil(trials * high + margin)
    return np.maximum(first, 0), np.minimum(last, trials)


def _blocks(widths: Array) -> Iterator[tuple[slice, slice]]:
    """Cuts (U, R) laws into blocks of bounded size, keeping long runs of rows together."""
    sets = max(1, int(_TABLE_ENTRIES // (widths.shape[1] * widths.max())))
    for start in range(0, widths.shape[0], sets):
        widest = np.maximum.accumulate(widths[start : start + sets].max(axis=0))
        row = 0
        while row < widest.size:
            ahead = widest[row : row + int(_TABLE_ENTRIES // widest[row]) + 1]
            fitting = np.searchsorted(ahead * np.arange(1, ahead.size + 1), _TABLE_ENTRIES, "right")
            yield slice(start, start + sets), slice(row, row := row + max(1, int(fitting)))


def _best_in_window(loss: LossFunction, masses: Array, values: Array, reading: float) -> Array:
    inside = values <= reading
    if inside.sum() > MAX_CALLABLE_SPREAD:
        raise ConvergenceError(_too_wide(reading, MAX_CALLABLE_SPREAD))
    values = values[inside].astype(np.int64)
    best = Table(masses[None, :, inside], values).best_value(loss)[0]
    if np.any((best == values[0]) & (best > 0) | (best == values[-1]) & (best < reading)):
        raise ConvergenceError(
            f"for the reading {reading:.0f}, loss favours an estimate outside {values[0]} … "
            f"{values[-1]}, the values that X can plausibly take; give the loss as an array"
        )
    return best


def _too_wide(reading: float, limit: int) -> str:
    return (
        f"given the reading {reading:.0f}, X spreads over more than {limit} values, too many for "
        'this loss; use "squared", "absolute" or cmix.Pinball, which have no such limit'
    )
