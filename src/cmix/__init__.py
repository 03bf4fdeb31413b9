"""Denoising when neither the signal's law nor the noise's is known."""

import importlib
from typing import Any

from cmix import domains, pieces, special
from cmix._core.cpus import threads
from cmix.config import show_config
from cmix.errors import ConvergenceError
from cmix.families.base import Family
from cmix.families.beta_binomial import BetaBinomial
from cmix.families.custom import Custom
from cmix.families.finite import Finite
from cmix.families.gamma_poisson import GammaPoisson
from cmix.families.levels import Levels
from cmix.families.normal_means import NormalMeans
from cmix.families.poisson_background import PoissonBackground
from cmix.fitted import Fit
from cmix.fitting import denoise, fit
from cmix.losses import Pinball, TruncatedAbsolute
from cmix.posterior import Posterior
from cmix.priors import UNKNOWN, Choice, Multiples

__version__ = "0.1.0"

__all__ = [
    "UNKNOWN",
    "BetaBinomial",
    "Choice",
    "ConvergenceError",
    "Custom",
    "Family",
    "Finite",
    "Fit",
    "GammaPoisson",
    "Levels",
    "Multiples",
    "NormalMeans",
    "Pinball",
    "PoissonBackground",
    "Posterior",
    "TruncatedAbsolute",
    "check_consistency",
    "denoise",
    "domains",
    "fit",
    "pieces",
    "show_config",
    "special",
    "threads",
]

_LAZY_MODULES = (
    "backend",
    "codes",
    "datasets",
    "diagnostics",
    "paper",
    "plot",
    "regret",
    "sklearn",
)


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"cmix.{name}")
    if name == "check_consistency":
        return __getattr__("diagnostics").check_consistency
    raise AttributeError(f"module 'cmix' has no attribute {name!r}")


def __dir__() -> list[str]:
    # help() fetches every name here, and cmix.sklearn cannot load without its extra.
    return [*__all__, *(name for name in _LAZY_MODULES if name != "sklearn")]
