"""The probability of clean values together with their readings, for the self-information loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.data.positions import Positions
from cmix.data.summaries import Summary
from cmix.domains import COUNTS, REALS, Column
from cmix.errors import Impossible
from cmix.families.base import Family
from cmix.likelihood import total_log_likelihood
from cmix.mixture import Members, Mixture
from cmix.pieces import Piece, Point, log_density
from cmix.priors import Continuous, typical_value
from cmix.weighing.countable import refuse_impossible
from cmix.weighing.members import Box

_ATOM_REACH = 4096  # values of an infinite prior that are searched for the places of atoms


class Paired(Family):
    """A family whose readings are another's pairs (x, y).

    Where any member has an atom all are scored by mass, since a mass and a density do not compare.
    """

    def __init__(self, family: Family) -> None:
        discrete = family.alphabet is not None or family.clean_dtype(np.dtype(int)).kind == "i"
        columns = {**family.columns, "x": Column(COUNTS if discrete else REALS)}
        vars(self).update(base=family, columns=columns, alphabet=family.alphabet)
        vars(self).update(priors=family.priors, known=family.known, _values={})

    def complete(self, members: Mapping[str, Any]) -> Any:
        return self.base.complete(members)

    def log_likelihood(self, theta: Any, rows: Any) -> Array:
        if "atoms" not in vars(self):
            vars(self)["atoms"] = _atoms(self.base, vars(rows))
        reading = self.base.log_likelihood(theta, rows)
        clean = log_density(self.conditional(theta, rows), rows.x, np.isin(rows.x, self.atoms))
        return np.where(reading > -math.inf, reading + clean, reading)

    def conditional(self, theta: Any, rows: Any) -> list[Piece]:
        return self.base.conditional(theta, rows)

    def likelihood_bound(self, summary: Summary, box: Box) -> Array | None:
        if self.columns["y"].domain.whole or not self.columns["x"].domain.whole:
            return None
        return self.base.likelihood_bound(summary, box)  # P(x | y) is at most 1

    def chart(self, theta: Any, sample: Array) -> None:
        return None

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return self.base.modes(summary)


def self_information(mixture: Mixture, x: Array, readings: Summary) -> float:
    """−ln Q(x | y) for one sequence, which has a row for each of the clean values `x`, (1, n)."""
    family = mixture.family
    pairs = _counted(Summary(readings.rows | {"x": x}, readings.counts))
    if not x.size:
        return 0.0
    if mixture.method == "plugin":
        members = mixture.posterior.members
        log_likelihood = total_log_likelihood(family, pairs, members)
        refuse_impossible(log_likelihood, members)
        return (log_likelihood - total_log_likelihood(Paired(family), pairs, members)).item()
    log_evidence = Mixture(family, readings, "mixture", mixture.tol).log_evidence.item()
    try:
        return log_evidence - _log_joint_evidence(family, x, readings, pairs, mixture.tol)
    except Impossible:
        return math.inf


def _log_joint_evidence(
    family: Family, x: Array, readings: Summary, pairs: Summary, tol: float | None
) -> float:
    if family.alphabet is not None and not np.isin(x, family.alphabet).all():
        return -math.inf
    factors = family.factorise(x[0], readings.column("y"))
    if factors is None:
        return Mixture(Paired(family), pairs, "mixture", tol).log_evidence.item()
    total = 0.0
    for factor, values in factors:
        if factor.columns["y"].domain.excludes(values).any():
            return -math.inf
        rows = Positions(values, {}, factor, None).readings
        summary = rows.summary()
        if readings.counts.strides[1]:  # rows stand for several positions each
            summary = Summary(rows.by_position().columns, readings.counts)
        total += Mixture(factor, summary, "mixture", tol).log_evidence.item()
    return total


def _counted(pairs: Summary) -> Summary:
    """Counts equal pairs of small whole numbers, which makes the rest independent of T."""
    x, y = pairs.column("x"), pairs.column("y")
    if len(pairs.rows) > 2 or not x.size or any(COUNTS.excludes(v).any() for v in (x, y)):
        return pairs
    if (x.max() + 1) * (base := y.max() + 1) > 2**53 or (pairs.counts != 1).any():
        return pairs
    keys, counts = np.unique(x * base + y, return_counts=True)
    return Summary(dict(zip("xy", np.divmod(keys[None], base), strict=True)), 1.0 * counts[None])


def _atoms(family: Family, rows: Mapping[str, Array]) -> Array:
    """Where any member puts a point mass. Raises if such a place has a continuous prior."""
    typical = {name: np.full((1, 1), typical_value(p)) for name, p in family.priors.items()}
    row = {
        name: np.full((1, 1), column.flat[0] if column.size else 1.0)
        for name, column in rows.items()
    }

    def places(moved: Mapping[str, Array]) -> list[Array]:
        members = Members(family, {**typical, **moved}, np.ones((1, 1)))
        pieces = family.conditional(*members.arguments(row))
        return [p.at for p in pieces if isinstance(p, Point) and (np.ndim(p.weight) or p.weight)]

    atoms = places({})
    for name, prior in family.priors.items() if atoms else ():
        if not isinstance(prior, Continuous):
            atoms += places({name: prior.window(_ATOM_REACH).values[None]})
        elif any(map(np.ptp, places({name: prior.ppf(np.array([[0.3, 0.7]]))}))):
            raise ValueError(
                f"self-information is undefined here: X has an atom at {name}, which has "
                f"a continuous prior; give {name} a number or a cmix.Choice"
            )
    return np.unique(np.concatenate([[], *map(np.ravel, atoms)]))
