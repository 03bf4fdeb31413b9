"""A fit's slices, in the form that their diagnosis takes."""

from dataclasses import replace

import numpy as np

from cmix._decision.losses import Loss
from cmix._fit import tables
from cmix._fit.engines import Weighed, inferences, kind_of, of_members, singles
from cmix._fit.fitted import Fit
from cmix._information.advice import wider_call
from cmix.diagnostics.diagnosis import Diagnosis, diagnose
from cmix.diagnostics.learnt import Learnt


def diagnosis_of(fit: Fit, loss: Loss, level: float) -> Diagnosis:
    family = fit._declared
    if not kind_of(family).exchangeable:
        raise ValueError(
            "diagnose needs X that are independent and alike, and this fit's are not; compare "
            "the log_evidence of rival fits instead"
        )
    fits = (of_members(one) or _likeliest(fit, one) for one in singles(fit._mixtures))
    shape = fit._batch_shape
    found = diagnose(fits, shape, loss, level, wider_call(family, fit._summary.rows))
    axes = fit._labels.container.axes if fit._labels and shape else ()
    if all(axis.labels is None for axis in axes):
        return found
    names = tables.named(axes, shape, np.arange(np.prod(shape)))
    labels = np.fromiter(fit.labels.tolist() if fit._is_by else names, object).reshape(shape)
    return replace(found, labels=labels, by_label=fit._is_by)


def _likeliest(fit: Fit, one: Weighed) -> Learnt:
    """The plug-in's law. The average over laws is wider than a truth that is concentrated."""
    groups = list(inferences(fit._declared, one.summary, "plugin", None))
    plugin = Fit(fit._declared, "plugin", None, None, (), fit._required, one.summary, groups)
    return Learnt(groups[0][1], plugin.source().sample)
