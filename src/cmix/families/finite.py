"""Families on finite alphabets, given by their joint tables."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cmix._data.containers import as_numbers
from cmix._data.layout import first_place
from cmix._priors import UNKNOWN, Choice, typical_value
from cmix._priors.parametrised import Value, show
from cmix._typing import Array, Generator, Rows, Shape, Theta
from cmix.domains import REALS, Column, letters
from cmix.families.base import Family
from cmix.pieces import Atoms, Piece

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SUM_TOLERANCE = 1e-6  # lets float32 tables through; they are then rescaled


class Tabulated(Family):
    """A family whose members are tables [x, y] of joint probabilities."""

    default_loss = "zero_one"
    alphabet: Array

    def __init__(self, shape: tuple[int, ...], /, **values: Value) -> None:
        self.alphabet = np.arange(shape[0])
        self.columns = {"y": Column(letters(shape[1]))}
        super().__init__(**values)

    def joint_tables(self, theta: Theta) -> tuple[Array, Array]:
        """Some tables [k, x, y], and an array like theta's that says which is each member's."""
        raise NotImplementedError

    def _marginals_and_conditionals(self, theta: Theta) -> tuple[Array, Array, Array]:
        tables, member = self.joint_tables(theta)
        return *_split(tables), member

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        log_marginals, _, member = self._marginals_and_conditionals(theta)
        return log_marginals.take(member * log_marginals.shape[1] + rows.y.astype(np.intp))

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        log_marginals, conditionals, member = self._marginals_and_conditionals(theta)
        places = member * log_marginals.shape[1] + rows.y.astype(np.intp)
        return [Atoms(self.alphabet, conditionals.take(places, axis=0))]

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        tables, member = self.joint_tables(theta)
        table = tables[member]
        return np.divmod(rng.choice(table.size, size, p=table.ravel()), table.shape[1])


def _split(tables: Array) -> tuple[Array, Array]:
    """ln P(y) as [k, y], and P(x | y) as [k and y, x], which is 0 where y cannot occur."""
    marginals = tables.sum(axis=1)
    conditionals = tables.swapaxes(1, 2) / np.where(marginals > 0, marginals, 1)[..., None]
    with np.errstate(divide="ignore"):
        return np.log(marginals), conditionals.reshape(-1, tables.shape[1])


class Finite(Tabulated):
    """Finitely many joint laws of a clean letter X and a noisy letter Y.

    The one parameter, `member`, is an index into `tables`.

    Args:
        tables: `tables[k, x, y]` is member k's joint pmf.
        weights: The members' relative prior weights, equal by default.
    """

    settings = ("tables",)

    def __init__(self, tables: "ArrayLike", weights: "ArrayLike | None" = None) -> None:
        tables = as_numbers("tables", tables)
        if tables.ndim != 3 or not tables.size:
            raise ValueError(
                f"tables has shape {tables.shape}; give tables[k, x, y], or [table] for one member"
            )
        self.tables = _checked_tables(tables, lambda k: f"tables[{k}]")
        self.tables.flags.writeable = False
        self.parameters = {"member": letters(len(tables))._replace(noun="an index into tables")}
        super().__init__(tables.shape[1:], member=Choice(np.arange(len(tables)), weights))

    @staticmethod
    def from_function(joint: Callable[..., "ArrayLike"], /, **parameters: Value) -> Family:
        """The family whose member θ has the table `joint(**θ)`, indexed [x, y].

        Args:
            joint: Called with one number for each parameter.
            **parameters: A number or a prior for each of its arguments.
        """
        return FiniteFunction(joint, **parameters)

    def joint_tables(self, theta: Theta) -> tuple[Array, Array]:
        return self.tables, theta.member

    def _marginals_and_conditionals(self, theta: Theta) -> tuple[Array, Array, Array]:
        return *self._split_tables, theta.member

    @cached_property
    def _split_tables(self) -> tuple[Array, Array]:
        return _split(self.tables)

    def __repr__(self) -> str:
        if not self.priors:
            return f"Finite({show(self.tables)}).given(member={self.member})"
        weights = np.zeros(len(self.tables))
        weights[self.member.values] = self.member.weights
        unequal = f", weights={show(weights)}" if np.ptp(weights) else ""
        return f"Finite({show(self.tables)}{unequal})"


class FiniteFunction(Tabulated):
    """What `Finite.from_function` returns."""

    settings = ("joint",)

    def __init__(self, joint: Callable[..., "ArrayLike"], /, **parameters: Value) -> None:
        if not callable(joint):
            raise TypeError(f"joint must be a function that returns a table, not {joint!r}")
        self.joint = joint
        self.parameters = dict.fromkeys(parameters, REALS)
        typical = typical_member(self, parameters)
        self.table_shape = np.shape(joint(**typical))
        if len(self.table_shape) != 2 or 0 in self.table_shape:
            raise ValueError(f"joint returned shape {self.table_shape}; return a table [x, y]")
        super().__init__(self.table_shape, **parameters)
        self.joint_tables(self.complete({name: typical[name] for name in self.priors}))

    def joint_tables(self, theta: Theta) -> tuple[Array, Array]:
        calls, member = each_member(theta)
        tables = [self.joint(**call) for call in calls]
        try:
            stacked = np.array(tables, dtype=float).reshape(len(calls), *self.table_shape)
        except ValueError:
            raise ValueError(
                f"joint must return numbers of shape {self.table_shape} for every member"
            ) from None
        return _checked_tables(stacked, lambda k: f"joint(**{calls[k]})"), member

    def __repr__(self) -> str:
        return super().__repr__().replace("FiniteFunction(joint=", "Finite.from_function(")


def typical_member(family: Family, parameters: Mapping[str, object]) -> dict[str, float]:
    """One value for each parameter of a family that has no default priors."""
    for name, value in parameters.items():
        if value is UNKNOWN:
            raise ValueError(f"{name} cannot be UNKNOWN here; give it a number or a prior")
    return {
        name: typical_value(family.coordinates(name, value)[name])
        for name, value in parameters.items()
    }


def each_member(theta: Theta) -> tuple[list[dict[str, float]], Array]:
    """The members as dicts of plain numbers, and their indices in an array shaped like theta's."""
    arrays = np.broadcast_arrays(*vars(theta).values(), 0)
    members = zip(*(array.ravel().tolist() for array in arrays), strict=True)
    calls = [dict(zip(vars(theta), member, strict=False)) for member in members]
    return calls, np.arange(len(calls)).reshape(arrays[0].shape)


def _checked_tables(tables: Array, name: Callable[[int], str]) -> Array:
    tables = tables.astype(float)
    if not (valid := (tables >= 0) & (tables < np.inf)).all():
        k = int(np.argmin(valid.all(axis=(1, 2))))
        place, index = first_place(name(k), ~valid[k])
        raise ValueError(f"{place} is {tables[k][index]}; give probabilities from 0 to 1")
    sums = tables.sum(axis=(1, 2), keepdims=True)
    if (wrong := np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)).size:
        raise ValueError(
            f"{name(wrong[0])} sums to {sums.flat[wrong[0]]:.9g}, not 1; give the joint pmf "
            "[x, y], which is P(x) times the channel's P(y | x)"
        )
    return tables / np.where(np.abs(sums - 1) > 1e-15, sums, 1)
