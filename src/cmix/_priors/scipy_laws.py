"""One face for scipy's frozen and new-style distributions."""

from typing import Any

import numpy as np

from cmix._priors import densities
from cmix._priors.base import Prior
from cmix._stored import Stored
from cmix._typing import Array, Generator, Real, ScipyObject, Shape

_NEW_STYLE_NAMES = {"ppf": "icdf", "isf": "iccdf", "sf": "ccdf", "logsf": "logccdf"}


def is_distribution(value: object) -> bool:
    """Whether `value` is a univariate scipy distribution."""
    return hasattr(value, "support") and hasattr(value, "cdf")


class ScipyLaw(Stored):
    """A scipy distribution of either style, answering to the frozen style's method names."""

    def __init__(self, distribution: ScipyObject) -> None:
        self.distribution = distribution
        self.new_style = hasattr(distribution, "icdf")
        kinds = {kind.__name__ for kind in type(getattr(distribution, "dist", distribution)).mro()}
        self.discrete = bool(kinds & {"rv_discrete", "DiscreteDistribution"})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(
            self.distribution, _NEW_STYLE_NAMES.get(name, name) if self.new_style else name
        )

    def log_density(self, x: Real) -> Array:
        """The log-pmf of a discrete law, the log-pdf of a continuous one."""
        law = self.distribution
        if not (hasattr(law, "kwds") and self.is_textbook()):
            return self.logpmf(x) if self.discrete else self.logpdf(x)
        if self.discrete:
            return law.logpmf(x)
        return densities.logpdf(law.dist, x, *law.args, **law.kwds)

    def is_textbook(self) -> bool:
        """Whether it is one of scipy's named laws, whose densities have no jumps."""
        kind = type(getattr(self.distribution, "dist", self.distribution))
        named = kind.__name__.endswith("_gen") or kind.__name__ in ("Normal", "Uniform", "Logistic")
        return named and kind.__module__.startswith("scipy.")

    def bin_middles(self) -> Array:
        """Those of an `rv_histogram`; none for other laws."""
        law = getattr(self.distribution, "dist", self.distribution)
        edges = getattr(law, "_hbins", None)  # scipy has no public way to them
        if edges is None:
            return np.empty(0)
        return np.interp((edges[1:] + edges[:-1]) / 2, edges[[0, -1]], self.support())

    @np.errstate(all="ignore")
    def fingerprint(self) -> tuple[str, ...]:
        """Some of the density, if the repr is only a name: as for a histogram or a subclass."""
        if self.new_style or self.is_textbook():
            return ()
        low, high = self.support()
        spread = np.sinh(np.linspace(-8, 8, 65))
        x = np.linspace(low, high, 67)[1:-1] if high - low < np.inf else spread
        x = np.r_[x.round() if self.discrete else x, self.bin_middles()]
        return tuple(f"{value:.8g}" for value in (*x, *self.log_density(x)))

    def draw(self, size: int | np.integer | Shape, rng: Generator) -> Array:
        """Samples of shape `size`, which includes the shape of the law's own parameters."""
        if not self.new_style:
            return self.distribution.rvs(size=size, random_state=rng)
        return self.ppf(rng.random(size))

    def __repr__(self) -> str:
        law = self.distribution
        if not hasattr(law, "dist"):
            return f"stats.{law.name}" if hasattr(law, "freeze") else repr(law)
        arguments = [np.asarray(value).tolist() for value in (*law.args, *law.kwds.values())]
        names = [""] * len(law.args) + [f"{name}=" for name in law.kwds]
        call = ", ".join(f"{name}{value!r}" for name, value in zip(names, arguments, strict=True))
        return f"stats.{law.dist.name}({call})"


class ScipyPrior(Prior):
    """What tells one scipy distribution, as a prior, from another."""

    law: ScipyLaw

    def _identity(self) -> tuple[object, ...]:
        return (repr(self.law),)

    def fingerprint(self) -> tuple[str, ...]:
        return self.law.fingerprint()

    def __repr__(self) -> str:
        return repr(self.law)
