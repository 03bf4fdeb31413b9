"""The one place that picks step 2's engine for a family, and what a fit may ask of its results."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar, cast

from cmix._data.summaries import Summary
from cmix._mixture.interface import Inference
from cmix._mixture.mixture import Mixture
from cmix._mixture.slices import Slices, weighed_groups
from cmix._stored import Fields
from cmix._typing import Array, Generator, Named
from cmix.families.base import Family


class Kind(NamedTuple):
    """What the hub must know of an engine before it has run.

    Attributes:
        module: The `Engine`; empty for weighing members.
        exchangeable: Whether the X are independent and alike, given the source's law.
        instead: If its results have no members: why, and what to ask for, with a gap for the name.
        optional: The per-position data that a new X need not be given.
    """

    module: str = ""
    exchangeable: bool = True
    instead: str = ""
    optional: tuple[str, ...] = ()


# By `Family.engine`.
_KINDS = {
    "members": Kind(),
    "flexible": Kind(
        "cmix._mixture.flexible",
        instead="this fit learns the source's shape, and has no {}; use fit.source() for the law "
        "of X, or fit a named source such as cmix.sources.Normal()",
    ),
    "filtering": Kind("cmix._filtering", exchangeable=False, optional=("time", "sequence")),
    "regression": Kind(
        "cmix._regression",
        exchangeable=False,
        instead="a fit with covariates or groups has no {}; see fit.parameter(name), and "
        "fit.source() for the law of X",
        optional=("group",),
    ),
}


class Fitted(Inference, Protocol):
    """The result of an engine other than "members". It pickles, for Dask's workers.

    If it is a `Mixture` too, a fit shows its members and parameters.

    Attributes:
        null: The value that X has with a probability above 0, if there is one.
    """

    method: str
    tol: float | None
    null: float | None

    def stored(self) -> Fields:
        """The plain arrays and settings that `Engine.restored` needs."""

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, R), with posterior draws of X at one sequence's rows, (1, R)."""


Weighed: TypeAlias = Mixture | Fitted
Groups: TypeAlias = Sequence[tuple[slice, Weighed]]  # of consecutive slices
Some = TypeVar("Some", bound=Inference)


class Engine(Protocol):
    """What an engine's module holds."""

    def inferences(
        self, family: Family, summary: Summary, method: str, tol: float | None, start: int = 0
    ) -> Iterator[tuple[slice, Fitted]]:
        """Step 2 on consecutive groups of sequences, numbered from `start`."""

    def restored(
        self, family: Family, summary: Summary, method: str, tol: float | None, fields: Fields
    ) -> Fitted:
        """One group, from what it `stored`."""


def kind_of(family: Family) -> Kind:
    """That of the family's engine."""
    return _KINDS[family.engine]


def engine_of(family: Family) -> Engine | None:
    """The family's engine; None if that is weighing its members."""
    module = kind_of(family).module
    return cast(Engine, importlib.import_module(module)) if module else None


def fits_alone(family: Family) -> bool:
    """Whether a sequence must not be padded to share a table with others."""
    return not kind_of(family).exchangeable


def with_members(
    family: Family, groups: Groups, wanted: str, error: type[Exception] = ValueError
) -> list[tuple[slice, Mixture]]:
    """The groups, if they are weighted members. What is `wanted` rests on that."""
    if instead := kind_of(family).instead:
        raise error(instead.format(wanted))
    return cast(list[tuple[slice, Mixture]], groups)


def inferences(
    family: Family, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Weighed]]:
    """Step 2, by the family's engine."""
    engine = engine_of(family)
    return (engine.inferences if engine else weighed_groups)(family, summary, method, tol, start)


def has_memory(family: Family) -> bool:
    """Whether X depends on its neighbours in time."""
    return family.engine == "filtering"


def refuse_memory(family: Family, what: str, mend: str) -> None:
    """For `what` takes positions one at a time."""
    if has_memory(family):
        raise ValueError(f"{what} needs independent positions, but this source has memory; {mend}")


def of_members(inference: Inference) -> Mixture | None:
    """The inference, if its members alone give X's law at each row."""
    plain = isinstance(inference, Mixture) and inference.family.engine == "members"
    return cast(Mixture, inference) if plain else None


def singles(groups: Iterable[tuple[slice, Some]]) -> Iterator[Some]:
    """Each slice's own inference."""
    for slices, inference in groups:
        if isinstance(inference, Slices):  # their members are quicker to find together
            yield from cast(list[Some], inference.each)
        else:
            yield from map(inference.single, range(slices.stop - slices.start))
