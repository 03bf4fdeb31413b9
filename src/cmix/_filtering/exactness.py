"""Readings that pin a chain's levels or its noise to single values, which no integral can find."""

import math

import numpy as np

from cmix._priors import Continuous, Discrete
from cmix._typing import Array, Named
from cmix.channels._additive import Additive
from cmix.families.ordered import Ordered, exact_readings, few_values, telling_readings
from cmix.sources.chain import LEVELS

_TINY = np.array([1e-13, 1e-12])  # times a prior's median


def check_exact(family: Ordered, rows: Named) -> None:
    """Refuses readings without error that the levels cannot meet."""
    if not (exact := exact_readings(family.channel, rows)).size:
        return
    prior, letters = family.priors.get(LEVELS[0]), family.alphabet
    cause = "noise" if family.known.get("noise") == 0 else "se"
    if cause == "noise":
        mend = "give noise a value or a prior above 0"
    else:
        mend = "give such readings a small se above 0"
    values = np.unique(exact)
    if letters is not None:
        strays = values[~np.isin(values, letters)]
    elif values.size > 2:
        raise ValueError(
            f"y has {values.size} different values with {cause} = 0, but the chain has two "
            f"levels; {mend}, or list the levels, as in Chain([0, 1, 5])"
        )
    elif isinstance(prior, Discrete):
        strays = np.array([value for value in values.tolist() if prior.snap(value) is None])
    else:
        raise ValueError(
            f"y is {values[0]:g} with {cause} = 0, which fixes a level, but levels has a "
            f"continuous prior; {mend}, or give both levels, as in Chain([{values[0]:g}, …])"
        )
    if strays.size:
        raise ValueError(
            f"y is {strays[0]:g} with {cause} = 0, but that is no level of the chain; {mend}, or "
            "add that level"
        )


def check_scatter(family: Ordered, rows: Named, plugin: bool) -> None:
    """Refuses readings that the levels can meet exactly, if the noise would then collapse to 0."""
    noise, channel = family.priors.get("noise"), family.channel
    if not isinstance(channel, Additive) or noise is None or noise.low > 0:
        return
    levels, letters = family.priors.get(LEVELS[0]), family.alphabet
    if not (values := few_values(rows, 2 if letters is None else letters.size)).size:
        return
    if letters is not None:
        met = bool(np.isin(values, letters).all())
    else:
        met = levels is not None and all(levels.snap(v) is not None for v in values.tolist())
    free = values.size * isinstance(levels, Continuous)
    if isinstance(noise, Continuous):
        collapses = plugin or _piles_up(noise, telling_readings(rows).size - free)
    else:
        collapses = free > 0  # a sum can reach 0, but no integral finds the levels there
    if met and collapses:
        raise ValueError(
            "the chain's levels can meet every reading exactly, so the likelihood is unbounded as "
            'noise nears 0; fix noise, or use the default priors and method="mixture"'
        )


def _piles_up(noise: Continuous, spare: int) -> bool:
    """Whether the posterior of ln noise still rises towards 0, when so many readings tie."""
    sizes: Array = _TINY * noise.middle()[0]
    nearer, further = noise.logpdf(sizes) + (1 - spare) * np.log(sizes)
    return bool(nearer > -math.inf and nearer > further - 1e-6)
