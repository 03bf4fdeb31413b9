"""The engines whose result is a set of weighted members: exact sums, quadrature, the plug-in."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import CLEAN, Summary, pick
from cmix._decision.averaging import Members, Need
from cmix._errors import Crowded, Impossible
from cmix._inference import maximise, weigh
from cmix._inference.members import DROPPED_MASS, QUADRATURE_TOL, Weights, certain
from cmix._lazy import once
from cmix._mixture.batches import weighed_together
from cmix._mixture.first_stage import default_tol, learn_noise
from cmix._mixture.interface import Query
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.pseudo_observations import PseudoObservations, coordinates_near
from cmix._mixture.refinement.members import Refinement
from cmix._mixture.refinement.test_functions import among, heaviest, row_count
from cmix._plan import Plan, choose, thresholds
from cmix._typing import Array, Real
from cmix.families.base import Family

if TYPE_CHECKING:
    from cmix._mixture.lines import Lines


class Mixture:
    """The `Inference` that is a set of weighted members.

    Given a `posterior`, and `which` if some sequences share it, nothing is weighed again.

    Attributes:
        posterior: The members, weights and errors of the U different sequences.
    """

    family: Family
    summary: Summary
    posterior: Weights
    _coordinates: BinCoordinates | None = None
    _last: tuple[object, Members | None] | None = None

    def __init__(
        self,
        family: Family,
        summary: Summary,
        method: str,
        tol: float | None,
        posterior: Weights | None = None,
        which: Array | None = None,
    ) -> None:
        if family.noise_law and summary.batch == 1:
            family = learn_noise(family, summary, method, Mixture)
            tol = tol or default_tol(family)
        if family.unknown:
            family = family.resolved(summary)
        self.family, self.summary, self.method, self.tol = family, summary, method, tol
        self.which, self._limits = which, thresholds()
        try:
            self.posterior = posterior or self._weighed()
        except Impossible as error:
            if self.which is not None:
                error.slice_index = int(np.argmax(self.which == error.slice_index))
            error.family = family
            raise

    def _weighed(self) -> Weights:
        reduced, self.which = self.family.reduce(self.summary).distinct()
        self._reduced = reduced
        if self.family.countable or self.plan.compression == "none":
            self.likelihood = SummaryLikelihood(self.family, reduced, self.summary)
            return self._weigh(self.likelihood)
        rows = PseudoObservations(self.family, reduced, self.summary, self.plan, self.accuracy)
        self.likelihood, posterior = rows.weighed(self._weigh)
        self.plan, self._coordinates = rows.plan, rows.coordinates
        return posterior

    def _weigh(self, likelihood: SummaryLikelihood) -> Weights:
        family, reduced, tol = self.family, likelihood.reduced, self.tol
        if self.method != "plugin":
            enumerated = family.enumerate(reduced, tol or DROPPED_MASS)
            return enumerated or weigh(likelihood, family.priors, tol)
        best = family.maximise(reduced)
        if best is None:
            best = maximise(likelihood, family.priors)
        return certain(best, reduced.batch)

    @once
    def _reduced(self) -> Summary:
        return self.family.reduce(self.summary).distinct()[0]

    @once
    def plan(self) -> Plan:
        if self.family.countable:  # a tally need not count its rows
            return choose(self.family, self.method, limits=self._limits)
        axes = sum(column.size > 1 for column in self._reduced.rows.values())
        return choose(self.family, self.method, self._reduced.counts.size, axes, self._limits)

    @once
    def likelihood(self) -> SummaryLikelihood:
        """That of the U sequences, which is right wherever the posterior has weight."""
        if self.plan.compression == "none":
            return SummaryLikelihood(self.family, self._reduced, self.summary)
        rows = PseudoObservations(
            self.family, self._reduced, self.summary, self.plan, self.accuracy
        )
        return rows.likelihood_near(self.posterior)

    @property
    def dropped_mass(self) -> Real:
        return self.posterior.dropped_mass

    @property
    def quadrature_error(self) -> Real:
        return self.posterior.quadrature_error

    @property
    def accuracy(self) -> float:
        return self.tol or QUADRATURE_TOL

    def single(self, sequence: int) -> "Mixture":
        """The mixture of one of the sequences, without padding."""
        if self.summary.batch == 1:
            return self
        distinct = sequence if self.which is None else self.which[sequence]
        row = slice(distinct, distinct + 1)
        members, weights, log_prior, dropped_mass, error = self.posterior
        log_prior = log_prior[row if len(log_prior) > 1 else slice(1)]
        real = log_prior[0] > -math.inf
        posterior = Weights(
            {name: values.compress(real, axis=1) for name, values in pick(members, row).items()},
            weights[row].compress(real, axis=1),
            log_prior.compress(real, axis=1),
            self.for_each_sequence(dropped_mass)[sequence],
            error,
        )
        summary = self.summary.take(slice(sequence, sequence + 1))
        return Mixture(self.family, summary, self.method, self.tol, posterior)

    def for_each_sequence(self, values: Real) -> Array:
        """An array with a first axis of U or 1, or a number, as one with B."""
        array = np.atleast_1d(values)
        if self.which is not None and len(array) > 1:
            return array[self.which]
        return np.broadcast_to(array, (self.summary.batch, *array.shape[1:]))

    @once
    def log_evidence(self) -> Array:
        """ln Q(y) of each sequence, by Bayes' rule at its heaviest member.

        That takes one exact pass over the rows, whatever was reduced or compressed to weigh them.
        """
        return self.log_evidence_over(0.0)

    def log_evidence_over(self, reference: Real) -> Array:
        """`log_evidence` less a log-likelihood, (B, 1), which cancels before any rounding."""
        weights = self.posterior.weights
        top = weights.argmax(axis=1)[:, None]

        def at_top(array: Array) -> Array:
            array = np.broadcast_to(array, weights.shape)
            return self.for_each_sequence(np.take_along_axis(array, top, axis=1))

        members = {name: at_top(values) for name, values in self.posterior.members.items()}
        log_likelihood = total_log_likelihood(self.family, self.summary, members) - reference
        return (log_likelihood + at_top(self.posterior.log_prior) - np.log(at_top(weights)))[:, 0]

    @property
    def exact(self) -> bool:
        """Whether the fitted members answer every query."""
        return self.family.countable or self.method == "plugin"

    def refine(self, query: Query) -> Members:
        """The members to average over for this query."""
        if self.exact:
            return Members.of(self.family, self.posterior)
        if query.need is Need.CDFS and self.family.alphabet is None:
            few = row_count(query.rows) <= self._limits.lines
            if few and self.lines and (members := self._on_lines(self.lines, query)):
                return members
        return self._refinement(*query)

    @once
    def lines(self) -> "Lines | None":
        """A quicker way to cdfs, for a short sequence."""
        if self.exact or not 0 < self.summary.counts.size <= self._limits.lines:
            return None
        from cmix._mixture.lines import Lines

        return Lines.of(self)

    def _on_lines(self, lines: "Lines", query: Query) -> Members | None:
        key = query.tail, *((n, c.tobytes()) for n, c in query.rows.items() if n != CLEAN)
        last = self._last
        if last is None or last[0] != key:  # an interval, for one, asks twice
            last = self._last = key, lines.members(query)
        return last[1]

    @once
    def _refinement(self) -> Refinement:
        fitted = self.family, self.summary.rows, self.posterior
        return Refinement(*fitted, self.likelihood, self.accuracy)

    def bin_coordinates(self, query: Query) -> BinCoordinates | None:
        fitted = self._coordinates  # if they were derived, that took several calls of the formulas
        if fitted and not fitted.analytic and among(query.rows, self.summary.rows, False):
            return fitted
        limits, members = self.plan.limits, heaviest(self.posterior)
        many = row_count(query.rows) > min(limits.interpolated, limits.binned)
        return coordinates_near(self.family, self.summary, members, query.rows, derive=many)


def separate_mixtures(
    families: Sequence[Family],
    summary: Summary,
    method: str,
    tol: float | None,
    places: Sequence[int],
) -> Iterator[Mixture]:
    """Step 2 on each sequence, under a family with continuous priors. Errors name its place."""
    weighed = weighed_together(families, summary, method, tol)
    for family, place, (one, found) in zip(families, places, weighed, strict=True):
        if found is None:
            yield from (mixture for _, mixture in mixtures(family, one, method, tol, place))
            continue
        likelihood, posterior = found
        mixture = Mixture(likelihood.family, one, method, tol, posterior)
        mixture.likelihood = likelihood
        mixture.plan = choose(family, method)._replace(batched=True)
        yield mixture


def mixtures(
    family: Family, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Mixture]]:
    """Step 2 on consecutive groups of sequences, as large as the priors and memory allow."""
    batch, again = summary.batch, partial(mixtures, family, method=method, tol=tol)
    if batch == 0:
        return
    if batch > 1 and family.noise_law and family.priors:  # each slice has its own first stage
        for b in range(batch):
            yield from again(summary.take(slice(b, b + 1)), start=start + b)
        return
    if batch > 1 and not family.countable:
        places = range(start, start + batch)
        each = separate_mixtures([family] * batch, summary, method, tol, places)
        yield from ((slice(b, b + 1), one) for b, one in zip(places, each, strict=True))
        return
    try:
        mixture = Mixture(family, summary, method, tol)
    except Crowded:
        pass
    except Impossible as error:
        error.slice_index += start
        raise
    else:
        yield slice(start, start + batch), mixture
        return
    half = batch // 2
    yield from again(summary.take(slice(half)), start=start)
    yield from again(summary.take(slice(half, batch)), start=start + half)
