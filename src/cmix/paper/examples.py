"""The three example families of the denoising paper."""

import math

from cmix._decision.losses import check_level
from cmix._priors import Multiples
from cmix.families.base import Family
from cmix.families.finite import Finite
from cmix.families.flipping import Flipping
from cmix.families.poisson_background import PoissonBackground


def example1() -> Family:
    """A fair bit that `member` 0 copies and `member` 1 flips. No readings can tell which."""
    return Finite([[[0.5, 0], [0, 0.5]], [[0, 0.5], [0.5, 0]]])


def example2(w0: float = 0.5) -> Family:
    """Infinitely many binary channels, on which the plug-in is almost always wrong.

    `theta` = 0 copies a fair bit. `theta` ≥ 1 flips a bit with P(X = 0) = ½ + (−1)^θ / (2 + θ).

    Args:
        w0: The prior weight of `theta` = 0. Each other member has (1 − w0)·2^−θ.
    """
    return Flipping(check_level("w0", w0))


def example3() -> Family:
    """Poisson counts from unknown numbers of signal sources (rate 1) and others (rate √(2/3))."""
    return PoissonBackground(
        Multiples(1.0, mean_count=2), Multiples(math.sqrt(2 / 3), mean_count=2)
    )
