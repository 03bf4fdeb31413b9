"""The probability of clean values together with their readings, for the self-information loss."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cmix._data.positions import Positions
from cmix._data.summaries import CLEAN, Summary
from cmix._decision.averaging import Members
from cmix._errors import Impossible
from cmix._inference.countable import refuse_impossible
from cmix._inference.members import Box
from cmix._mixture.likelihood import total_log_likelihood
from cmix._mixture.mixture import Mixture
from cmix._priors import Continuous, Discrete, typical_value
from cmix._typing import Array, Real, Rows, Theta
from cmix.domains import COUNTS, REALS, Column
from cmix.families.base import Family
from cmix.pieces import Piece, Point, log_density

_REACH = 4096  # the most values of a prior that are tried one by one


class Paired(Family):
    """A family whose readings are another's pairs (x, y).

    Where any member has an atom all are scored by mass, since a mass and a density do not compare.
    """

    def __init__(self, family: Family) -> None:
        discrete = family.alphabet is not None or family.clean_dtype(np.dtype(int)).kind == "i"
        columns = {**family.columns, CLEAN: Column(COUNTS if discrete else REALS)}
        vars(self).update(base=family, columns=columns, alphabet=family.alphabet)
        vars(self).update(priors=family.priors, known=family.known, _values={})
        vars(self).update(parameters=family.parameters)

    def complete(self, members: Mapping[str, Real]) -> Theta:
        return self.base.complete(members)

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        reading = self.base.log_likelihood(theta, rows)
        clean = log_density(
            self.conditional(theta, rows), getattr(rows, CLEAN), self._at_atom(vars(rows))
        )
        return np.where(reading > -math.inf, reading + clean, reading)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        return self.base.conditional(theta, rows)

    def likelihood_bound(self, summary: Summary, box: Box) -> Array | None:
        if self.columns[CLEAN].domain.whole:  # P(x | y) is at most 1
            whole = self.columns["y"].domain.whole  # then the pairs' frequencies bound it better
            return None if whole else self.base.likelihood_bound(summary, box)
        spread = summary.counts * ~self._at_atom(summary.rows)  # an atom's mass is at most 1
        source = self.base.source_bound(summary.rows[CLEAN], spread, box)
        channel = self.base.channel_bound(summary, box)
        if source is None or channel is None:
            return None
        # A lone x has an unbounded density under some law in the box, but perhaps no member's.
        for name, prior in self.priors.items() if np.isposinf(source).any() else ():
            if isinstance(prior, Discrete) and prior.size <= _REACH and box[name][0] < box[name][1]:
                slices = ({**box, name: (v, v)} for v in prior.window(_REACH).values)
                return np.max(np.array([self.likelihood_bound(summary, b) for b in slices]), axis=0)
        return source + channel

    def _at_atom(self, rows: Mapping[str, Array]) -> Array:
        if self.columns[CLEAN].domain.whole:  # there is no density to compare
            return np.array(True)
        if "atoms" not in vars(self):
            vars(self)["atoms"] = _atoms(self.base, rows)
        places, on_reading = self.atoms
        at_atom = np.isin(rows[CLEAN], places)
        return at_atom | (rows[CLEAN] == rows["y"]) if on_reading else at_atom

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return self.base.modes(summary)


def self_information(mixture: Mixture, x: Array, readings: Summary) -> float:
    """−ln Q(x | y) for one sequence, which has a row for each of the clean values `x`, (1, n)."""
    family = mixture.family
    pairs = Summary(readings.rows | {CLEAN: x}, readings.counts).counted()
    if not x.size:
        return 0.0
    if mixture.method == "plugin":
        members = mixture.posterior.members
        log_likelihood = total_log_likelihood(family, pairs, members)
        refuse_impossible(log_likelihood, members)
        return (log_likelihood - total_log_likelihood(Paired(family), pairs, members)).item()
    if pairs.counts is not readings.counts:
        readings = Summary({name: pairs.rows[name] for name in readings.rows}, pairs.counts)
    log_evidence = Mixture(family, readings.counted(), "mixture", mixture.tol).log_evidence.item()
    try:
        return log_evidence - _log_joint_evidence(family, pairs, mixture.tol)
    except Impossible:
        return math.inf


def _log_joint_evidence(family: Family, pairs: Summary, tol: float | None) -> float:
    x = pairs.column(CLEAN)
    if family.alphabet is not None and not np.isin(x, family.alphabet).all():
        return -math.inf
    factors = family.factorise(x, pairs.column("y"))
    if factors is None:
        return Mixture(Paired(family), pairs, "mixture", tol).log_evidence.item()
    total = 0.0
    for factor, values in factors:
        if factor.columns["y"].domain.excludes(values).any():
            return -math.inf
        rows = Positions(values, {}, factor, None).readings
        summary = rows.summary()
        if pairs.counts.strides[1]:  # rows stand for several positions each
            summary = Summary(rows.by_position().columns, pairs.counts)
        total += Mixture(factor, summary, "mixture", tol).log_evidence.item()
    return total


def _atoms(family: Family, rows: Mapping[str, Array]) -> tuple[Array, bool]:
    """The fixed places where any member puts a point mass, and whether one puts it on the reading.

    Raises if such a place has a continuous prior.
    """
    row = {
        name: np.full((1, 1), (column.flat[0] if column.size else 0) or float(name != "y"))
        for name, column in rows.items()
    }
    if not family.columns["y"].domain.whole:  # a second reading shows which places follow it
        row["y"] = np.array([[row["y"].item(), row["y"].item() / 2 or 0.5]])

    def places(members: Mapping[str, Real]) -> Array:
        """As [piece, member, reading], with NaN where a piece is spread out."""
        values = {name: np.reshape(value, (1, -1)) for name, value in members.items()}
        shape = (1, max(map(np.size, values.values()), default=1), row["y"].size)
        pieces = family.conditional(*Members(family, values, np.ones((1, 1))).arguments(row))
        found = [
            np.broadcast_to(np.where(piece.std() == 0, piece.mean(), math.nan), shape)
            for piece in pieces
            if (piece.continuous or isinstance(piece, Point))
            and (np.ndim(piece.weight) or piece.weight)
        ]
        return np.reshape(found, (-1, *shape[1:]))

    typical = {name: typical_value(prior) for name, prior in family.priors.items()}
    # A spread of 0 makes an atom of a continuous piece.
    zeros = [n for n, p in family.priors.items() if not isinstance(p, Continuous) and p.low == 0]
    atoms = []
    for base in [typical, *(typical | {name: 0} for name in zeros)]:
        atoms.append(places(base))
        for name, prior in () if np.isnan(atoms[-1]).all() else family.priors.items():
            if not isinstance(prior, Continuous):
                atoms.append(places(base | {name: prior.window(_REACH).values}))
                continue
            moved = places(base | {name: prior.ppf(np.array([0.3, 0.7]))})
            if (np.ptp(moved, axis=1) > 0).any():
                raise ValueError(
                    f"self-information is undefined here: X has an atom at {name}, which has "
                    f"a continuous prior; give {name} a number or a cmix.Choice"
                )
    first, last = np.concatenate([a[..., [0, -1]].reshape(-1, 2) for a in atoms]).T
    return np.unique(first[first == last]), bool((abs(first - last) > 0).any())
