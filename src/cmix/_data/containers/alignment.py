"""Matching one labelled array to another by its labels, or refusing to."""

from collections.abc import Hashable
from numbers import Integral
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from cmix._data.containers.base import Axis, Container, Opened

_POSITIONAL = Integral, np.bool_, tuple, range, slice, EllipsisType, NoneType


def align(name: str, data: Opened, y: Container, widen: bool) -> tuple[Any, list[Axis]]:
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
            order = _order(name, axes[k], y.axes[dim])
            values = values if order is None else values[(slice(None),) * k + (order,)]
            shape[len(own) + dim] = y.axes[dim].size
    arranged = sorted(range(len(dims)), key=lambda k: -1 if (dim := dims[k]) is None else dim)
    return values.transpose(arranged).reshape(shape), [axes[k] for k in own]


def _partners(name: str, data: Container, y: Container) -> list[int | None]:
    """The axis of y that each axis of `data` runs along, if any."""
    names = [axis.name for axis in y.axes]
    own = [axis.name for axis in data.axes]
    named = [names.index(n) if names.count(n) == own.count(n) == 1 else None for n in own]
    if (data.by_name and y.by_name) or None not in named:
        return named
    if len(data.axes) == 1 < len(y.axes):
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
            "axis alone the same name"
        )
    raise ValueError(
        f"{name}'s labels fit no axis of y ({titles}); give it each label of one axis, once, or "
        "pass a NumPy array to match by position"
    )


def _order(name: str, axis: Axis, target: Axis) -> Any:
    """Where each of the target's labels is along `axis`; None if they are in step."""
    have, wanted = axis.labels, target.labels
    if have is None or wanted is None:
        if axis.size != target.size:
            raise ValueError(
                f"{name} has {axis.size} entries along {axis.title}, and y has {target.size}; "
                "give one for each"
            )
        return None
    if have.names != wanted.names and len({*have.names} - {None}) == have.nlevels:
        if have.nlevels == wanted.nlevels > 1 and {*have.names} == {*wanted.names}:
            have = have.reorder_levels(wanted.names)
        elif have.nlevels == 1 < wanted.nlevels and have.name in wanted.names:
            wanted = wanted.get_level_values(have.name)
    if have.equals(wanted):
        return None
    by_position = "pass a NumPy array to match by position"
    if not have.is_unique:
        twice = axis.label(int(np.argmax(have.duplicated())))
        raise ValueError(
            f"{name} has {axis.title} {twice} more than once, so it cannot be aligned with y; "
            f"give it y's labels in y's order, or {by_position}"
        )
    same_depth = have.nlevels == wanted.nlevels
    order = have.get_indexer_for(wanted) if same_depth else np.full(len(wanted), -1)
    if (order < 0).any():
        absent = target.label(int(np.argmax(order < 0)))
        raise ValueError(
            f"{name} lacks y's {target.title} {absent}; give it every label of y, or {by_position}"
        )
    return order


class SliceLabels(NamedTuple):
    """The labels of the slices that a fit was made on.

    Attributes:
        container: Of an array with one entry for each slice.
        numbers: The axes that the sequences ran along.
        names: Their names, if known.
    """

    container: Container
    numbers: Any
    names: tuple[Any, ...]

    @classmethod
    def of(cls, y: Container, axis: Any, batch_axes: tuple[int, ...]) -> "SliceLabels | None":
        """The labels of y's slices along `axis`, if it has any."""
        if not y.axes:
            return None
        names = tuple(along.name for dim, along in enumerate(y.axes) if dim not in batch_axes)
        return cls(y.keeping(batch_axes, per_slice=True), axis, names)

    def axis_for(self, y: Any) -> Any:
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
            if mine.labels.equals(theirs.labels):
                continue
            pairs = enumerate(zip(mine.labels, theirs.labels, strict=True))
            at = next((k for k, (one, another) in pairs if one != another), 0)
            raise ValueError(
                f"y has {theirs.title} {theirs.label(at)} where this fit has {mine.label(at)}; "
                "select the fitted slices, in the fitted order"
            )

    def position(self, label: Any) -> Any:
        """Where a label is along the first axis of the slices. A NumPy index stays as it is."""
        if isinstance(label, _POSITIONAL) or not isinstance(label, Hashable):
            return label
        labels = self.container.axes[0].labels
        if labels is None or label not in labels:
            raise KeyError(f"this fit has no slice labelled {label!r}")
        return labels.get_loc(label)

    def chosen(self, flat: Any) -> "SliceLabels | None":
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
