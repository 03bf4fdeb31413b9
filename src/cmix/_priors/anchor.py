"""What a channel reads off the data, so that a source's default priors follow their units."""

from typing import NamedTuple

from cmix._priors import Choice, Prior
from cmix._priors.continuous import Cauchy, ClosedForm, HalfCauchy, LogNormal, Truncated

# Two or three readings say little about their scale. Only a prior far wider than their spread
# leaves that doubt in the interval of their centre.
_WIDENING = 30


class Anchor(NamedTuple):
    """Rough sizes of X in one sequence, on X's own scale.

    Attributes:
        centre: The mean of X, or the source's centre if that is known.
        spread: The readings' rms distance from `centre`, widened by their errors; above 0.
        margin: The least difference from 0 that all the readings together could show; above 0.
        noise: A guess at the factor by which the readings' stated errors are off.
        least_spread: Above 0 if exact readings tie, and so would let a scale collapse to 0.
        constant: Whether the readings are all equal, and some exact.
        empty: Whether no reading says anything.
    """

    centre: float
    spread: float
    margin: float
    noise: float = 1.0
    least_spread: float = 0.0
    constant: bool = False
    empty: bool = False

    @property
    def size(self) -> float:
        """The centre of a positive X."""
        return max(self.centre, self.margin)

    @property
    def proportion(self) -> float:
        """The centre of an X between 0 and 1."""
        margin = min(max(self.margin, 1e-15), 0.5)
        return min(max(self.centre, margin), 1 - margin)


def location_and_scale(anchor: Anchor) -> dict[str, Prior]:
    """The default priors on the `mean` and the `scale` of a real source."""
    if anchor.empty:  # Cauchy priors would leave X with no mean and no variance
        return {"mean": Choice([-1.0, 1.0]), "scale": LogNormal(anchor.spread, 1.0)}
    return {
        "mean": Cauchy(anchor.centre, _WIDENING * anchor.spread),
        "scale": at_least(anchor.least_spread, HalfCauchy(2 * anchor.spread)),
    }


def degrees_of_freedom() -> Prior:
    """The default prior on a t law's `tails`: from Cauchy's to nearly normal ones."""
    return Truncated(LogNormal(4.0, 1.0), 1.0)


def at_least(low: float, prior: ClosedForm) -> Prior:
    """The prior of a positive parameter, given that it is at least `low`."""
    return Truncated(prior, low) if low else prior
