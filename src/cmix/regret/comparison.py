"""Several methods on the same draws, and their paired differences.

To the runner a comparison is one curve, whose lengths repeat: once for each method, then once for
each pair. So it is pooled, stored and resumed as any other study is.
"""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar, overload

import numpy as np

from cmix import _studies
from cmix._display import as_html, text_table
from cmix._optional import require
from cmix._stored import Fields, Stored
from cmix._studies import Curve
from cmix._typing import Array, Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.container import Container
    from matplotlib.lines import Line2D
    from pandas import DataFrame

T = TypeVar("T")


class Comparison(Stored, Mapping[str, Curve]):
    """Each method's `Curve`, by its name. It prints as a table, with the paired differences."""

    def __init__(self, curve: Curve) -> None:
        self._curve, self._names = curve, json.loads(curve.description["methods"])
        self._pairs = _pairs(self._names)

    def _fields(self) -> Fields:
        return {"curve": self._curve}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Curve:
        if name not in self._names:
            raise KeyError(f"{name!r} is none of the methods compared, {self._names}")
        return self._part(self._names.index(name), method=name)

    def difference(self, first: str, second: str) -> Curve:
        """The first method's regret less the second's, with the standard error of paired runs.

        Its `envelope` is the second method's loss.
        """
        _, other = self[first], self[second]
        if first == second:
            raise ValueError(f"both methods are {first!r}; name two of {self._names}")
        listed = (first, second) in self._pairs
        place = len(self) + self._pairs.index((first, second) if listed else (second, first))
        labels = {"method": f"{first} − {second}", "quantity": "difference in regret"}
        curve = self._part(place, 1 if listed else -1, **labels)
        return replace(curve, envelope=other.envelope + other.mean)

    def _part(self, place: int, sign: int = 1, **labels: str) -> Curve:
        size = len(self._curve.lengths) // (len(self) + len(self._pairs))
        return self._curve._part(slice(place * size, (place + 1) * size), sign, labels)

    def _shown(self) -> list[Curve]:
        """The methods' curves, then each later method's difference from the first."""
        first, *others = self._names
        return [*self.values(), *(self.difference(name, first) for name in others)]

    def _columns(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {"method": []}
        for curve in self._shown():
            columns["method"] += [curve.description["method"]] * len(curve.lengths)
            for name, cells in curve._columns().items():
                if name != "envelope":
                    columns.setdefault(name, []).extend(cells)
        return columns

    def __repr__(self) -> str:
        return text_table(self._columns())

    def _repr_html_(self) -> str:
        return as_html("Regret", self._columns())

    def to_frame(self) -> "DataFrame":
        """The printed table as a pandas DataFrame, indexed by method and length."""
        shown = self._shown()
        names = [curve.description["method"] for curve in shown]
        frames = [curve.to_frame() for curve in shown]
        return require("pandas", "pandas").concat(frames, keys=names, names=["method"])

    def plot(self, ax: "Axes | None" = None, *, total: bool = False, **style: Style) -> "Axes":
        """Draw each method's curve, with a legend. The arguments are those of `Curve.plot`."""
        drawn: list[Container | Line2D] = []
        for name, curve in self.items():
            ax = curve.plot(ax, total=total, **{"label": name, **style})
            drawn.append(ax.containers[-1] if curve.runs.any() else ax.lines[-1])
        assert ax is not None
        # Before 3.10, matplotlib leaves out names that start with "_".
        for text, each in zip(ax.legend(drawn, ["-"] * len(drawn)).texts, drawn, strict=True):
            text.set_text(each.get_label())
        return ax


def _pairs(items: Sequence[T]) -> list[tuple[T, T]]:
    return [(later, earlier) for earlier, later in itertools.combinations(items, 2)]


def stacked_lengths(lengths: Array, methods: int) -> Array:
    """The lengths of a comparison's one curve."""
    return np.tile(lengths, methods * (methods + 1) // 2)


def stacked(regrets: Array, envelopes: Array) -> tuple[Array, Array]:
    """Its values and envelopes, from arrays whose first axes are [method, length]."""
    if len(regrets) == 1:
        return regrets[0], envelopes[0]
    later, earlier = np.array(_pairs(range(len(regrets)))).T
    values = np.concatenate([regrets, regrets[later] - regrets[earlier]])
    references = np.concatenate([envelopes, envelopes[earlier] + regrets[earlier]])
    return np.concatenate(values), np.concatenate(references)


def unstacked(curve: Curve) -> Curve | Comparison:
    """What users get of a curve that may be a comparison's."""
    is_stacked = "methods" in curve.description and "method" not in curve.description
    return Comparison(curve) if is_stacked else curve


@overload
def merge(curves: Iterable[Curve]) -> Curve: ...
@overload
def merge(curves: Iterable[Comparison]) -> Comparison: ...
def merge(curves: Iterable[Curve] | Iterable[Comparison]) -> Curve | Comparison:
    """Pool the runs of one study, or one comparison, that was simulated with several seeds.

    Each study also makes a few runs on a seed that all share, on which they must agree. Curves from
    0.1.0 lack those, and are pooled with later ones only if they rest on no changed default.

    Raises:
        ValueError: If the curves differ in what they study, in their estimators or in their
            lengths, share a seed, or are exact.
    """
    given: Iterable[Curve | Comparison] = (
        [curves] if isinstance(curves, Curve | Comparison) else curves
    )
    return unstacked(_studies.merge(c._curve if isinstance(c, Comparison) else c for c in given))


def read_checkpoint(checkpoint: str | os.PathLike[str]) -> Curve | Comparison:
    """The result of the runs in a checkpoint, finished or not. Nothing is run or changed.

    Raises:
        ValueError: If the file is damaged, or holds no runs yet.
    """
    return unstacked(_studies.read_checkpoint(checkpoint))
