"""The lengths of data under codes, and the choice of the model that codes them shortest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.codes.bayes import Bayes, with_proper_start
from cmix.codes.code import Code, check_pair
from cmix.codes.model import Model, Singular
from cmix.codes.real_models import GammaStatistic
from cmix.codes.sequences import Sequences
from cmix.codes.tables import tabulated_lengths
from cmix.data.containers import Container, as_numbers, opened
from cmix.data.layout import Layout
from cmix.data.positions import check_column

MAX_MODELS = 2**15 - 1
_CELLS = 2**16  # sequences times parameters in one piece of a batch, which bounds the memory

_DEFAULT = Bayes()


def length(x: Any, model: Model, code: Code = _DEFAULT, axis: Any = None) -> Any:
    """The length of `x` in nats: −ln of the probability, or density, that a code gives it.

    Args:
        x: The outcomes. NaN and masked ones are left out. No outcomes have length 0.
        model: An exponential family, such as `Poisson()`.
        code: `Prequential`, `Bayes`, `NML`, `TwoPart` or `BIC`.
        axis: As in `np.sum`. None reads all of `x` as one sequence, in C order.

    Returns:
        A float, or one length for each slice along `axis`, with any labels that `x` has.

    Raises:
        ValueError: If an outcome lies outside the model's support, or the code does not exist for
            this model or these data.
    """
    check_pair(model, code)
    batch = _Batch(x, axis, [(model, code)], code.uncoded(model))
    if batch.best.min(initial=0) < 0:
        check_column("x", batch.x, model.outcomes, batch.container.locate)
    lengths = batch.lengths.reshape(batch.layout.batch_shape)
    return batch.per_slice.wrap(lengths, lengths.dtype) if lengths.ndim else lengths[()]


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of `select`. It prints as a table.

    Attributes:
        models: The models that competed.
        codes: The code that each was given.
        lengths: Their lengths in nats, along the last axis; inf where the data are impossible.
        index: The place in `models` of the shortest. Ties go to the first.
        uncoded: How many first outcomes all the lengths leave out.
    """

    models: tuple[Model, ...]
    codes: tuple[Code, ...]
    lengths: Array
    index: Any
    uncoded: int

    @cached_property
    def best(self) -> Any:
        """The model with the shortest length; with `axis`, an object array of them."""
        return np.array(self.models, object)[self.index]

    def __repr__(self) -> str:
        lengths = self.lengths.reshape(-1, len(self.models))
        columns = {"model": list(map(repr, self.models)), "code": list(map(repr, self.codes))}
        if self.lengths.ndim == 1:
            columns["length"] = [f"{value:.3f}" for value in self.lengths]
            columns["excess"] = [f"{value:.3f}" for value in self.lengths - self.lengths.min()]
            columns[""] = ["best" * (i == int(self.index)) for i in range(len(self.models))]
        else:
            wins = np.bincount(self.index.ravel(), minlength=len(self.models))
            means = lengths.sum(axis=0) / max(len(lengths), 1)
            columns["mean length"] = [f"{value:.3f}" for value in means]
            columns["chosen"] = [f"{count:,}" for count in wins]
        padded = []
        for name, cells in columns.items():
            pad = str.ljust if name in ("model", "code") else str.rjust
            padded.append([pad(cell, max(map(len, [name, *cells]))) for cell in [name, *cells]])
        given = {0: "", 1: ", given the first outcome"}.get(
            self.uncoded, f", given the first {self.uncoded} outcomes"
        )
        rows = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([*rows, f"Lengths are in nats{given}."])


