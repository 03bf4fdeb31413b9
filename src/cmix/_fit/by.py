"""The readings of a call with `by`: a long table, in which each label's positions are a slice."""

import copy
import datetime
import importlib
import math
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cmix._data.categories import Time, as_index, canonical, listed, places_in
from cmix._data.containers import Container, SliceLabels
from cmix._data.containers.base import Axis, Opened
from cmix._data.containers.tables import Table
from cmix._data.containers.units import is_instance
from cmix._data.labels import Coded, coded, form_of, matched, names_of
from cmix._data.positions import Positions
from cmix._data.ragged import Long
from cmix._data.readings import Readings
from cmix._data.timeline import timeline_of
from cmix._data.times import GAP, as_days, days_in
from cmix._fit.engines import fits_alone
from cmix._mixture.rule import Rule
from cmix._typing import Array, DType, Foreign, Labels, Shape
from cmix.domains import Column
from cmix.families.base import Family

if TYPE_CHECKING:
    from cmix.families.ordered import Ordered

_CODES = "place among the labels"  # a column, while the positions are widened


class LongPositions(Positions):
    """Results keep the readings' own layout, as one slice. Rules run on their own slices."""

    readings: Long
    _given: tuple[Positions, Coded, Array]  # a call's, and which of its labels have readings

    def __init__(self, whole: Positions, by: Coded, alone: bool) -> None:
        vars(self).update(vars(whole))
        self.labels = by.labels
        self.readings = Long(whole.readings.by_position(), by.codes[0], len(by.labels), alone)

    @classmethod
    def of(cls, whole: Positions, by: Coded, alone: bool, read: Array | None) -> "LongPositions":
        """A call's positions, of which those marked `read`, or all, have readings.

        A label with none gets no slice, since the priors alone would speak for it.
        """
        codes = by.codes if read is None else by.codes[read]
        used, kept = np.bincount(codes.ravel() + 1, minlength=len(by.labels) + 1)[1:] > 0, by
        if not used.all():
            places = np.append(np.where(used, used.cumsum() - 1, -1), -1)
            kept = Coded(places[by.codes], by.labels[used])
        positions = cls(whole, kept, alone)
        positions._given = whole, by, used
        return positions

    @property
    def batch_shape(self) -> Shape:
        return (len(self.labels),)

    def slice_labels(self) -> SliceLabels:
        labels, container = self.labels, self.container
        axes = (Axis(getattr(labels, "name", None) or "label", len(labels), labels),)
        if isinstance(labels, np.ndarray) and (isinstance(container, Table) or not container.axes):
            return SliceLabels(Table(axes), None, ())
        frames = importlib.import_module("cmix._data.containers.frames")
        index = (
            _like(labels, as_index(listed(labels))) if isinstance(labels, np.ndarray) else labels
        )
        return SliceLabels(frames.Frame((axes[0]._replace(labels=index),)), None, ())

    def numbered_as(self, fitted: Labels, more: bool) -> "LongPositions":
        """With the slices of a fit's labels; if there may be `more`, those follow them."""
        whole, (codes, labels), used = self._given
        forms = (form_of(names_of(each), [each]) for each in (labels, fitted))
        if order := matched("by", *forms):
            rows = (tuple(row[k] for k in order) for row in labels)
            labels = np.fromiter(rows, object, len(labels))
        places = places_in(fitted, labels)
        if (new := (places < 0) & used).any():
            added = listed(labels[new])
            if not more:
                raise ValueError(
                    f"by has the label {added[0]!r}, which this fit has not seen with a reading; "
                    "update the fit with its readings, or leave them out"
                )
            places[new] = len(fitted) + np.arange(len(added))
            fitted = _extended(fitted, added)
        by = Coded(np.append(places, -1)[codes], fitted)
        return LongPositions(whole, by, self.readings.alone)

    def with_column(self, name: str, values: Array, shape: Shape) -> "LongPositions":
        readings, marked = self.readings, copy.copy(self)
        columns = readings.columns | {_CODES: readings.codes[None]}
        plain: Any = Readings(columns, readings.shape, readings.missing, readings.frequency)
        marked.readings = plain
        wider = Positions.with_column(marked, name, values, shape)
        codes = wider.readings.columns.pop(_CODES)
        if GAP in columns and wider.readings.missing is not None:
            raise ValueError("x or q has missing values, which a series under by= cannot skip")
        return LongPositions(wider, Coded(codes, self.labels), readings.alone)

    def flat(
        self,
        rules: Iterable[tuple[slice, Any]],
        dtype: DType,
        out: Array | None = None,
        masked: bool = False,
    ) -> Array:
        readings = self.readings
        working = dtype if dtype.kind == "f" or readings.complete else np.dtype(float)
        flat = np.full(readings.shape, 0 if readings.complete else math.nan, working)
        for slices, rule in self._compact(rules):
            places, padding = readings.places(slices)
            if places.size:
                found = self._on_part(slices, rule, np.dtype(float))
                flat[0, places[~padding]] = found[~padding]
        return flat

    def named(self, slices: slice, mask: Array) -> str:
        full = np.zeros(self.readings.shape, bool)
        full[0, self.readings.places(slices)[0][mask]] = True
        sequence = self.readings.codes[full.argmax()]
        return f"in {self.slice_name(sequence)}: {super().named(slice(1), full)}"

    def slice_name(self, sequence: int) -> str:
        (label,) = listed(self.labels[sequence : sequence + 1])
        return f"the slice labelled {label!r}"

    def _compact(self, rules: Iterable[tuple[slice, Rule]]) -> Iterator[tuple[slice, Rule]]:
        """Splits groups whose new readings are too unequal in number to share a table."""
        for slices, rule in rules:
            if self.readings.is_compact(slices):
                yield slices, rule
                continue
            for b in np.flatnonzero(self.readings.lengths[slices]).tolist():
                alone = Rule(rule.inference.single(b), rule.function, rule.kind, rule.need)
                yield slice(slices.start + b, slices.start + b + 1), alone


