"""The least of E min(|a − X|, limit) where X's law is a unimodal density and at most one atom.

The risk is limit − gain, and the gain is X's law smoothed by a triangle. That leaves it
unimodal, with a mode that Newton's method finds. The atom adds a tent, on whose side may lie one
more. A narrow random atom adds the same tent, with its corners rounded.
"""

from typing import TYPE_CHECKING

import numpy as np

from cmix._decision.laws.base import TIE
from cmix._decision.laws.random_atom import RandomAtom
from cmix._decision.laws.roots import rising_root
from cmix._typing import Array

if TYPE_CHECKING:
    from cmix._decision.laws.blend import Blend

_LEAST_LIMIT = 1e-3  # in standard deviations; under a smaller one the slope nears its rounding
_MOST_BLUR = 0.25  # of the limit and of the density's width, for half the range of a random atom


def best_if_unimodal(law: "Blend", limit: float) -> Array:
    """The best estimate for each of a `Blend`'s R rows; NaN where its law is not so simple."""
    best, atoms = np.full(law.shape[1], np.nan), law.shared_atoms()
    smooth = law.part(lambda piece: piece.continuous and not isinstance(piece, RandomAtom))
    random_atom, blur = law.part(lambda piece: isinstance(piece, RandomAtom)), np.zeros(best.shape)
    if random_atom:
        atoms.append(random_atom.mean())
        blur = _random_atom_of(random_atom).reach()[0, 0]
    if not smooth or len(atoms) > 1 or len(smooth.pieces) + len(atoms) < len(law.pieces):
        return best
    modes, widths, means = smooth.extremes(lambda piece: (*piece.mode_and_width(), piece.mean()))
    # Densities that are all concave between their modes add up to a unimodal one.
    simple = modes[1] - modes[0] <= widths[0] / 2
    if atoms:  # its flanks matter too, and keep their shape if the widths are alike
        simple &= widths[1] <= 2 * widths[0]
    if random_atom:
        simple &= blur <= _MOST_BLUR * np.minimum(limit, widths[0])
    if not simple.any():
        return best
    std = smooth.std()[0]
    simple &= limit > _LEAST_LIMIT * std
    low, high = np.minimum(modes[0], means[0]), np.maximum(modes[1], means[1])
    mode, reach = (modes[0] + modes[1]) / 2, 1 / (1 + (2 * std / limit) ** 2)
    guess = mode + (smooth.mean()[0] - mode) * (2 / 3 * reach)
    high, small = np.where(simple, high, np.nan), 1e-6 * reach
    best = _where_slope_is(smooth, limit, np.zeros_like(low), low, high, guess, small)
    if not atoms:
        return best
    odds = ((random_atom.total if random_atom else law.pmf(atoms[0]) * law.total) / smooth.total)[0]
    return _beside_atom(law, smooth, limit, best, atoms[0][0], blur, odds, small)


