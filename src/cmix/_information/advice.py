"""The call to suggest where a family does not fit."""

from cmix import channels, sources
from cmix._typing import Named
from cmix.families.base import Family
from cmix.families.compound import Compound

_DEFAULTS = {channels.Normal: "se", channels.Poisson: "exposure", channels.Binomial: "trials"}


def wider_call(family: Family, rows: Named) -> str:
    """A call whose source would cope with readings that the family's cannot; empty if none does."""
    if not isinstance(family, Compound) or family.engine != "members":
        return ""
    channel = family.channel
    if family.replicates:
        return "cmix.denoise(means, se=se, df=df), on each position's mean and its standard error"
    data = {
        name: name if (rows[name] != column.default).any() else f"{column.default:g}"
        for name, column in family.columns.items()
        if name != "y"
    }
    keywords = "".join(f", {name}={value}" for name, value in data.items())
    if set(channel.free) - set(channel.noise_law):  # a free source could imitate unknown noise
        if family.source.support.low > -1e300 or type(family.source) is sources.StudentT:
            return ""
        return f"cmix.denoise(y, cmix.Compound(cmix.sources.StudentT(), family.channel){keywords})"
    source = f"cmix.sources.Flexible({_null(family)})"
    if type(channel) in _DEFAULTS and channel == type(channel)().for_data(rows):
        return f"cmix.denoise(y{f', {source}' if _null(family) else ''}{keywords})"
    return f"cmix.denoise(y, cmix.Compound({source}, family.channel){keywords})"


def _null(family: Compound) -> str:
    source = family.source
    if not isinstance(source, sources.Sparse) or family.known.get("sparsity") == 0:
        return ""
    null = family.known.get(str(source.centre)) if source.null == "centre" else source.null
    return "" if null is None else f"null={null:g}"
