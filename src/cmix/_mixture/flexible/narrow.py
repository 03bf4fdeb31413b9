"""Narrow components at places that the dictionary would miss."""

import numpy as np

from cmix import channels
from cmix._data.summaries import Summary
from cmix._mixture.flexible.components import FAINT, Components, Linked
from cmix._typing import Array

_POOLED = 512  # readings


def with_pooled(
    components: Components, masses: Array, summary: Summary, size: Array
) -> tuple[Components, Array]:
    """Adds narrow components at the pooled rate of many counts, which may all have that rate.

    Raw estimates of small counts are biased on the link's scale, so no other lies just there.
    """
    model, counts = components.model, summary.counts
    name = "trials" if model.kind is channels.Binomial else "exposure"
    counted = model.kind and model.compiled and name in summary.rows
    if not counted or model.atoms or model.unimodal or size.max() <= _POOLED:
        return components, masses
    columns = (np.broadcast_to(summary.rows[each], counts.shape) for each in ("y", name))
    if summary.batch > 1:  # missing readings are still there
        columns = (np.where(counts > 0, column, 0) for column in columns)
    events, rest = (np.einsum("ij,ij->i", counts, column)[:, None] for column in columns)
    rest = rest - events if name == "trials" else rest
    error = np.sqrt(1 / events + (name == "trials") / rest)
    size = size[:, None]
    widths = error / 4 * np.sqrt(size) ** np.linspace(0, 1, 8)
    added = np.log(events / rest), widths, 0.01 * (1 - _POOLED / size) + 2 * FAINT
    return _extended(components, masses, added, (size > _POOLED) & (error < 0.3))


def with_precise(components: Components, masses: Array, rows: Linked) -> tuple[Components, Array]:
    """Adds narrow components at a reading whose error was much raised. Others may be there too."""
    if components.model.unimodal or rows.raised is rows.s:
        return components, masses
    gains = np.where(rows.counts > 0, rows.raised / rows.s, 1)
    if gains.max() <= 2:
        return components, masses
    row = np.arange(len(gains))[:, None], gains.argmax(axis=1, keepdims=True)
    z, error, gain = rows.z[row], rows.raised[row], gains[row]
    widths = error / gain.clip(max=16) ** np.linspace(0.5, 1, 8)
    imitates = abs(z - components.model.null_place) < error
    added = z, widths, 0.025 * (1 - 2 / gain) + 2 * FAINT
    return _extended(components, masses, added, (gain > 2) & ~imitates)


def _extended(
    components: Components, masses: Array, added: tuple[Array, Array, Array], apt: Array
) -> tuple[Components, Array]:
    """Eight more centres, widths and masses. Sequences not `apt` get copies of next to no mass."""
    model, *old = components
    others = (*(own[:, model.atoms, None] for own in old), np.array(2 * FAINT))
    centres, widths, masses = (
        np.hstack([own[:, :2], np.where(apt, new, other) + np.zeros(8), own[:, 2:]])
        for own, new, other in zip((*old, masses), added, others, strict=True)
    )
    return Components(model, centres, widths), masses
