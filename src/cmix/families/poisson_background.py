"""Poisson counts in a Poisson background."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from cmix._data.summaries import Summary
from cmix._extremes import greatest
from cmix._inference.members import Box, Weights
from cmix._inference.poisson_sums import LatticeSearch, most_likely_sum
from cmix._priors import Multiples, Prior
from cmix._priors.continuous import BetaPrime
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Rows, Shape, Theta
from cmix.domains import COUNTS, NON_NEGATIVE, Column
from cmix.families.base import Family, OnlySum
from cmix.pieces import Binomial, Piece
from cmix.special import log_poisson

_ONE = np.ones(())
_MOST_SOURCES = 30  # under the default weights 2^−n; at 60, intervals hold only 58%


class PoissonBackground(Family):
    """X ~ Poisson(signal), and the reading is X plus Poisson(background).

    The readings show only the sum of the two means, so the priors must tell them apart. One of
    them may be UNKNOWN: its prior has density m / (m + value)², where m is about the mean reading.

    Args:
        signal: The mean of the clean count.
        background: The mean of the added count.
    """

    parameters = {"signal": NON_NEGATIVE, "background": NON_NEGATIVE}
    columns = {"y": Column(COUNTS)}

    def __init__(self, signal: Value, background: Value) -> None:
        super().__init__(signal=signal, background=background)

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return log_poisson(rows.y, theta.signal + theta.background)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        mean = theta.signal + theta.background
        if self._can_be_silent and not np.all(mean):
            share = np.nan_to_num(theta.signal / mean)
            return [Binomial(rows.y, share, weight=1.0 * ((mean > 0) | (rows.y == 0)))]
        return [Binomial(rows.y, theta.signal / mean)]

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        x = rng.poisson(theta.signal, size)
        return x, x + rng.poisson(theta.background, size)

    def default_priors(self, summary: Summary) -> Mapping[str, Value]:
        if len(self.unknown) == 2:
            raise ValueError(
                "the readings show only signal + background, so both cannot be UNKNOWN; give one "
                "a number, or a prior of your own"
            )
        mean = (summary.total.item() + 1) / (summary.size.item() + 1)
        return dict.fromkeys(self.unknown, BetaPrime(mean))

    def check_priors(self, summary: Summary) -> None:
        units = self._default_units
        if not (units and summary.batch):
            return
        size, (small, large) = np.maximum(summary.size, _ONE), units
        if greatest(summary.total / size) <= _MOST_SOURCES * small:
            return
        # As many large sources as the mean count allows, and small ones for the rest.
        mean, error = summary.total / size, 2 * np.sqrt(summary.total) / size
        many = np.maximum((mean + error - small) // large, 1)
        needed = greatest(many + np.maximum((mean - error - many * large) / small, 1))
        if needed > _MOST_SOURCES:
            raise ValueError(
                f"the readings need {needed:.0f} sources or more, but the default prior of "
                "Multiples expects 2 of each kind, and would decide the answer; give each "
                "Multiples a mean_count near the number of its sources that you expect"
            )

    def reduce(self, summary: Summary) -> Summary:
        # T readings weigh as much as T copies of their mean.
        return Summary({"y": summary.total / np.maximum(summary.size, _ONE)}, summary.size)

    def enumerate(self, summary: Summary, tol: float) -> Weights | None:
        search = self._search
        return None if search is None else search(summary.counts, summary.rows["y"], tol)

    def likelihood_bound(self, summary: Summary, box: Box) -> Array:
        low, high = np.add(box["signal"], box["background"])
        mean = summary.rows["y"]
        return (summary.counts * log_poisson(mean, np.clip(mean, low, high)))[:, 0]

    def maximise(self, summary: Summary) -> Mapping[str, Array] | None:
        always_silent = not any(getattr(term, "high", term) for term in self._terms.values())
        if always_silent or not self.countable:
            return None
        return most_likely_sum(summary.rows["y"], self._terms)

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        mean = summary.mean(summary.column("y"))
        rest = mean - sum(self.known.values())
        return [dict.fromkeys(self.priors, max(rest, mean / 100) / len(self.priors))]

    def rivals(self, summary: Summary) -> OnlySum:
        return OnlySum("signal", "background")

    def factorise(self, x: Array, y: Array) -> Sequence[tuple[Family, Array]]:
        return [
            (PoissonBackground(self.signal, 0), x),
            (PoissonBackground(self.background, 0), y - x),
        ]

    def clean_dtype(self, reading: np.dtype[np.generic]) -> np.dtype[np.generic]:
        # X is at most the reading, but float32 skips whole numbers above 2^24.
        return np.dtype(float) if reading.kind == "f" else reading

    @cached_property
    def _terms(self) -> dict[str, float | Prior]:
        return {name: (self.known | self.priors)[name] for name in self.parameters}

    @cached_property
    def _default_units(self) -> list[float]:
        """Those of two `Multiples`, in order, if neither was given a `mean_count`."""
        units = [
            t.unit for t in self._terms.values() if isinstance(t, Multiples) and t.default_count
        ]
        return sorted(units) if len(units) == 2 else []

    @cached_property
    def _search(self) -> LatticeSearch | None:
        return LatticeSearch.covering(self._terms)

    @cached_property
    def _can_be_silent(self) -> bool:
        return all(getattr(term, "low", term) == 0 for term in self._terms.values())