def _beside_atom(
    law: "Blend",
    smooth: "Blend",
    limit: float,
    mode: Array,
    at: Array,
    blur: Array,
    odds: Array,
    small: Array,
) -> Array:
    """The best once an atom with these odds joins the `smooth` part, whose own best is `mode`.

    `law` holds both. The atom may lie as far as `blur` from its mean.
    """
    side, distance = np.sign(mode - at), np.abs(mode - at)
    far = distance > limit - blur
    top, edge = at + side * blur, np.where(far, at + side * (limit - blur), mode)
    cdfs, densities, shortfalls = smooth.survey(around(np.stack([top, edge]), limit), 3)
    # At the atom and at the edge of its tent: the pull away from the atom, and its growth.
    pulls, bends = (_bend(values.reshape(3, 2, -1)) for values in (cdfs, densities))
    pulls = np.stack([side * pulls[0], side * pulls[1] * far])
    best, gain = at.copy(), _bend(shortfalls[::2]) + odds * (limit - blur)
    if np.any(blur):
        faint = odds <= 1e-6 * small  # then the gain may be too flat there to search
        best[faint] = mode[faint]
        if (rows := np.flatnonzero((pulls[0] <= odds) & ~faint)).size:
            some, lean = law.take(rows), side * (pulls[0] - bends[0] * blur) / odds
            best[rows] = x = _within_random_atom(some, limit, lean[rows], blur[rows], small[rows])
            gain[rows] = _gain(some, x, limit) * (1 + odds[rows])

    # The pull has one peak on the way, so it falls below the atom's own at most once.
    climbs = (pulls[0] > odds) & (pulls[1] <= odds)
    if (rows := np.flatnonzero(climbs)).size:
        beyond = np.where(far, edge, 2 * mode - at)  # a light atom's root lies next to the mode
        some, (low, high) = smooth.take(rows), np.sort([top[rows], beyond[rows]], axis=0)
        guess = (top + (edge - top) * (pulls[0] - odds) / (pulls[0] - pulls[1]))[rows]
        x = _where_slope_is(some, limit, (side * odds)[rows], low, high, guess, small[rows])
        best[rows], tent = x, limit - np.abs(x - at[rows])
        gain[rows] = _gain(some, x, limit) + odds[rows] * tent
    if (rows := np.flatnonzero(far)).size:
        lead = _gain(smooth.take(rows), mode[rows], limit) - gain[rows]
        wins = lead > TIE * side[rows] * (limit * (1 + odds) - gain)[rows]
        best[rows[wins]] = mode[rows[wins]]
        # Next to the tent's rounded foot, the mode may move, and gain a little.
        moved = (distance < limit + 2 * blur)[rows] & (lead > -(odds * blur)[rows])
        best[rows[moved]] = np.nan

    # A pull that peaks unseen between the two is at most the mass within its reach.
    most = np.where(side > 0, cdfs[5] - cdfs[2], cdfs[2] - cdfs[1])
    unseen = (bends[0] > 0) & (bends[1] < 0) & (np.maximum(*pulls) <= odds) & (most > odds)
    return np.where(unseen | np.isnan(mode), np.nan, best)


def _random_atom_of(law: "Blend") -> RandomAtom:
    (random_atom,) = (piece for piece in law.pieces if isinstance(piece, RandomAtom))
    return random_atom


def _within_random_atom(
    law: "Blend", limit: float, lean: Array, blur: Array, small: Array
) -> Array:
    """Where the random atom balances the rest, whose pull is about `lean` times its mass."""
    random_atom = _random_atom_of(law)
    at, sd = np.ravel(random_atom.mean()), np.ravel(random_atom.std())
    guess = random_atom.quantile_near(at, sd, (1 + lean) / 2)
    return _where_slope_is(law, limit, np.zeros_like(at), at - blur, at + blur, guess, small)


def _where_slope_is(
    law: "Blend", limit: float, wanted: Array, low: Array, high: Array, guess: Array, small: Array
) -> Array:
    """Where the gain's slope falls to `wanted`."""

    def excess(rows: Array, x: Array) -> tuple[Array, Array]:
        slope, curvature = slope_of_risk(law.take(rows), x, limit)
        return slope + wanted[rows], curvature

    return rising_root(excess, low, high, guess, small)


def slope_of_risk(law: "Blend", x: Array, limit: float) -> tuple[Array, Array]:
    """The risk's first two derivatives at each row's x."""
    cdfs, densities = law.survey(around(x[None], limit), 2)
    return -_bend(cdfs), -_bend(densities)


def _gain(law: "Blend", x: Array, limit: float) -> Array:
    return _bend(law.survey(around(x[None], limit), 3)[2])


def around(x: Array, limit: float) -> Array:
    """Points, (M, R), between the same a limit lower and a limit higher: (3·M, R)."""
    return np.concatenate([x - limit, x, x + limit])


def _bend(values: Array) -> Array:
    return values[0] + values[2] - 2 * values[1]
