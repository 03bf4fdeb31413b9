"""The one place that picks step 2's engine for a family, and what a fit may ask of its results."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeAlias, TypeVar, cast

from cmix._data.summaries import Summary
from cmix._mixture.interface import Inference
from cmix._mixture.mixture import Mixture
from cmix._mixture.slices import weighed_groups
from cmix._stored import Fields
from cmix._typing import Array, Generator, Named
from cmix.families.base import Family

# By `Family.engine`, the module that is its `Engine`. "members" makes `Mixture`s, and needs none.
_MODULES: dict[str, str] = {
    "flexible": "cmix._mixture.flexible",
    "filtering": "cmix._filtering",
    "regression": "cmix._regression",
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


def engine_of(family: Family) -> Engine | None:
    """The family's engine; None if that is weighing its members."""
    if family.engine == "members":
        return None
    return cast(Engine, importlib.import_module(_MODULES[family.engine]))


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
        yield from map(inference.single, range(slices.stop - slices.start))
