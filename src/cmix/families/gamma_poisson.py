"""Rates seen through Poisson counts."""

from cmix import channels, sources
from cmix._priors import UNKNOWN
from cmix._priors.parametrised import Value
from cmix.channels._noise_law import named_law
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.sources import Sparse


class GammaPoisson(Compound):
    """X is a rate: 0 with probability `sparsity`, and otherwise gamma.

    The reading is Poisson(exposure · (X + background)); the per-position `exposure` defaults to 1.

    Args:
        shape: The gamma law's shape: 1 over its squared coefficient of variation.
        mean: The mean of the rates that are not 0.
        sparsity: The share of rates that are 0.
        background: A rate that adds to every X.
        off_shape: With `off`, the shape of the backgrounds' law; see `channels.Poisson`.
        off_mean: That law's mean.
        background_counts: Whether the calls give those; see `channels.Poisson`.
    """

    _source, _channel = Sparse(sources.Gamma()), channels.Poisson()
    parameters, columns = {**_source.parameters, **_channel.parameters}, _channel.columns

    def __init__(
        self,
        shape: Value = UNKNOWN,
        mean: Value = UNKNOWN,
        sparsity: Value = 0,
        background: Value = 0,
        *,
        off_shape: Value | None = None,
        off_mean: Value | None = None,
        background_counts: bool = False,
    ) -> None:
        law = named_law(off_shape=off_shape, off_mean=off_mean)
        if law or background_counts is not False:
            self._adopt(channels.Poisson(background, **law, background_counts=background_counts))
        Family.__init__(
            self, shape=shape, mean=mean, sparsity=sparsity, background=background, **law
        )

    def _arguments(self) -> dict[str, object]:
        return super()._arguments() | dict.fromkeys(self._channel.settings, True)


_most_counts = GammaPoisson.columns["exposure"].ceiling  # pickles of format 0 name it here
