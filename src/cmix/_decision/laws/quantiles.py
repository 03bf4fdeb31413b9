"""Quantiles of mixtures that have a continuous part."""

import math
from typing import TYPE_CHECKING

import numpy as np

from cmix._decision.laws.random_atom import RandomAtom
from cmix._decision.laws.roots import rising_root
from cmix._lazy import scipy_special
from cmix._typing import Array
from cmix.pieces import Point

if TYPE_CHECKING:
    from cmix._decision.laws.blend import Blend

_MANY, _SAMPLED = 512, 24  # with more members, one in so many gives the first guess
_ROUGH = 10  # times the slack, for that guess
_TAIL = 0.025  # beyond it, the slack shrinks with the tail's probability


def quantiles(law: "Blend", q: Array, slack: float = 0.0) -> Array:
    """The smallest x whose cdf reaches `q`, (R,), for each of a `Blend`'s R rows.

    The search takes one last step once the cdf is within `slack`.
    """
    mean, std = law.mean()[0], law.std()[0]
    lowest = min(
        np.nextafter(np.min(p.at), -np.inf) if isinstance(p, Point) else p.lowest
        for p in law.pieces
    )
    # Cantelli's inequality brackets every quantile.
    rounding, odds = 1e-14 * np.abs(mean), np.sqrt(q / (1 - q))
    low = np.maximum(mean - 1.001 * std / odds - rounding, lowest)
    high = mean + 1.001 * std * odds + rounding
    atoms_below = np.zeros_like(mean)
    for at in law.shared_atoms():  # these are tested outright
        reached, mass = law.cdf(at)[0], law.pmf(at)[0]
        low = np.where(reached - mass < q, np.maximum(low, at[0]), low)
        high = np.where(reached >= q, np.minimum(high, at[0]), high)
        atoms_below += np.where(reached < q, mass, 0)
    guess = (low + high) / 2
    if law.weights.size > _MANY and (low < high).any():
        few = law.sample(law.weights.size // _SAMPLED)
        guess = quantiles(few, q, _ROUGH * slack)
    elif smooth := law.part(lambda piece: piece.continuous):
        guess = _guess(smooth, (q - atoms_below) * (law.total / smooth.total)[0])

    def excess(rows: Array, x: Array) -> tuple[Array, Array]:
        cdf, density = law.take(rows).survey(x[None], 2)
        if slack:
            return _on_normal_scale(cdf[0], density[0], q[rows])
        return cdf[0] - q[rows], density[0]

    tail = np.minimum(q, 1 - q)
    small = np.maximum(1e-6 * tail, slack * np.minimum(tail / _TAIL, 1))
    return rising_root(excess, low, high, guess, small, foresee=slack > 0)


def _on_normal_scale(cdf: Array, density: Array, q: Array) -> tuple[Array, Array]:
    """cdf − q and its slope, bent so that Newton's method needs one step for a normal law."""
    z, wanted = scipy_special.ndtri(cdf.clip(0, 1)), scipy_special.ndtri(q)
    value = (z - wanted) * np.exp(-(wanted**2) / 2) / math.sqrt(math.tau)
    return np.copysign(value, cdf - q), density * np.exp((z**2 - wanted**2) / 2)


def _guess(law: "Blend", q: Array) -> Array:
    """About the quantiles of a continuous law."""
    random_atom = law.part(lambda piece: isinstance(piece, RandomAtom))
    rest = law.part(lambda piece: not isinstance(piece, RandomAtom))
    if not (random_atom and rest):
        return law.pieces[0].quantile_near(law.mean()[0], law.std()[0], q)
    # Beside the rest, a random atom is usually as narrow as a fixed one.
    mass = (random_atom.total / law.total)[0]
    into = np.nan_to_num(q - (1 - mass) * rest.cdf(random_atom.mean())[0])
    beside = _guess(rest, (q - into.clip(0, mass)) / (1 - mass))
    return np.where((into > 0) & (into < mass), _guess(random_atom, into / mass), beside)
