"""The maximum a posteriori plug-in: a mixture's most probable member, used alone."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from cmix._inference import maximise
from cmix._inference.members import Box, Guesses, Weights, certain
from cmix._mixture.mixture import Mixture
from cmix._priors import Continuous, Discrete
from cmix._typing import Array

_TIE = 1e-12  # relative; rounding must not choose between members of equal weight


def at_modes(groups: Iterable[tuple[slice, Mixture]]) -> Iterator[tuple[slice, Mixture]]:
    """For groups of consecutive sequences, the plug-ins at their posterior modes."""
    for part, mixture in groups:
        if mixture.family.countable:
            yield part, _plug_in(mixture, _heaviest(mixture.posterior))
            continue
        for place in range(part.start, part.stop):
            single = mixture.single(place - part.start)
            yield slice(place, place + 1), _plug_in(single, _densest(single))


def _plug_in(mixture: Mixture, members: Mapping[str, Array]) -> Mixture:
    posterior = certain(members, len(mixture.posterior.weights))
    return Mixture(mixture.family, mixture.summary, "plugin", None, posterior, mixture.which)


def _heaviest(posterior: Weights) -> dict[str, Array]:
    weights = posterior.weights
    top = (weights >= (1 - _TIE) * weights.max(axis=1, keepdims=True)).argmax(axis=1)[:, None]
    return {
        name: np.take_along_axis(np.broadcast_to(values, weights.shape), top, axis=1)
        for name, values in posterior.members.items()
    }


def _densest(mixture: Mixture) -> Mapping[str, Array]:
    try:
        return maximise(_Penalised(mixture), mixture.family.priors)
    except ValueError as error:
        raise ValueError(
            'method="map" needs a posterior with a bounded density; with the prior multiplied in, '
            f"{error}"
        ) from None


class _Penalised:
    """One sequence's `Likelihood`, times the priors' densities or weights."""

    batch = 1

    def __init__(self, mixture: Mixture) -> None:
        self.likelihood, self.priors = mixture.likelihood, mixture.family.priors
        self.start = {name: value.item() for name, value in _heaviest(mixture.posterior).items()}

    def __call__(self, members: Mapping[str, Array]) -> Array:
        total = self.likelihood(members)
        for name, prior in self.priors.items():
            if isinstance(prior, Continuous):
                total = total + prior.logpdf(members[name])
            elif isinstance(prior, Discrete):
                values, log_weights, _ = prior.window(int(prior.size))
                total = total + log_weights[(members[name][:, None] == values).argmax(axis=1)]
        return total

    def bound(self, box: Box) -> Array:
        return np.full(1, np.inf)

    def probe(self, members: Mapping[str, Array]) -> tuple[Array, Array]:
        return self.likelihood.probe(members)

    def modes(self) -> Guesses:
        return [self.start]
