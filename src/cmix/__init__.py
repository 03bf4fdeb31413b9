"""Denoising when neither the signal's law nor the noise's is known."""

import importlib
import importlib.util
import threading
from typing import TYPE_CHECKING

from cmix import _legacy as _legacy
from cmix import domains as domains
from cmix import special as special
from cmix._core.cpus import threads as threads
from cmix._errors import ConvergenceError as ConvergenceError
from cmix._errors import MisfitWarning as MisfitWarning

if TYPE_CHECKING:
    from cmix import backend as backend
    from cmix import channels as channels
    from cmix import codes as codes
    from cmix import datasets as datasets
    from cmix import diagnostics as diagnostics
    from cmix import paper as paper
    from cmix import pieces as pieces
    from cmix import plot as plot
    from cmix import regret as regret
    from cmix import sklearn as sklearn
    from cmix import sources as sources
    from cmix._config import show_config as show_config
    from cmix._decision.losses import Pinball as Pinball
    from cmix._decision.losses import TruncatedAbsolute as TruncatedAbsolute
    from cmix._fit.calls import denoise as denoise
    from cmix._fit.calls import fit as fit
    from cmix._fit.calls import infer as infer
    from cmix._fit.fitted import Fit as Fit
    from cmix._fit.posterior import Posterior as Posterior
    from cmix._priors import UNKNOWN as UNKNOWN
    from cmix._priors import Choice as Choice
    from cmix._priors import Multiples as Multiples
    from cmix.diagnostics import check_consistency as check_consistency
    from cmix.families.base import Family as Family
    from cmix.families.beta_binomial import BetaBinomial as BetaBinomial
    from cmix.families.compound import Compound as Compound
    from cmix.families.custom import Custom as Custom
    from cmix.families.finite import Finite as Finite
    from cmix.families.gamma_poisson import GammaPoisson as GammaPoisson
    from cmix.families.levels import Levels as Levels
    from cmix.families.normal_means import NormalMeans as NormalMeans
    from cmix.families.poisson_background import PoissonBackground as PoissonBackground

__version__ = "0.1.0"

# Each name loads on first use, so a program pays only for the parts that it calls.
_HOMES = {
    "BetaBinomial": "families.beta_binomial",
    "Choice": "_priors",
    "Compound": "families.compound",
    "Custom": "families.custom",
    "Family": "families.base",
    "Finite": "families.finite",
    "Fit": "_fit.fitted",
    "GammaPoisson": "families.gamma_poisson",
    "Levels": "families.levels",
    "Multiples": "_priors",
    "NormalMeans": "families.normal_means",
    "Pinball": "_decision.losses",
    "PoissonBackground": "families.poisson_background",
    "Posterior": "_fit.posterior",
    "TruncatedAbsolute": "_decision.losses",
    "UNKNOWN": "_priors",
    "check_consistency": "diagnostics",
    "denoise": "_fit.calls",
    "fit": "_fit.calls",
    "infer": "_fit.calls",
    "show_config": "_config",
}
# Threads that enter a package's imports from different ends can be left with half a module.
_LOADING = threading.RLock()

__all__ = ["ConvergenceError", "MisfitWarning", "channels", "domains", "pieces", "sources"]
__all__ += ["special", "threads", *_HOMES]


def _load(name: str) -> object:
    if name in _HOMES:
        with _LOADING:
            globals()[name] = getattr(importlib.import_module(f"cmix.{_HOMES[name]}"), name)
        return globals()[name]
    if (
        name.isidentifier()
        and not name.startswith("_")
        and importlib.util.find_spec(f"cmix.{name}")
    ):
        return importlib.import_module(f"cmix.{name}")
    raise AttributeError(f"module 'cmix' has no attribute {name!r}")


if not TYPE_CHECKING:  # which would take any misspelt name for a real one
    __getattr__ = _load


def __dir__() -> list[str]:
    # help() fetches every name here, and cmix.sklearn cannot load without its extra.
    return [*__all__, "backend", "codes", "datasets", "diagnostics", "paper", "plot", "regret"]
