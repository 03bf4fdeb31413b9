"""Steps 2 and 3 for a batch of summaries: weigh the members, then evaluate laws of X."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.data.summaries import Summary, pick
from cmix.errors import Crowded, Impossible
from cmix.families.base import Family
from cmix.laws import Blend, Law, law_of
from cmix.likelihood import SummaryLikelihood, total_log_likelihood
from cmix.weighing import integrator, maximise, weigh
from cmix.weighing.countable import refuse_impossible
from cmix.weighing.members import DROPPED_MASS, QUADRATURE_TOL, Weights

METHODS = ("mixture", "plugin")
_BLOCK = 2**16  # terms of a conditional law at a time
_WORTH_THINNING = 2**16  # members times rows

Statistic = Callable[..., Array]  # of a Law, and of the rows' "x" if they have one


class Mixture:
    """The weighted members for B sequences, of which U differ.

    Attributes:
        family: With no UNKNOWN left.
        summary: The B sequences.
        posterior: The weights for the U different ones.
        which: Which of the U each sequence is, or None if U = B.
    """

    def __init__(self, family: Family, summary: Summary, method: str, tol: float | None) -> None:
        if family.unknown:
            family = family.resolved(summary)
        self.family, self.summary, self.method, self.tol = family, summary, method, tol
        reduced, self.which = family.reduce(summary).distinct()
        self.likelihood = SummaryLikelihood(family, reduced, summary)
        try:
            self.posterior = self._weigh(reduced) if method == "mixture" else self._plug_in(reduced)
        except Impossible as error:
            if self.which is not None:
                error.slice_index = int(np.argmax(self.which == error.slice_index))
            error.family = family
            raise

    def _weigh(self, reduced: Summary) -> Weights:
        found = self.family.enumerate(reduced, self.tol or DROPPED_MASS)
        return weigh(self.likelihood, self.family.priors, self.tol) if found is None else found

    def _plug_in(self, reduced: Summary) -> Weights:
        best = self.family.maximise(reduced)
        if best is None:
            best = maximise(self.likelihood, self.family.priors)
        else:
            refuse_impossible(total_log_likelihood(self.family, reduced, best), best)
        return Weights(dict(best), np.ones((reduced.batch, 1)), np.zeros((1, 1)))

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

    @cached_property
    def log_evidence(self) -> Array:
        """ln Q(y) of each sequence, by Bayes' rule at its heaviest member.

        That takes one exact pass over the rows, whatever was reduced or compressed to weigh them.
        """
        weights = self.posterior.weights
        top = weights.argmax(axis=1)[:, None]

        def at_top(array: Array) -> Array:
            array = np.broadcast_to(array, weights.shape)
            return self.for_each_sequence(np.take_along_axis(array, top, axis=1))

        members = {name: at_top(values) for name, values in self.posterior.members.items()}
        log_likelihood = total_log_likelihood(self.family, self.summary, members)
        return (log_likelihood + at_top(self.posterior.log_prior) - np.log(at_top(weights)))[:, 0]

    def members_for(self, rows: int) -> "Members":
        """The members to average over for this many rows: a thinned set, where that pays."""
        if self.family.countable or rows * self.posterior.weights.size < _WORTH_THINNING:
            return Members.of(self.family, self.posterior)
        return self._thinned

    @cached_property
    def _thinned(self) -> "Members":
        posterior = self.posterior
        if posterior.weights.size > 1:
            posterior = integrator().thin(self.likelihood, posterior, self.tol or QUADRATURE_TOL)
        return Members.of(self.family, posterior)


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
        edges = range(batch + 1)
    for first, end in pairwise(edges):
        yield from mixtures(family, summary.take(slice(first, end)), method, tol, start + first)


class Members:
    """U sets of K weighted members of a family. Each parameter broadcasts to (U, K)."""

    def __init__(self, family: Family, values: Mapping[str, Array], weights: Array) -> None:
        self.family, self.values, self.weights = family, values, weights

    @classmethod
    def of(cls, family: Family, posterior: Weights) -> "Members":
        """The members of a posterior, without those that no sequence gives any weight."""
        values, weights = posterior.members, posterior.weights
        if weights.shape[1] > 64 and not (used := weights.any(axis=0)).all():
            values = {name: array.compress(used, axis=1) for name, array in values.items()}
            weights = weights.compress(used, axis=1)
        return cls(family, values, weights)

    def take(self, sets: Any) -> "Members":
        return Members(self.family, pick(self.values, sets), self.weights[sets])

    def arguments(self, rows: Mapping[str, Array]) -> tuple[Any, Any]:
        """`theta` and `rows` for the family's formulas, broadcasting to (U, K, R)."""
        theta = self.family.complete(
            {name: array[..., None] for name, array in self.values.items()}
        )
        return theta, SimpleNamespace(**{name: column[:, None] for name, column in rows.items()})

    def law(self, rows: Mapping[str, Array], length: int) -> Law:
        return law_of(self.family.conditional(*self.arguments(rows)), self.weights, length)

    def evaluate(self, statistic: Statistic, rows: Mapping[str, Array]) -> Array:
        """Step 3: a statistic of X's law at each row, (U, R). Rows broadcast to (U, R)."""

        def on_block(members: Members, rows: Mapping[str, Array], length: int) -> Array:
            law = members.law(rows, length)
            return statistic(law, rows["x"]) if "x" in rows else statistic(law)

        return self._in_blocks(on_block, rows, self._law_terms)

    def predictive(self, rows: Mapping[str, Array]) -> Array:
        """The probability or density of each row, (U, R)."""

        def on_block(members: Members, rows: Mapping[str, Array], length: int) -> Array:
            terms = np.exp(self.family.log_likelihood(*members.arguments(rows)))
            weights = members.weights[..., None]
            return np.broadcast_to(
                np.where(weights > 0, weights * terms, 0).sum(axis=1), (len(weights), length)
            ).copy()

        return self._in_blocks(on_block, rows, lambda _: self.weights.shape[1])

    def _law_terms(self, rows: Mapping[str, Array]) -> int:
        """How many numbers one row's law takes while it is built."""
        if self.family.alphabet is not None:
            return self.weights.shape[1] * self.family.alphabet.size
        ends = np.array([rows["y"][0].argmin(), rows["y"][0].argmax()])
        law = self.take(slice(1)).law(pick(rows, slice(1), ends), 2)
        pieces = len(law.pieces) if isinstance(law, Blend) else 0
        return self.weights.shape[1] * -(-pieces // 4)

    def _in_blocks(
        self,
        on_block: Callable[["Members", Mapping[str, Array], int], Array],
        rows: Mapping[str, Array],
        terms_per_row: Callable[[Mapping[str, Array]], int],
    ) -> Array:
        sets, length = len(self.weights), max([column.shape[1] for column in rows.values()])
        letters = 1 if self.family.alphabet is None else self.family.alphabet.size
        if self.weights.size * length * letters <= _BLOCK:
            return on_block(self, rows, length)
        terms = terms_per_row(rows)
        row_step = min(length, max(1, _BLOCK // max(terms, 1)))
        shared = letters > 1 and all(len(a) == 1 for a in (*self.values.values(), *rows.values()))
        per_set = row_step * (letters if shared else terms or 1) + self.weights.shape[1] * (
            not terms
        )
        set_step = math.ceil(4 * _BLOCK / per_set)
        results = np.empty((sets, length))
        for start in range(0, sets, set_step):
            some_sets = slice(start, start + set_step)
            members = self.take(some_sets)
            for first in range(0, length, row_step):
                block = some_sets, slice(first, first + row_step)
                results[block] = on_block(members, pick(rows, *block), results[block].shape[1])
        return results


class Rule:
    """A function of the weighted members and a row, ready for step 4."""

    def __init__(
        self, mixture: Mixture, function: Callable[[Members, Mapping[str, Array]], Array]
    ) -> None:
        self.mixture, self.function, self.which = mixture, function, mixture.which

    @classmethod
    def of_law(cls, mixture: Mixture, statistic: Statistic) -> "Rule":
        return cls(mixture, lambda members, rows: members.evaluate(statistic, rows))

    def on_shared(self, rows: dict[str, Array]) -> Array:
        return self.function(self.mixture.members_for(rows["y"].size), rows)

    def on_positions(self, rows: dict[str, Array]) -> Array:
        members = self.mixture.members_for(rows["y"].size)
        if self.which is None:
            return self.function(members, rows)
        step = math.ceil(16 * _BLOCK / members.weights.shape[1])
        parts = [slice(start, start + step) for start in range(0, self.which.size, step)]
        return np.vstack(
            [self.function(members.take(self.which[part]), pick(rows, part)) for part in parts]
        )