def _extended(labels: Labels, added: list[Hashable]) -> Labels:
    if isinstance(labels, np.ndarray):
        both = np.fromiter([*listed(labels), *added], object)
        return both.view(labels.dtype) if names_of(labels) else both
    if len(names_of(labels)) == 1:
        added = [label if isinstance(label, tuple) else (label,) for label in added]
    return _like(labels, as_index([*labels, *added]))


def _like(labels: Labels, index: Labels) -> Labels:
    """An index, under the names that `labels` have."""
    names = names_of(labels) or getattr(labels, "names", ())
    return index.set_names(names) if len(names) == index.nlevels else index


class Places:
    """Finds the slices that `fit[…]` means: by a label, a list of them, or a mask."""

    def __init__(self, labels: Labels) -> None:
        given = listed(labels)
        self.places = {canonical(label): b for b, label in enumerate(given)}
        self.first = given[0] if given else None
        self.are_booleans = any(isinstance(label, bool) for label in given)

    def __contains__(self, label: object) -> bool:
        return self._place(label) is not None

    def __getitem__(self, index: Foreign) -> int | Array:
        if isinstance(index, slice):
            raise TypeError("a fit with by= takes labels, not a range; use fit[fit.labels[a:b]]")
        one = isinstance(index, tuple) or is_instance(index, "pyarrow", "Scalar")
        if one or not (isinstance(index, list) or np.ndim(index)):
            return self._found(index)
        keys = list(index)
        if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
            return np.array([self._found(key) for key in keys], int)
        if is_instance(index, "pandas", "Series"):  # a mask under its own labels
            return self[index.index[index.to_numpy(bool)].tolist()]
        if self.are_booleans:
            return np.array([self._found(key) for key in keys], int)
        if len(keys) != len(self.places):
            raise IndexError(f"the mask has {len(keys)} entries; give {len(self.places)}")
        return np.flatnonzero(keys)

    def _found(self, label: object) -> int:
        if (place := self._place(label)) is None:
            raise KeyError(f"this fit has no slice labelled {label!r}; see fit.labels")
        return place

    def _place(self, label: object) -> int | None:
        place = self.places.get(canonical(label))
        if place is None and isinstance(label, str) and isinstance(canonical(self.first), Time):
            with suppress(ValueError):
                return self.places.get(canonical(self._date(label)))
        return place

    def _date(self, text: str) -> object:
        """Text that names no time zone is in that of the labels."""
        zone = getattr(self.first, "tzinfo", None)
        if is_instance(self.first, "pandas", "Timestamp"):
            return sys.modules["pandas"].Timestamp(text, tz=zone)
        if zone is None:
            return np.datetime64(text)
        date = datetime.datetime.fromisoformat(text)
        return date if date.tzinfo else date.replace(tzinfo=zone)


