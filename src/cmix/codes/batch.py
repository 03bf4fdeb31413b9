"""From a user's array to the lengths of its slices, by tables or piece by piece."""

from collections.abc import Sequence

import numpy as np

from cmix._data.containers import Container, as_numbers, measured
from cmix._data.layout import AxisLike, Layout
from cmix._typing import Array
from cmix.codes.bayes import with_proper_start
from cmix.codes.code import Code
from cmix.codes.first_outcome import first_length
from cmix.codes.model import Model, Singular
from cmix.codes.real_models import GammaStatistic
from cmix.codes.sequences import Sequences
from cmix.codes.tables import tabulated_lengths

_CELLS = 2**16  # sequences times parameters in one piece of a batch, which bounds the memory


class Batch:
    """The (B, M) `lengths` of a call, and the `best` model for each slice, or −1 if none.

    All lengths are of the outcomes after the first `given`.
    """

    def __init__(
        self,
        x: object,
        axis: AxisLike,
        pairs: Sequence[tuple[Model, Code]],
        given: int,
        may_move_start: bool = False,
    ) -> None:
        values, _, self.container = measured("x", x).opened
        self.x, axis = as_numbers("x", values), self.container.numbered(axis)
        self.pairs, self.given = pairs, given
        self.layout = Layout(self.x.shape, axis, self.x.flags.fnc and self._any_order_serves())
        outcomes = self.layout.flatten(self.x)
        slices, step = len(outcomes), 1 + _CELLS // max(model.dimension for model, _ in pairs)
        pieces: Sequence[Array | slice] = []
        if tabulated := tabulated_lengths(outcomes, pairs, given):
            self.lengths, self.best = tabulated
            if self.best.min() < 0:
                left = np.flatnonzero(self.best < 0)
                pieces = np.array_split(left, 1 + left.size * outcomes.shape[1] // (16 * _CELLS))
        else:
            self.lengths, self.best = np.zeros((slices, len(pairs))), np.zeros(slices, np.int16)
            if outcomes.size:
                pieces = [slice(start, start + step) for start in range(0, slices, step)]
        for rows in pieces:
            sequences = Sequences(outcomes[rows])
            self._measure(
                with_proper_start(sequences, pairs) if may_move_start else sequences, rows
            )

    def _any_order_serves(self) -> bool:
        """Whether reading x in Fortran order, which starts at the same place, changes nothing."""
        origins = [model.origin for model, _ in self.pairs if isinstance(model, GammaStatistic)]
        first = float(self.x.flat[0])
        uncoded = max(self.given, *(code.uncoded(model) for model, code in self.pairs))
        same_head = uncoded == 0 or (uncoded == 1 and not np.isnan(first) and first not in origins)
        return same_head and all(code.ignores_order(model) for model, code in self.pairs)

    def _measure(self, sequences: Sequences, rows: Array | slice) -> None:
        for column, (model, code) in enumerate(self.pairs):
            uncoded = max(self.given, code.uncoded(model))
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    lengths, possible = code.lengths(model, sequences, uncoded)
                if (lost := possible & np.isnan(lengths)).any():
                    raise Singular(f"{model!r} overflows on these outcomes; rescale them", lost)
            except Singular as error:
                where = np.zeros(len(self.best), bool)
                where[rows] = error.where
                raise ValueError(f"{self.name(where)} has no length: {error}") from None
            if uncoded > self.given:
                lengths += first_length(model, sequences.head(1).outcomes[:, 0])
            self.lengths[rows, column] = np.where(possible, lengths, np.inf)
        lengths = self.lengths[rows]
        self.best[rows] = np.where((lengths < np.inf).any(axis=1), lengths.argmin(axis=1), -1)

    @property
    def per_slice(self) -> Container:
        """The labels of the axes that are left."""
        return self.container.keeping(self.layout.batch_axes, per_slice=True)

    def name(self, where: Array) -> str:
        """The first marked slice, as it reads in a message."""
        place, index = self.per_slice.locate("", where.reshape(self.layout.batch_shape))
        return f"slice {place} of x" if index else "x"
