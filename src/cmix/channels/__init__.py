"""Laws of a reading, given the clean value X. `cmix.Compound` joins one to a source."""

from cmix.channels.base import Channel
from cmix.channels.binomial import Binomial
from cmix.channels.flip import Flip
from cmix.channels.negative_binomial import NegativeBinomial
from cmix.channels.normal import Normal
from cmix.channels.poisson import Poisson
from cmix.channels.student_t import StudentT

__all__ = ["Binomial", "Channel", "Flip", "NegativeBinomial", "Normal", "Poisson", "StudentT"]
