"""The lengths of data under codes, and the choice of the model that codes them shortest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias, overload

import numpy as np

from cmix._data.checks import check_column
from cmix._stored import Stored
from cmix._typing import Array, Real
from cmix.codes.batch import Batch
from cmix.codes.bayes import Bayes
from cmix.codes.code import Code, check_pair
from cmix.codes.model import Model, Unit, nats_in

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_MODELS = 2**15 - 1

_DEFAULT = Bayes()

Axis: TypeAlias = int | str | tuple[int | str, ...]


@overload
def length(
    x: "ArrayLike", model: Model, code: Code = ..., axis: None = None, *, unit: Unit = ...
) -> float: ...
@overload
def length(x: "ArrayLike", model: Model, code: Code, axis: Axis, *, unit: Unit = ...) -> Array: ...
@overload
def length(
    x: "ArrayLike", model: Model, *, axis: Axis, code: Code = ..., unit: Unit = ...
) -> Array: ...
def length(
    x: "ArrayLike",
    model: Model,
    code: Code = _DEFAULT,
    axis: Axis | None = None,
    *,
    unit: Unit = "nats",
) -> Real:
    """The code length of `x`: −log of the probability, or density, that a code gives it.

    Lengths under different models and codes compare, since each covers every outcome. A code that
    needs the first outcome to start codes it by one heavy-tailed law, the same for all models:
    1 / ((z + 1)·(z + 2)) for counts, 1 / (1 + z)² for z ≥ 0, and ½ / (1 + |z|)² for real z.

    Under `Exponential`, `NormalVariance` and `Pareto`, `Bayes()` refuses a first statistic of 0.
    If all are 0 the likelihood is unbounded, and only `Prequential`, `NML` and a conjugate prior
    give a length. Plain arrays are read in place if their slices can be viewed as rows.

    Args:
        x: The outcomes. NaN and masked ones are left out. No outcomes have length 0.
        model: An exponential family, such as `Poisson()`.
        code: `Prequential`, `Bayes`, `NML`, `TwoPart` or `BIC`.
        axis: As in `np.sum`. None reads all of `x` as one sequence, in C order.
        unit: `"nats"` or `"bits"`.

    Returns:
        A float, or one length for each slice along `axis`, with any labels that `x` has.

    Raises:
        ValueError: If an outcome lies outside the model's support, or the code does not exist for
            this model or these data.
    """
    check_pair(model, code)
    nats = nats_in(unit)
    batch = Batch(x, axis, [(model, code)], code.skip)
    if batch.best.min(initial=0) < 0:
        check_column("x", batch.x, model.outcomes, batch.container.locate)
    lengths = _converted(batch, nats).reshape(batch.layout.batch_shape)
    return batch.per_slice.wrap(lengths, lengths.dtype) if lengths.ndim else lengths[()]


def _converted(batch: Batch, nats: float) -> Array:
    return batch.lengths if nats == 1 else batch.lengths / nats


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Stored):
    """The result of `select`. It prints as a table.

    Its arrays are plain, whatever labels the data have.

    Attributes:
        models: The models that competed.
        codes: The code that each was given.
        lengths: Their lengths, along the last axis; inf where the data are impossible.
        index: The place in `models` of the shortest. Ties go to the first.
        uncoded: How many first outcomes all the lengths leave out.
        unit: That of the lengths, `"nats"` or `"bits"`.
    """

    models: tuple[Model, ...]
    codes: tuple[Code, ...]
    lengths: Array
    index: np.integer | Array
    uncoded: int
    unit: Unit = "nats"

    @cached_property
    def best(self) -> Model | Array:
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
            wins = np.bincount(np.ravel(self.index), minlength=len(self.models))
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
        return "\n".join([*rows, f"Lengths are in {self.unit}{given}."])


def select(
    x: "ArrayLike",
    models: Iterable[Model],
    code: Code | Iterable[Code] = _DEFAULT,
    axis: Axis | None = None,
    *,
    unit: Unit = "nats",
) -> Selection:
    """Chooses the model under which `x` has the shortest length.

    All lengths are of the same outcomes: if one code needs the first outcome to start, and all are
    `Bayes` or `Prequential`, all are given it. If it leaves Jeffreys' prior improper, as 0 does for
    `Exponential`, all are given the first that does not. A model whose support lacks an outcome has
    infinite length. When all codes are `TwoPart`, real outcomes' octaves cost nothing to name, so
    that the choice does not depend on the unit of measurement.

    Args:
        x: The outcomes, as in `length`.
        models: The models that compete.
        code: One code for all, or a list with one for each model, as priors and ranges may need.
        axis: As in `length`. Each slice gets a choice of its own.
        unit: `"nats"` or `"bits"`.

    Raises:
        ValueError: If no model allows the data, or the lengths cannot be compared: they would
            cover different outcomes, or set a probability against a density.
    """
    if not isinstance(models, Iterable):
        raise TypeError(f"models must be a list of models, not {models!r}")
    models, nats = tuple(models), nats_in(unit)
    if not 0 < len(models) <= MAX_MODELS:
        raise ValueError(f"models holds {len(models)} models; give from 1 to {MAX_MODELS}")
    codes = (
        (code,) * len(models)
        if isinstance(code, str) or not isinstance(code, Iterable)
        else (*code,)
    )
    if len(codes) != len(models):
        raise ValueError(f"code holds {len(codes)} codes; give one, or one for each of the models")
    pairs = list(zip(models, codes, strict=True))
    for pair in pairs:
        check_pair(*pair)
    uncoded = _common_start(pairs)
    if len({*map(type, codes)}) == 1:
        pairs = [(model, code.among_peers()) for model, code in pairs]
    batch = Batch(x, axis, pairs, uncoded, may_move_start=True)
    shape = batch.layout.batch_shape
    if batch.best.min(initial=0) < 0:
        raise ValueError(
            f"{batch.name(batch.best < 0)} is impossible under every model; add one whose support "
            "and prior allow all its outcomes"
        )
    _refuse_mixed_kinds(batch, models)
    lengths = _converted(batch, nats).reshape(*shape, len(models))
    return Selection(models, codes, lengths, batch.best.reshape(shape)[()], uncoded, unit)


def _common_start(pairs: Sequence[tuple[Model, Code]]) -> int:
    """How many first outcomes all the codes are given."""
    skips = {code.skip for _, code in pairs if not isinstance(code, Bayes)}
    most = max(code.uncoded(model) for model, code in pairs)
    if len(skips) > 1 or (most > 1 and any(code.skip != most for _, code in pairs)):
        raise ValueError(
            f"one code skips the first {max(skips)} outcome(s) and another does not, so their "
            "lengths cannot be compared; use one kind of code, with one `skip`"
        )
    return most if all(code.predicts for _, code in pairs) else 0


def _refuse_mixed_kinds(batch: Batch, models: Sequence[Model]) -> None:
    discrete = np.array([model.outcomes.whole for model in models])
    if discrete.all() or not discrete.any():
        return
    finite = np.isfinite(batch.lengths)
    both = np.asarray(finite[:, discrete].any(axis=1) & finite[:, ~discrete].any(axis=1))
    if both.any():
        raise ValueError(
            f"{batch.name(both)} has a probability under one model and a density under another, "
            "which cannot be compared; give only models of counts, or only models of real numbers"
        )
