"""Poisson counts, over a background that may be known or measured at each position."""

import math
from collections.abc import Collection, Mapping
from types import SimpleNamespace

import numpy as np

from cmix._data.summaries import Summary
from cmix._priors import UNKNOWN, Prior, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels import _backgrounds
from cmix.channels._counting import Counting
from cmix.channels._noise_law import Growth, named_law
from cmix.channels._splits import Splits
from cmix.channels._variances import DEGREES
from cmix.domains import COUNTS, NON_NEGATIVE, Column
from cmix.special import log_poisson

_OFF = COUNTS._replace(noun=f"{COUNTS.noun} (a scaled background goes in background_counts=)")
_TWO_KINDS = (
    "background_counts= is for a known background and off= for a measured one; give one of them, "
    "and any constant rate beside it as the channel's background="
)


class Poisson(Counting):
    """The reading is Poisson(exposure · (X + background) + b). `exposure` defaults to 1.

    b is 0, or the per-position `background_counts`, or is measured: the per-position `off` is
    Poisson(B), and b = `alpha` · B. Each B then comes from a gamma law, whose parameters are
    UNKNOWN by default and exist only in calls that give `off`.

    Args:
        background: A rate that adds to every X.
        off_shape: The gamma law's shape: the greater, the more alike the backgrounds are.
        off_mean: Its mean, in the counts of `off`.
        background_counts: Whether those data are given. A call that gives them sets this itself.
    """

    parameters = {"background": NON_NEGATIVE}

    def __init__(
        self,
        background: Value = 0,
        *,
        off_shape: Value | None = None,
        off_mean: Value | None = None,
        background_counts: bool = False,
    ) -> None:
        if not isinstance(background_counts, bool):
            raise TypeError(
                "background_counts= holds data for each position; give it to denoise, fit or infer"
            )
        if (law := named_law(off_shape=off_shape, off_mean=off_mean)) and background_counts:
            raise TypeError(_TWO_KINDS)
        uncapped = {"y": Column(COUNTS), "exposure": Column(NON_NEGATIVE, 1.0)}
        if law:
            self.noise_law = tuple(law)
            self.parameters = {**self.parameters, "off_shape": DEGREES, "off_mean": NON_NEGATIVE}
            self.columns = uncapped | {"off": Column(_OFF), "alpha": Column(NON_NEGATIVE)}
        elif background_counts:
            self.background_counts, self.settings = True, ("background_counts",)
            self.columns = uncapped | {"background_counts": Column(NON_NEGATIVE)}
        super().__init__(background=background, **law)

    def for_data(self, names: Collection[str]) -> "Poisson":
        if type(self) is not Poisson:
            return self
        measured, known = "off" in names, "background_counts" in names
        if known and (measured or "alpha" in names):
            raise TypeError(_TWO_KINDS)
        if measured != ("alpha" in names):
            raise TypeError(
                "off= and alpha= go together: off is the count of background alone, and alpha is "
                "the ratio of y's exposure to off's, so that y's background is about alpha · off"
            )
        chosen = any(self._values[name] is not UNKNOWN for name in self.noise_law)
        if chosen and known:
            raise TypeError(_TWO_KINDS)
        if chosen or (measured and self.noise_law) or not (measured or known or self.has_counts):
            return self.unlearnt()
        return Poisson(
            self.background, off_shape=UNKNOWN if measured else None, background_counts=known
        )

    @property
    def has_counts(self) -> bool:
        """Whether each position has a background of its own."""
        return "off" in self.columns or "background_counts" in self.columns

    def own_background(self, theta: Theta, rows: Rows) -> tuple[Real, Real]:
        """The mean of b given the per-position data, and its squared coefficient of variation."""
        if not self.noise_law:
            return rows.background_counts if self.has_counts else 0.0, 0.0
        growth = self.learnt["off_mean"].growth if self.learnt else None
        mean, dispersion = self._given_off(theta, rows, growth)
        if (alone := _backgrounds.beyond(rows.exposure, rows.alpha, growth)) is not None:
            mean, dispersion = _backgrounds.by_own_count(rows.off, alone, mean, dispersion)
        return rows.alpha * mean, dispersion

    def _given_off(self, theta: Theta, rows: Rows, growth: Growth | None) -> tuple[Array, Array]:
        """The same of B."""
        if hasattr(rows, _backgrounds.MEAN):
            return getattr(rows, _backgrounds.MEAN), getattr(rows, _backgrounds.DISPERSION)
        factor = _backgrounds.relative_mean(rows.exposure, rows.alpha, growth)
        if self.learnt and (law := self.learnt["off_mean"]).mixed:
            components = self.learnt["off_shape"].values, law.values, law.weights
            return _backgrounds.given_components(rows.off, factor, *components)
        if self.has_one_law:
            found = _backgrounds.given_off(rows.off, theta.off_shape, theta.off_mean * factor)
        else:
            nodes, weights = self._nodes(np.broadcast(rows.off, factor).ndim)
            each = _backgrounds.given_off(rows.off, nodes["off_shape"], nodes["off_mean"] * factor)
            found = _backgrounds.merged(*each, weights)
        if not self.is_learnt_freely:
            return found
        typical = self._typical["off_shape"], self._typical["off_mean"] * factor
        alone = _backgrounds.outliers(np.asarray(rows.off), *typical)
        return found if alone is None else _backgrounds.by_own_count(rows.off, alone, *found)

    def typical_background(self, rows: Rows) -> tuple[Real, Real]:
        """The same under a typical law."""
        if set(self.noise_law) <= self._typical.keys():
            return self.own_background(SimpleNamespace(**self._typical), rows)
        own = rows.off + _backgrounds.JEFFREYS
        return rows.alpha * own, 1 / own

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        mean = rows.exposure * (x + theta.background)
        if not self.has_counts:
            return log_poisson(rows.y, mean)
        own, dispersion = self.own_background(theta, rows)
        if not self.noise_law:
            return log_poisson(rows.y, mean + own)
        shape = 1 / np.maximum(dispersion, 1e-100)
        return Splits(rows.y, shape, own, np.minimum(mean, 1e200), bounded=False).log_probability

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        with np.errstate(all="ignore"):
            own, dispersion = self.own_background(theta, SimpleNamespace(**per_position))
        if self.noise_law:
            dispersion = np.maximum(dispersion, 1e-100)
            own = own * rng.gamma(1 / dispersion, dispersion, np.shape(x))
        return rng.poisson(per_position["exposure"] * (x + theta.background) + own)

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        own, dispersion = self.typical_background(rows)
        events = rows.y + 0.5
        error = np.sqrt(events + dispersion * own**2) / rows.exposure
        rate = (events - own) / rows.exposure - self.known.get("background", 0)
        return np.fmax(rate, error / 2), error

    def anchor(self, summary: Summary, centre: float | None, sparse: bool) -> Anchor:
        anchor = super().anchor(summary, centre, sparse)
        if not self.has_counts or anchor.empty:
            return anchor
        own = self.typical_background(SimpleNamespace(**summary.rows))[0]
        own = summary.mean(np.broadcast_to(own, summary.counts.shape)[0])
        margin = math.sqrt(2 * anchor.centre) * math.sqrt(anchor.margin)  # the rate's error
        rate = max(anchor.centre - own / summary.mean_of("exposure"), margin)
        return Anchor(rate, rate, margin)

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Prior]:
        return {"background": continuous.BetaPrime(anchor.size)}
