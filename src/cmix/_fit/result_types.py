"""How a type checker learns that results come back in the readings' container."""

from typing import Protocol, TypeVar


class Labelled(Protocol):
    """A pandas, polars or xarray object. Arrays and lists are not, and give arrays."""

    def to_numpy(self) -> object: ...


Readings = TypeVar("Readings", bound=Labelled)  # for the overload that returns y's own type
Result_co = TypeVar("Result_co", covariant=True)
