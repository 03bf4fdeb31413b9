"""Recognising scipy's distributions by name, for the closed forms that some of them allow."""

import hashlib

import numpy as np

from cmix._priors.scipy_laws import ScipyLaw, is_distribution
from cmix._typing import ScipyObject

# Special cases, as the general law's name and the parameters that they fix.
_SPECIAL_CASES = {
    "expon": ("gamma", {"a": 1.0}),
    "erlang": ("gamma", {}),
}


def identify(distribution: ScipyObject) -> tuple[str, dict[str, float]]:
    """A distribution's name in scipy.stats and all its parameters; no name if it is not known."""
    if type(distribution).__name__ in ("Normal", "StandardNormal"):
        return "norm", {"loc": float(distribution.mu), "scale": float(distribution.sigma)}
    family: ScipyObject = getattr(distribution, "dist", distribution)
    if not type(family).__module__.endswith("_continuous_distns"):
        return "", {}
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = dict(zip(names, getattr(distribution, "args", ()), strict=False))
    given = {"loc": 0, "scale": 1, **given, **getattr(distribution, "kwds", {})}
    parameters = {name: float(value) for name, value in given.items()}
    if family.name == "chi2":
        return "gamma", parameters | {"a": parameters["df"] / 2, "scale": 2 * parameters["scale"]}
    name, fixed = _SPECIAL_CASES.get(family.name, (family.name, {}))
    return name, parameters | fixed


def describe(value: ScipyObject) -> str:
    """A prior or a source in words that tell it from others, and are the same in every process."""
    family: ScipyObject = getattr(value, "dist", value)
    if hasattr(family, "xk"):
        table = np.array([family.xk + (value.support()[0] - family.xk.min()), family.pk])
        return f"stats.rv_discrete(values={table.tolist()})"
    if type(value).__name__ == "dirichlet_frozen":
        return f"stats.dirichlet({value.alpha.tolist()})"
    if not is_distribution(value):
        return repr(value)
    if hasattr(value, "icdf") or type(family).__module__.endswith("_distns"):
        return (
            repr(ScipyLaw(value)) if family is not value or hasattr(value, "icdf") else family.name
        )
    quantiles = np.asarray(value.ppf(np.linspace(0.01, 0.99, 25)))
    return f"{type(family).__name__} {hashlib.sha256(quantiles.tobytes()).hexdigest()[:12]}"