def by_label(whole: Positions, by: object, family: Family) -> LongPositions:
    """Positions that were read as one sequence, as the slices of their labels."""
    whole.readings = readings = whole.readings.by_position()
    read = None if readings.missing is None else ~readings.missing
    if readings.frequency is not None:
        read = (readings.frequency > 0) & (True if read is None else read)
    return LongPositions.of(whole, coded("by", by, whole), fits_alone(family), read)


def series_by_label(
    y: object, per_position: dict[str, object], by: object, family: Family, keep: bool
) -> LongPositions:
    """The same for a source with memory. Each label's readings keep their order."""
    timing = {name: per_position.get(name) for name in ("time", "sequence")}
    others = {name: data for name, data in per_position.items() if name not in timing}
    whole = Positions(y, others, _Schema(cast("Ordered", family).reading_columns), None, keep)
    if len(whole.layout.shape) != 1:
        raise ValueError(f"y has shape {whole.layout.shape}; by= takes series in one long column")
    labels, size = coded("by", by, whole), whole.layout.length
    order = np.argsort(labels.codes[0], kind="stable")
    index = whole.container.axes[0].labels if whole.container.axes else None
    if timing["time"] is None:
        timing["time"] = days_in(index)
        whole.dated = timing["time"] is not None

    def in_order(name: str, data: object) -> Array:
        values = whole.beside(name, data, widen=False)[0]
        if values.shape != (size,):
            raise ValueError(f"{name} has shape {values.shape}; give one for each of {size}")
        return values[order].astype(float)

    readings = whole.readings.by_position()
    columns = {n: c[0, order] if c.size > 1 else c[0] for n, c in readings.columns.items()}
    if readings.missing is not None:
        columns["y"] = np.where(readings.missing[0, order], math.nan, columns["y"])
    codes = labels.codes[0, order]
    starts = (np.diff(codes, prepend=-2) != 0) | (codes < 0)
    sequence = starts.cumsum().astype(float)
    if timing["sequence"] is not None:
        own = coded("sequence", timing["sequence"], whole).codes[0, order]
        changes = starts | (np.diff(own, prepend=0) != 0)
        sequence = np.where(own < 0, math.nan, changes.cumsum())
    columns["sequence"] = sequence
    if timing["time"] is not None:
        columns["time"] = in_order("time", as_days(timing["time"]))
    ordered = Opened(columns.pop("y"), whole.dtype, _Reordered(whole.container, order))
    series = importlib.import_module("cmix._filtering").OrderedPositions
    rows = series(ordered, columns, family, None).readings.columns
    rows[GAP] = np.where(starts, math.inf, rows[GAP])
    back = np.argsort(order)
    whole.readings = Readings(
        {n: c[:, back] if c.size > 1 else c for n, c in rows.items()}, (1, size), None
    )
    whole.y = whole.readings.columns["y"][0]
    if keep and (time := per_position.get("time")) is not None:
        vars(whole)["timeline"] = timeline_of(whole, time)
    # A series with no readings still has a law, unless that would rest on default priors.
    read = ~np.isnan(whole.y)[None] if family.unknown else None
    return LongPositions.of(whole, labels, True, read)


@dataclass
class _Schema:
    columns: Mapping[str, Column]
    replicates: int | None = None

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]:
        return columns


@dataclass(frozen=True, eq=False)
class _Reordered(Container):
    """Names positions by their places before they were put in this order."""

    whole: Container
    order: Array

    def describe(self, name: str, index: Sequence[int], shape: Sequence[int]) -> str:
        return self.whole.describe(name, self.order[list(index)].tolist(), shape)
