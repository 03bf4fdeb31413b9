"""One checked question: this family, this truth, this loss, these lengths."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cmix._data.checks import checked_columns, complete_columns
from cmix._data.containers import as_numbers
from cmix._decision.losses import NAMED, Loss, Matrix, as_loss
from cmix._fit.engines import has_memory, refuse_memory
from cmix._fit.steps import check_call
from cmix._plan import Method
from cmix._priors import Prior
from cmix._priors.parametrised import show
from cmix._studies import check_lengths
from cmix._typing import Array
from cmix.families.base import Family, check_family
from cmix.families.poisson_background import PoissonBackground
from cmix.regret.identity import identify
from cmix.regret.oracle import Oracle
from cmix.regret.statistics import Cells, Histograms, Statistic, Sums, pair_cells, reading_cells

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Estimator: TypeAlias = "Method | Callable[[Array], ArrayLike]"

_TIMING = ("time", "sequence")  # one number says nothing of either


class Problem:
    """The arguments that the functions of `cmix.regret` share.

    Attributes:
        loss: None stands for self-information.
        per_position: Arrays with no axes, or with a first axis along the positions.
    """

    def __init__(
        self,
        family: Family,
        truth: Family,
        lengths: "ArrayLike",
        loss: object,
        method: "Estimator",
        per_position: Mapping[str, object],
    ) -> None:
        if isinstance(family, Family) and isinstance(truth, Family):
            given = [name for name, data in per_position.items() if data is not None]
            family, truth = family.for_data(given), truth.for_data(given)
        _check_families(family, truth)
        check_call(family, "mixture" if callable(method) else method)
        self.family, self.truth = family, truth
        self.method: Any = method  # its users know whether it is a name or a callable
        self.lengths = check_lengths(lengths)
        whole_law = isinstance(loss, str) and loss == "self_information"
        if isinstance(loss, str) and not whole_law and loss not in NAMED:
            names = ", ".join(f'"{name}"' for name in (*NAMED, "self_information"))
            raise ValueError(f"loss={loss!r} is unknown; the losses with names are {names}")
        self.loss: Loss | None = None if whole_law else as_loss(loss, family)
        if whole_law and callable(method):
            raise ValueError(
                'loss="self_information" scores a whole law, and a callable method gives only '
                'estimates; use method="mixture" or "plugin", or another loss'
            )
        for each in (family, truth) if whole_law else ():
            refuse_memory(each, 'loss="self_information"', "give another loss")
        if isinstance(self.loss, Matrix) and not callable(method):
            _check_alphabets(family, truth)
        self.per_position = _checked_per_position(family, truth, per_position, self.lengths.max())

    def columns(self, family: Family, length: int) -> dict[str, Any]:
        """The per-position data that `family` takes, for readings `[run, position]`."""
        return {
            name: column[None, :length] if column.ndim else column
            for name, column in self.per_position.items()
            if name in family.columns and (column.ndim or name not in _TIMING)
        }

    @cached_property
    def description(self) -> dict[str, str]:
        loss, method = self.loss, self.method
        name = getattr(method, "__name__", type(method).__name__)
        marks = [p.fingerprint() for p in self.family.priors.values() if isinstance(p, Prior)]
        return {
            "quantity": "regret",
            "family": identify(_label(self.family), self.family),
            **({"priors": identify("densities", marks)} if any(marks) else {}),
            "truth": identify(_label(self.truth), self.truth),
            "loss": "self_information" if loss is None else identify(_label(loss), loss),
            "method": method if isinstance(method, str) else identify(name, method),
            **{name: identify(show(c), c) for name, c in sorted(self.per_position.items())},
        }

    @cached_property
    def alike(self) -> bool:
        """Whether all positions have one law and one reading each, and are independent."""
        single = not (self.truth.replicates or has_memory(self.truth))
        return single and all(c.size == 1 for c in self.per_position.values())

    @cached_property
    def readings(self) -> Cells | None:
        """The readings that the truth gives, if they are few whole numbers with one law."""
        if not self.alike:
            return None
        constants = {name: column.reshape(1, 1) for name, column in self.per_position.items()}
        cells = reading_cells(self.truth, constants)
        if cells is not None and not callable(self.method):
            self.check_readings(cells.rows["y"])
        return cells

    def check_readings(self, y: Array) -> None:
        """Refuses readings of the truth that are not of the family's kind."""
        domain = self.family.columns["y"].domain
        if domain != self.truth.columns["y"].domain and (outside := y[domain.excludes(y)]).size:
            raise ValueError(
                f"truth gives the reading {outside[0]:g}, but for family each must be "
                f"{domain.noun}; give a family that allows the truth's readings"
            )

    @cached_property
    def pairs(self) -> Cells | None:
        """The pairs (x, y) that the truth gives, if they are few."""
        return None if self.readings is None else pair_cells(self.truth, self.readings)

    @cached_property
    def oracle(self) -> Oracle:
        """The oracle at each of `readings`."""
        assert self.readings is not None and self.loss is not None
        return Oracle(self.truth, self.loss, self.readings.rows)

    @property
    def poisson(self) -> bool:
        """Whether the sum of the readings is all that matters."""
        return type(self.family) is type(self.truth) is PoissonBackground

    def statistic(self, length: int) -> Statistic | None:
        """What can stand for the readings of a sequence; None if they must all be drawn."""
        if callable(self.method) or self.readings is None or self.family.engine != "members":
            return None
        if self.poisson:
            return Sums(self.truth, length, self.readings)
        if self.loss is None:
            return None if self.pairs is None else Histograms(self.readings, length, self.pairs)
        return Histograms(self.readings, length)


def _label(value: object) -> str:
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text


def _check_families(family: Family, truth: object) -> None:
    check_family(family, "give the family first")
    if not isinstance(truth, Family):
        raise TypeError(
            f"truth must be a cmix.Family, not {type(truth).__name__}; write family.given(…)"
        )
    if truth.priors:
        free = ", ".join(f"{name}=…" for name in truth.free)
        raise ValueError(f"truth must have every parameter known; use truth.given({free})")
    if family.replicates != truth.replicates:
        raise ValueError(
            f"truth has replicates={truth.replicates}, but family has {family.replicates}; "
            "give both the same"
        )


def _check_alphabets(family: Family, truth: Family) -> None:
    ours, theirs = family.alphabet, truth.alphabet
    if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
        raise ValueError(
            f"the columns of loss stand for X's values, which are {show(ours)} in family but "
            f"{show(theirs)} in truth; give both the same values in one order, or a callable loss"
        )


def _checked_per_position(
    family: Family, truth: Family, given: Mapping[str, object], longest: int
) -> dict[str, Array]:
    """The per-position data of both families. With replicates an array gets an axis for them."""
    schema, replicates = {**truth.columns, **family.columns}, truth.replicates
    columns = {}
    for name, value in complete_columns(schema, given).items():
        column = as_numbers(name, value).astype(float)
        if checked_columns({name: column}, schema, column.shape):
            raise ValueError(f"{name} has missing values; a study needs them all")
        if replicates and column.ndim == 1:
            across = len(column) == replicates != longest
            column = column[None] if across else column[:, None]
        widths = ((1,), (replicates,)) if replicates else ((),)
        rows = len(column) if column.ndim and len(column) != 1 else math.inf
        if column.ndim and (rows < longest or column.shape[1:] not in widths):
            raise ValueError(
                f"{name} has shape {np.shape(value)}; give one number, or one for each of the "
                f"{longest} positions of the longest sequence"
            )
        constant = column.ndim == 1 and (column[:longest] == column[0]).all()
        columns[name] = np.array(column[0]) if constant else column
    return columns
