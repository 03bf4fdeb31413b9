"""From what a call gives as `family`, with its data, to the family that is fitted."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, TypeAlias, cast

import cmix
from cmix.families.base import Family, check_family

if TYPE_CHECKING:
    from cmix.sources import Source

Model: TypeAlias = "Family | Source | None"

_CHANNELS = {"se": "Normal", "trials": "Binomial"}
_CHANNELS |= dict.fromkeys(["exposure", "background_counts", "off", "alpha"], "Poisson")
_SHIFTS = ("offset", "covariates", "group", "group_scale")
_EXAMPLES = (
    "se= for measurements with standard errors, exposure= for counts (exposure=1 if all have the "
    "same), or trials= for successes"
)


def family_for(
    model: object, per_position: dict[str, object], mend: str = "give y first"
) -> tuple[Family, dict[str, object]]:
    """The family that serves a call, and the per-position data that it takes.

    `mend` is the advice if `model` is nothing of the kind.
    """
    if not isinstance(model, Family):
        model = _compound(model, per_position, mend)
    if not per_position:
        return model.for_data(()), per_position
    family = model.for_data([name for name, data in per_position.items() if data is not None])
    return family, without_blanks(per_position, family)


def with_shifts(family: Family, y: object, per_position: dict[str, object]) -> Family:
    """The family with any offset, covariates and groups. `per_position` loses `group_scale`."""
    if per_position.keys().isdisjoint(_SHIFTS):
        return family
    from cmix._regression.family import regressed

    return regressed(family, y, per_position)


def without_blanks(per_position: Mapping[str, object], family: Family) -> dict[str, object]:
    """Leaves out other noises' keywords that are None, as a wrapper of cmix may pass them."""
    blank = {*_CHANNELS, "df", "by", "frequency", *_SHIFTS} - family.columns.keys()
    return {n: data for n, data in per_position.items() if not (data is None and n in blank)}


def _compound(source: object, per_position: Mapping[str, object], mend: str) -> Family:
    if isinstance(source, str):
        mend = f"if that is a loss, write loss={source!r}"
    elif isinstance(source, cmix.channels.Channel):
        mend = "join it to a source, as in cmix.Compound(cmix.sources.Flexible(), channel)"
    elif hasattr(source, "shape") and not isinstance(source, cmix.sources.Source):
        mend = "name per-position data, as in se=se"
    if not (source is None or isinstance(source, cmix.sources.Source)):
        check_family(source, mend)
    given = [name for name in _CHANNELS if per_position.get(name) is not None]
    if len({_CHANNELS[name] for name in given}) > 1:
        raise TypeError(f"{'= and '.join(given)}= mean different noises; give only {_EXAMPLES}")
    if not given:
        family = "a family"
        if isinstance(source, cmix.sources.Walk | cmix.sources.Chain):
            family = "cmix.Compound(source, cmix.channels.Normal(noise=cmix.UNKNOWN)), to learn it"
        raise TypeError(f"cmix cannot tell the kind of noise; give {_EXAMPLES}; or give {family}")
    if source is None:
        return _default(_CHANNELS[given[0]])
    return cmix.Compound(cast("Source", source), getattr(cmix.channels, _CHANNELS[given[0]])())


@cache  # building it takes a tenth of a call on 1,000 readings
def _default(channel: str) -> Family:
    return cmix.Compound(cmix.sources.Flexible(), getattr(cmix.channels, channel)())
