"""The conjugate pairs whose slices a kernel fits whole, with their default priors as arrays.

Those priors restate, for all slices at once, what the channels' anchors and the sources'
`default_priors` give one.
"""

import enum
import math
from typing import ClassVar, NamedTuple

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors import Prior, continuous
from cmix._typing import Array, Named
from cmix.families.base import Family
from cmix.families.protocol import is_built_in

Question = enum.IntEnum("Question", "EVIDENCE MEAN STD CDF SF QUANTILE", start=0)
Subject = enum.IntEnum("Subject", "CLEAN LOCATION DISPERSION", start=0)
Columns = tuple[Array, Array, Array, Array]


class Task(NamedTuple):
    """One question about each of B slices, for a kernel.

    Attributes:
        fitted: The readings, their sizes, the logs of those, and the rows' counts.
        asked: The same, with the question's arguments in place of counts.
        priors: (B, 3).
        location: The source's mean, or NaN if it is unknown.
        out: (B, rows asked), for the results.
        errors: (B,), for their greatest errors. Above `tol`, a slice's results mean nothing.
    """

    fitted: Columns
    asked: Columns
    priors: Array
    location: float
    tol: float
    question: Question
    subject: Subject
    out: Array
    errors: Array


class Conjugate:
    """A family whose source has an UNKNOWN dispersion, and a mean that is UNKNOWN or known.

    Attributes:
        dispersion, size: The names of that parameter, and of the column beside the readings.
    """

    dispersion: ClassVar[str]
    size: ClassVar[str]

    def __init__(self, family: Family) -> None:
        self.family, self.location = family, float(family.known.get("mean", math.nan))

    def applies(self) -> bool:
        """Whether the kernel has the formulas for the family's known values."""
        return not self.location <= 0

    def most_fitted(self, limit: float, slices: int) -> float:
        """The most rows of a slice at which the kernel is faster than bins."""
        return limit

    def most_asked(self, question: Question) -> int:
        """The most rows at which it is faster than node reduction and interpolation."""
        return 4096 if question <= Question.STD else 256

    def priors(self, summary: Summary) -> Array:
        """(B, 3); NaN for a slice whose default priors are of another kind, or that is refused."""
        raise NotImplementedError

    def laws(self, first: float, second: float, third: float) -> dict[str, Prior]:
        """The priors that one slice's numbers stand for."""
        raise NotImplementedError

    def columns(self, rows: Named, last: Array) -> Columns:
        return rows["y"], rows[self.size], rows[self.size], last

    def fitted(self, summary: Summary) -> Columns:
        return self.columns(summary.rows, summary.counts)

    def solve(self, task: Task) -> None:
        raise NotImplementedError


class _NormalNormal(Conjugate):
    dispersion, size = "scale", "se"

    def applies(self) -> bool:
        return bool(self.family.known["noise"] > 0)

    def most_asked(self, question: Question) -> int:
        return 2**15

    def columns(self, rows: Named, last: Array) -> Columns:
        noise = self.family.known["noise"]
        sds = rows["se"] if noise == 1 else noise * rows["se"]
        return rows["y"], sds, sds, last

    def fitted(self, summary: Summary) -> Columns:
        y, sds, _, counts = super().fitted(summary)
        if summary.extent("se").high == math.inf:  # such readings say nothing
            sds, counts = np.where(sds < math.inf, sds, 1.0), counts * (sds < math.inf)
        return y, sds, sds, counts

    def priors(self, summary: Summary) -> Array:
        from cmix._core import normal_slices

        y, sds, _, counts = self.fitted(summary)
        anchors = np.empty((summary.batch, 3))
        normal_slices.anchor(y, sds, counts, self.location, anchors)
        anchors[:, 2] = 2 * anchors[:, 1]
        anchors[:, 1] *= 30
        return anchors

    def laws(self, first: float, second: float, third: float) -> dict[str, Prior]:
        return {"mean": continuous.Cauchy(first, second), "scale": continuous.HalfCauchy(third)}

    def solve(self, task: Task) -> None:
        from cmix._core import normal_slices

        normal_slices.solve(task)


class _GammaPoisson(Conjugate):
    dispersion, size = "shape", "exposure"

    def applies(self) -> bool:
        return super().applies() and bool(self.family.known["background"] == 0)

    def most_fitted(self, limit: float, slices: int) -> float:
        return limit if slices == 1 else 16 * limit

    def most_asked(self, question: Question) -> int:
        return 2**16 if question == Question.MEAN else super().most_asked(question)

    def columns(self, rows: Named, last: Array) -> Columns:
        exposure = _shared(rows["exposure"])
        return rows["y"], exposure, np.log(exposure), last

    def priors(self, summary: Summary) -> Array:
        priors = np.ones((summary.batch, 3))
        priors[:, 0] = 3 * (_total(summary, "y") + 0.5) / _total(summary, "exposure")
        return priors

    def laws(self, first: float, second: float, third: float) -> dict[str, Prior]:
        return {"mean": continuous.BetaPrime(first), "shape": continuous.BetaPrime(third)}

    def solve(self, task: Task) -> None:
        from cmix._core import count_slices

        count_slices.solve(task, gamma=True)


class _BetaBinomial(Conjugate):
    dispersion, size = "concentration", "trials"

    def applies(self) -> bool:
        return super().applies() and not self.location >= 1

    def most_fitted(self, limit: float, slices: int) -> float:
        return limit / 8

    def priors(self, summary: Summary) -> Array:
        share = (_total(summary, "y") + 0.5) / (_total(summary, "trials") + 1)
        odds, priors = share / (1 - share), np.ones((summary.batch, 3))
        priors[:, 0] = np.minimum(np.maximum(1, odds / 4), 4 * odds)
        priors[:, 2] = np.maximum(10, 0.75 / (share * (1 - share)))
        several = ((summary.rows["trials"] > 1) & (summary.counts > 0)).any(axis=1)
        priors[~several] = math.nan  # single trials do not show the concentration
        return priors

    def laws(self, first: float, second: float, third: float) -> dict[str, Prior]:
        return {
            "mean": continuous.LogitLogistic(first),
            "concentration": continuous.BetaPrime(third),
        }

    def solve(self, task: Task) -> None:
        from cmix._core import count_slices

        count_slices.solve(task, gamma=False)


def _shared(column: Array) -> Array:
    """One slice's entries, if all slices share them."""
    return column if column.strides[0] else column[:1]


def _total(summary: Summary, name: str) -> Array:
    column, counts = _shared(summary.rows[name]), summary.counts
    if counts.strides[1] == 0:  # then slices that share a column share its sum
        return column.sum(axis=1) * (summary.size[:, 0] / column.shape[1])
    return np.einsum("br,br->b", np.broadcast_to(column, counts.shape), counts)


def conjugate_of(family: Family) -> Conjugate | None:
    """The family as a kernel knows it, if one does."""
    if family.countable or family.replicates or family.engine != "members":
        return None
    from cmix.families import pairs

    kinds = {
        pairs.NormalNormal: _NormalNormal,
        pairs.GammaPoisson: _GammaPoisson,
        pairs.BetaBinomial: _BetaBinomial,
    }
    pair = getattr(family, "_pair", None) if is_built_in(family) else None
    if pair is None or (kind := kinds.get(type(pair))) is None or pair.known.get("sparsity") != 0:
        return None
    unknown = set(family.unknown)
    if unknown != family.priors.keys() or unknown - {"mean"} != {kind.dispersion}:
        return None
    model = kind(family)
    return model if family.columns.keys() == {"y", kind.size} and model.applies() else None
