"""Searches, in any family, for members whose readings look alike."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import scipy

from cmix._information import fisher
from cmix._information.reading_law import Design, Member
from cmix._priors import Continuous
from cmix._typing import Array, Real
from cmix.diagnostics.members import MemberSet, count, evenly, leading, take
from cmix.diagnostics.separation import Pair, Separation, clean_features

_TERMS = 2**18  # members times readings at a time
_FEATURES = 12
_PAIRS = 8  # that are measured exactly
_FLAT = 1e-7  # a singular value of the scores that is 0 but for their error
_ROUNDING = 1e-11
_CELLS = 16  # values of the discrete parameters that are searched beside continuous ones
_STARTS = 4
_STEP = 2.0**-26  # of a difference, in prior probability
_APART = 1e-3  # in prior probability: nearer members are one member


def suspects(separation: Separation, members: MemberSet) -> list[Pair]:
    """Pairs among finitely many members: those with equal readings if any, and the nearest."""
    if count(members) < 2:
        return []
    marginal, clean = _fingerprints(separation, members)
    order = np.argsort(marginal[:, 0], kind="stable")
    equal = _equal(marginal[order])
    # A run of equal readings has two laws of X only if some neighbours in it differ.
    twins = np.flatnonzero(equal & ~_equal(clean[order]))
    twins = twins[np.argsort(np.maximum(order[twins], order[twins + 1]))[:_PAIRS]]
    pairs = [(order[twin], order[twin + 1]) for twin in twins]
    distinct = order[np.r_[True, ~equal]]
    if distinct.size > 1:
        gaps, nearest = scipy.spatial.KDTree(marginal[distinct]).query(marginal[distinct], [2], 1)
        closest = np.argsort(gaps[:, 0], kind="stable")[: 2 * _PAIRS]
        pairs += list(zip(distinct[closest], distinct[nearest[closest, 0]], strict=True))
    unique = dict.fromkeys((min(pair), max(pair)) for pair in pairs)
    return [(take(members, first), take(members, second)) for first, second in unique]


def _equal(rows: Array) -> Array:
    """Whether each row equals the next, but for rounding."""
    return np.abs(np.diff(rows, axis=0)).max(axis=1) <= _ROUNDING * np.abs(rows[1:]).max(axis=1)


def _fingerprints(separation: Separation, members: MemberSet) -> tuple[Array, Array]:
    """A few random projections of each member's law of the readings, and of its laws of X."""
    size, rng = count(members), np.random.default_rng(0)
    marginal, clean = np.zeros((size, _FEATURES)), np.zeros((size, 2))
    spread: list[Member] = [take(members, index) for index in evenly(size, 8)]
    alphabet = separation.family.columns["y"].domain
    for design, y, mass in separation.nodes(spread, 16):
        if alphabet.whole and alphabet.high - alphabet.low < 1024:
            y = np.arange(alphabet.low, alphabet.high + 1.0)
            mass = np.full(y.size, 1 / y.size)
        mix, clean_mix = rng.normal(size=(2, y.size, _FEATURES)), rng.normal(size=(5, y.size, 2))
        typical = np.max([design.log_density(member, y)[0] for member in spread], axis=0)
        cell = np.zeros(y.size) if alphabet.whole else np.log(mass) - typical
        step = max(1, _TERMS // y.size)
        for start in range(0, size, step):
            block = slice(start, start + step)
            logs = np.clip(design.log_density(take(members, block), y) + cell, -1e300, 100)
            # Roots of masses measure the distance. Logs tell apart members far from any node.
            marginal[block] += np.einsum("ky,yf->kf", np.exp(logs / 2), mix[0])
            marginal[block] += np.einsum("ky,yf->kf", np.arcsinh(logs) * mass / 100, mix[1])
            if design.part is separation.designs[0][0].part:
                features = clean_features(design, take(members, block), y) * (logs > -1e300)
                clean[block] += np.einsum("aky,ayf->kf", features, clean_mix)
    return marginal, clean


class ContinuousSearch:
    """Examines a family with continuous parameters at a few members that its priors favour."""

    def __init__(self, separation: Separation) -> None:
        self.separation, self.family = separation, separation.family
        priors = self.family.priors
        self.priors = {name: p for name, p in priors.items() if isinstance(p, Continuous)}
        cells = leading(priors, _CELLS)
        self.cells = [take(cells, index) for index in evenly(count(cells), _CELLS)]
        self.covers_all_cells = len(self.cells) == math.prod(priors[name].size for name in cells)
        self.rng = np.random.default_rng(0)
        self.places = self._spread(3)

    def _spread(self, size: int) -> Array:
        """Points of the priors' probability cube, one in each stratum of each axis."""
        strata = self.rng.permuted(np.tile(np.arange(size), (len(self.priors), 1)), axis=1).T
        return 0.05 + 0.9 * (strata + self.rng.uniform(0.2, 0.8, strata.shape)) / size

    def _member(self, place: Array, cell: Member) -> dict[str, Real]:
        values = (prior.ppf(q) for prior, q in zip(self.priors.values(), place, strict=True))
        return {**dict(zip(self.priors, values, strict=True)), **cell}

    def flat_direction(self) -> tuple[Member, dict[str, float]] | None:
        """A member, and a direction from it that changes X's law but not the readings'."""
        for cell in self.cells:
            members = [self._member(place, cell) for place in self.places]
            directions = map(self._flat_direction_at, members)
            # One flat member may be a singular point; several are the rule.
            if (first := next(directions)) and all(directions):
                return members[0], first
        return None

    def _flat_direction_at(self, member: Member) -> dict[str, float] | None:
        nodes = self.separation.nodes([member], 4096)
        scores = np.hstack([fisher.reading_scores(d, member, y, mass) for d, y, mass in nodes])
        spreads = np.array([np.ptp(p.ppf(np.array([0.25, 0.75]))) for p in self.priors.values()])
        norms = np.linalg.norm(scores, axis=1)
        units = np.where(norms * spreads > _FLAT / 100, 1 / norms, spreads)
        padded = np.pad(scores * units[:, None], [(0, 0), (0, len(units))])
        vectors, sizes, _ = np.linalg.svd(padded, full_matrices=False)
        room = np.array([fisher.room(self.family, name, member[name]) for name in self.priors])
        reach = np.minimum(
            room / 2, 1e-4 * np.maximum(room, np.abs([member[n] for n in self.priors]))
        )
        for vector in vectors.T[sizes < _FLAT][::-1]:
            direction = np.where(np.abs(vector) > 1e-6, vector, 0) * units
            step = direction / np.abs(direction / reach).max()
            ends = [self._moved(member, sign * step) for sign in (1, -1)]
            if self.separation.clean_differs(ends[0], ends[1]):
                direction /= np.abs(direction).max() * np.sign(direction[direction != 0][0])
                return {n: float(d) for n, d in zip(self.priors, direction, strict=True) if d}
        return None

    def _moved(self, member: Member, step: Array) -> Member:
        return {**member, **{n: member[n] + s for n, s in zip(self.priors, step, strict=True)}}

    def distant_twins(self) -> Iterator[Pair]:
        """Pairs of separate members whose readings agree wherever they were compared."""
        for index, cell in enumerate(self.cells):
            for place in self.places[: 3 if index < 2 else 1]:
                member = self._member(place, cell)
                nodes = self.separation.nodes([member], 24)
                for other in self.cells[max(index - 1, 0) : index + 2]:
                    for start in self._spread(_STARTS if len(self.cells) < 4 else 2):
                        found = self._match(member, nodes, start, other)
                        if found is not None and (
                            other is not cell or np.abs(found - place).max() > _APART
                        ):
                            yield member, self._member(found, other)

    def _match(
        self, member: Member, nodes: list[tuple[Design, Array, Array]], start: Array, cell: Member
    ) -> Array | None:
        """A place in `cell`, downhill from `start`, whose readings are those of `member`."""

        def profile(theta: Member) -> Array:
            logs = np.hstack([design.log_density(theta, y) for design, y, _ in nodes])
            return np.clip(np.nan_to_num(logs), -1e100, 1e100)

        wanted, weights = profile(member), np.sqrt(np.concatenate([p[2] for p in nodes]))

        @functools.lru_cache(1)
        def misfit_and_slopes(*place: float) -> tuple[Array, Array]:
            """One call of the family's formulas serves the place and a step along each axis."""
            steps = np.where(np.less(place, 0.5), _STEP, -_STEP)
            places = np.vstack([place, place + np.diag(steps)]).T
            misfits = weights * np.arcsinh(profile(self._member(places, cell)) - wanted)
            return misfits[0], (misfits[1:] - misfits[0]).T / steps

        found = scipy.optimize.least_squares(
            lambda place: misfit_and_slopes(*place)[0],
            start,
            lambda place: misfit_and_slopes(*place)[1],
            bounds=(1e-9, 1 - 1e-9),
            max_nfev=40,
            xtol=1e-15,
            ftol=1e-6,
            gtol=None,
        )
        return found.x if found.cost < 1e-20 else None
