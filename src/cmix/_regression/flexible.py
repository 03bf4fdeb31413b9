"""A flexible source whose components move from position to position.

The conjugate named source is fitted first, as a guide. Each position's shift, as the other
positions see it, moves the components' centres, and its variance widens them.
"""

import math
from collections.abc import Hashable
from types import SimpleNamespace
from typing import NamedTuple, Self

import numpy as np

from cmix._core import dictionary
from cmix._data.summaries import Summary, pick, scattered
from cmix._decision.averaging import Need, Statistic
from cmix._lazy import once
from cmix._mixture.flexible import components
from cmix._mixture.flexible.compression import TOL
from cmix._mixture.flexible.inference import _totals
from cmix._mixture.flexible.laws import FlexibleLaws
from cmix._mixture.flexible.membership import Membership
from cmix._mixture.interface import Query
from cmix._plan import Plan, thresholds
from cmix._regression.family import POSITION, Regression
from cmix._regression.inference import Fitted, asked_rows
from cmix._regression.links import IDENTITY, LOG
from cmix._regression.marginals import Marginal
from cmix._regression.posterior import PARAMETER_TOL
from cmix._stored import Fields
from cmix._typing import Array, Generator, Named, Rows, Theta

_SHIFT, _SD = "shift of the components", "sd of that shift"
_SAMPLED, _EXTREME = 2**13, 2**9  # rows from which the components' weights are learnt
_COUPLED = 32  # draws, at least


class Shifted(components.Components):
    """Components that each row moves and widens."""

    def take(self, sets: Array | slice) -> "Shifted":
        return self

    def _arguments(self, rows: Named) -> tuple[Theta, Rows]:
        model, own = self.model, np.s_[:, self.model.atoms :, None]
        columns = {name: column[:, None] for name, column in rows.items()}
        centres = self.centres[own] + columns[_SHIFT]
        found = vars(model.link.members(centres, np.hypot(self.widths[own], columns[_SD])))
        names = model.pair._names.items()
        theta = {new: found[old] for new, (part, old) in names if part == "source"}
        return model.pair.complete(theta), SimpleNamespace(**columns)


class ShiftedLaws(NamedTuple):
    """The `Laws` at some rows, which have these `shifts`."""

    laws: FlexibleLaws
    shifts: Named

    @property
    def weights(self) -> Array:
        return self.laws.weights

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        return self.laws.evaluate(statistic, {**rows, **self.shifts})

    def predictive(self, rows: Named) -> Array:
        return self.laws.predictive({**rows, **self.shifts})

    def take(self, sets: Array | slice) -> Self:
        return self


