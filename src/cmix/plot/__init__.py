"""Pictures of fits and of regret. Each draws on `ax`, or on a new figure, and returns the axes."""

from cmix.plot.curves import regret
from cmix.plot.fits import estimates, parameter, predictive, source
from cmix.plot.posteriors import forest, series

__all__ = ["estimates", "forest", "parameter", "predictive", "regret", "series", "source"]
