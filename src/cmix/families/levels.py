"""A few known levels in normal noise."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cmix import channels
from cmix._binning.coordinates import BinCoordinates, straight
from cmix._core import normal
from cmix._data.containers import as_numbers
from cmix._data.moments import root_mean_square, sample_of
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN
from cmix._priors.anchor import at_least
from cmix._priors.continuous import LogNormal
from cmix._priors.parametrised import Value
from cmix._priors.simplex import Dirichlet, Listed, simplex_prior
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.channels._anchors import informative, resolution
from cmix.domains import NON_NEGATIVE, PROBABILITIES
from cmix.families.base import Family
from cmix.pieces import Atoms, Piece
from cmix.special import logsumexp

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_UNKNOWN_LEVELS = 4
_NOISE = channels.Normal()
_BLOCK = 2**13  # readings at a time, so that temporaries stay in the cache
_FEW_LEVELS = 16  # a pass for each is quicker than a search for each reading


class Levels(Family):
    """X is one of `levels`, and the reading is X + N(0, (noise · se)²).

    The per-position `se` defaults to 1. UNKNOWN gives `probabilities` a uniform prior, and `noise`
    a log-normal with σ = 1 about the readings' rms distance from their nearest levels. If readings
    tie they may be rounded, so that prior starts at the rounding's standard deviation.

    Args:
        levels: The values of X. The columns of an array loss follow their order.
        noise: 1 says that `se` is right; UNKNOWN learns the level of the noise.
        probabilities: One for each level, or a `Choice` of such lists; or, for up to four levels,
            UNKNOWN or a `scipy.stats.dirichlet`.
    """

    parameters = {"noise": NON_NEGATIVE, "probabilities": PROBABILITIES}
    columns = _NOISE.columns
    settings = ("levels",)
    alphabet: Array

    def __init__(
        self, levels: "ArrayLike", *, noise: Value, probabilities: object = UNKNOWN
    ) -> None:
        self.levels = self.alphabet = checked_alphabet("levels", levels)
        super().__init__(noise=noise, probabilities=copy.copy(probabilities))

    def _log_joint(self, theta: Theta, rows: Rows) -> Array:
        """ln P(level, y), with the levels on a first axis."""
        axes = np.broadcast(rows.y, rows.se, theta.noise, theta.probabilities[..., 0]).ndim
        levels = self.levels.reshape(-1, *[1] * axes)
        shares = np.array(theta.probabilities, ndmin=axes + 1).transpose(-1, *range(axes))
        shares, gain = np.log(shares, order="C"), math.sqrt(0.5) / (theta.noise * rows.se)
        log_peak = np.log(gain / math.sqrt(math.pi))
        if not math.isfinite(log_peak.sum()):  # some readings are exact, or say nothing
            return shares + _NOISE.log_likelihood(theta, rows, levels)
        tops, offsets = shares + log_peak, rows.y - levels
        # In one array, as a second of this size would fault in fresh pages.
        terms = np.multiply(offsets, gain, out=np.empty(np.broadcast(tops, offsets).shape))
        return np.subtract(tops, np.square(terms, out=terms), out=terms)

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return logsumexp(self._log_joint(theta, rows), axis=0)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        return [atoms_of(self.levels, self._log_joint(theta, rows))]

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        x = rng.choice(self.levels, size, p=theta.probabilities)
        return x, _NOISE.draw(theta, x, rng, **columns)

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates:
        low, high = np.quantile(sample, [0.01, 0.99])
        return straight((low + high) / 2, (high - low) / 12 or 1.0, "se")

    def default_priors(self, summary: Summary) -> Mapping[str, object]:
        priors: dict[str, object] = {"probabilities": Dirichlet((1.0,) * self.levels.size)}
        if "noise" in self.unknown:
            least = self._rounding_error(summary)
            priors["noise"] = at_least(
                least, LogNormal(max(self._noise_guess(summary), least), 1.0)
            )
        return priors

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        sample = informative(sample_of(summary))
        counts = np.bincount(self._nearest(sample.column("y")), minlength=self.levels.size)
        guess = Dirichlet.coordinates_of("probabilities", counts + 1)
        guess["noise"] = self._noise_guess(sample)
        return [{name: value for name, value in guess.items() if name in self.priors}]

    def rivals(self, summary: Summary) -> tuple[()]:
        return ()  # a finite mixture of normal laws determines its parts

    def _noise_guess(self, summary: Summary) -> float:
        """The readings' rms distance from their nearest levels, in units of `se`."""
        summary = informative(summary)
        y, se = summary.column("y"), summary.rows["se"][0]
        distances = np.empty(y.size)
        for start in range(0, y.size, _BLOCK):
            distances[start : start + _BLOCK] = self._distances(y[start : start + _BLOCK])
        distances /= np.where(se > 0, se, np.inf)
        width = np.ptp(self.levels.astype(float)) / 10 or 1.0
        return root_mean_square(summary, distances) or width / (summary.mean_of("se") or 1)

    def _rounding_error(self, summary: Summary) -> float:
        """The sd of any rounding, in units of `se`. Readings on the levels would let noise be 0."""
        sample = informative(sample_of(summary))
        if not (inexact := sample.column("se") > 0).any():
            return 0.0
        sample = sample.where(inexact)
        return resolution(sample, self.levels) / 12**0.5 / float(np.median(sample.column("se")))

    def _distances(self, y: Array) -> Array:
        if self.levels.size > _FEW_LEVELS:
            return y - self.levels[self._nearest(y)]
        return np.abs(y - self.levels[:, None]).min(axis=0)

    def _nearest(self, y: Array) -> Array:
        """The index of the level nearest to each reading."""
        order = np.argsort(self.levels)
        ordered = self.levels[order].astype(float)
        return order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, y)]

    def likelihood_bound(self, summary: Summary, box: Box) -> Array:
        peaks = normal.log_density(0.0, summary.rows["se"], 0.0, 0.0, box["noise"][0], 0.0)
        return (summary.counts * peaks).sum(axis=1) + (0 if box["noise"][0] else np.inf)

    # `probabilities` is a vector, so it stands for several coordinates.

    def coordinates(self, name: str, value: object) -> Mapping[str, object]:
        if name != "probabilities":
            return super().coordinates(name, value)
        prior = value if value is UNKNOWN else simplex_prior(name, value, self.levels.size)
        if not isinstance(prior, Listed) and self.levels.size > MAX_UNKNOWN_LEVELS:
            raise ValueError(
                f"levels has {self.levels.size} values, and at most {MAX_UNKNOWN_LEVELS} may have "
                "unknown probabilities; give probabilities as numbers"
            )
        return {name: UNKNOWN} if prior is UNKNOWN else prior.coordinates(name)

    def complete(self, members: Mapping[str, Real]) -> Theta:
        theta = super().complete(members)
        theta.probabilities = self._simplex.assemble("probabilities", vars(theta))
        return theta

    def named(self, members: Mapping[str, Array]) -> dict[str, Array]:
        theta = self.complete(members)
        return {name: getattr(theta, name) for name in self.free}

    def with_coordinate(self, name: str, entry: int) -> tuple[Family, str]:
        if not isinstance(self._simplex, Dirichlet):
            return self, name
        alpha = Dirichlet(tuple(np.roll(self._simplex.alpha, -entry)))
        rolled = Levels(np.roll(self.levels, -entry), noise=self.noise, probabilities=alpha)
        return rolled, f"{name}_0"

    def _allowed(self, name: str, value: object) -> object:
        if name != "probabilities":
            return super()._allowed(name, value)
        fixed = simplex_prior(name, np.asarray(value), self.levels.size).assemble(name, {})
        prior = None if self.probabilities is UNKNOWN else self._simplex
        if (
            isinstance(prior, Listed)
            and np.abs(prior.choice.values - fixed).max(axis=1).min() > 1e-6
        ):
            raise ValueError(f"{name}={value!r} is outside the support of {self.probabilities!r}")
        return fixed.tolist()

    @cached_property
    def _simplex(self) -> Dirichlet | Listed:
        return simplex_prior("probabilities", self.probabilities, self.levels.size)


def atoms_of(values: Array, log_joint: Array) -> Atoms:
    """X's law from ln P(x, y), which has the values on a first axis and is overwritten."""
    log_joint -= log_joint.max(axis=0, initial=-1e308)
    joint = np.exp(log_joint, out=log_joint)
    joint /= np.maximum(joint.sum(axis=0), 1)  # 0 where the reading is impossible
    return Atoms(values, joint.transpose(*range(1, joint.ndim), 0))


def checked_alphabet(name: str, values: "ArrayLike") -> Array:
    """Distinct finite numbers, as a read-only array of int64 or float64."""
    values = as_numbers(name, values)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} must be a flat, non-empty list of finite numbers, not {values!r}")
    if np.unique(values).size < values.size:
        raise ValueError(f"{name} holds a value twice; list each once")
    values = values.astype(float if values.dtype.kind == "f" else np.int64)
    values.flags.writeable = False
    return values
