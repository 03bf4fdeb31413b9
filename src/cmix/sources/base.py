"""What a set of laws of X must say about itself."""

from collections.abc import Mapping

import numpy as np

from cmix._inference.members import Box
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Parametrised, Value
from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import Domain


class Source(Parametrised):
    """A set of laws of the clean value X.

    A subclass declares `parameters` and `support`, and writes `log_density` and `draw`. In those,
    `theta.name` is a parameter: an array or a NumPy scalar that broadcasts against `x`.

    Attributes:
        parameters: Each parameter's name and domain.
        support: The domain of X.
        centre: The name of the parameter that places X, if there is one.
    """

    support: Domain
    centre: str | None = None
    engine = "members"  # that of its compounds
    _rests_on = {"density_bound": ("log_density",)}

    def __init__(self, /, **values: Value) -> None:
        if not isinstance(getattr(self, "support", None), Domain):
            raise TypeError(
                f"{type(self).__name__}.support must be a domain from cmix.domains, such as REALS"
            )
        super().__init__(**values)

    @property
    def letters(self) -> Array | None:
        """X's values, if they are known and few."""
        low, high, _, whole = self.support
        return np.arange(int(low), int(high) + 1) if whole and high - low < 2**16 else None

    def log_density(self, theta: Theta, x: Array) -> Array:
        """ln p_θ(x), at values inside `support`; the log of a mass if those are whole numbers."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density")

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        """Values of X, of shape `size`."""
        raise NotImplementedError(f"{type(self).__name__} must define draw")

    def default_priors(self, anchor: Anchor) -> Mapping[str, Value]:
        """Weak priors for the parameters that are UNKNOWN. Optional."""
        return {}

    def density_bound(self, x: Array, counts: Array, box: Box) -> Array | None:
        """An upper bound on Σ count·ln p_θ(x) over a box of θ, or None. Optional."""
        return None
