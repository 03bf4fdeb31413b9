"""What not knowing the channel costs: the regret against the oracle."""

from cmix.regret.limits import limit
from cmix.regret.simulation import simulate
from cmix.regret.summation import exact
from cmix.regret.theorems import Bounds, bounds
from cmix.studies import Curve, merge

__all__ = ["Bounds", "Curve", "bounds", "exact", "limit", "merge", "simulate"]
