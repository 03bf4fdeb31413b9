"""What not knowing the channel costs: the regret against the oracle."""

from cmix._studies import Curve
from cmix.regret.comparison import Comparison, merge, read_checkpoint
from cmix.regret.limits import limit
from cmix.regret.simulation import simulate
from cmix.regret.summation import exact
from cmix.regret.theorems import Bounds, bounds

__all__ = [
    "Bounds",
    "Comparison",
    "Curve",
    "bounds",
    "exact",
    "limit",
    "merge",
    "read_checkpoint",
    "simulate",
]
