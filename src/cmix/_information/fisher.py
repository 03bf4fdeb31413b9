"""The Fisher information of a reading, and of a reading with its clean value, by quadrature."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import scipy

from cmix._decision.laws import Blend
from cmix._errors import ConvergenceError
from cmix._information.reading_law import Design, Member, designs, reading_law, stand_in_readings
from cmix._priors import Continuous, Discrete
from cmix._typing import Array, Real
from cmix.families.base import Family
from cmix.pieces import Beta, Binomial, Piece, log_density, scalar_pieces

_LOST_MASS = 1e-9
_NEGLIGIBLE = 1e-18  # of a node's mass
_SETTLED = 1e-7  # the relative size of a term at which interpolation stops
_BLOCK = 256  # readings at a time, for the laws of X


@np.errstate(all="ignore")
def information(
    family: Family, theta: Member, columns: Mapping[str, Real] | None = None
) -> tuple[Array, Array]:
    """The Fisher information per position in the reading, and in the pair (X, reading).

    Args:
        family: The laws. Its priors say only where θ may move.
        theta: A value for each of `family.priors`. Those with discrete priors are held fixed.
        columns: Per-position data. The results are averages over the positions.

    Returns:
        I_Y and I_XY, to about 1e-7, with a row and a column for each continuous coordinate, in
        the order of `theta`.

    Raises:
        ValueError: If θ is at an end of its range, or moves an atom of X.
        ConvergenceError: If the sums over the readings or over X miss some of the mass.
    """
    if theta.keys() != family.priors.keys():
        raise ValueError(f"theta must give {list(family.priors)}, not {list(theta)}")
    chosen = list(designs(family, stand_in_readings(family, columns or {}), math.inf))
    if not chosen:
        raise ValueError(f"{type(family).__name__} has replicates, so it must define separate")

    def at(design: Design) -> Array:
        law = reading_law(design, theta)
        _check_mass(law.mass.sum(), "the readings")
        y, mass = law.y[law.mass > _NEGLIGIBLE], law.mass[law.mass > _NEGLIGIBLE]
        reading = _gram(reading_scores(design, theta, y, mass))
        if design.part is not chosen[0][0].part:  # X depends on the first part alone
            return np.array([reading, reading])
        return np.array([reading, reading + _hidden_information(design, theta, y, mass)])

    parts = [list(part) for _, part in groupby(chosen, lambda entry: id(entry[0].part))]
    reading, pair = np.sum([_total(at, *zip(*part, strict=True)) for part in parts], axis=0)
    return reading, pair


def _total(
    at: Callable[[Design], Array], kinds: Sequence[Design], masses: Sequence[float]
) -> Array:
    """Σ share·at(design). Along one positive column, a polynomial in its log fills in the most."""
    table, shares = np.array([list(kind.columns.values()) for kind in kinds]), np.array(masses)
    varying = table[:, (table != table[0]).any(axis=0)]
    logs = np.log(varying[:, 0]) if varying.shape[1] == 1 else np.full(len(kinds), math.nan)
    smooth = np.flatnonzero(np.isfinite(logs))
    total: Any = sum(
        shares[k] * at(kinds[k]) for k in range(len(kinds)) if not np.isfinite(logs[k])
    )
    logs, shares = logs[smooth], shares[smooth]
    # Newton's form on Leja's points: each term is 0 at the earlier points, and largest at its own.
    terms: list[tuple[Array, Array]] = []
    shape, settled = np.ones(smooth.size), 0
    while shape.any() and settled < 3:
        k = np.abs(shape).argmax()
        shape = shape / shape[k]
        height = at(kinds[smooth[k]]) - sum(earlier * values[k] for earlier, values in terms)
        terms.append((height, shape))
        total = total + height * (shares * shape).sum()
        unit = np.sqrt(np.abs(np.einsum("mii,mjj->mij", total, total)))
        small = (abs(height) * (shares * abs(shape)).sum() <= _SETTLED * unit).all()
        shape, settled = shape * (logs - logs[k]), (settled + 1) * small
    return total


def reading_scores(design: Design, theta: Member, y: Array, mass: Array) -> Array:
    """√mass · ∂ ln P_θ(y) / ∂θ, with a row for each continuous coordinate."""
    return scores(design.family, theta, lambda member: design.log_density(member, y)[0], mass)


def scores(
    family: Family, theta: Member, function: Callable[[Member], Array], mass: Array
) -> Array:
    """√mass · ∂ function / ∂θ, flattened, with a row for each continuous coordinate."""
    names = _moving(family, theta)
    rows = [_slope(function, theta, name, room(family, name, theta[name]), mass) for name in names]
    return np.reshape(rows, (len(names), mass.size))


def _moving(family: Family, theta: Member) -> list[str]:
    return [name for name in theta if not isinstance(family.priors[name], Discrete)]


def room(family: Family, name: str, value: float) -> float:
    """A distance that θ can move either way."""
    prior = family.priors[name]
    limits: Any = prior if isinstance(prior, Continuous) else family.parameters[name]
    if not limits.low < value < limits.high:
        raise ValueError(
            f"{name}={value} is at an end of its range, where the Fisher information is "
            "undefined; give a value inside"
        )
    spread = np.ptp(prior.ppf(np.array([0.25, 0.75]))) if limits is prior else 1.0
    return min(value - limits.low, limits.high - value, max(abs(value), spread))


def _slope(
    function: Callable[[Member], Array], theta: Member, name: str, room: float, mass: Array
) -> Array:
    """Extrapolates central differences with ever shorter steps, and keeps the steadiest."""
    value, root = float(theta[name]), np.sqrt(mass)
    previous: list[Array] = []
    best, least_error = np.zeros(mass.shape), math.inf
    for step in 2.0 ** math.floor(math.log2(room)) / 4.0 ** np.arange(2, 22):
        above, below = value + step, value - step
        change = function({**theta, name: above}) - function({**theta, name: below})
        row = [np.where(mass > 0, root * change / (above - below), 0)]
        for order, coarse in enumerate(previous[:2], 1):
            row.append(row[-1] + (row[-1] - coarse) / (16**order - 1))
        if len(row) == 3:
            error, size = np.abs(row[2] - row[1]).max(), np.abs(row[2]).max()
            if error < least_error:
                best, least_error = row[2], error
            if error <= 1e-9 * size + 1e-13 / room or 4 * least_error < error < 1e-4 * size:
                break
        previous = row
    return best.ravel()


def _gram(rows: Array) -> Array:
    return np.einsum("ik,jk->ij", rows, rows)


def _check_mass(total: float, what: str) -> None:
    if not abs(total - 1) <= _LOST_MASS:
        raise ConvergenceError(
            f"the Fisher information cannot be computed: the law of {what} sums to {total:.10g}, "
            "not 1; it may have atoms, or be too steep at an end of its range"
        )


def _hidden_information(design: Design, theta: Member, y: Array, mass: Array) -> Array:
    """The information in X given the reading, averaged over the readings."""
    total, found = np.zeros((len(_moving(design.family, theta)),) * 2), 0.0
    for start in range(0, y.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        for law in _discrete_part, _continuous_part:
            if nodes := law(design, theta, y[block], mass[block]):
                function, masses = nodes
                total += _gram(scores(design.family, theta, function, masses))
                found += masses.sum()
    _check_mass(found, "X")
    return total


_Nodes = tuple[Callable[[Member], Array], Array] | None  # ln P_θ(x | y) and masses, as [x, y]


def _pieces(design: Design, member: Member, y: Array, continuous: bool) -> list[Piece]:
    pieces = scalar_pieces(design.part.conditional(*design.arguments(member, y)))
    return [piece for piece in pieces if piece.continuous == continuous]


def _discrete_part(design: Design, theta: Member, y: Array, mass: Array) -> _Nodes:
    if not (pieces := _pieces(design, theta, y, continuous=False)):
        return None
    places = []
    for piece in pieces:
        centre = np.broadcast_to(piece.mean(), (1, 1, y.size))[0]
        if isinstance(piece, Binomial):
            reach = math.ceil(9 * np.max(piece.std()) + 12)
            centre = np.round(centre) + np.arange(-reach, reach + 1)[:, None]
        places.append(centre)
    x = np.sort(np.concatenate(places), axis=0)

    def function(member: Member) -> Array:
        moved = _pieces(design, member, y, continuous=False)
        terms = np.broadcast_to(log_density(moved, x), (1, *x.shape))[0]
        if member is not theta and np.isneginf(terms[masses > 1e-6]).any():
            raise ValueError(
                "the information in X is infinite, since a continuous parameter moves one of its "
                "atoms; give that parameter a number or a cmix.Choice"
            )
        return terms

    masses = mass * np.exp(function(theta)) * (np.diff(x, axis=0, prepend=-math.inf) > 0)
    return function, np.where(masses > _NEGLIGIBLE, masses, 0)


def _continuous_part(design: Design, theta: Member, y: Array, mass: Array) -> _Nodes:
    """The trapezium rule in X, its log or its logit, stretched so that both tails die quickly."""
    if not (pieces := _pieces(design, theta, y, continuous=True)):
        return None
    law = Blend(pieces, np.ones((1, 1)), y.size)
    mean, std = law.mean(), law.std()
    wanted = (mass * sum(piece.weight for piece in pieces)).sum()
    proportion = all(isinstance(piece, Beta) for piece in pieces)

    def function(member: Member) -> Array:
        moved = _pieces(design, member, y, continuous=True)
        terms = log_density(moved, x)
        if proportion:  # floats are too sparse near 1, so x is the distance to the nearer end
            mirrored: list[Piece] = [Beta(p.b, p.a, p.weight) for p in moved]  # type: ignore[attr-defined]
            terms = np.where(t > 0, log_density(mirrored, x), terms)
        return np.reshape(terms, x.shape)

    for step in 2.0 ** -np.arange(3, 9):
        u = np.arange(-8, 8, step)[:, None]
        offset, weights = np.sinh(u), step * np.cosh(u)
        if proportion:
            unit = np.minimum(std / (mean * (1 - mean)), 1)
            t = scipy.special.logit(mean) + unit * offset
            x = scipy.special.expit(-np.abs(t))
            weights = weights * unit * x * (1 - x)
        elif all(piece.lowest == 0 for piece in pieces):
            unit = np.minimum(std / mean, 1)
            x = mean * np.exp(unit * offset)
            weights = weights * unit * x
        else:
            x, weights = mean + std * offset, weights * std
        masses = np.nan_to_num(mass * np.exp(function(theta) + np.log(weights)), posinf=0)
        if abs(masses.sum() - wanted) <= 1e-11 * wanted + 1e-14:
            break
    return function, np.where(masses > _NEGLIGIBLE, masses, 0)
