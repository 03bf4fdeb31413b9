"""One checked question: this family, this truth, this loss, these lengths."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from cmix._data.checks import checked_columns, complete_columns
from cmix._data.containers import as_numbers
from cmix._decision.losses import NAMED, Loss, Matrix, as_loss
from cmix._fit.calls import denoise
from cmix._fit.engines import has_memory, refuse_memory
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

Estimator: TypeAlias = Literal["mixture", "plugin", "map"] | Callable[..., object]
Estimators: TypeAlias = list[Estimator] | tuple[Estimator, ...] | Mapping[str, Estimator]

_OF_LAWS = ("self_information", "log_loss")  # the losses that score laws, and not estimates
_TIMING = ("time", "sequence")  # one number says nothing of either


class Problem:
    """The arguments that the functions of `cmix.regret` share.

    Attributes:
        loss: None stands for self-information or, with `log_loss`, for each position's own.
        named_loss: The keyword `loss` as the user gave it, if a callable method takes it.
        named_data: The per-position data that a callable method takes.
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
        _check_method(method, family)
        self.family, self.truth = family, truth
        self.method: Any = method  # its users know whether it is a name or a callable
        self.lengths = check_lengths(lengths)
        of_law = isinstance(loss, str) and loss in _OF_LAWS
        if isinstance(loss, str) and not of_law and loss not in NAMED:
            names = ", ".join(f'"{name}"' for name in (*NAMED, *_OF_LAWS))
            raise ValueError(f"loss={loss!r} is unknown; the losses with names are {names}")
        self.loss: Loss | None = None if of_law else as_loss(loss, family)
        self.log_loss = of_law and loss == "log_loss"
        if of_law and not self.log_loss:
            if callable(method):
                raise ValueError(
                    'loss="self_information" scores a whole law, and a callable method speaks only '
                    'of each position; use a method with a name, or loss="log_loss"'
                )
            for each in family, truth:
                refuse_memory(each, 'loss="self_information"', "give another loss")
        if isinstance(self.loss, Matrix) and not callable(method):
            _check_alphabets(family, truth)
        self.per_position = _checked_per_position(family, truth, per_position, self.lengths.max())
        self.named_data = _named_data(method, self.per_position) if callable(method) else []
        self.named_loss: dict[str, object] = {}
        if callable(method) and _takes_loss(method):
            self.named_loss["loss"] = family.default_loss if loss is None else loss
        if self.log_loss and _unbound(method)[0] is denoise:
            raise TypeError(
                'under loss="log_loss", method(y) must return the law of X at each position; give '
                "cmix.infer in place of cmix.denoise"
            )

    @property
    def joint(self) -> bool:
        """Whether the score needs the evidence of all the pairs (x, y).

        A plug-in's positions are independent, so its self-information is its log-loss.
        """
        return self.loss is None and not self.log_loss and self.method == "mixture"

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
        marks = [p.fingerprint() for p in self.family.priors.values() if isinstance(p, Prior)]
        return {
            "quantity": "regret",
            "family": identify(_label(self.family), self.family),
            **({"priors": identify("densities", marks)} if any(marks) else {}),
            "truth": identify(_label(self.truth), self.truth),
            "loss": _OF_LAWS[self.log_loss] if loss is None else identify(_label(loss), loss),
            "method": method if isinstance(method, str) else identify(_name(method), method),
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
        if self.log_loss and self.method == "mixture" and self.pairs is None:
            return None
        if self.poisson:
            return Sums(self.truth, length, self.readings)
        if self.loss is None:
            return None if self.pairs is None else Histograms(self.readings, length, self.pairs)
        return Histograms(self.readings, length)


def problems_of(
    family: Family,
    truth: Family,
    lengths: "ArrayLike",
    loss: object,
    method: Estimator | Estimators,
    per_position: Mapping[str, object],
) -> tuple[Sequence[Problem], dict[str, str]]:
    """A problem for each method, and the description of their study."""
    if not isinstance(method, list | tuple | Mapping):
        problem = Problem(family, truth, lengths, loss, method, per_position)
        return [problem], problem.description
    methods = list(method.values() if isinstance(method, Mapping) else method)
    names = list(method if isinstance(method, Mapping) else map(_name, method))
    if not names or len(set(names)) < len(names) or not all(isinstance(n, str) for n in names):
        raise ValueError(
            f"the methods are named {names}; give one or more, each with a name of its own, as in "
            'method={"mixture": "mixture", "mine": my_function}'
        )
    problems = [Problem(family, truth, lengths, loss, each, per_position) for each in methods]
    description = {key: text for key, text in problems[0].description.items() if key != "method"}
    description["methods"] = json.dumps(names)
    for name, problem in zip(names, problems, strict=True):
        description[f"method {name}"] = problem.description["method"]
    return problems, description


def _name(method: object) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)


def _check_method(method: object, family: Family) -> None:
    if callable(method):
        return
    if not isinstance(method, str) or method not in ("mixture", "plugin", "map"):
        raise ValueError(
            f'method={method!r} is unknown; use "mixture", "plugin", "map" or a function'
        )
    if method == "map" and (family.engine != "members" or family.noise_law):
        raise ValueError(
            'method="map" needs a family with a few parameters and independent positions; use '
            '"mixture" or "plugin"'
        )


def _unbound(method: object) -> tuple[object, set[str]]:
    """The function inside any partials, and the keywords that they bind."""
    bound: set[str] = set()
    while isinstance(method, partial):
        bound.update(method.keywords)
        method = method.func
    return method, bound


def _parameters(method: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(method).parameters.values())
    except ValueError:  # as for some compiled functions
        return []


def _keywords(parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    """Those after y that can be given by name."""
    return [p for p in parameters[1:] if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _takes_loss(method: Callable[..., object]) -> bool:
    """Whether its signature names `loss`, and no partial has bound that."""
    named = any(parameter.name == "loss" for parameter in _keywords(_parameters(method)))
    return named and "loss" not in _unbound(method)[1]


def _named_data(method: Callable[..., object], per_position: Mapping[str, Array]) -> list[str]:
    """The data that its signature names after y; or all, if it has `**keywords` and no `*args`."""
    parameters, bound = _parameters(method), _unbound(method)[1]
    kinds = {parameter.kind for parameter in parameters}
    given = [
        name
        for name, column in per_position.items()
        if name not in bound and (column.ndim or name not in _TIMING)
    ]
    named = _keywords(parameters)
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in (*given, "loss"):
            raise TypeError(
                f"method {_name(method)} needs {parameter.name}, but this study's per-position "
                f"data are {given or 'none'}; give that argument a default, or pass it to simulate"
            )
    if inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        return given
    return [parameter.name for parameter in named if parameter.name in given]


def _label(value: object) -> str:
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text


def _check_families(family: Family, truth: object) -> None:
    example = "cmix.Compound(cmix.sources.Flexible(), cmix.channels.Normal())"
    check_family(family, f"give the family first; that of the default call with se= is {example}")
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
