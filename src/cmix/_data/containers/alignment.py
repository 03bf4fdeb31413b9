"""Matching one labelled array to another by its labels, or refusing to."""

from collections.abc import Hashable
from numbers import Integral
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from cmix._data.containers.base import Axis, Container, Opened
from cmix._data.layout import AxisLike
from cmix._typing import Array, Labels

_POSITIONAL = Integral, np.bool_, tuple, range, slice, EllipsisType, NoneType


def align(name: str, data: Opened, y: Container, widen: bool) -> tuple[Array, list[Axis]]:
    """`data`'s values in y's order, with an axis for each of y's, so that the two broadcast.

    With `widen`, axes that y lacks are put in front, and returned too.
    """
    values, axes = data.values, data.container.axes
    dims = _partners(name, data.container, y)
    own = [k for k, dim in enumerate(dims) if dim is None]
    if own and not widen:
        if not data.container.by_name:
            raise ValueError(
                f"{name} is a DataFrame, but y has one axis; select one of its columns"
            )
        known = ", ".join(axis.title for axis in y.axes)
        raise ValueError(
            f"{name} has an axis, {axes[own[0]].title}, that y lacks (y has {known}); "
            "rename it, or select one entry along it"
        )
    shape = [axes[k].size for k in own] + [1] * len(y.axes)
    for k, dim in enumerate(dims):
        if dim is not None:
            order = None if _is_one_row(data.container, k) else _order(name, axes[k], y.axes[dim])
            values = values if order is None else values[(slice(None),) * k + (order,)]
            shape[len(own) + dim] = values.shape[k]
    arranged = sorted(range(len(dims)), key=lambda k: -1 if (dim := dims[k]) is None else dim)
    return values.transpose(arranged).reshape(shape), [axes[k] for k in own]


def _is_one_row(data: Container, dim: int) -> bool:
    """Whether this is a table's one row, which has no label and so serves every row of y."""
    return data.axes[dim].size == 1 and data.axes[dim].labels is None and not data.by_name


def _partners(name: str, data: Container, y: Container) -> list[int | None]:
    """The axis of y that each axis of `data` runs along, if any."""
    names = [axis.name for axis in y.axes]
    own = [axis.name for axis in data.axes]
    named = [names.index(n) if names.count(n) == own.count(n) == 1 else None for n in own]
    if (data.by_name and y.by_name) or None not in named:
        return named
    if len(data.axes) == 1 < len(y.axes) and not _is_one_row(data, 0):
        return [_partner_of_series(name, data.axes[0], y) if named == [None] else named[0]]
    # The axes that no name has paired pair off from the last, as in broadcasting.
    left = (dim for dim in reversed(range(len(y.axes))) if dim not in named)
    return [next(left, None) if dim is None else dim for dim in reversed(named)][::-1]


def _partner_of_series(name: str, axis: Axis, y: Container) -> int:
    """The one axis of y whose labels the series has."""
    fitting = []
    for dim, target in enumerate(y.axes):
        try:
            _order(name, axis, target)
        except ValueError:
            continue
        fitting.append(dim)
    exact = [dim for dim in fitting if y.axes[dim].size == axis.size]
    if len(exact or fitting) == 1:
        return (exact or fitting)[0]
    titles = " and ".join(y.axes[dim].title for dim in fitting or range(len(y.axes)))
    if fitting:
        raise ValueError(
            f"{name}'s labels fit more than one axis of y ({titles}); give its index and that "
            "axis alone the same name, or pass a NumPy array to match by position"
        )
    raise ValueError(
        f"{name}'s labels fit no axis of y ({titles}); give it each label of one axis, once, or "
        "pass a NumPy array to match by position"
    )


def _order(name: str, axis: Axis, target: Axis) -> Array | None:
    """Where each of the target's labels is along `axis`; None if they are in step."""
    have, wanted = axis.labels, target.labels
    if have is None or wanted is None:
        if axis.size != target.size:
            raise ValueError(
                f"{name} has {axis.size} entries along {axis.title}, and y has {target.size}; "
                "give one for each"
            )
        return None
    if isinstance(have, np.ndarray) or isinstance(wanted, np.ndarray):  # pandas may be absent
        if _same(have, wanted):
            return None
        places = {label: place for place, label in enumerate(have.tolist())}
        repeated = np.array([places[label] != k for k, label in enumerate(have.tolist())], bool)
        order = np.array([places.get(label, -1) for label in wanted.tolist()], np.intp)
        return _checked(name, axis, target, repeated, order)
    if have.names != wanted.names and len({*have.names} - {None}) == have.nlevels:
        if have.nlevels == wanted.nlevels > 1 and {*have.names} == {*wanted.names}:
            have = have.reorder_levels(wanted.names)
        elif have.nlevels == 1 < wanted.nlevels and have.name in wanted.names:
            wanted = wanted.get_level_values(have.name)
    if have.equals(wanted):
        return None
    comparable = have.is_unique and have.nlevels == wanted.nlevels
    order = have.get_indexer_for(wanted) if comparable else np.full(len(wanted), -1)
    return _checked(name, axis, target, have.duplicated(), order)


