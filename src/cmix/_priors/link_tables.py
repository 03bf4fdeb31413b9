"""A prior's log density on its link's scale (log or logit), as a table that a kernel can read."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cmix._typing import Array

if TYPE_CHECKING:
    from cmix._priors.continuous import Continuous

_NODES = 4097
_REACH = {math.inf: 150.0, 1.0: 30.0}  # of the link, by the support's upper end
_ROUGH = 3e-6  # a fourth difference; cubics then err by a fortieth of it


@np.errstate(all="ignore")
def link_table(prior: "Continuous") -> Array | None:
    """A `LinkTable` of `_core/slice_rule.pxd`, if the prior cannot give a posterior another mode.

    For that, the log density of the link must be concave: in the link, or for a probability in
    that itself. The table ends where cubics no longer follow it.
    """
    if prior.low != 0 or prior.high not in _REACH or len(prior.parts()) > 1:
        return None
    quartiles, bounded = prior.ppf([0.25, 0.5, 0.75]), prior.high == 1
    first, centre, third = np.log(quartiles / (1 - quartiles) if bounded else quartiles)
    spread = min(third - first, 2.0)
    if not (spread > 1e-6 and math.isfinite(centre)):
        return None
    steps = np.linspace(-1, 1, _NODES) * math.asinh(_REACH[prior.high] / spread)
    links = centre + spread * np.sinh(steps)
    x = 1 / (1 + np.exp(-links)) if bounded else np.exp(links)
    logs = prior.logpdf(x) + np.log(x * (1 - x) if bounded else x)
    top, rough = int(np.nanargmax(logs)), np.flatnonzero(~(abs(np.diff(logs, 4)) < _ROUGH)) + 2
    start, stop = rough[rough <= top].max(initial=0), rough[rough >= top].min(initial=_NODES - 1)
    if stop - start < 16 or (logs[:start] > logs[start]).any() or (logs[stop:] > logs[stop]).any():
        return None
    kept = np.s_[start + 2 : stop - 1]
    along, logs, links = (x if bounded else links)[kept], logs[kept], links[kept]
    shares = np.diff(along)[:-1] / (along[2:] - along[:-2])
    chords = logs[:-2] + shares * (logs[2:] - logs[:-2])
    if not (logs[1:-1] >= chords - 1e-10 * (1 + abs(chords))).all():
        return None
    layout = centre, spread, steps[start + 2], steps[1] - steps[0], links[1], links[-3]
    return np.concatenate([layout, [links[logs.argmax()]], logs])
