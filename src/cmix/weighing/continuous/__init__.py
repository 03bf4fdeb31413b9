"""Step 2 where some priors are continuous. docs/integration.md describes the method."""

from cmix.weighing.continuous.accuracy import resample
from cmix.weighing.continuous.marginals import Marginal, marginal_quantiles
from cmix.weighing.continuous.mixture import integrate, integrate_each
from cmix.weighing.continuous.plugin import maximise, maximise_each
from cmix.weighing.continuous.thinning import skeleton, thin, wide_sample

__all__ = [
    "Marginal",
    "integrate",
    "integrate_each",
    "marginal_quantiles",
    "maximise",
    "maximise_each",
    "resample",
    "skeleton",
    "thin",
    "wide_sample",
]
