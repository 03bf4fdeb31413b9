"""The result of a study: an expected value against the length."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from cmix._display import as_html, text_table
from cmix._optional import require
from cmix._stored import Fields, Stored
from cmix._studies.estimators import Reference, agree, rests_on_old_defaults
from cmix._studies.moments import Moments
from cmix._typing import Array, Real, Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike
    from pandas import DataFrame

MAX_LENGTH = 10**15


def check_lengths(lengths: "ArrayLike") -> Array:
    """One length or several, as a vector of int64."""
    given = np.atleast_1d(lengths)
    if given.ndim != 1 or not given.size or given.dtype.kind not in "iuf":
        raise ValueError(f"lengths must be a whole number or a list of them, not {lengths!r}")
    bad = np.flatnonzero(~((given >= 1) & (given <= MAX_LENGTH) & (given == np.floor(given))))
    if bad.size:
        raise ValueError(
            f"lengths[{bad[0]}] is {given[bad[0]]}; lengths must be whole numbers from 1 to "
            f"{MAX_LENGTH:.0e} (round them with numpy.rint)"
        )
    return given.astype(np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Stored):
    """An expected value at each of several lengths. It prints as a table.

    Attributes:
        lengths: The lengths of the sequences.
        mean: The value per position.
        stderr: The standard error of `mean`; 0 if it is exact.
        envelope: The reference that the value is measured from, per position, or NaN.
        runs: The number of runs at each length; 0 if `mean` is exact.
        description: What was studied, as a dict of strings.
        seeds: The seeds of the studies pooled here.
    """

    lengths: Array
    mean: Array
    stderr: Array
    envelope: Array
    runs: Array
    description: Mapping[str, str] = field(default_factory=dict)
    seeds: tuple[str, ...] = ()
    _moments: Moments | None = None
    _reference: Callable[[], Reference | None] | None = None  # 0.1.0's curves have none

    def _fields(self) -> Fields:
        fields = super()._fields()
        moments, reference = fields.pop("_moments"), _reference_of(self)
        del fields["_reference"]
        fields["moments"] = moments and moments._asdict()
        fields["reference"] = reference and {**reference.moments._asdict(), "tol": reference.tol}
        return fields

    @classmethod
    def _restored(cls, fields: Fields) -> "Curve":
        moments, stored = fields.pop("moments"), fields.pop("reference")
        reference = stored and Reference(tol=stored.pop("tol"), moments=Moments(**stored))
        return cls(**fields, _moments=moments and Moments(**moments), _reference=lambda: reference)

    @classmethod
    def exact(
        cls,
        lengths: Array,
        mean: "ArrayLike",
        description: Mapping[str, str],
        envelope: Real = np.nan,
    ) -> "Curve":
        """A curve without sampling error. `mean` and `envelope` are per position."""
        zeros = np.zeros(len(lengths))
        runs = np.zeros_like(lengths)
        return cls(
            lengths, zeros + np.asarray(mean), zeros, zeros + envelope, runs, dict(description)
        )

    @classmethod
    def sampled(
        cls,
        lengths: Array,
        moments: Moments,
        description: Mapping[str, str],
        seeds: tuple[str, ...],
        reference: Callable[[], Reference | None],
    ) -> "Curve":
        """The curve of a set of runs. One run, or an infinite value, has an infinite error."""
        with np.errstate(invalid="ignore"):
            stderr = np.sqrt(moments.scatter / (moments.runs * (moments.runs - 1.0)))
        stderr[np.isnan(stderr)] = np.inf
        runs = np.full_like(lengths, moments.runs)
        return cls(
            lengths,
            moments.mean,
            stderr,
            moments.envelope,
            runs,
            dict(description),
            seeds,
            moments,
            reference,
        )

    def _part(self, rows: slice, sign: int, labels: Mapping[str, str]) -> "Curve":
        """Some of the rows, perhaps negated, with more entries in the description."""

        def reference() -> Reference | None:
            whole = _reference_of(self)
            return whole and whole._replace(moments=whole.moments.part(rows, sign))

        return Curve(
            self.lengths[rows],
            sign * self.mean[rows] + 0.0,
            self.stderr[rows],
            self.envelope[rows],
            self.runs[rows],
            {**self.description, **labels},
            self.seeds,
            self._moments and self._moments.part(rows, sign),
            reference,
        )

    @property
    def total(self) -> Array:
        """The value for a whole sequence: `mean · lengths`."""
        return self.mean * self.lengths

    @property
    def effective_runs(self) -> Array:
        """How many runs carry the mean, (Σ|v|)² / Σv². If few do, `stderr` means little."""
        if self._moments is None:
            return np.full(len(self.lengths), np.inf)
        runs, mean, scatter, magnitude, _ = self._moments
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.nan_to_num(runs * magnitude**2 / (scatter / runs + mean**2), posinf=0)

    def to_frame(self) -> "DataFrame":
        """A pandas DataFrame with a row for each length. Its `attrs` hold the `description`."""
        pd = require("pandas", "pandas")
        names = "mean", "stderr", "total", "envelope", "runs"
        frame = pd.DataFrame(
            {n: getattr(self, n) for n in names}, pd.Index(self.lengths, name="length")
        )
        frame.attrs = dict(self.description)
        return frame

    def __repr__(self) -> str:
        return text_table(self._columns())

    def _repr_html_(self) -> str:
        quantity = self.description.get("quantity", "")
        return as_html(quantity.capitalize(), self._columns())

    def _columns(self) -> dict[str, list[str]]:
        columns = {"length": [f"{length:,}" for length in self.lengths]}
        for name, digits in [("mean", 6), ("stderr", 2), ("total", 6), ("envelope", 6)]:
            if name != "envelope" or not np.isnan(self.envelope).all():
                columns[name] = [f"{value:.{digits}g}" for value in getattr(self, name)]
        columns["runs"] = [f"{runs:,}" if runs else "exact" for runs in self.runs]
        return columns

    def plot(self, ax: "Axes | None" = None, *, total: bool = False, **style: Style) -> "Axes":
        """Draw the curve: a line if it is exact, else points with bars of two standard errors.

        Args:
            ax: The matplotlib axes to draw on; by default those of a new figure.
            total: Draw `total` instead of `mean`.
            **style: Passed to matplotlib, such as `label` and `color`.

        Returns:
            The axes.
        """
        if ax is None:
            ax = require("matplotlib.pyplot", "plot").subplots()[1]
        order = np.argsort(self.lengths)
        lengths = self.lengths[order]
        scale = lengths if total else 1
        values, errors = self.mean[order] * scale, 2 * self.stderr[order] * scale
        values, errors = (np.where(np.isfinite(a), a, np.nan) for a in (values, errors))
        if isinstance(style.get("label"), str):  # a user's text is not TeX
            style["label"] = style["label"].replace("$", r"\$")
        if self.runs.any():
            ax.errorbar(lengths, values, errors, **{"fmt": "o", "capsize": 2, **style})
        else:
            ax.plot(lengths, values, **style)
        quantity = self.description.get("quantity", "value")
        ax.set(xscale="log", xlabel="length")
        ax.set_ylabel(quantity if total else f"{quantity} per position", parse_math=False)
        return ax


def merge(curves: Iterable[Curve]) -> Curve:
    """Pools the runs of one study that was simulated with several seeds."""
    curves = list(curves)
    if not curves:
        raise ValueError("curves is empty; give at least one simulated curve")
    first, seeds, moments = curves[0], list[str](), []
    for index, curve in enumerate(curves):
        if not isinstance(curve, Curve) or curve._moments is None:
            raise ValueError(f"curves[{index}] is not a simulated curve, so it has no runs to pool")
        if not np.array_equal(curve.lengths, first.lengths):
            raise ValueError(f"curves[{index}] has other lengths than curves[0]")
        if difference := first_difference(curve.description, first.description):
            raise ValueError(f"curves[{index}] is another study than curves[0]: {difference}")
        if not set(seeds).isdisjoint(curve.seeds):
            raise ValueError(f"curves[{index}] repeats an earlier curve's runs; give each its rng")
        seeds += curve.seeds
        moments.append(curve._moments)
    reference = _common_reference(curves)
    pooled = functools.reduce(Moments.pool, moments)
    return Curve.sampled(first.lengths, pooled, first.description, tuple(seeds), lambda: reference)


def _reference_of(curve: Curve) -> Reference | None:
    return curve._reference() if curve._reference else None


def _common_reference(curves: list[Curve]) -> Reference | None:
    """Refuses curves with one description whose estimators differ all the same."""
    references = list(map(_reference_of, curves))
    known = [(index, each) for index, each in enumerate(references) if each]
    if not known:
        return None
    place, first = min(known, key=lambda entry: np.isnan(entry[1].moments.mean).all())
    for index, other in enumerate(references):
        if other is None and rests_on_old_defaults(curves[index].description):
            reason = "it is from cmix 0.1.0, whose defaults were others"
        elif other and not agree(first.moments, other.moments, max(first.tol, other.tol)):
            reason = "they give other numbers for the same seed"
        else:
            continue
        raise ValueError(
            f"curves[{index}] is of another estimator than curves[{place}]: {reason}; run the "
            "older study again"
        )
    return first


def first_difference(found: Mapping[str, object], wanted: Mapping[str, object]) -> str:
    """Where two descriptions first differ, in words; empty if they are equal."""
    for name in {**wanted, **found}:
        if found.get(name) != wanted.get(name):
            return f"it has {name} = {found.get(name)}, not {wanted.get(name)}"
    return ""
