"""Step 2 where some priors are continuous. docs/integration.md describes the method."""

from cmix._inference.continuous.accuracy import resample
from cmix._inference.continuous.lattices import without_long_tails
from cmix._inference.continuous.marginals import Marginal, marginal_quantiles
from cmix._inference.continuous.mixture import integrate, integrate_each
from cmix._inference.continuous.node_reduction import reduce_nodes, skeleton, spanning, wide_sample
from cmix._inference.continuous.plugin import maximise, maximise_each
from cmix._inference.continuous.row_reduction import log_likelihoods
from cmix._inference.continuous.search import locate


class Integrator:
    """The entry points, as `cmix._inference.integrator()` returns them."""

    Marginal = Marginal
    integrate = staticmethod(integrate)
    integrate_each = staticmethod(integrate_each)
    locate = staticmethod(locate)
    log_likelihoods = staticmethod(log_likelihoods)
    without_long_tails = staticmethod(without_long_tails)
    marginal_quantiles = staticmethod(marginal_quantiles)
    maximise = staticmethod(maximise)
    maximise_each = staticmethod(maximise_each)
    reduce_nodes = staticmethod(reduce_nodes)
    resample = staticmethod(resample)
    skeleton = staticmethod(skeleton)
    spanning = staticmethod(spanning)
    wide_sample = staticmethod(wide_sample)
