"""Quantities of astropy and Pint. Their units are converted or refused, never ignored."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cmix._typing import Array, Foreign, Real

# Units in which a quantity is the plain number that it shows.
_COUNTING = {"", "dimensionless", "count", "ct", "ph", "electron"}
# What the two libraries raise when they cannot convert; Pint's unknown unit is an AttributeError.
_NO_CONVERSION = TypeError, ValueError, AttributeError


class Unit(NamedTuple):
    """A unit's name, and the maker of quantities in the library that it came from."""

    name: str
    own: object
    quantity: Callable[[Real, object], Foreign]

    @property
    def is_ratio(self) -> bool:
        """Whether it is a multiple of the number 1, as percent is and an angle is not."""
        one = self.quantity(1.0, self.own)
        return bool(one.unitless if hasattr(one, "unitless") else one.unit.is_equivalent(""))

    def convert(self, values: Array, target: str) -> Array | None:
        """`values` in the unit named `target`; None if they have no such value."""
        if target == self.name or (not target and self.name in _COUNTING):
            return values
        try:
            return _magnitude(self.quantity(values, self.own).to(target))
        except _NO_CONVERSION:
            return None

    def convert_differences(self, values: Array, target: str) -> Array | None:
        """As `convert`, for differences: an error of 1 K is one of 1 °C."""
        if target == self.name:
            return values
        try:
            step, wanted = (self.quantity(1, u) - self.quantity(0, u) for u in (self.own, target))
            unit = wanted.units if hasattr(wanted, "units") else wanted.unit
            unit = getattr(unit, "function_unit", unit)  # AB magnitudes differ by plain ones
            factor, twice = (float(_magnitude((k * step).to(unit))) for k in (1, 2))
        except _NO_CONVERSION:
            return None
        return values * factor if math.isclose(twice, 2 * factor) else None


def _magnitude(quantity: Foreign) -> Array:
    return quantity.magnitude if hasattr(quantity, "magnitude") else quantity.value


def is_instance(data: object, module: str, kind: str) -> bool:
    """isinstance, without an import: nobody holds an object of a module that is not loaded."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def split_unit(data: Foreign) -> tuple[Foreign, Unit | None]:
    """A quantity's numbers, with any mask, and its unit. Anything else comes back as it is."""
    if is_instance(data, "pint_pandas", "PintArray"):
        data = data.quantity
    if is_instance(data, "pint.facets.plain", "PlainQuantity"):
        return data.magnitude, Unit(f"{data.units:D}", data.units, type(data))
    if units := sys.modules.get("astropy.units"):
        unit = getattr(data, "unit", None)  # of a table's column or of an image, too
        if isinstance(unit, units.UnitBase | units.FunctionUnitBase):
            numbers = data.value if isinstance(data, units.Quantity) else data
            return numbers, Unit(str(unit), unit, lambda v, u: units.Quantity(v, u, subok=True))
    return data, None


def pure(name: str, values: Array, unit: Unit | None) -> Array:
    """`values` as plain numbers: 5% is 0.05."""
    converted = values if unit is None else unit.convert(values, "")
    if converted is None:
        assert unit is not None
        raise ValueError(
            f"{name} is in {unit.name}, but only plain numbers can be used here; convert it to "
            "the unit that you mean, and give its numbers"
        )
    return converted


def on_scale(name: str, values: Array, unit: Unit | None, units: Mapping[str, str]) -> Array:
    """Data given with readings, in the unit that they need there. Plain numbers have it already.

    `units` are those of y and of `exposure`, if they have any.
    """
    if unit is None or name not in ("se", "x"):
        return pure(name, values, unit)
    target = units.get("y", "")
    if name == "x" and "exposure" in units:
        target = f"{'1' if target in _COUNTING else f'({target})'} / ({units['exposure']})"
    if not target and unit.name in _COUNTING:
        return values
    if not target and "y" not in units:
        raise ValueError(
            f"{name} is in {unit.name}, but y has no unit; give y its unit, or give {name} as "
            "plain numbers on y's scale"
        )
    converted = (unit.convert_differences if name == "se" else unit.convert)(values, target)
    if converted is None:
        raise ValueError(
            f"{name} is in {unit.name}, which cannot be converted to {target}; give it in {target}"
        )
    return converted


def check_counts(units: Mapping[str, str]) -> None:
    """Refuses readings in a unit that counts cannot have."""
    if units.get("y", "") not in _COUNTING:
        raise ValueError(
            f"y is in {units['y']}, but this family reads whole counts; give the counts themselves"
        )


def check_same(units: Mapping[str, str], fitted: Mapping[str, str]) -> None:
    """Refuses further data in other units than a fit's, whose results would not say which."""
    for name, unit in units.items():
        wanted = fitted.get(name, "")
        if unit == wanted or (unit in _COUNTING and not wanted):
            continue
        if wanted:
            raise ValueError(
                f"{name} is in {unit}, but this fit was made in {wanted}; use {name}.to({wanted!r})"
            )
        raise ValueError(
            f"{name} is in {unit}, but this fit was made on plain numbers; give plain numbers on "
            "the same scale, or fit with the unit"
        )
