"""Step 2 for many short sequences under continuous priors, which share each call of a formula."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cmix._data.stacking import stacked
from cmix._data.summaries import Summary, pick
from cmix._inference import MAX_CONTINUOUS, integrator
from cmix._inference.members import QUADRATURE_TOL, Weights, certain
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.refinement.test_functions import Probes, ranked_rows
from cmix._plan import thresholds
from cmix._priors import Continuous, typical_value
from cmix._typing import Array
from cmix.families.base import Family

_GROUP = 128  # sequences
_MOST_HINTS = 6


def weighed_together(
    families: Sequence[Family], summary: Summary, method: str, tol: float | None
) -> Iterator[tuple[Summary, tuple[SummaryLikelihood, Weights] | None]]:
    """Each sequence, with its likelihood and posterior unless it must be weighed alone."""
    for start in range(0, summary.batch, _GROUP):
        places = range(start, min(start + _GROUP, summary.batch))
        each = [summary.take(slice(place, place + 1)) for place in places]
        found = _weigh(families[start : start + _GROUP], each, method, tol or QUADRATURE_TOL)
        yield from ((one, found.get(index)) for index, one in enumerate(each))


def _weigh(
    families: Sequence[Family], each: list[Summary], method: str, tol: float
) -> dict[int, tuple[SummaryLikelihood, Weights]]:
    if len(each) < 2:
        return {}
    places: list[int] = []
    likelihoods: list[SummaryLikelihood] = []
    hints = []
    for place, (family, one) in enumerate(zip(families, each, strict=True)):
        reduced = family.reduce(one)
        if not (one.counts.size and 0 < reduced.counts.size <= thresholds().batched):
            continue
        own = family.resolved(one) if family.unknown else family
        if not _alike(own, likelihoods[0].family if likelihoods else own, one):
            continue
        if method == "plugin" and own.maximise(reduced) is not None:
            return {}  # the family has a solver of its own
        if len(guesses := own.modes(one)) <= _MOST_HINTS:
            places.append(place)
            likelihoods.append(SummaryLikelihood(own, reduced, one))
            hints.append(guesses)
    if len(places) < 2:
        return {}
    priors = [likelihood.family.priors for likelihood in likelihoods]
    if method == "plugin":
        best = integrator().maximise_each(_Sequences(likelihoods), likelihoods, priors, hints)
        found = {
            index: certain({name: np.full((1, 1), value) for name, value in member.items()})
            for index, member in best.items()
        }
    else:
        found = integrator().integrate_each(_Sequences(likelihoods), priors, hints, tol)
    return {places[index]: (likelihoods[index], weights) for index, weights in found.items()}


def _alike(family: Family, first: Family, readings: Summary) -> bool:
    """Whether one sequence's formulas and smooth priors can be computed with the first's."""
    if family.priors.keys() != first.priors.keys() or len(family.priors) > MAX_CONTINUOUS:
        return False
    for name, prior in family.priors.items():
        if not isinstance(prior, Continuous) or len(prior.parts()) > 1:
            return False
        if prior is not (other := first.priors[name]) and not (
            prior.formula.kind and type(prior) is type(other)
        ):
            return False
    # At an end of a column's domain, such as an error of 0, the formulas may follow the priors.
    columns = [name for name in family.columns if name != "y"]
    if family is first or all(
        readings.extent(n).low > family.columns[n].domain.low for n in columns
    ):
        return True
    member = {name: np.full((1, 1), typical_value(prior)) for name, prior in family.priors.items()}
    ours, theirs = (total_log_likelihood(own, readings, member) for own in (family, first))
    return bool(ours == theirs)


class _Sequences:
    """Likelihoods as `cmix._inference.members.Sequences`."""

    def __init__(self, likelihoods: list[SummaryLikelihood]) -> None:
        self.family = likelihoods[0].family
        self.reduced = stacked([likelihood.reduced for likelihood in likelihoods])
        same = all(each.reduced is each.readings for each in likelihoods)
        readings = self.reduced if same else stacked([each.readings for each in likelihoods])
        self.landmarks = [likelihood.landmarks for likelihood in likelihoods]
        self.telling = ranked_rows(self.family, readings)
        self.constants = {n: row for n, row in readings.rows.items() if row.size == 1 and n != "y"}

    def __call__(self, chosen: Array, members: Mapping[str, Array]) -> Array:
        some = Summary(pick(self.reduced.rows, chosen), self.reduced.counts[chosen])
        return total_log_likelihood(self.family, some, members)

    def probe(self, chosen: Array, members: Mapping[str, Array]) -> tuple[Array, Array]:
        rows = {name: column[:, chosen] for name, column in self.telling.items()}
        return Probes(self.family, rows | self.constants).moments(members)