class Flexibly:
    """The posterior of one sequence. Given `fields`, nothing is weighed again."""

    which = None

    def __init__(
        self,
        family: Regression,
        summary: Summary,
        method: str,
        tol: float | None,
        fields: Fields | None = None,
    ) -> None:
        self.family, self.summary, self.method, self.tol = family, summary, method, tol
        self.model = model = components.Model(family.compound)
        model.compiled, self.null = range(0), model.null  # the kernels know no shifts
        self.guide: Fitted | None = None
        if family.keys or family.grouped:
            named = guide_of(family)
            self.guide = Fitted(named, summary, method, PARAMETER_TOL, fields and fields["guide"])
            if family.grouped:
                self.family = family._with({"group_scale": self.guide.family.group_scale})
        self._last: tuple[Named, ShiftedLaws] | None = None
        if fields:
            self.origin, self.totals = fields["origin"], fields["totals"]
            self.components = Shifted(model, fields["centres"], fields["widths"])
            return
        self.origin, counts = 0.0, summary.counts
        shifts = self._shifts(asked_rows(Query(summary.rows, Need.MEANS)), np.True_, Need.MEANS)
        self.origin = summary.mean(shifts[_SHIFT][0])
        rows = {**summary.rows, **shifts, _SHIFT: shifts[_SHIFT] - self.origin}
        z, error, counts = self._residuals(rows, counts)
        found, masses = model.components(dictionary.survey(z, error, counts, model.null_place))
        self.components = Shifted(*found)
        index, counts = _sampled(z[0], error[0], counts[0])
        some = Summary(pick(rows, slice(1), index), counts[None])
        self.totals = _totals(self.components, masses, some, 0, method == "plugin", self.accuracy)

    def stored(self) -> Fields:
        _, centres, widths = self.components
        found = {"origin": self.origin, "centres": centres, "widths": widths, "totals": self.totals}
        return found | {"noise": self.family.learnt, "guide": self.guide and self.guide.stored()}

    @property
    def accuracy(self) -> float:
        return self.tol or TOL

    @property
    def plan(self) -> Plan:
        engine = "maximum likelihood" if self.method == "plugin" else "collapsed variational Bayes"
        return Plan(f"shifted components by {engine}", thresholds())

    @property
    def log_evidence(self) -> Array:
        raise AttributeError(
            "a Flexible fit has no likelihood of its shifts; compare fits by their predictive on "
            "held-out readings, or name a source"
        )

    @property
    def quadrature_error(self) -> float:
        return self.guide.quadrature_error if self.guide else 0.0

    @property
    def priors_in_words(self) -> dict[Hashable, str]:
        words = self.guide.priors_in_words if self.guide else {}
        return {name: words[name] for name in self.family.coefficients}

    def marginal(self, name: Hashable) -> Marginal:
        """The guide's posterior of a coefficient, or of `group_scale`."""
        if self.guide is None:
            return Marginal(np.array([self.family.known[str(name)]], float), np.ones(1))
        return self.guide.marginal(name)

    def refine(self, query: Query) -> ShiftedLaws:
        rows, predicts = asked_rows(query), query.need is Need.PREDICTIONS
        last = None if predicts else self._last
        if last and all(np.array_equal(last[0][name], column) for name, column in rows.items()):
            return last[1]
        fitted = np.zeros((1, 1), bool) if predicts else self._membership(rows)
        shifts = self._shifts(rows, fitted, Need.PREDICTIONS if predicts else Need.MEANS)
        laws = FlexibleLaws(self.components, self.totals, fitted & (self.method != "plugin"))
        found = ShiftedLaws(laws, shifts)
        if not predicts:
            self._last = {name: column.copy() for name, column in rows.items()}, found
        return found

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Independent draws, put in the order of the guide's, whose dependence they so take."""
        laws, shifts = self.refine(Query(rows, Need.CDFS))
        if self.guide is None:
            return laws.draw({**rows, **shifts}, out, rng)
        own, joint = np.empty((2, max(len(out), _COUPLED), out.shape[1]))
        laws.draw({**rows, **shifts}, own, rng)
        self.guide.draw(rows, joint, rng)
        np.put_along_axis(joint, joint.argsort(axis=0), np.sort(own, axis=0), axis=0)
        out[:] = joint[: len(out)]

    def bin_coordinates(self, query: Query) -> None:
        return None

    def single(self, sequence: int) -> Self:
        return self

    @once
    def _membership(self) -> Membership:
        rows = {name: column for name, column in self.summary.rows.items() if name != POSITION}
        return Membership(Summary(rows, self.summary.counts))

    def _shifts(self, rows: Named, fitted: Array | np.bool_, need: Need) -> dict[str, Array]:
        if self.guide is None:
            shift = np.broadcast_to(rows["offset"], rows["y"].shape)
            return {_SHIFT: shift - self.origin, _SD: np.zeros((1, 1))}
        mean, variance = self.guide.refine(Query(rows, need)).cavities(fitted)
        # The components' means are set on X's scale, where widening would otherwise lower them.
        mean += self.family.link.bend(mean) * np.minimum(variance, 1) / 2
        return {_SHIFT: mean - self.origin, _SD: np.sqrt(variance)}

    def _residuals(self, rows: Named, counts: Array) -> tuple[Array, Array, Array]:
        """Raw estimates less their shifts, on the link's scale; their errors; and their counts."""
        x, error, shift = (a + 0 * counts for a in (*self.model.rough(rows), rows[_SHIFT]))
        counts, link = np.where(error < math.inf, counts, 0.0), self.family.link
        if link is IDENTITY:
            z = x - shift
        elif link is LOG:
            z, error = self.model.link.rough(
                x / LOG.inverse(shift), error / LOG.inverse(shift), counts
            )
        else:  # each row gains half a success and half a failure, and more at the odds expected
            trials = x * (1 - x) / error**2
            hits, misses = (np.fmax(share * (trials + 1) - 0.5, 0) for share in (x, 1 - x))
            odds = LOG.inverse(shift)
            odds *= ((counts * hits).sum() + 0.5) / (np.nansum(counts * misses * odds) + 0.5)
            hits, misses = hits + 0.5 * (1 + odds), misses + 0.5 * (1 + 1 / odds)
            z, error = np.log(hits / misses) - shift, np.sqrt(1 / hits + 1 / misses)
        z, error = components._regular(
            z, np.hypot(error, rows[_SD]), counts > 0, self.model.null_place
        )
        return z, error, counts


def guide_of(family: Regression) -> Regression:
    """The same regression with the named source that is conjugate to the channel."""
    named = components.Model(family.compound).pair
    return Regression(
        named, "offset" in family.added, family.terms, family._values.get("group_scale")
    )


def _sampled(z: Array, error: Array, counts: Array) -> tuple[Array, Array]:
    """Some rows and their counts, which stand for all. The most extreme stand for themselves."""
    if z.size <= _SAMPLED + _EXTREME:
        return np.arange(z.size), counts
    order = np.argsort((z - np.median(z)) / error, kind="stable")
    ends, bulk = (
        np.r_[order[: _EXTREME // 2], order[-_EXTREME // 2 :]],
        order[_EXTREME // 2 : -_EXTREME // 2],
    )
    chosen = bulk[scattered(bulk.size, _SAMPLED)]
    shares = counts[chosen] * counts[bulk].sum() / max(counts[chosen].sum(), 1)
    return np.r_[ends, chosen], np.r_[counts[ends], shares]
