"""Laws of the clean value X. `cmix.Compound` joins one to a channel."""

from cmix._priors.anchor import Anchor
from cmix.sources.base import Source
from cmix.sources.beta import Beta
from cmix.sources.chain import Chain
from cmix.sources.flexible import Flexible
from cmix.sources.gamma import Gamma
from cmix.sources.laplace import Laplace
from cmix.sources.log_normal import LogNormal
from cmix.sources.normal import Normal
from cmix.sources.sparse import Sparse
from cmix.sources.student_t import StudentT
from cmix.sources.walk import Walk

__all__ = [
    "Anchor",
    "Beta",
    "Chain",
    "Flexible",
    "Gamma",
    "Laplace",
    "LogNormal",
    "Normal",
    "Source",
    "Sparse",
    "StudentT",
    "Walk",
]
