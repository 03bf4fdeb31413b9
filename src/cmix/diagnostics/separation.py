"""How well the readings tell members apart."""

import math

import numpy as np

from cmix._data.summaries import Summary
from cmix._decision.laws import Blend
from cmix._information.reading_law import Design, Member, designs, reading_law
from cmix._typing import Array
from cmix.diagnostics.members import MemberSet, count, evenly
from cmix.families.base import Family

Pair = tuple[Member, Member]

_SAME = 1e-24  # a distance that rounding alone can make
_DESIGNS = 12


class Separation:
    """Compares members of a family on the per-position data of one sequence."""

    def __init__(self, family: Family, summary: Summary) -> None:
        self.family = family
        self.designs = list(designs(family, finite_rows(summary), _DESIGNS))

    def distance(self, first: Member, second: Member) -> float:
        """Bhattacharyya's −ln Σ √(p·p′) per position: 0 if no readings separate the two."""
        total = sum(share * _distance(design, first, second) for design, share in self.designs)
        return float(total) if total > _SAME else 0.0

    def clean_differs(self, first: Member, second: Member, tol: float = 1e-9) -> bool:
        """Whether the two give X different laws, for readings that the first makes."""
        pair = {name: np.array([first[name], second[name]]) for name in first}
        for design, y, mass in self.nodes([first], 64):
            if design.part is self.designs[0][0].part:
                ours, theirs = clean_features(design, pair, y).swapaxes(0, 1)
                size = np.ptp(ours[0]) + ours[1].max() + theirs[1].max()
                rounding = 1e-13 * np.abs(ours[0]).max()
                if (np.sqrt(mass) * np.abs(ours - theirs)).max() > tol * size + rounding:
                    return True
        return False

    def nodes(self, members: list[Member], most: int) -> list[tuple[Design, Array, Array]]:
        """For each design, up to `most` of each member's likelier readings, and their masses."""
        found = []
        for design, _ in self.designs:
            nodes = []
            for law in (reading_law(design, member) for member in members):
                likely = np.flatnonzero(law.mass > 1e-10)
                some = likely[evenly(likely.size, most)]
                nodes.append((law.y[some], law.mass[some] / law.mass[some].sum() / len(members)))
            y, mass = np.concatenate(nodes, axis=1)
            y, which = np.unique(y, return_inverse=True)
            found.append((design, y, np.bincount(which, mass)))
        return found


def readings_needed(distance: float, level: float) -> float:
    """After this many readings, each of two members is mistaken for the other rarely enough."""
    return max(-math.log1p(-level) / distance, 1.0) if distance else math.inf


def finite_rows(summary: Summary) -> Summary:
    """Drops the rows with infinite per-position data, such as se = inf, which say nothing."""
    keep: Array = summary.counts[0] > 0
    for name in summary.rows:
        keep = keep & np.isfinite(summary.column(name))
    return summary.where(keep)


def clean_features(design: Design, members: MemberSet, y: Array) -> Array:
    """X's conditional mean, its spread and three shortfalls, as [feature, member, reading]."""
    theta = {name: values[:, None, None] for name, values in members.items()}
    pieces = design.part.conditional(design.family.complete(theta), design.rows(y))
    law = Blend(pieces, np.ones((count(members), 1)), y.size)
    mean, std = law.mean(), law.std()
    shortfalls = [law.shortfall(mean + z * std) for z in (-0.9, 0.1, 1.3)]
    return np.nan_to_num(np.stack([mean, std, *shortfalls]))


def _distance(design: Design, first: Member, second: Member) -> float:
    law = reading_law(design, first)
    mass = law.mass / law.mass.sum()
    half = np.nan_to_num(design.log_density(second, law.y)[0] - law.log_density) / 2
    direct = float(-np.log(np.exp(np.log(mass) + half).sum()))
    # That loses a small distance to rounding. This does not, but sees only the first's readings.
    seen = float(-np.log1p(-(mass * np.expm1(np.minimum(half, 300)) ** 2).sum() / 2))
    return seen if abs(direct - seen) < 1e-9 else direct
