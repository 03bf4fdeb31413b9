"""Proportions seen through binomial counts."""

from cmix import channels, sources
from cmix._priors import UNKNOWN
from cmix._priors.parametrised import Value
from cmix.families.base import Family
from cmix.families.compound import Compound


class BetaBinomial(Compound):
    """X is a proportion with a beta law, and the reading is Binomial(trials, X).

    The per-position `trials` is required.

    Args:
        mean: The mean of X.
        concentration: The beta law's a + b: how many trials the group's mean is worth.
    """

    _source, _channel = sources.Beta(), channels.Binomial()
    parameters, columns = _source.parameters, _channel.columns

    def __init__(self, mean: Value = UNKNOWN, concentration: Value = UNKNOWN) -> None:
        Family.__init__(self, mean=mean, concentration=concentration)
