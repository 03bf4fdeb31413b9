"""Step 2 where some priors are continuous. docs/integration.md describes the method."""

from cmix.weighing.continuous.marginals import marginal_quantiles
from cmix.weighing.continuous.mixture import integrate
from cmix.weighing.continuous.plugin import maximise
from cmix.weighing.continuous.thinning import thin

__all__ = ["integrate", "marginal_quantiles", "maximise", "thin"]
