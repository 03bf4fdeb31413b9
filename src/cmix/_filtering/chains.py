"""A Markov chain through any channel, as a product of one matrix for each kind of position."""

import math
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

from cmix._core import forward_backward
from cmix._core.forward_backward import GROUP
from cmix._core.tally import tally
from cmix._data.times import GAP
from cmix._decision.laws.base import TIE, Law
from cmix._decision.laws.table import Table
from cmix._extremes import least
from cmix._filtering.exactness import check_exact
from cmix._filtering.laws import OnLevels
from cmix._filtering.series import BLOCK, Series, backwards, batches, count_of, padded
from cmix._inference.members import Guesses
from cmix._lazy import once
from cmix._typing import Array, Generator, Named, Shape
from cmix.families.ordered import Ordered
from cmix.sources.chain import LEVELS, leaving

_KINDS = 2**11  # the most rows that are tabulated
_WORDS = 2**8  # the most runs of rows that are tabulated
_ENTRIES = 2**17  # of matrices at a time
_FEW = 16  # gaps that are not worth sorting
_LEAST_VARIANCE = 1e-4  # of a state's number; what is surer need not be known more exactly


class Chains(Series):
    """A block is (K, n, S): the probabilities of the levels."""

    method = "the forward-backward recursions"

    def __init__(self, family: Ordered, rows: Named) -> None:
        super().__init__(family, rows)
        self.states = 2 if family.alphabet is None else family.alphabet.size
        # The rows that can occur and which each position has, or None if they are too many.
        self.kinds: Named | None
        self.codes: Array | None
        self.kinds, self.codes = _tabulated(self.rows, min(_KINDS, self.size)) or (None, None)

    @once
    def words(self) -> tuple[Array, int]:
        """Codes for runs of positions, and how often their length was doubled to make them."""
        assert self.kinds is not None and self.codes is not None
        codes, size, doublings = self.codes, self.kinds["y"].size, 0
        while doublings < 3 and size**2 <= min(_WORDS, codes.size // (16 * self.states**2)):
            codes = codes[:-1:2] * np.uint16(size) + codes[1::2]
            size, doublings = size**2, doublings + 1
        return codes, doublings

    @once
    def counts(self) -> Array:
        """How often each kind occurs."""
        assert self.kinds is not None and self.codes is not None
        return tally(self.codes[None], 0, self.kinds["y"].size)[0]

    @property
    def terms(self) -> float:
        if self.kinds is None:
            return 10.0 * self.size * self.states
        return (self.size >> self.words[1]) * self.states**2 / 4

    def check(self) -> None:
        check_exact(self.family, self.rows)

    def log_likelihood(self, members: Named) -> Array:
        kinds = min(self.size, _KINDS)
        if self.kinds is not None:
            kinds = self.kinds["y"].size ** 2 ** self.words[1]
        found = np.empty(count_of(members))
        for some, batch in batches(members, _ENTRIES // (max(kinds, 1) * self.states**2)):
            found[some] = _Filter(self, batch).log_likelihood()[: found[some].size]
        return found

    def smoothed(
        self, members: Named, rng: "Generator | None", weights: Array | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """With `weights`, a block's first axis holds weighted sums over some members."""
        run, count, uniforms = _Filter(self, members), count_of(members), None
        state = run.begin()
        later = np.ones((len(state), self.states, GROUP))
        weights = weights if weights is None else np.append(weights, [0] * (run.lanes - count))
        length = 4 * BLOCK // (run.lanes * self.states) if run.table else run.length
        for start, stop, before in backwards(run.advance, state, 0, self.size, length):
            if rng is not None:
                uniforms = rng.random((len(state), stop - start, GROUP))
            matrices, codes = run.matrices(start, stop)[:2]
            block = forward_backward.smooth(matrices, codes, before, later, uniforms, weights)
            yield slice(start, stop), block[:count]

    def laws(self, members: Named, weights: Array) -> Iterator[tuple[slice, Law]]:
        alphabet = self.family.alphabet
        if alphabet is None:
            levels = self.family.complete(members).levels
            for part, block in self.smoothed(members, None):
                yield part, OnLevels(levels, weights, block)
            return
        rising = bool((np.diff(alphabet) > 0).all())
        kind = _TwoValues if rising and alphabet.size == 2 else Table
        for part, sums in self.smoothed(members, None, weights):
            masses = sums.sum(axis=0, keepdims=True) if len(sums) > 1 else sums
            yield part, kind(masses, alphabet, rising=rising)

    def moments(self, block: Array, members: Named) -> tuple[Array, Array]:
        numbers = np.arange(self.states)
        means = sum(block[..., number] * number for number in numbers)
        variances = sum(block[..., number] * (number - means) ** 2 for number in numbers)
        return np.asarray(means), np.asarray(variances) + _LEAST_VARIANCE

    def path(self, block: Array, members: Named) -> Array:
        levels = np.atleast_2d(self.family.complete(members).levels)
        return np.take_along_axis(levels, block.argmax(axis=2), axis=1)

    def guesses(self) -> Guesses:
        rough = None
        if self.family.alphabet is None:
            rows = self.excerpt(16, 256).rows
            rough = self.family.channel.rough(SimpleNamespace(**rows))
        if rough is None or not (x := np.sort(rough[0][np.isfinite(rough[0])])).size:
            return ()
        quantiles = x[(np.array([[0.25, 0.75], [0.5, 1], [0, 0.5]]) * (x.size - 1)).astype(int)]
        return [dict(zip(LEVELS, pair, strict=True)) for pair in quantiles.tolist()]


class _TwoValues(Table):
    def mean(self) -> Array:
        (low, high), lower, upper = self.values, self.masses[..., 0], self.masses[..., 1]
        return (low * lower + high * upper) / (lower + upper)

    def mode(self) -> Array:
        lower, upper = self.masses[..., 0], self.masses[..., 1]
        if math.isnan(least(self.masses)):
            return super().mode()
        found = (upper > lower * (1 + TIE)).astype(float)
        return found if self.values.tolist() == [0, 1] else self.values[found.astype(np.intp)] * 1.0


class _Filter:
    """The forward recursion of some members."""

    def __init__(self, series: Chains, members: Named) -> None:
        count, family = count_of(members), series.family
        self.series, self.lanes = series, count + -count % GROUP
        theta = family.complete({name: padded(v, count)[:, None] for name, v in members.items()})
        self._source, self._channel = family.split(theta)
        self.length = max(_ENTRIES // (self.lanes * series.states**2), 4)  # rows at a time
        gaps = series.rows[GAP]
        self._leaves = self._leaving(gaps.astype(float)) if gaps.size == 1 else None
        self.table: tuple[Array, Array] | None = None
        if series.kinds is not None and series.kinds["y"].size <= 16 * self.length:
            self.table = self._of_rows(series.kinds)

    def begin(self) -> Array:
        state = np.full(
            (self.lanes // GROUP, self.series.states + 1, GROUP), 1 / self.series.states
        )
        state[:, -1] = 0
        return state

    def log_likelihood(self) -> Array:
        state = self.begin()
        log_scale = self.advance(state, 0, self.series.size)
        if self.table:
            log_scale = np.einsum("d,kd->k", self.series.counts, self.table[1])
        return log_scale + (np.log(state[:, :-1].sum(axis=1)) + math.log(2) * state[:, -1]).ravel()

    def advance(self, state: Array, start: int, stop: int) -> Array:
        """Returns the log of what matrices that are not tabulated have been divided by."""
        log_scale = np.zeros(self.lanes)
        if self.table and self.series.words[1] and self._words.size:
            words, doublings = self.series.words
            forward_backward.advance(
                self._words, words[start >> doublings : stop >> doublings], state
            )
            start = stop >> doublings << doublings
        step = max(stop - start, 1) if self.table else self.length
        for first in range(start, stop, step):
            matrices, codes, log_scales = self.matrices(first, min(first + step, stop))
            forward_backward.advance(matrices, codes, state)
            log_scale += 0 if self.table else log_scales.sum(axis=1)
        return log_scale

    @once
    def _words(self) -> Array:
        """The products of the tabulated matrices for each word; none if they would be too many."""
        assert self.table
        matrices, doublings = self.table[0], self.series.words[1]
        if len(matrices) ** 2**doublings > 8 * self.length:
            return np.empty(0)
        for _ in range(doublings):
            products = np.einsum("aijk,bjlk->abilk", matrices, matrices, order="C")
            matrices = products.reshape(-1, *matrices.shape[1:])
        return matrices

    def matrices(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """Matrices, which of them each position has, and the log of what each was divided by."""
        if self.table and self.series.codes is not None:
            return self.table[0], self.series.codes[start:stop], self.table[1]
        rows = {name: c[start:stop] if c.size > 1 else c for name, c in self.series.rows.items()}
        matrices, log_scales = self._of_rows(rows)
        return matrices, np.arange(stop - start, dtype=np.uint16), log_scales

    def _of_rows(self, rows: Named) -> tuple[Array, Array]:
        size, length = self.series.states, rows["y"].size
        columns = {name: column.astype(float) for name, column in rows.items()}
        gaps, which = columns.pop(GAP), np.arange(length) % rows[GAP].size
        if gaps.size > _FEW:
            gaps, which = np.unique(gaps, return_inverse=True)
        missing = np.flatnonzero(np.isnan(columns["y"]))
        columns["y"][missing] = 0
        levels = np.reshape(self._source.levels, (-1, size)).T[..., None].astype(float)
        channel, at = self.series.family._channel, SimpleNamespace(**columns)
        logs = channel.log_likelihood(self._channel, at, levels)
        logs = np.require(_widened(logs, (size, self.lanes, length)), float, ["C", "W"])
        logs[..., missing] = 0
        leaves = self._leaving(gaps) if self._leaves is None else self._leaves
        return forward_backward.build(logs, leaves, which)

    def _leaving(self, gaps: Array) -> Array:
        leaves = leaving(self._source.switch, gaps, self.series.states)
        return np.ascontiguousarray(_widened(leaves, (self.lanes, gaps.size)))


def _widened(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _tabulated(rows: Named, most: int) -> tuple[dict[str, Array], Array] | None:
    """All combinations of the columns' values, and each position's; None if there are too many."""
    values, codes = {}, np.zeros(1, np.uint16)
    for name, column in rows.items():
        if column.size == 1 and name != "y":
            continue
        if (
            column.dtype.kind in "iu"
            and column.size
            and column.max().item() < most > 0 <= column.min()
        ):
            values[name], own = np.arange(column.max().item() + 1), column
        elif np.unique(column[: 4 * most]).size < most:
            values[name] = np.unique(column)
            own = np.searchsorted(values[name], column)
        else:
            return None
        if math.prod(map(len, values.values())) > most:
            return None
        own = own.astype(np.uint16)
        codes = own if len(values) == 1 else codes * np.uint16(values[name].size) + own
    grids = np.meshgrid(*values.values(), indexing="ij")
    return {**rows, **{name: grid.ravel() for name, grid in zip(values, grids, strict=True)}}, codes
