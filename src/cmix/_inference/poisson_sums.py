"""Searches over two parameters whose sum is the mean of Poisson counts."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np

from cmix._core.poisson_search import search
from cmix._errors import ConvergenceError, Crowded
from cmix._extremes import greatest, least
from cmix._inference.members import MAX_MEMBERS, Weights
from cmix._priors import Choice, Discrete, Multiples, Prior
from cmix._priors.discrete import Lattice
from cmix._typing import Array
from cmix.special import log_poisson

_TOO_MANY = (
    f"the search over signal and background needs more than {MAX_MEMBERS} members for counts this "
    "large; use larger units, or continuous priors"
)


class LatticeSearch:
    """The certified posterior for two `Multiples`, or for one and a known number."""

    def __init__(self, terms: Mapping[str, Prior | float]) -> None:
        self.inner, self.outer = sorted(terms, key=lambda name: _prior_cost(terms[name]))
        self.outer_known = not isinstance(terms[self.outer], Multiples)
        self.in_order = self.inner == next(iter(terms))
        self.lattices = _lattice(terms[self.inner]), _lattice(terms[self.outer])

    @classmethod
    def covering(cls, terms: Mapping[str, Prior | float]) -> Self | None:
        """The search for these two numbers or priors, if it applies to them."""
        kinds = {type(term) for term in terms.values() if isinstance(term, Prior)}
        return cls(terms) if kinds == {Multiples} else None

    def __call__(self, sizes: Array, means: Array, tol: float) -> Weights:
        # A tenth of tol keeps truncation from deciding what are exact ties.
        needed, out, dropped = search(sizes, means, *self.lattices, 0.1 * tol, MAX_MEMBERS)
        if out is None:
            raise ConvergenceError(_TOO_MANY) if needed > MAX_MEMBERS else Crowded
        if self.outer_known:
            members = {self.inner: out[0]}
        elif self.in_order:
            members = {self.inner: out[0], self.outer: out[1]}
        else:
            members = {self.outer: out[1], self.inner: out[0]}
        return Weights(members, out[2], out[3], dropped)


def _prior_cost(term: Prior | float) -> float:
    """Nats of prior weight per unit of mean."""
    return -term.log_ratio / term.unit if isinstance(term, Multiples) else math.inf


def _lattice(term: Prior | float) -> tuple[float, float, float, float]:
    if isinstance(term, Multiples):
        return term.unit, term.unit, term.log_first, term.log_ratio
    assert not isinstance(term, Prior)
    return float(term), 0.0, 0.0, 0.0


def most_likely_sum(means: Array, terms: Mapping[str, Prior | float]) -> dict[str, Array]:
    """For each mean count, (B, 1), the most likely values of two discrete or known terms.

    The likelihood is unimodal in the sum, so for each value of one term only the two values of
    the other that bracket the mean can win. Ties go to the first value of the first term.
    """
    (first, outer), (second, inner) = (
        (name, term if isinstance(term, Discrete) else Choice(np.array([term])))
        for name, term in terms.items()
    )
    values = _values_up_to(outer, greatest(means))
    if len(means) > 1 and len(means) * values.size > MAX_MEMBERS:
        raise Crowded
    partners = inner.neighbours(means - values).reshape(len(means), -1)
    values = values.repeat(2)
    sums = values + partners
    sequence = np.arange(len(means))
    best = sums[sequence, _deviance(means, sums).argmin(axis=1), None]
    # Sums that differ by rounding alone, such as 0.1 + 0.2 and 0.3, are ties.
    winner = (np.abs(sums - best) <= 1e-15 * best).argmax(axis=1)
    found = {first: values[winner, None], second: partners[sequence, winner, None]}
    return {name: value for name, value in found.items() if isinstance(terms[name], Prior)}


def _deviance(means: Array, sums: Array) -> Array:
    """The loss in log-likelihood per position, with its small values kept accurate."""
    relative = (sums - means) / means
    deviance = log_poisson(means, means) - log_poisson(means, sums)
    if least(np.abs(relative)) >= 1e-4:
        return deviance
    near = means * relative**2 * (1 / 2 - relative / 3 + relative**2 / 4)
    return np.where(np.abs(relative) < 1e-4, near, deviance)


def _values_up_to(prior: Discrete, top: float) -> Array:
    """The prior's values in their order, as far as the first above `top`."""
    if not isinstance(prior, Lattice):
        return prior.window(1).values
    steps = min(max(math.floor((top - prior.low) / prior.unit) + 1, 0), prior.size - 1)
    if steps >= MAX_MEMBERS:
        raise ConvergenceError(_TOO_MANY)
    first = round((prior.low - prior.origin) / prior.unit)
    return prior.origin + np.arange(first, first + steps + 1) * prior.unit
