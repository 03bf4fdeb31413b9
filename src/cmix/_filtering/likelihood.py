"""A series' likelihood, as the integrator needs it."""

import itertools
import math

import numpy as np

from cmix._filtering.bursts import bursts, likely_bursts
from cmix._filtering.chains import Chains
from cmix._filtering.series import LONG, Series, count_of
from cmix._inference import integrator
from cmix._inference.continuous.node_reduction import Span
from cmix._inference.members import Box, Guesses
from cmix._lazy import once, scipy_special
from cmix._priors import Continuous, Discrete
from cmix._typing import Array, Named
from cmix.sources.chain import LEVELS

_WINDOW = 256  # positions
_SHORTER = 16  # times, from a series to the excerpt in which its modes are first sought
_COSTLY = 1e7  # nanoseconds
_DEGREE = 4
_DEPTH = 15.0  # nats; a mode so far below an excerpt's highest is far lower in the whole


class SeriesLikelihood:
    """The `Likelihood` of one series.

    Two unknown levels have one prior, so the posterior has a mirror image. A smooth factor that
    sums to 2 over the two moves the mass to where the coordinates are in order, and leaves the
    evidence and X's law as they were.
    """

    batch = 1
    unruly = LEVELS  # a level that the chain may never visit has thin, long tails

    def __init__(self, series: Series, plugin: bool, tol: float) -> None:
        self.series, self.plugin, self.located = series, plugin, series.size > LONG
        self.tol = tol

    def __call__(self, members: Named) -> Array:
        found = None
        if self.series.terms * count_of(members) > _COSTLY and not self.plugin:
            found = _by_polynomial(self.series, members, self.tol / 10)
        found = self.series.log_likelihood(members) if found is None else found
        if LEVELS[0] in members and not self.plugin:
            apart = (members[LEVELS[1]] - members[LEVELS[0]]) / self._blur
            found += math.log(2) + scipy_special.log_ndtr(apart)
        return found[None]

    @once
    def _blur(self) -> float:
        """Well below the error to which the readings could measure a level."""
        prior = self.series.family.priors[LEVELS[0]]
        if isinstance(prior, Discrete):
            return 1e-300
        return float(prior.middle()[1]) / (8 * math.sqrt(self.series.size + 1))

    def probe(self, members: Named) -> tuple[Array, Array]:
        means, variances = self.series.probe(members)
        if LEVELS[0] not in members:
            return means, variances
        low, high = self.series.family.complete(members).levels.T
        # Given one level, X may be so sure that only rounding would be left to compare.
        variances = (high - low) ** 2 * (means * (1 - means) + 1e-8)
        return low + (high - low) * means, variances

    def bound(self, box: Box) -> Array:
        return np.full(1, math.inf)

    def modes(self) -> Guesses:
        return self._modes

    @once
    def _modes(self) -> Guesses:
        series, priors = self.series, self.series.family.priors
        continuous = any(isinstance(prior, Continuous) for prior in priors.values())
        if not (continuous and isinstance(series, Chains)):
            return series.guesses()
        if not self.located:
            return [*series.guesses(), *bursts(series)]
        length = series.size // _SHORTER
        if series.terms < _COSTLY / 10 or length < LONG:
            length = LONG // 4 if series.kinds is None else LONG - _WINDOW
        part = SeriesLikelihood(series.excerpt(length // _WINDOW, _WINDOW), self.plugin, self.tol)
        modes, heights = integrator().locate(
            part, priors, part.modes(), self.plugin, scan=not part.located
        )
        high = heights > heights.max(initial=-math.inf) - _DEPTH
        if not high.any():
            return [{}]
        return [*itertools.compress(modes, high), *likely_bursts(series, part.series, modes[0])]


def _by_polynomial(series: Series, members: Named, tol: float) -> Array | None:
    """The log-likelihood from a few members, if all lie so close that it is a polynomial."""
    count, axes = count_of(members), len(members)
    powers = [p for p in itertools.product(range(_DEGREE + 1), repeat=axes) if sum(p) <= _DEGREE]
    if not 4 * len(powers) < count < 2**14 or series.size <= LONG:
        return None
    scores = np.array([(v - v.mean()) / (v.std() or 1.0) for v in members.values()]).T
    terms = np.prod(scores[:, None] ** np.array(powers), axis=2)
    span = Span(terms)
    span.extend(True, 1e-9, len(powers))
    checks = np.setdiff1d(np.linspace(0, count - 1, 12).astype(np.intp), span.pivots)
    chosen = np.append(span.pivots, checks)
    known = series.log_likelihood({name: values[chosen] for name, values in members.items()})
    top, size = known.max(), len(span.pivots)
    if not known.min() > top - 1e3:
        return None
    fitted = np.einsum("kp,p->k", terms, np.linalg.lstsq(terms[span.pivots], known[:size] - top)[0])
    # An error matters less where the likelihood is lower.
    errors = abs(fitted[checks] + top - known[size:]) * np.exp((known[size:] - top) / 2).clip(0.01)
    return fitted + top if errors.max(initial=0) < tol else None
