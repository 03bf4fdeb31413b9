"""Theorem 3: the regret that remains for ever when parameters are continuous."""

from typing import TYPE_CHECKING

import numpy as np

from cmix._data.positions import Positions
from cmix._information import fisher
from cmix._priors import Discrete
from cmix._priors.simplex import Dirichlet
from cmix._typing import Array
from cmix.families.base import Family
from cmix.regret.problem import Problem
from cmix.regret.rivals import is_truth

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SINGULAR = 1e-9  # the least share of the pairs' information that the readings must keep


@np.errstate(all="ignore")
def limit(family: Family, truth: Family, **per_position: "ArrayLike") -> float:
    """½ ln(det I_XY / det I_Y): the limit of the mixture's total self-information regret, in nats.

    It does not depend on the prior. Parameters with discrete priors are held at the truth's.

    Args:
        family: A family with at least one continuous or UNKNOWN parameter.
        truth: One of its members, inside the range of each such parameter.
        **per_position: Data such as `se`. The informations are averaged over arrays.

    Raises:
        ValueError: If det I_Y is 0, so that the readings do not identify the parameters.
    """
    sizes = [np.shape(c)[0] for c in per_position.values() if np.ndim(c) > bool(truth.replicates)]
    sizes = sizes or [np.size(c) for c in per_position.values() if np.size(c) != truth.replicates]
    longest = max([1, *sizes])
    problem = Problem(family, truth, longest, "self_information", "mixture", per_position)
    return float(np.log(information_ratios(problem, longest)).sum() / 2)


def information_ratios(problem: Problem, length: int) -> Array:
    """The eigenvalues of I_XY·I_Y⁻¹ at the truth, each 1 or more."""
    if problem.family.countable:
        raise ValueError(
            "family has no continuous parameter, so Theorem 3 does not apply; for countable "
            "families use cmix.regret.bounds"
        )
    family, theta = _locate(problem, length)
    reading, pair = fisher.information(family, theta, problem.columns(family, length))
    unit = np.sqrt(np.diag(pair))
    kept = np.zeros(1)
    if unit.all():
        sizes, axes = np.linalg.eigh(pair / np.outer(unit, unit))
        if sizes.min() > _SINGULAR:
            whiten = axes / np.sqrt(sizes) / unit[:, None]
            kept = np.linalg.eigvalsh(whiten.T @ reading @ whiten)
    if kept.min() < _SINGULAR:
        raise ValueError(
            "det I_Y is 0: the Fisher information of the readings is singular, so they do not "
            f"identify {', '.join(family.free)}, and Theorem 3 does not apply; fix a parameter"
        )
    return 1 / np.minimum(kept, 1)


def _locate(problem: Problem, length: int) -> tuple[Family, dict[str, float]]:
    """The family with only its continuous parameters free, and the truth's coordinates in it."""
    family = problem.family
    values = {name: np.array(v).tolist() for name, v in vars(problem.truth.complete({})).items()}
    named = values.keys() >= set(family.free)
    if not (named and is_truth(problem, family.given(**{n: values[n] for n in family.free}), {})):
        raise ValueError("truth is no member of family; give truth=family.given(…)")
    vectors = [name for name in family.free if np.ndim(values[name])]
    if set(vectors) & set(family.unknown):  # a vector has coordinates only once it has a prior
        columns = problem.columns(problem.truth, length)
        y = problem.truth.sample((1 + 64 // length, length), 0, **columns)[1]
        family = family.resolved(Positions(y, columns, family, None).readings.summary())
    discrete = [key for key, prior in family.priors.items() if isinstance(prior, Discrete)]
    fixed = [name for name in family.free if {name, f"{name}_index"} & set(discrete)]
    family = family.given(**{name: values[name] for name in fixed})
    for name in vectors:
        values |= Dirichlet.coordinates_of(name, np.array(values[name]))
    return family, {name: float(values[name]) for name in family.priors}