def select(
    x: Any, models: Iterable[Model], code: Code | Iterable[Code] = _DEFAULT, axis: Any = None
) -> Selection:
    """Chooses the model under which `x` has the shortest length.

    All lengths are of the same outcomes: if Jeffreys' prior needs the first outcome for one model,
    every Bayes code is given it. If it leaves a prior improper, as 0 does for `Exponential`, all
    are given the first that does not. A model whose support lacks an outcome has infinite length.

    Args:
        x: The outcomes, as in `length`.
        models: The models that compete.
        code: One code for all, or a list with one for each model, as priors and ranges may need.
        axis: As in `length`. Each slice gets a choice of its own.

    Raises:
        ValueError: If no model allows the data, or the lengths cannot be compared: they would
            cover different outcomes, or set a probability against a density.
    """
    if not isinstance(models, Iterable):
        raise TypeError(f"models must be a list of models, not {models!r}")
    models = tuple(models)
    if not 0 < len(models) <= MAX_MODELS:
        raise ValueError(f"models holds {len(models)} models; give from 1 to {MAX_MODELS}")
    several = isinstance(code, Iterable) and not isinstance(code, str)
    codes: tuple[Any, ...] = (*code,) if several else (code,) * len(models)  # type: ignore[misc]
    if len(codes) != len(models):
        raise ValueError(f"code holds {len(codes)} codes; give one, or one for each of the models")
    pairs = list(zip(models, codes, strict=True))
    for pair in pairs:
        check_pair(*pair)
    uncoded = _common_start(pairs)
    batch = _Batch(x, axis, pairs, uncoded, may_move_start=True)
    shape = batch.layout.batch_shape
    if batch.best.min(initial=0) < 0:
        raise ValueError(
            f"{batch.name(batch.best < 0)} is impossible under every model; add one whose support "
            "and prior allow all its outcomes"
        )
    _refuse_mixed_kinds(batch, models)
    lengths = batch.lengths.reshape(*shape, len(models))
    return Selection(models, codes, lengths, batch.best.reshape(shape)[()], uncoded)


def _common_start(pairs: Sequence[tuple[Model, Code]]) -> int:
    starts = [code.uncoded(model) for model, code in pairs]
    most = max(starts)
    for (model, code), start in zip(pairs, starts, strict=True):
        if start < most and not (isinstance(code, Bayes) and most == 1):
            other_model, other = pairs[starts.index(most)]
            raise ValueError(
                f"{other!r} leaves out the first {most} outcome(s) for {other_model!r}, and "
                f"{code!r} leaves out {start} for {model!r}, so their lengths cannot be compared; "
                "use one kind of code, with one `skip`"
            )
    return most


def _refuse_mixed_kinds(batch: "_Batch", models: Sequence[Model]) -> None:
    discrete = np.array([model.outcomes.whole for model in models])
    if discrete.all() or not discrete.any():
        return
    finite = np.isfinite(batch.lengths)
    both = finite[:, discrete].any(axis=1) & finite[:, ~discrete].any(axis=1)
    if both.any():
        raise ValueError(
            f"{batch.name(both)} has a probability under one model and a density under another, "
            "which cannot be compared; give only models of counts, or only models of real numbers"
        )


class _Batch:
    """The (B, M) `lengths` of a call, and the `best` model for each slice, or −1 if none."""

    def __init__(
        self,
        x: Any,
        axis: Any,
        pairs: Sequence[tuple[Model, Code]],
        uncoded: int,
        may_move_start: bool = False,
    ) -> None:
        values, _, self.container = opened("x", x)
        self.x, axis = as_numbers("x", values), self.container.numbered(axis)
        self.pairs, self.uncoded = pairs, uncoded
        self.layout = Layout(self.x.shape, axis, self.x.flags.fnc and self._any_order_serves())
        outcomes = self.layout.flatten(self.x)
        slices, step = len(outcomes), 1 + _CELLS // max(model.dimension for model, _ in pairs)
        pieces: list[Any] = []
        if tabulated := tabulated_lengths(outcomes, pairs, uncoded):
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
        same_head = self.uncoded == 0 or (
            self.uncoded == 1 and not np.isnan(first) and first not in origins
        )
        return same_head and all(code.ignores_order(model) for model, code in self.pairs)

    def _measure(self, sequences: Sequences, rows: Any) -> None:
        for column, (model, code) in enumerate(self.pairs):
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    lengths, possible = code.lengths(model, sequences, self.uncoded)
                if (lost := possible & np.isnan(lengths)).any():
                    raise Singular(f"{model!r} overflows on these outcomes; rescale them", lost)
            except Singular as error:
                where = np.zeros(len(self.best), bool)
                where[rows] = error.where
                raise ValueError(f"{self.name(where)} has no length: {error}") from None
            self.lengths[rows, column] = np.where(possible, lengths, np.inf)
        lengths = self.lengths[rows]
        self.best[rows] = np.where((lengths < np.inf).any(axis=1), lengths.argmin(axis=1), -1)

    @property
    def per_slice(self) -> Container:
        """The labels of the axes that are left."""
        kept = (self.layout.order or ())[: len(self.layout.batch_shape)]
        return self.container.keeping(kept, per_slice=True)

    def name(self, where: Any) -> str:
        """The first marked slice, as it reads in a message."""
        place, index = self.per_slice.locate("", where.reshape(self.layout.batch_shape))
        return f"slice {place} of x" if index else "x"
