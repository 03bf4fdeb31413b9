"""Step 2 where some priors are continuous. docs/integration.md describes the method."""

from cmix._inference.continuous.accuracy import resample
from cmix._inference.continuous.marginals import Marginal, marginal_quantiles
from cmix._inference.continuous.mixture import integrate, integrate_each
from cmix._inference.continuous.node_reduction import reduce_nodes, skeleton, wide_sample
from cmix._inference.continuous.plugin import maximise, maximise_each
from cmix._inference.continuous.search import locate

__all__ = [
    "Marginal",
    "integrate",
    "integrate_each",
    "locate",
    "marginal_quantiles",
    "maximise",
    "maximise_each",
    "reduce_nodes",
    "resample",
    "skeleton",
    "wide_sample",
]
