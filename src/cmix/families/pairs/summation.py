"""Sums over an X that is a whole number."""

import math

import numpy as np

from cmix._errors import ConvergenceError
from cmix._typing import Array
from cmix.domains import Domain
from cmix.families.pairs.integration.factors import Factor
from cmix.pieces import Atoms
from cmix.sources import Source
from cmix.special import logsumexp

_FEW = 64  # values, which are summed without a search for those that matter
_NEGLIGIBLE = 32  # e-folds below a sum's greatest term
_HOPELESS = 1000  # e-folds below what another member makes of the reading
_MOST_VALUES = 2**20
_MOST_MASSES = 2**27
_BLOCK = 2**18  # terms at a time
_PLACES = 2**12  # from the least value on: so many are kept, so that a loss's table may index them
_SIZES = np.rint(np.r_[:16, 16 * 1.25 ** np.arange(24), 4e3 * 3.0 ** np.arange(27)])


def alphabet(source: Source) -> Array | None:
    """X's values, if they are so few that every conditional law lists them all."""
    letters = source.letters
    return letters if letters is not None and letters.size <= _PLACES else None


def log_sums(density: Factor, likelihood: Factor, support: Domain) -> Array:
    """ln Σ p(x) · P(y | x), for each element of the broadcast of the two factors."""
    terms = _Terms(density, likelihood, support)
    low, high, _ = terms.windows()
    found = np.empty(low.size)
    # A smooth stretch of many values is summed in strides, which are shortened until they agree.
    going, count = np.arange(low.size), _FEW
    while going.size:
        if count > _MOST_VALUES:
            raise _too_many((high - low)[going].max())
        strides = np.ceil((high - low + 1)[going] / count)
        sums = np.empty((2, going.size))
        for some in _blocks(going.size, count):
            which = going[some]
            x = low[which] + strides[some] * np.arange(count)[:, None]
            logs = np.where(
                x <= high[which], terms.at(which, np.minimum(x, high[which])), -math.inf
            )
            sums[:, some] = logsumexp(logs, 0), logsumexp(logs[::3], 0) + math.log(3)
        found[going] = sums[0] + np.log(strides)
        # Formulas in a huge count lose digits, and a hopeless member needs few.
        slack = 1e-9 + 1e-14 * np.abs(low[going]) + 1e-6 * np.maximum(-sums[0] - 1e4, 0)
        unsettled = np.abs(sums[0] - sums[1]) > slack
        going, count = going[unsettled & (strides > 1)], 4 * count
    return found.reshape(terms.shape)


def atoms(density: Factor, likelihood: Factor, support: Domain) -> Atoms:
    """The law of X given the reading."""
    terms = _Terms(density, likelihood, support)
    lows, highs, tops = terms.windows()
    size = lows.size
    if highs.max() - lows.min() > _PLACES:  # a search tries members that put X far away
        best = np.full(likelihood.size, -math.inf)
        np.maximum.at(best, terms.rows, tops)
        lows, highs = (ends[tops >= best[terms.rows] - _HOPELESS] for ends in (lows, highs))
    low, high = terms.low if highs.max() - terms.low < _PLACES else lows.min(), highs.max()
    if terms.high - terms.low < _PLACES:
        high = terms.high
    if high - low > min(_MOST_VALUES, _MOST_MASSES / size):
        raise _too_many(high - low)
    values = np.arange(low, high + 1.0)
    members, rows = (index[..., None] for index in terms.indices)
    logs = np.fmax(density(members, values) + likelihood(rows, values), -math.inf)
    logs -= np.maximum(logs.max(axis=-1, keepdims=True), -1e300)
    masses = np.exp(logs, out=logs)
    masses /= np.maximum(masses.sum(axis=-1, keepdims=True), 1)
    return Atoms(values.astype(np.int64), masses)


class _Terms:
    """The logarithms of the products of two factors, whose broadcast is flattened."""

    def __init__(self, density: Factor, likelihood: Factor, support: Domain) -> None:
        self.density, self.likelihood = density, likelihood
        self.low = float(math.ceil(max(support.low, -(2.0**53))))
        self.high = float(math.floor(min(support.high, 2.0**53)))
        self.indices = [np.arange(f.size).reshape(f.shape) for f in (density, likelihood)]
        self.shape = np.broadcast_shapes(density.shape, likelihood.shape)
        self.members, self.rows = (np.broadcast_to(i, self.shape).ravel() for i in self.indices)

    def at(self, which: Array, x: Array) -> Array:
        """Of some products, (M,), at x, (n, M) or (n, 1)."""
        members, rows = self.members[which], self.rows[which]
        low, high = x.min(), x.max()
        if x.shape[1] > 1 and high - low < 4 * len(x):
            places = (x - low).astype(np.intp)
            return np.take_along_axis(self.at(which, np.arange(low, high + 1)[:, None]), places, 0)
        if x.shape[1] > 1:
            return np.fmax(self.density(members, x) + self.likelihood(rows, x), -math.inf)
        logs = _shared(self.density, members, x) + _shared(self.likelihood, rows, x)
        return np.fmax(logs, -math.inf)

    def windows(self) -> tuple[Array, Array, Array]:
        """Each product's least and greatest value that may matter, and about its greatest term."""
        low, high, tops = np.full((3, self.members.size), [[self.low], [self.high], [0]])
        if self.high - self.low < _FEW:
            return low, high, tops
        # A channel may allow only X near its reading, or on one side of it.
        y = np.rint(np.broadcast_to(self.likelihood.arguments["y"], self.likelihood.size))
        y = y[self.rows].clip(self.low, self.high)
        first = np.unique(np.r_[-_SIZES, _SIZES, self.low, self.high].clip(self.low, self.high))
        for some in _blocks(low.size, first.size):
            going = np.arange(low.size)[some]
            x = np.vstack([np.broadcast_to(first[:, None], (first.size, going.size)), y[some]])
            logs = np.vstack([self.at(going, first[:, None]), self.at(going, y[None, some])])
            while True:
                tops[going], best = logs.max(axis=0), x[logs.argmax(axis=0), np.arange(going.size)]
                heavy = logs >= np.maximum(tops[going], -1e300) - _NEGLIGIBLE
                least = x.min(axis=0, where=heavy, initial=self.high)
                most = np.maximum(x.max(axis=0, where=heavy, initial=self.low), least)
                before = (high - low)[going]
                low[going] = np.where(x < least, x, low[going]).max(axis=0)
                high[going] = np.where(x > most, x, high[going]).min(axis=0)
                lost = going[~heavy.any(axis=0)]
                low[lost] = high[lost] = self.low
                span = (high - low)[going]
                if not (shrinking := (span >= _FEW) & (2 * span < before)).any():
                    break
                going = going[shrinking]
                x = np.rint(np.linspace(low[going], high[going], _FEW // 2))
                x = np.vstack([x, best[shrinking]])
                logs = self.at(going, x)
        return low, high, tops


def _shared(factor: Factor, which: Array, x: Array) -> Array:
    """Some functions at the same values, each evaluated once."""
    distinct, places = np.unique(which, return_inverse=True)
    return factor(distinct, x)[:, places]


def _blocks(size: int, values: int) -> list[slice]:
    step = max(1, _BLOCK // values)
    return [slice(start, start + step) for start in range(0, size, step)]


def _too_many(count: float) -> ConvergenceError:
    return ConvergenceError(
        f"X ranges over {count:.3g} whole values, too many to sum; give the source a support "
        "that is not whole, or priors that keep it narrower"
    )
