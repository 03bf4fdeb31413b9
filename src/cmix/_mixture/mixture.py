"""The weighted members for a batch of summaries, and the rules that they give."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from cmix._binning.interpolation import FEW_ROWS, few_rows, interpolated
from cmix._data.summaries import CLEAN, Summary, pick
from cmix._decision.averaging import Members, Need, Statistic
from cmix._decision.laws import Kind
from cmix._errors import Crowded, Impossible
from cmix._inference import maximise, weigh
from cmix._inference.members import DROPPED_MASS, QUADRATURE_TOL, Weights, certain
from cmix._lazy import once
from cmix._mixture.batches import weighed_together
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.node_reduction import Thinned
from cmix._mixture.probes import among, row_count, telling_rows
from cmix._mixture.pseudo_observations import StandIns, Weighed, chart_near, heaviest
from cmix._mixture.refinement import Tailor
from cmix._typing import Array
from cmix.families.base import Family

METHODS = ("mixture", "plugin")
_TAILORED_ROWS = 256
_CHEAP_ROWS = 2**16  # up to which one member's closed forms are quicker than a mesh


class Mixture:
    """The weighted members for B sequences, of which U differ.

    Attributes:
        family: With no UNKNOWN left.
        summary: The B sequences.
        posterior: The weights for the U different ones.
        which: Which of the U each sequence is, or None if U = B.
    """

    which: Array | None = None

    def __init__(
        self,
        family: Family,
        summary: Summary,
        method: str,
        tol: float | None,
        weighed: Weighed | None = None,
    ) -> None:
        if family.unknown:
            family = family.resolved(summary)
        self.family, self.summary, self.method, self.tol = family, summary, method, tol
        if weighed:
            self.likelihood, self.posterior = weighed
            return
        reduced, self.which = family.reduce(summary).distinct()
        try:
            if family.countable or reduced.counts.size <= FEW_ROWS / 8:
                self.likelihood = SummaryLikelihood(family, reduced, summary)
                self.posterior = self._weigh(self.likelihood, tol)
            else:
                stand_ins = StandIns(family, reduced, summary, self._weigh, tol)
                # A mesh pays sooner if it has one axis, or if the rows are weighed far more often.
                line = sum(column.size > 1 for column in reduced.rows.values()) == 1
                if method == "plugin":
                    sooner = line and not stand_ins.hints
                else:
                    sooner = line or len(family.priors) > 2
                self.likelihood, self.posterior = stand_ins.weighed(
                    mesh=sooner or reduced.counts.size > FEW_ROWS, rough=method != "plugin"
                )
        except Impossible as error:
            if self.which is not None:
                error.slice_index = int(np.argmax(self.which == error.slice_index))
            error.family = family
            raise

    def _weigh(self, likelihood: SummaryLikelihood, tol: float | None) -> Weights:
        family, reduced = self.family, likelihood.reduced
        if self.method != "plugin":
            enumerated = family.enumerate(reduced, tol or DROPPED_MASS)
            return enumerated or weigh(likelihood, family.priors, tol)
        best = family.maximise(reduced)
        if best is None:
            best = maximise(likelihood, family.priors)
        return certain(best, reduced.batch)

    def single(self, sequence: int) -> "Mixture":
        """The mixture of one of the sequences, without padding."""
        if self.summary.batch == 1:
            return self
        distinct = sequence if self.which is None else self.which[sequence]
        row = slice(distinct, distinct + 1)
        members, weights, log_prior, dropped_mass, error = self.posterior
        log_prior = log_prior[row if len(log_prior) > 1 else slice(1)]
        real = log_prior[0] > -math.inf
        one = copy.copy(self)
        vars(one).pop("log_evidence", None)
        one.summary, one.which = self.summary.take(slice(sequence, sequence + 1)), None
        one.likelihood = SummaryLikelihood(
            self.family, self.family.reduce(one.summary), one.summary
        )
        one.posterior = Weights(
            {name: values.compress(real, axis=1) for name, values in pick(members, row).items()},
            weights[row].compress(real, axis=1),
            log_prior.compress(real, axis=1),
            self.for_each_sequence(dropped_mass)[sequence],
            error,
        )
        return one

    def for_each_sequence(self, array: Any) -> Array:
        """An array with a first axis of U or 1, or a number, as one with B."""
        array = np.atleast_1d(array)
        if self.which is not None and len(array) > 1:
            return array[self.which]
        return np.broadcast_to(array, (self.summary.batch, *array.shape[1:]))

    @once
    def log_evidence(self) -> Array:
        """ln Q(y) of each sequence, by Bayes' rule at its heaviest member.

        That takes one exact pass over the rows, whatever was reduced or compressed to weigh them.
        """
        return self.log_evidence_over(0.0)

    def log_evidence_over(self, reference: Any) -> Array:
        """`log_evidence` less a log-likelihood, (B, 1), which cancels before any rounding."""
        weights = self.posterior.weights
        top = weights.argmax(axis=1)[:, None]

        def at_top(array: Array) -> Array:
            array = np.broadcast_to(array, weights.shape)
            return self.for_each_sequence(np.take_along_axis(array, top, axis=1))

        members = {name: at_top(values) for name, values in self.posterior.members.items()}
        log_likelihood = total_log_likelihood(self.family, self.summary, members) - reference
        return (log_likelihood + at_top(self.posterior.log_prior) - np.log(at_top(weights)))[:, 0]

    def members_for(self, rows: Mapping[str, Array], need: Need) -> Members:
        """The members to average over at these rows."""
        family = self.family
        if family.countable or self.method == "plugin":
            return Members.of(family, self.posterior)
        rows = {name: column for name, column in rows.items() if name != CLEAN}
        new = not among(rows, self.summary.rows, family.columns["y"].domain.whole)
        if not new and (need is Need.MEANS or (need is Need.CDFS and family.alphabet is not None)):
            return Members.of(family, self.posterior)
        sources: list[Mapping[str, Array]] = [rows]
        # A sample would miss rare rows, and the fitted mesh has some like them.
        if row_count(rows) > FEW_ROWS:
            fitted = all(column is self.summary.rows.get(name) for name, column in rows.items())
            sources = [self.likelihood.typical_rows, *([] if fitted else sources)]
        some = telling_rows(family, sources, _TAILORED_ROWS)
        key = new, *(column.tobytes() for column in some.values())
        known_key, members = self._tailored.get(need, (None, None))
        if members is None or known_key != key:
            tailor = Tailor(self.likelihood, self.posterior, self.tol or QUADRATURE_TOL, some)
            members = tailor.members(need, new)
            self._tailored[need] = key, members
        return members

    @once
    def _tailored(self) -> dict[Need, tuple[Any, Members | None]]:
        """The last members made for each need: an interval, for one, asks twice."""
        return {}


def mixtures(
    family: Family, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Mixture]]:
    """Step 2 on consecutive groups of sequences, as large as the priors and memory allow."""
    batch = summary.batch
    if batch == 0:
        return
    if batch == 1 or family.countable:
        try:
            mixture = Mixture(family, summary, method, tol)
        except Crowded:
            edges: Any = (0, batch // 2, batch)
        except Impossible as error:
            error.slice_index += start
            raise
        else:
            yield slice(start, start + batch), mixture
            return
    else:
        for place, (one, weighed) in enumerate(
            weighed_together(family, summary, method, tol), start
        ):
            if weighed:
                yield slice(place, place + 1), Mixture(weighed[0].family, one, method, tol, weighed)
            else:
                yield from mixtures(family, one, method, tol, place)
        return
    for first, end in pairwise(edges):
        yield from mixtures(family, summary.take(slice(first, end)), method, tol, start + first)


class Rule:
    """A function of the weighted members and a row, ready for step 4."""

    def __init__(
        self,
        mixture: Mixture,
        function: Callable[[Members, Mapping[str, Array]], Array],
        kind: Kind,
        need: Need | None = None,
    ) -> None:
        self.mixture, self.function, self.kind, self.which = mixture, function, kind, mixture.which
        self.need = need or Need.of(kind)

    @classmethod
    def of_law(
        cls, mixture: Mixture, statistic: Statistic, kind: Kind, need: Need | None = None
    ) -> "Rule":
        return cls(mixture, lambda members, rows: members.evaluate(statistic, rows), kind, need)

    def on_shared(self, rows: dict[str, Array]) -> Array:
        mixture, size = self.mixture, rows["y"].size
        members = mixture.members_for(rows, self.need)
        if size <= _TAILORED_ROWS or mixture.family.countable:
            return self.function(members, rows)
        cheap = members.weights.size == 1 and self.kind != "root" and not members.atom
        if cheap and mixture.family.alphabet is None and size <= _CHEAP_ROWS:
            return self.function(members, rows)
        chart = chart_near(mixture.family, mixture.summary, heaviest(mixture.posterior))
        if chart is None:
            return self.function(members, rows)
        tol = mixture.tol or QUADRATURE_TOL
        # All sets of few members would miss a kink that only light members have near a row.
        function = Thinned(members, self.function, self.kind, self.need, tol, 4 * chart.analytic)
        # Columns beyond the chart's matter to a cdf at varying x, and to the replicates' density.
        if CLEAN in rows or (self.need is Need.PREDICTIONS and len(rows) > 2):
            return function(rows)
        if chart.of_means and self.kind == "mean" and min(map(np.size, rows.values())) > 1:
            chart = chart.of_means
        unit = function.std if self.kind in ("mean", "root") else None
        few, density = few_rows(members.weights.size), self.need is Need.PREDICTIONS
        return interpolated(chart, rows, function, unit, tol / 2, few, density)

    def on_positions(self, rows: dict[str, Array]) -> Array:
        if self.which is None:
            return self.on_shared(rows)
        members = self.mixture.members_for(rows, self.need)
        step = math.ceil(2**20 / members.weights.shape[1])
        parts = [slice(start, start + step) for start in range(0, self.which.size, step)]
        return np.vstack(
            [self.function(members.take(self.which[part]), pick(rows, part)) for part in parts]
        )
