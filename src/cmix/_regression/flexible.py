"""A flexible source whose components move from position to position.

The conjugate named source is fitted first, as a guide, without any readings that are far beyond the
rest. Each position's shift, as the other positions see it, moves the components' centres, and its
variance widens them.
"""

import math
from collections.abc import Hashable
from typing import Self

import numpy as np

from cmix._data.summaries import Summary, pick, scattered
from cmix._decision.averaging import Need
from cmix._lazy import once
from cmix._mixture.flexible import components
from cmix._mixture.flexible.compression import TOL
from cmix._mixture.flexible.inference import _totals
from cmix._mixture.flexible.laws import FlexibleLaws
from cmix._mixture.flexible.links import Logit
from cmix._mixture.flexible.membership import Membership
from cmix._mixture.interface import Query
from cmix._plan import Plan, thresholds
from cmix._regression.family import POSITION, Regression
from cmix._regression.inference import Fitted, asked_rows
from cmix._regression.laws import WIDE, Cavities
from cmix._regression.links import IDENTITY, LOG
from cmix._regression.marginals import Linear, Marginal
from cmix._regression.posterior import PARAMETER_TOL
from cmix._regression.shifted import (
    SD,
    SHIFT,
    Shifted,
    ShiftedLaws,
    Summed,
    rules_for,
    shifted_laws,
)
from cmix._stored import Fields
from cmix._typing import Array, Generator, Named
from cmix.channels._backgrounds import DISPERSION, MEAN

_SAMPLED, _EXTREME = 2**15, 2**9  # rows from which the components' weights are learnt
_SUMMED = 2**9  # of those rows may have shifts that need nodes: they cost much and tell little
_COUPLED = 32  # draws, at least
_FAR = 4.5  # robust standard deviations, beyond which a reading is left out of the guide
_DERIVED = POSITION, MEAN, DISPERSION  # columns that do not tell which row it is
_ROUNDS = 4  # of leaving readings out


class FlexibleRegression:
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
        self.model = model = components.Model(family.compound, tol)
        self.null, self._declared = model.null, family
        if model.estimated:  # its kernel prepares too much for each set of components
            model.compiled = range(0)
        self.guide: Fitted | None = None
        self._last: tuple[Named, ShiftedLaws] | None = None
        self._lead(fields["kept"] if fields else np.ones(summary.counts.size, bool), fields)
        if fields:
            self.origin, self.totals = fields["origin"], fields["totals"]
            self.components = Shifted(model, fields["centres"], fields["widths"])
            return
        for left in range(_ROUNDS * bool(self.guide), -1, -1):
            rows, shift = self._shifted_rows()
            z, error, counts = self._residuals(rows, summary.counts)
            # A guide that was led astray finds ordinary readings far too, so each is judged anew.
            kept = ~_is_far(z[0], error[0], counts[0]) if left else self.kept
            if (kept != self.kept).sum() <= (~self.kept).sum() // 10:
                break
            self._lead(kept, None)
        scales = components.Linked.of(z, error, counts).scales(model.null_place)
        found, masses = model.components(scales)
        self.components = Shifted(*found)
        index, counts = _sampled(z[0], error[0], counts[0])
        summed = Summed(*found)
        summed.origin, summed.rules = self.origin, []
        if shift and family.link is not IDENTITY:
            wide = np.flatnonzero(shift.variance[0, index] > WIDE)
            spare = np.delete(wide, scattered(wide.size, _SUMMED))
            index, counts = np.delete(index, spare), np.delete(counts, spare)
            summed.rules = rules_for(Cavities(*(a[:, index] for a in shift)), family.link)
        some = Summary(pick(rows, slice(1), index), counts[None])
        self.totals = _totals(summed, masses, some, 0, method == "plugin", self.accuracy)

    def stored(self) -> Fields:
        _, centres, widths = self.components
        found = {"origin": self.origin, "centres": centres, "widths": widths, "totals": self.totals}
        guide = {"guide": self.guide and self.guide.stored(), "kept": self.kept}
        return found | guide | {"noise": self.family.learnt}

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

    def marginal(self, name: Hashable) -> Marginal | Linear:
        """The guide's posterior of a coefficient, or of `group_scale`.

        As in quasi-likelihood, a coefficient's is widened if the guide's tails are too light.
        """
        if self.guide is None:
            return Marginal(np.array([self.family.known[str(name)]], float), np.ones(1))
        return self.guide.marginal(name, max(self.guide.dispersion, 1))

    def refine(self, query: Query) -> ShiftedLaws:
        rows, predicts = asked_rows(query), query.need is Need.PREDICTIONS
        last = None if predicts else self._last
        if last and all(np.array_equal(last[0][name], column) for name, column in rows.items()):
            return last[1]
        fitted = np.zeros((1, 1), bool) if predicts else self._membership(rows)
        in_guide = fitted if predicts or self.kept.all() else self._in_guide(rows)
        shift = self._cavities(rows, in_guide, Need.PREDICTIONS if predicts else Need.MEANS)
        laws = FlexibleLaws(self.components, self.totals, fitted & (self.method != "plugin"))
        bare = shift.new if shift and predicts else self.model.rough(rows)[1] == math.inf
        rules = rules_for(shift, self.family.link, bare)
        found = shifted_laws(laws, self._shifts(rows, shift), rows["y"].size, rules, self.origin)
        if not predicts:
            self._last = {name: column.copy() for name, column in rows.items()}, found
        return found

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Independent draws, put in the order of the guide's, whose dependence they so take."""
        laws = self.refine(Query(rows, Need.CDFS))
        if self.guide is None:
            return laws.draw(rows, out, rng)
        own, joint = np.empty((2, max(len(out), _COUPLED), out.shape[1]))
        laws.draw(rows, own, rng)
        self.guide.draw(rows, joint, rng)
        np.put_along_axis(joint, joint.argsort(axis=0), np.sort(own, axis=0), axis=0)
        out[:] = joint[: len(out)]

    def bin_coordinates(self, query: Query) -> None:
        return None

    def single(self, sequence: int) -> Self:
        return self

    def _lead(self, kept: Array, fields: Fields | None) -> None:
        """Fits the guide to the rows that are `kept`."""
        family, self.kept = self._declared, kept
        if family.keys or family.grouped:
            named, summary = guide_of(family), self.summary.where(kept)
            stored = fields and fields["guide"]
            self.guide = Fitted(named, summary, self.method, PARAMETER_TOL, stored)
            if family.grouped:
                self.family = family._with({"group_scale": self.guide.family.group_scale})

    @once
    def _membership(self) -> Membership:
        return _membership_of(self.summary)

    @once
    def _in_guide(self) -> Membership:
        return _membership_of(self.summary.where(self.kept))

    def _shifted_rows(self) -> tuple[dict[str, Array], Cavities | None]:
        """The fitted rows with their shifts, whose mean becomes the origin; and their laws."""
        summary, self.origin = self.summary, 0.0
        rows = asked_rows(Query(summary.rows, Need.MEANS))
        cavities = self._cavities(rows, self.kept[None], Need.MEANS)
        shifts = self._shifts(rows, cavities)
        self.origin = summary.mean(shifts[SHIFT][0])
        shifts[SHIFT] = shifts[SHIFT] - self.origin
        return {**summary.rows, **shifts}, cavities

    def _cavities(self, rows: Named, in_guide: Array, need: Need) -> Cavities | None:
        return self.guide.refine(Query(rows, need)).cavities(in_guide) if self.guide else None

    def _shifts(self, rows: Named, cavities: Cavities | None) -> dict[str, Array]:
        if cavities is None:
            shift = np.broadcast_to(rows["offset"], rows["y"].shape)
            return {SHIFT: shift - self.origin, SD: np.zeros((1, 1))}
        mean, variance, *_ = cavities
        # The components' means are set on X's scale, where widening would otherwise lower them.
        # Wider shifts get nodes instead, and these columns then serve only to place components.
        mean = mean + self.family.link.bend(mean) * np.minimum(variance, WIDE) / 2
        return {SHIFT: mean - self.origin, SD: np.sqrt(variance)}

    def _residuals(self, rows: Named, counts: Array) -> tuple[Array, Array, Array]:
        """Raw estimates less their shifts, on the link's scale; their errors; and their counts."""
        x, error, shift = (a + 0 * counts for a in (*self.model.rough(rows), rows[SHIFT]))
        counts, link = np.where(error < math.inf, counts, 0.0), self.family.link
        if link is IDENTITY:
            z = x - shift
        elif link is LOG:
            z, error = self.model.link.rough(
                x / LOG.inverse(shift), error / LOG.inverse(shift), counts
            )
        else:
            z, error = Logit().rough(x, error, counts, LOG.inverse(shift))
            z -= shift
        z, error = components._regular(
            z, np.hypot(error, rows[SD]), counts > 0, self.model.null_place
        )
        return z, error, counts


