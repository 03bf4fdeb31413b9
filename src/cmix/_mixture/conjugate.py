"""The conjugate pairs whose slices a kernel fits whole, with their default priors as arrays.

Those priors restate, for all slices at once, what the channels' anchors and the sources'
`default_priors` give one.
"""

import enum
import math
from typing import ClassVar, NamedTuple

import numpy as np

from cmix import pieces
from cmix._data.summaries import CLEAN, Summary
from cmix._decision.averaging import Members, Statistic
from cmix._decision.laws import Blend
from cmix._mixture import sparsity
from cmix._mixture.refinement.test_functions import row_count
from cmix._priors import Continuous, Prior, continuous
from cmix._typing import Array, Named
from cmix.families.base import Family
from cmix.families.protocol import is_built_in

Question = enum.IntEnum("Question", "EVIDENCE MEAN STD CDF SF QUANTILE PMF MAXIMUM", start=0)
Subject = enum.IntEnum("Subject", "CLEAN LOCATION DISPERSION", start=0)
Columns = tuple[Array, Array, Array, Array]


class Task(NamedTuple):
    """One question about each of B slices, for a kernel.

    Attributes:
        fitted: The readings, their sizes, the logs of those, and the rows' counts.
        asked: The same, with the question's arguments in place of counts.
        priors: (B, 3).
        known: The source's mean and dispersion; NaN for one that is not known.
        tables: Their priors' `link_table`s, if they are not the defaults.
        out: (B, rows asked), for the results.
        errors: (B,), for their greatest errors. Above `tol`, a slice's results mean nothing.
        members: (B, room, 4), if the members behind the results are wanted: see `Exported`. A
            weight of 0 ends each slice's.
    """

    fitted: Columns
    asked: Columns
    priors: Array
    known: tuple[float, float]
    tables: tuple[Array | None, Array | None]
    tol: float
    question: Question
    subject: Subject
    out: Array
    errors: Array
    members: Array | None = None


class Exported(NamedTuple):
    """One slice's posterior, as K members. About each, the first parameter has a normal law."""

    weights: Array
    first: Array
    dispersions: Array
    spreads: Array


class Conjugate:
    """A family with at most two parameters that are not known.

    Attributes:
        dispersion, along_lines: Their names. The kernel scans the first for modes, and on each
            line of that scan integrates out the second.
        size: The name of the column beside the readings.
        maximises: Whether the kernel also finds the plug-in.
        own: The priors that the user gave.
    """

    dispersion: ClassVar[str]
    size: ClassVar[str]
    along_lines: ClassVar[str] = "mean"
    maximises: ClassVar[bool] = False

    def __init__(self, family: Family) -> None:
        self.family, self.location = family, float(family.known.get("mean", math.nan))
        self.known = self.location, float(family.known.get(self.dispersion, math.nan))
        self.own = {n: prior for n, prior in family.priors.items() if n not in family.unknown}
        self.tables = self._table("mean"), self._table(self.dispersion)

    def _table(self, name: str) -> Array | None:
        prior = self.own.get(name)
        bounded = self.family.parameters[name].high <= 1
        if isinstance(prior, Continuous) and (prior.high <= 1) == bounded:
            return prior.link_table
        return None

    def applies(self) -> bool:
        """Whether the kernel has the formulas for the family's known values and priors."""
        if self.dispersion in self.own and self.tables[1] is None:
            return False
        return not (self.known[1] < 1e-50 or self.known[1] > 1e50) and self._takes_mean()

    @property
    def has_defaults(self) -> bool:
        """Whether `priors` are what the family would choose. A stored fit has its own."""
        from cmix.families.compound import Compound

        return type(self.family).default_priors is Compound.default_priors

    def _takes_mean(self) -> bool:
        if "mean" in self.own:
            return self.tables[0] is not None
        return not (self.location < 1e-50 or self.location >= self.family.parameters["mean"].high)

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

    def named(self, first: Array, dispersions: Array) -> dict[str, Array]:
        """Those of the two parameters that are not known."""
        both = {self.along_lines: first, self.dispersion: dispersions}
        return {name: both[name] for name in self.family.priors}

    def members(self, lines: Exported) -> Members:
        values = self.named(lines.first[None], lines.dispersions[None])
        return Members(self.family, values, lines.weights[None])

    def evaluate(self, lines: Exported, statistic: Statistic, rows: Named) -> Array:
        """As `Members.evaluate`."""
        return self.members(lines).evaluate(statistic, rows)


