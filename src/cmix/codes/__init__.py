"""Universal codes for exponential families: lengths, model selection and redundancy.

docs/codes.md says which code to use, and why.
"""

from cmix.codes.bayes import Bayes
from cmix.codes.categorical import Categorical
from cmix.codes.code import BIC, Code
from cmix.codes.count_models import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from cmix.codes.curves import redundancy, slope
from cmix.codes.custom import ExponentialFamily
from cmix.codes.model import Model
from cmix.codes.nml import NML, TwoPart
from cmix.codes.prequential import Prequential
from cmix.codes.real_models import Exponential, Gamma, NormalMean, NormalVariance, Pareto
from cmix.codes.selection import Selection, length, select

__all__ = [
    "BIC",
    "NML",
    "Bayes",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Code",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "Geometric",
    "Model",
    "NegativeBinomial",
    "NormalMean",
    "NormalVariance",
    "Pareto",
    "Poisson",
    "Prequential",
    "Selection",
    "TwoPart",
    "length",
    "redundancy",
    "select",
    "slope",
]