def guide_of(family: Regression) -> Regression:
    """The same regression with the named source that is conjugate to the channel."""
    named = components.Model(family.compound).pair
    return Regression(
        named, "offset" in family.added, family.terms, family._values.get("group_scale")
    )


def _membership_of(summary: Summary) -> Membership:
    rows = {name: column for name, column in summary.rows.items() if name not in _DERIVED}
    return Membership(Summary(rows, summary.counts))


def _is_far(z: Array, error: Array, counts: Array) -> Array:
    """Whether each residual is far beyond the bulk, whose spread a few readings show poorly."""
    if not counts.any():
        return counts > 0
    some = scattered(z.size, _SAMPLED // 8)

    def quantile(values: Array, level: float) -> float:
        weights = counts[some] + 1e-300
        return float(np.quantile(values[some], level, weights=weights, method="inverted_cdf"))

    distances = abs(z - quantile(z, 0.5))
    total = quantile(distances, 0.8) / 1.28
    spread = max(total**2 - quantile(error, 0.5) ** 2, total**2 / 4) ** 0.5  # without the noise
    size = max(counts.sum(), 1)
    far = max(_FAR + 30 / size, 1 + math.sqrt(2 * math.log(size)))  # beyond what chance brings
    return (distances > far * np.hypot(error, spread)) & (counts > 0)


def _sampled(z: Array, error: Array, counts: Array) -> tuple[Array, Array]:
    """Some rows and their counts, which stand for all. The most extreme stand for themselves.

    The others are sorted by their errors, roughly, and then by z. Each run of equal count is
    replaced by the row in its middle.
    """
    if z.size <= _SAMPLED + _EXTREME:
        return np.arange(z.size), counts
    order = np.argsort((z - np.median(z)) / error, kind="stable")
    ends, bulk = np.split(np.roll(order, _EXTREME // 2), [_EXTREME])
    bulk = bulk[np.argsort(np.round(8 * np.log(error[bulk])), kind="stable")]
    totals = counts[bulk].cumsum()
    step = totals[-1] / _SAMPLED
    middles = totals.searchsorted((np.arange(_SAMPLED) + 0.5) * step)
    chosen, runs = np.unique(middles, return_counts=True)
    return np.r_[ends, bulk[chosen]], np.r_[counts[ends], runs * step]
