"""For each domain of X: the scale on which components are placed, and their kind."""

import math
from types import SimpleNamespace

import numpy as np

from cmix import sources
from cmix._typing import Array, Theta
from cmix._weights import weighted_sum
from cmix.channels import Channel

_MOST_GROWTH = 10  # of a component's mean, by pseudo-events


class Link:
    """The identity, with normal components."""

    source: sources.Source = sources.Normal()

    def place(self, x: float) -> float:
        """A value of X on this scale."""
        return x

    def rough(self, x: Array, error: Array, counts: Array) -> tuple[Array, Array]:
        """Raw estimates and their errors, all (U, R), on this scale."""
        return x, error

    def members(self, centres: Array, widths: Array) -> Theta:
        """The parameters of `source` that have about these centres and widths on this scale."""
        return SimpleNamespace(mean=centres, scale=widths)

    def with_events(self, centres: Array, widths: Array, events: Array) -> tuple[Array, Array]:
        """The centres and widths once so many pseudo-events are added to each component."""
        return centres, widths


class Log(Link):
    source = sources.Gamma()

    def place(self, x: float) -> float:
        return float(np.log(x))

    def rough(self, x: Array, error: Array, counts: Array) -> tuple[Array, Array]:
        events = (x / error) ** 2  # with half an event added, as for Poisson counts
        exposure = events / x
        pooled = (_total(np.maximum(events - 0.5, 0), counts) + 0.5) / _total(exposure, counts)
        # Half an event in a tiny exposure must not pass for a huge rate.
        return np.log(x / (1 + 0.5 / (pooled * exposure))), error / x

    def members(self, centres: Array, widths: Array) -> Theta:
        return SimpleNamespace(shape=widths**-2, mean=np.exp(centres))

    def with_events(self, centres: Array, widths: Array, events: Array) -> tuple[Array, Array]:
        growth = 1 + events * widths**2
        return centres + np.log(growth.clip(max=_MOST_GROWTH)), widths / growth**0.5


class Logit(Link):
    source = sources.Beta()

    def place(self, x: float) -> float:
        return float(np.log(x) - np.log1p(-x))

    def rough(self, x: Array, error: Array, counts: Array) -> tuple[Array, Array]:
        trials = x * (1 - x) / error**2
        hits, misses = (np.maximum(share * (trials + 1) - 0.5, 0) for share in (x, 1 - x))
        odds = (_total(hits, counts) + 0.5) / (_total(misses, counts) + 0.5)
        hits, misses = hits + 0.5 * (1 + odds), misses + 0.5 * (1 + 1 / odds)
        return np.log(hits / misses), np.sqrt(1 / hits + 1 / misses)

    def members(self, centres: Array, widths: Array) -> Theta:
        odds = np.exp(centres.clip(-300, 36))  # beyond that, the mean would round to 1
        return SimpleNamespace(
            mean=odds / (1 + odds), concentration=(2 + odds + 1 / odds) / widths**2
        )

    def with_events(self, centres: Array, widths: Array, events: Array) -> tuple[Array, Array]:
        a, b = ((1 + np.exp(sign * centres)) / widths**2 + events for sign in (1, -1))
        return np.log(a / b), np.sqrt(1 / a + 1 / b)


def _total(values: Array, counts: Array) -> Array:
    return weighted_sum(counts, values)[:, None]


def link_of(channel: Channel) -> Link:
    """The link for the values that a channel accepts."""
    low, high, noun, whole = channel.accepts
    if not whole and high > 1e300 and (low < -1e300 or 0 <= low < 1e-300):
        return Link() if low < 0 else Log()
    if not whole and 0 <= low < 1e-300 and math.isclose(high, 1):
        return Logit()
    raise ValueError(
        f"Flexible needs an X that is real, positive or a proportion, but channel={channel!r} "
        f"takes {noun}; name a source that keeps to that"
    )
