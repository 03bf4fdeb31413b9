"""Step 2 where some priors are continuous. docs/integration.md describes the method."""

from cmix._inference.continuous.accuracy import resample
from cmix._inference.continuous.marginals import Marginal, marginal_quantiles
from cmix._inference.continuous.mixture import integrate, integrate_each
from cmix._inference.continuous.plugin import maximise, maximise_each
from cmix._inference.continuous.thinning import skeleton, thin, wide_sample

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
