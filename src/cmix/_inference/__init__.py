"""Step 2: from a likelihood and priors to finitely many members with weights.

The mixture, the plug-in and the oracle differ here alone. Nothing here knows a family or a loss.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cmix._core.ascent import MAX_CONTINUOUS
from cmix._inference.countable import (
    check_size,
    product,
    refuse_impossible,
    scored,
    sum_windows,
    truncate,
)
from cmix._inference.members import (
    DROPPED_MASS,
    QUADRATURE_TOL,
    Likelihood,
    Weights,
)
from cmix._priors import Discrete, Prior
from cmix._typing import Array

if TYPE_CHECKING:
    from cmix._inference.continuous import Integrator

__all__ = ["MAX_CONTINUOUS", "Weights", "integrator", "maximise", "weigh"]


def weigh(likelihood: Likelihood, priors: Mapping[str, Prior], tol: float | None) -> Weights:
    """The posterior. With a continuous prior the batch must be one sequence."""
    if _has_continuous(priors):
        return integrator().integrate(likelihood, priors, tol or QUADRATURE_TOL)
    return truncate(likelihood, priors, partial(sum_windows, likelihood), tol or DROPPED_MASS)


def maximise(likelihood: Likelihood, priors: Mapping[str, Prior]) -> Mapping[str, Array]:
    """The most likely member for each sequence, as (B, 1) arrays. Ties go to the first."""
    for name, prior in priors.items():
        if isinstance(prior, Discrete) and prior.size == math.inf:
            raise ValueError(
                f'method="plugin" would have to search infinitely many values of {name}, and this '
                'family has no solver for that; use method="mixture", or cmix.Choice'
            )
    discrete = {name: prior for name, prior in priors.items() if isinstance(prior, Discrete)}
    sizes = {name: prior.size for name, prior in discrete.items()}
    check_size(sizes, math.prod(sizes.values()))
    if _has_continuous(priors):
        found = integrator().maximise(likelihood, priors)
        return {name: np.full((1, 1), value) for name, value in found.items()}
    members, log_prior = product({name: p.window(int(p.size)) for name, p in discrete.items()})
    scores = scored(likelihood, members, log_prior.size)
    top = scores.max(axis=1, keepdims=True)
    refuse_impossible(top, {name: values[None] for name, values in members.items()})
    best = (scores >= top - 4e-15 * np.abs(top)).argmax(axis=1)  # rounding must not break a tie
    return {name: values[best, None] for name, values in members.items()}


def integrator() -> "type[Integrator]":
    """The code for continuous priors, which loads on first use."""
    from cmix._inference.continuous import Integrator

    return Integrator


def _has_continuous(priors: Mapping[str, Prior]) -> bool:
    return not all(isinstance(prior, Discrete) for prior in priors.values())
