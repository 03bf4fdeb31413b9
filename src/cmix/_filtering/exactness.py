"""Readings that pin a chain's levels or its noise to single values, which no integral can find."""

import math

import numpy as np

from cmix._priors import Choice, Continuous, Discrete
from cmix._typing import Array, DType, Named
from cmix.channels import Flip
from cmix.channels._additive import Additive
from cmix.families.ordered import (
    Ordered,
    exact_readings,
    in_full,
    met_values,
    telling_readings,
    tie_on_levels,
)
from cmix.sources.chain import LEVELS, Chain

_TINY = np.array([1e-13, 1e-12])  # times a prior's median


def on_levels(family: Ordered, y: Array, dtype: DType) -> Array:
    """Readings that equal a level in their own, lower precision become that level."""
    if dtype.kind != "f" or dtype.itemsize >= 8 or not isinstance(family.channel, Additive | Flip):
        return y
    levels = _possible_levels(family)
    with np.errstate(over="ignore"):
        rounded = levels.astype(dtype).astype(float)
    for level, reading in zip(levels.tolist(), rounded.tolist(), strict=True):
        alone = np.count_nonzero(rounded == reading) == 1
        if alone and reading != level and (equal := y == reading).any():
            y = np.where(equal, level, y)
    return y


def _possible_levels(family: Ordered) -> Array:
    """Those that the chain or its prior lists, if any."""
    if family.alphabet is not None:
        return family.alphabet
    prior = family.priors.get(LEVELS[0])
    return prior.values if isinstance(prior, Choice) else np.empty(0)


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
        stray, nearest = float(strays[0]), ""
        if (levels := _possible_levels(family)).size:
            nearest = f" (the nearest is {in_full(levels[abs(levels - stray).argmin()])})"
        raise ValueError(
            f"y is {in_full(stray)} with {cause} = 0, but that is no level of the chain{nearest}; "
            f"{mend}, or add that level"
        )


def check_scatter(family: Ordered, rows: Named, plugin: bool) -> None:
    """Refuses readings that the levels can meet exactly, if the noise would then collapse to 0."""
    noise, channel = family.priors.get("noise"), family.channel
    if not isinstance(channel, Additive) or noise is None or noise.low > 0:
        return
    source, levels = family.source, family.priors.get(LEVELS[0])
    assert isinstance(source, Chain)
    if not (values := met_values(source, rows)).size:
        return
    free = values.size * isinstance(levels, Continuous)
    if isinstance(noise, Continuous):
        collapses = plugin or _piles_up(noise, telling_readings(rows).size - free)
    else:
        collapses = free > 0  # a sum can reach 0, but no integral finds the levels there
    if collapses:
        other = 'use the default priors and method="mixture"'
        if tie_on_levels(source, rows, values):  # which the default priors refuse
            other = "for letters that flip use channels.Flip() on listed levels"
        raise ValueError(
            "the chain's levels can meet every reading exactly, so the likelihood is unbounded as "
            f"noise nears 0; fix noise, or {other}"
        )


def _piles_up(noise: Continuous, spare: int) -> bool:
    """Whether the posterior of ln noise still rises towards 0, when so many readings tie."""
    sizes: Array = _TINY * noise.middle()[0]
    nearer, further = noise.logpdf(sizes) + (1 - spare) * np.log(sizes)
    return bool(nearer > -math.inf and nearer > further - 1e-6)
