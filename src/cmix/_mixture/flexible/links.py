"""For each domain of X: the scale on which components are placed, and their kind."""

import math
from types import SimpleNamespace

import numpy as np

from cmix import sources
from cmix._typing import Array, Real, Theta
from cmix._weights import weighted_sum
from cmix.channels import Channel

_MOST_GROWTH = 10  # of a component's mean, by pseudo-events
_MOST_EVENTS = 3  # that one row counts for in the typical rate
_LEEWAY = 1.4  # the factor by which the pooled rate may miss the typical one
_SURPRISE = 6  # nats, that chance may cost a row beyond the logarithm of their number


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
        return math.log(x) if x else -math.inf

    def rough(self, x: Array, error: Array, counts: Array) -> tuple[Array, Array]:
        events = (x / error) ** 2  # with half an event added, as for Poisson counts
        exposure = events / x
        events = np.maximum(events - 0.5, 0)
        rate = _typical_ratio(events, exposure, counts)
        # Half an event in a tiny exposure must not pass for a huge rate.
        return np.log(x / _growth(0.5 / (rate * exposure), events, counts)), error / x

    def members(self, centres: Array, widths: Array) -> Theta:
        return SimpleNamespace(shape=widths**-2, mean=np.exp(centres))

    def with_events(self, centres: Array, widths: Array, events: Array) -> tuple[Array, Array]:
        growth = 1 + events * widths**2
        return centres + np.log(growth.clip(max=_MOST_GROWTH)), widths / growth**0.5


class Logit(Link):
    source = sources.Beta()

    def place(self, x: float) -> float:
        return math.log(x) - math.log1p(-x) if 0 < x < 1 else math.copysign(math.inf, x - 0.5)

    def rough(
        self, x: Array, error: Array, counts: Array, factor: Real = 1.0
    ) -> tuple[Array, Array]:
        """Each row's odds are expected to be its `factor` times the typical odds."""
        trials = x * (1 - x) / error**2
        hits, misses = (np.maximum(share * (trials + 1) - 0.5, 0) for share in (x, 1 - x))
        odds = factor * _typical_ratio(hits, misses, counts, factor)
        hits, misses = (
            (own + 0.5) * _growth(added / (own + 0.5), other, counts)
            for own, added, other in ((hits, 0.5 * odds, misses), (misses, 0.5 / odds, hits))
        )
        return np.log(hits / misses), np.sqrt(1 / hits + 1 / misses)

    def members(self, centres: Array, widths: Array) -> Theta:
        odds = np.exp(centres.clip(-300, 36))  # beyond that, the mean would round to 1
        return SimpleNamespace(
            mean=odds / (1 + odds), concentration=(2 + odds + 1 / odds) / widths**2
        )

    def with_events(self, centres: Array, widths: Array, events: Array) -> tuple[Array, Array]:
        a, b = ((1 + np.exp(sign * centres)) / widths**2 + events for sign in (1, -1))
        return np.log(a / b), np.sqrt(1 / a + 1 / b)


def ceiling(sizes: Array, counts: Array) -> Array:
    """Twice each sequence's second largest size, which one reading alone cannot raise."""
    sizes = np.where(counts > 0, sizes, 0)
    largest = np.arange(len(sizes)), sizes.argmax(axis=1)
    sizes[largest] *= counts[largest] > 1
    second = sizes.max(axis=1, keepdims=True)
    return np.where(second > 0, 2 * second, math.inf)


def _typical_ratio(events: Array, rest: Array, counts: Array, factor: Real | None = None) -> Array:
    """The pooled rate, or with a `factor` the odds; moved where a few rows own it."""
    odds, own = factor is not None, 1.0 if factor is None else factor
    amount, rest = events + rest if odds else rest, rest * own

    def pooled(weights: Array) -> Array:
        return (_total(events, weights) + 0.5) / (_total(rest, weights) + 0.5 * odds)

    counts = counts * np.fmin(ceiling(amount, counts) / amount, 1)
    ratio = pooled(counts)
    for _ in range(40):
        complement = 1 / (1 + ratio * own) if odds else 1
        expected = amount * (ratio * own * complement)
        sizes = expected * complement + abs(events - expected)
        capped = pooled(counts / np.fmax(sizes / _MOST_EVENTS, 1))
        moved = np.minimum(np.maximum(ratio, capped / _LEEWAY), capped * _LEEWAY)
        if not (moving := abs(moved - ratio) > 0.01 * ratio).any():
            break
        ratio = np.where(moving, moved, ratio)
    return ratio


def _growth(added: Array, events: Array, counts: Array) -> Array:
    """The factor 1 + `added` on exposures, which fades to 1 where the events plainly deny it."""
    growth = 1 + added
    if not (events * added > _SURPRISE).any():  # a bound on the loss
        return growth
    loss = events * (np.log(growth) - added / growth)  # of Poisson log-likelihood
    allowed = _SURPRISE + np.log1p(counts.sum(axis=1, keepdims=True))
    return growth ** (2 - loss / allowed).clip(0, 1)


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