class _NormalNormal(Conjugate):
    dispersion, size, maximises = "scale", "se", True

    def applies(self) -> bool:
        return super().applies() and bool(self.family.known["noise"] > 0)

    def _takes_mean(self) -> bool:
        prior = self.own.get("mean")
        return prior is None or self._centre_and_width(prior) is not None

    @staticmethod
    def _centre_and_width(prior: Prior) -> tuple[float, float] | None:
        if isinstance(prior, continuous.Cauchy):
            return prior.middle()
        return prior.as_normal if isinstance(prior, Continuous) else None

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
        from cmix._core.normal_anchors import anchor

        y, sds, _, counts = self.fitted(summary)
        anchors = np.empty((summary.batch, 2))
        anchor(y, sds, counts, self.location, "sparsity" in self.family.priors, anchors)
        priors = anchors.take([0, 1, 1], axis=1) * [1, 30, 2]
        if "mean" in self.own:
            priors[:, :2] = self._centre_and_width(self.own["mean"])
        return priors

    def laws(self, first: float, second: float, third: float) -> dict[str, Prior]:
        return {"mean": continuous.Cauchy(first, second), "scale": continuous.HalfCauchy(third)}

    def solve(self, task: Task) -> None:
        from cmix._core import normal_slices

        prior = self.own.get("mean")
        normal_slices.solve(task, not (prior is None or isinstance(prior, continuous.Cauchy)))

    def members(self, lines: Exported) -> Members:
        if not lines.spreads.any():
            return super().members(lines)
        # Exported are staggered, so that the narrow ones' steps in a cdf do not add up.
        offsets = np.arange(lines.weights.size)[:, None] * 0.6180339887498949 % 1
        z = 0.5 * (np.arange(-12, 12) + offsets)
        bells = np.exp(-0.5 * z * z)
        weights = (bells * (lines.weights / bells.sum(axis=1))[:, None]).ravel()
        means = (lines.first[:, None] + lines.spreads[:, None] * z).ravel()
        return super().members(
            Exported(weights, means, lines.dispersions.repeat(24), lines.spreads)
        )

    def evaluate(self, lines: Exported, statistic: Statistic, rows: Named) -> Array:
        if not lines.spreads.any():
            return super().evaluate(lines, statistic, rows)
        _, means, scales, spreads = (column[None, :, None] for column in lines)
        y, sds = (column[:, None] for column in self.columns(rows, lines.weights)[:2])
        own, pooled = 1 / np.hypot(1, sds / scales), 1 / np.hypot(1, scales / sds)
        centres = own**2 * y + pooled**2 * means
        piece = pieces.Normal(centres, pooled * np.hypot(scales, pooled * spreads))
        law = Blend([piece], lines.weights[None], row_count(rows))
        return statistic(law, rows[CLEAN]) if CLEAN in rows else statistic(law)


class _SparseNormal(_NormalNormal):
    along_lines, maximises = "sparsity", False

    def applies(self) -> bool:
        return super().applies() and "sparsity" not in self.own

    def most_fitted(self, limit: float, slices: int) -> float:
        return limit / 8

    def laws(self, first: float, second: float, third: float) -> dict[str, Prior]:
        return {"sparsity": continuous.Beta(0.5, 1), "scale": continuous.HalfCauchy(third)}

    def solve(self, task: Task) -> None:
        from cmix._core import sparse_slices

        fitted, rows = task.fitted, task.fitted[3].shape[1]
        if task.subject == Subject.LOCATION:
            rule = sparsity.gauss_rule(task.out.shape[1])
        elif task.question == Question.EVIDENCE or (
            task.subject == Subject.DISPERSION or _are_fitted(task.asked, fitted)
        ):
            rule = sparsity.gauss_rule(sparsity.nodes_for(rows))
        else:
            rule = sparsity.graded_rule(rows)
        sparse_slices.solve(task, *rule)


def _are_fitted(asked: Columns, fitted: Columns) -> bool:
    """Whether the rows are the fitted ones, and each has been counted or repeats the one before."""
    y, sds, _, counts = fitted
    if any(a.shape != b.shape or (a != b).any() for a, b in ((asked[0], y), (asked[1], sds))):
        return False
    y, sds = (np.broadcast_to(column, counts.shape) for column in (y, sds))
    repeats = (y[:, 1:] == y[:, :-1]) & (sds[:, 1:] == sds[:, :-1])
    return bool(counts[:, 0].all() and (repeats | (counts[:, 1:] > 0)).all())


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
    from cmix.families.compound import Compound

    if not (isinstance(family, Compound) and is_built_in(family)):
        return None
    pair = family._pair
    kind = {
        pairs.NormalNormal: _SparseNormal if "sparsity" in family.priors else _NormalNormal,
        pairs.GammaPoisson: _GammaPoisson,
        pairs.BetaBinomial: _BetaBinomial,
    }.get(type(pair))
    if kind is None or pair.known.get("sparsity", 0) != 0:
        return None
    if family.columns.keys() != {"y", kind.size}:
        return None
    if not family.priors.keys() <= {kind.along_lines, kind.dispersion}:
        return None
    model = kind(family)
    return model if model.applies() else None
