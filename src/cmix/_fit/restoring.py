"""Posteriors, from their stored records."""

from cmix._data.labels import Coded
from cmix._data.stacking import stacked
from cmix._fit import record
from cmix._fit.by import LongPositions
from cmix._fit.engines import fits_alone
from cmix._fit.fitted import Fit, posterior_at
from cmix._fit.posterior import Posterior
from cmix._stored import Fields
from cmix.families.base import Family


def restored_posterior(fit: Fit, positions: Fields) -> Posterior[object]:
    """The posterior of a stored record."""
    readings = record.restored_positions(fit._declared, positions)
    if fit._is_by:
        codes = readings.layout.flatten(positions["by"])
        readings = LongPositions(readings, Coded(codes, fit.labels), fits_alone(fit._declared))
    return posterior_at(fit, readings)


def restored_without_fit(
    family: Family, groups: list[Fields], positions: Fields
) -> Posterior[object]:
    """The same for a posterior of format 0, which kept the summary of each group and no fit."""
    readings = record.restored_positions(family, positions)
    parts = [record.restored_summary(**group["summary"]) for group in groups]
    summary = stacked(parts) if parts else readings.readings.summary()
    weighed = [
        record.restored_group(family, group, part)
        for group, part in zip(groups, parts, strict=True)
    ]
    method, tol = (groups[0]["method"], groups[0]["tol"]) if groups else ("mixture", None)
    required = tuple(
        name
        for name, column in family.columns.items()
        if name != "y" and not family.replicates and (summary.rows[name] != column.default).any()
    )
    axis, shape = readings.axis, readings.layout.batch_shape
    labels = None if axis is None else readings.slice_labels()
    fit = Fit(family, method, tol, axis, shape, required, summary, weighed, labels)
    return posterior_at(fit, readings)