def _same(one: Labels, other: Labels) -> bool:
    """Whether two axes' labels are equal."""
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return bool(one.tolist() == other.tolist())
    return bool(one.equals(other))


def _checked(name: str, axis: Axis, target: Axis, repeated: Array, order: Array) -> Array:
    """`order`, unless a label is `repeated` or its place is −1."""
    by_position = "pass a NumPy array to match by position"
    if repeated.any():
        twice = axis.label(int(np.argmax(repeated)))
        raise ValueError(
            f"{name} has {axis.title} {twice} more than once, so it cannot be aligned with y; "
            f"give it y's labels in y's order, or {by_position}"
        )
    if (order < 0).any():
        absent = target.label(int(np.argmax(order < 0)))
        raise ValueError(
            f"{name} lacks y's {target.title} {absent}; give it every label of y, or {by_position}"
        )
    return order


def _is_label(key: object) -> bool:
    """Whether NumPy could not index by it."""
    return isinstance(key, Hashable) and not isinstance(key, _POSITIONAL)


class SliceLabels(NamedTuple):
    """The labels of the slices that a fit was made on.

    Attributes:
        container: Of an array with one entry for each slice.
        numbers: The axes that the sequences ran along.
        names: Their names, if known.
    """

    container: Container
    numbers: AxisLike
    names: tuple[Hashable, ...]

    @classmethod
    def of(cls, y: Container, axis: AxisLike, batch_axes: tuple[int, ...]) -> "SliceLabels | None":
        """The labels of y's slices along `axis`, if it has any."""
        if not y.axes:
            return None
        names = tuple(along.name for dim, along in enumerate(y.axes) if dim not in batch_axes)
        return cls(y.keeping(batch_axes, per_slice=True), axis, names)

    def axis_for(self, y: object) -> Any:
        """The axis along which further readings run."""
        by_name = self.names and self.container.by_name and hasattr(y, "dims")
        return self.names if by_name else self.numbers

    def check(self, further: "SliceLabels | None") -> None:
        """Refuses further readings whose slices have other labels."""
        if further is None:
            return
        by_name = self.container.by_name and further.container.by_name
        for mine, theirs in zip(self.container.axes, further.container.axes, strict=False):
            transposed = theirs.name in self.names or mine.name in further.names
            if mine.name != theirs.name and (by_name or transposed):
                raise ValueError(
                    f"y has the dimension {theirs.name!r} where this fit has {mine.name!r}; "
                    "transpose or rename y"
                )
            if mine.labels is None or theirs.labels is None or mine.size != theirs.size:
                continue
            if _same(mine.labels, theirs.labels):
                continue
            pairs = enumerate(zip(mine.labels, theirs.labels, strict=True))
            at = next((k for k, (one, another) in pairs if one != another), 0)
            raise ValueError(
                f"y has {theirs.title} {theirs.label(at)} where this fit has {mine.label(at)}; "
                "select the fitted slices, in the fitted order"
            )

    def position(self, label: object) -> Any:
        """Where a label is along the first axis of the slices. A NumPy index stays as it is."""
        axes = self.container.axes
        if isinstance(label, tuple):
            too_long = len(label) > len(axes) and all(isinstance(part, Integral) for part in label)
            if not (too_long or any(map(_is_label, label))):
                return label
        elif not _is_label(label):
            return label
        labels = axes[0].labels
        if isinstance(labels, np.ndarray):
            if label in labels.tolist():
                return labels.tolist().index(label)
        elif labels is not None and label in labels:
            return labels.get_loc(label)
        mend = "; select along one axis at a time, as fit[a][b]" if len(axes) > 1 else ""
        raise KeyError(f"this fit has no slice labelled {label!r}{mend}")

    def chosen(self, flat: Array) -> "SliceLabels | None":
        """The labels of some slices, given by their flat positions, if they form a grid."""
        axes = self.container.axes
        places = np.unravel_index(flat, [axis.size for axis in axes])
        kept, picked = [], []
        for along in range(flat.ndim if flat.size else 0):
            line = tuple(slice(None) if k == along else 0 for k in range(flat.ndim))
            moving = [dim for dim, place in enumerate(places) if np.ptp(place[line])]
            moving = moving or ([along] if flat.ndim == len(axes) else [])
            if len(moving) != 1 or moving[0] in kept:
                return None
            kept.append(moving[0])
            axis, line_places = axes[moving[0]], places[moving[0]][line]
            labels = None if axis.labels is None else axis.labels[line_places]
            picked.append(Axis(axis.name, line_places.size, labels))
        if not picked:
            return None
        names = self.names if len(self.names) == 1 else ()
        return SliceLabels(self.container.keeping((), True).behind(picked), -1, names)
