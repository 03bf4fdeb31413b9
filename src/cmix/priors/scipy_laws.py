"""One face for scipy's frozen and new-style distributions."""

from typing import Any

import numpy as np

from cmix._typing import Generator

_NEW_STYLE_NAMES = {"ppf": "icdf", "isf": "iccdf", "sf": "ccdf", "logsf": "logccdf"}


def is_distribution(value: Any) -> bool:
    """Whether `value` is a univariate scipy distribution."""
    return hasattr(value, "support") and hasattr(value, "cdf")


class ScipyLaw:
    """A scipy distribution of either style, answering to the frozen style's method names."""

    def __init__(self, distribution: Any) -> None:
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

    def log_density(self, x: Any) -> Any:
        """The log-pmf of a discrete law, the log-pdf of a continuous one."""
        return self.logpmf(x) if self.discrete else self.logpdf(x)

    def draw(self, size: Any, rng: Generator) -> Any:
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
