"""The formulas that a source and a channel give together: in closed form, or by integration."""

from cmix import channels, sources
from cmix.families.base import Family
from cmix.families.pairs.base import Pair
from cmix.families.pairs.beta_binomial import BetaBinomial
from cmix.families.pairs.gamma_backgrounds import GammaBackgrounds
from cmix.families.pairs.gamma_poisson import GammaPoisson
from cmix.families.pairs.laplace_normal import LaplaceNormal
from cmix.families.pairs.normal_normal import NormalNormal
from cmix.families.pairs.normal_student import NormalStudent, NormalStudentWithNull
from cmix.families.pairs.numerical import Numerical
from cmix.families.pairs.sparse import WithNull

# By exact type, since a subclass may have other formulas.
CONJUGATE: dict[tuple[type[sources.Source], type[channels.Channel]], type[Pair]] = {
    (sources.Normal, channels.Normal): NormalNormal,
    (sources.Gamma, channels.Poisson): GammaPoisson,
    (sources.Beta, channels.Binomial): BetaBinomial,
}


def pair_of(family: Family, source: sources.Source, channel: channels.Channel) -> Pair:
    """The formulas of the compound `family`, which has this source and this channel."""
    slab = source._slab if isinstance(source, sources.Sparse) else source
    pair = _kind(family, slab, channel)(family, slab, channel)
    if not isinstance(source, sources.Sparse) or family.known.get("sparsity") == 0:
        return pair
    if isinstance(pair, NormalNormal) and source.null in ("centre", family.known.get("mean")):
        return pair  # its kernels take such a null
    if isinstance(pair, NormalStudent):
        return NormalStudentWithNull(family, source, channel, pair)
    return WithNull(family, source, channel, pair)


def _kind(family: Family, source: sources.Source, channel: channels.Channel) -> type[Pair]:
    types = type(source), type(channel)
    kind = CONJUGATE.get(types, Numerical)
    if channel.noise_law == ("variance_df",) or (kind is NormalNormal and channel.noise_law):
        return NormalStudent
    if types == (sources.Laplace, channels.Normal) and not channel.noise_law:
        return LaplaceNormal
    if kind is GammaPoisson and "off" in channel.columns:
        return GammaBackgrounds if family.known.get("background") == 0 else Numerical
    return GammaBackgrounds if kind is GammaPoisson and channel.settings else kind
