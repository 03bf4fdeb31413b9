"""Cdfs under a short sequence's posterior of two continuous parameters.

Each line fixes one parameter, and has its own trapezoid rule over the other. Only the lines on
which a cdf is steep get many nodes. They span what the fit has found, and must give its evidence.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from cmix._data.summaries import CLEAN
from cmix._decision.averaging import Members
from cmix._inference.continuous.transform import Transform
from cmix._mixture.interface import Query
from cmix._mixture.refinement.error_scales import ErrorScale
from cmix._mixture.refinement.test_functions import telling_rows
from cmix._priors import Continuous
from cmix._typing import Array
from cmix._weights import weighted_quantiles

if TYPE_CHECKING:
    from cmix._mixture.mixture import Mixture

Terms = Callable[[Mapping[str, Array]], Array]  # F functions at K members, as (F, K)

_LEAST_TAIL = 1e-3
_LINES = (48, 96, 192)
_FIRST_NODES, _MOST_NODES = 16, 2**15
_MARGIN = 0.15  # beyond the fit's nodes
_LIGHT = 1e-5  # times tol: the weight of a node that is left out
_LEVELS = (0.03, 0.25, 0.5, 0.75, 0.97)
_QUARTILES = (0.25, 0.5, 0.75)
_ROWS = 10  # at which cdfs are checked
_KNOTS = 0.32  # over the root of tol: those of a parameter's cdf, for each line
_SLACK = 0.25  # times tol: where a quantile's search takes its last step


class Lines:
    """A mixture's posterior, in coordinates z = asinh(link's distance from its median, scaled)."""

    def __init__(self, mixture: "Mixture", priors: Mapping[str, Continuous]) -> None:
        self.family, self.likelihood = mixture.family, mixture.likelihood
        self.tol = mixture.accuracy
        members, weights, log_prior, *_ = mixture.posterior
        self.fitted, self.names = Members(self.family, members, weights), list(priors)
        weights, top = weights[0], weights.argmax()
        heaviest = {name: members[name][0, top : top + 1] for name in priors}
        self.log_evidence = self.likelihood(heaviest).item() + log_prior[0, top]
        self.log_evidence -= math.log(weights[top])
        quartiles = {
            name: weighted_quantiles(members[name][0], weights, _QUARTILES) for name in priors
        }
        self.transform = Transform(priors, {name: at[1] for name, at in quartiles.items()})
        self.units, self.ends = np.empty((2, 1)), np.empty((2, 2))
        for axis, name in enumerate(priors):
            marks = np.r_[members[name].min(), quartiles[name], members[name].max()]
            links = self.transform.coordinates(axis, marks[None])[0]
            self.units[axis] = links[3] - links[1]
            self.ends[axis] = np.arcsinh(links[::4] / self.units[axis])
        self.ends += [-_MARGIN, _MARGIN]

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, mixture: "Mixture") -> "Lines | None":
        """None unless both parameters have smooth priors."""
        if mixture.family.noise_law or mixture.family.engine != "members":
            return None
        given = mixture.family.priors
        priors = {n: p for n, p in given.items() if isinstance(p, Continuous) and not p.parts()[1:]}
        if not len(priors) == len(given) == 2:
            return None
        lines = cls(mixture, priors)
        return lines if np.isfinite(lines.ends).all() and (lines.units > 0).all() else None

    def members(self, query: Query) -> Members | None:
        """Members that give X's cdfs at the query's rows, or None if none were found."""
        tail, rows = query.tail, {name: c for name, c in query.rows.items() if name != CLEAN}
        scale = ErrorScale(self.fitted, rows := telling_rows(self.family, [rows], _ROWS))
        if scale.place is not None or (tail or 1) < _LEAST_TAIL:
            return None
        # Two levels for each end, since at one a rule may agree with its half by chance.
        levels = np.array([tail, 1.3 * tail, 1 - 1.3 * tail, 1 - tail] if tail else _LEVELS)
        asked = {name: np.tile(row, levels.size)[None] for name, row in rows.items()}
        typical = {name: values[None] for name, values in scale.typical.items()}
        points = Members(self.family, typical, scale.shares[None], slack=0.01).evaluate(
            lambda law, q: law.quantile(q), asked | {CLEAN: levels.repeat(rows["y"].size)[None]}
        )
        points = points.reshape(levels.size, -1)
        if not np.isfinite(points).all():
            return None
        across = self._sets_spread(scale)
        for count in _LINES[:2]:
            rule = _Rule(self, across, count)
            if not rule.settle(lambda members: scale.cdfs(members, points)):
                return None
            if (gap := rule.gap_across()) * min(1, 3 * math.sqrt(gap)) <= self.tol / 2:
                return rule.members()
        return None

    @np.errstate(all="ignore")
    def cumulative(self, name: str, tail: float) -> tuple[Array, Array] | None:
        """A parameter's values, and its cdf there; or None if that fails its check."""
        across = self.names.index(name)
        for count in _LINES if tail >= _LEAST_TAIL else ():
            rule = _Rule(self, across, count)
            if not rule.settle(None):
                return None
            # The density vanishes at both ends, so its Fourier series can be integrated.
            waves = np.fft.rfft(rule.sums[0] / rule.sums[0].sum())[1:-1]
            waves /= 2j * math.pi * np.arange(1, waves.size + 1)
            if 2 * abs(waves[2 * waves.size // 3 :]).sum() <= self.tol:
                size = count * math.ceil(_KNOTS / math.sqrt(self.tol))
                swings, ramp = size * np.fft.irfft(np.r_[0, waves], size), np.arange(size) / size
                z = np.zeros((2, size))
                z[across] = self.ends[across, 0] + np.ptp(self.ends[across]) * ramp
                cdf = np.maximum.accumulate(ramp + swings - swings[0]).clip(0, 1)
                return self.transform.values(self.units * np.sinh(z))[across], cdf
        return None

    def _sets_spread(self, scale: ErrorScale) -> int:
        """The axis that X's conditional variances follow most."""
        logs = np.log(scale.probes.moments(scale.typical)[1] + 1e-300).sum(axis=0)
        ranks = np.argsort(np.argsort([logs, *(scale.typical[name] for name in self.names)]))
        centred = ranks - (logs.size - 1) / 2
        return int(abs((centred[1:] * centred[0]).sum(axis=1)).argmax())

    def weigh(self, z: Array) -> tuple[Array, Array]:
        """The members at z, (2, K), and the posterior's density there."""
        values, log_priors = self.transform.place(self.units * np.sinh(z))
        logs = (log_priors + np.log(self.units * np.cosh(z))).sum(axis=0)
        inside = np.isfinite(logs)
        members = dict(zip(self.names, values[:, inside], strict=True))
        try:
            logs[inside] += self.likelihood(members)[0] - self.log_evidence
        except ValueError:  # a formula is NaN in a corner that the fit never came to
            logs[inside] = math.nan
        return values, np.where(inside, np.exp(logs), 0)


class _Rule:
    """So many lines, at even steps `across` one axis.

    Attributes:
        sums: (1 + F, lines): each one's mass, and its integrals of F functions.
    """

    sums: Array

    def __init__(self, lines: Lines, across: int, count: int) -> None:
        self.lines, self.across, self.count = lines, across, count
        self.sizes = np.full(count, _FIRST_NODES)
        self.nodes: list[tuple[Array, Array, Array]] = []
        # Lines are staggered, so that their steps in a cdf do not add up.
        self.offsets = np.arange(count) * 0.6180339887498949 % 1 / _FIRST_NODES

    def settle(self, terms: Terms | None) -> bool:
        """Doubles each line's nodes until it agrees with its half. False if that takes too many."""
        tol, chosen = self.lines.tol, np.arange(self.count)
        self.sums = self._add(chosen, 0, terms)
        errors = 30 * self.sums[0]
        while math.inf > np.linalg.norm(errors) > tol / 3:
            chosen = np.flatnonzero(errors > tol / 3.2 / math.sqrt(self.count))
            if self.sizes.sum() + self.sizes[chosen].sum() > _MOST_NODES:
                return False
            gaps = (self._add(chosen, 0.5, terms) - self.sums[:, chosen]) / 2
            self.sums[:, chosen] += gaps
            self.sizes[chosen] *= 2
            errors[chosen] = abs(gaps).max(axis=0)
            # A gap far below a node's weight is a smooth function's, whose error falls faster.
            steps = self.sums[0, chosen] / self.sizes[chosen] + 1e-300
            errors[chosen] *= np.clip(5 * errors[chosen] / steps, 0.1, 1)
        rims = self.sums[0, 0] + self.sums[0, -1]
        return bool(abs(self.sums[0].sum() - 1) <= tol and rims <= tol / 10)

    def gap_across(self) -> float:
        """Between the averages on all lines and on every second one."""
        fine, coarse = self.sums.sum(axis=1), self.sums[:, ::2].sum(axis=1)
        return float(abs(fine / fine[0] - coarse / coarse[0]).max())

    def members(self) -> Members:
        values, masses, owners = (np.concatenate(p, axis=-1) for p in zip(*self.nodes, strict=True))
        lines, weights = self.lines, masses / self.sizes[owners]
        kept = weights > _LIGHT * lines.tol
        named = {name: row[None, kept] for name, row in zip(lines.names, values, strict=True)}
        weights = weights[None, kept] / weights[kept].sum()
        return Members(lines.family, named, weights, slack=_SLACK * lines.tol)

    def _add(self, chosen: Array, shift: float, terms: Terms | None) -> Array:
        """The `sums` of the chosen lines' own rules, shifted by so many steps."""
        lines, sizes = self.lines, self.sizes[chosen]
        owners, starts = chosen.repeat(sizes), sizes.cumsum() - sizes
        steps = np.arange(owners.size) - starts.repeat(sizes) + shift
        shares = np.empty((2, owners.size))
        shares[self.across] = owners / self.count
        shares[1 - self.across] = (steps / self.sizes[owners] + self.offsets[owners]) % 1
        widths = lines.ends[:, 1:] - lines.ends[:, :1]
        values, masses = lines.weigh(lines.ends[:, :1] + widths * shares)
        masses *= widths.prod() / self.count
        self.nodes.append((values, masses, owners))
        weights = masses / self.sizes[owners]
        table = weights[None]
        if terms:
            used = weights > _LIGHT * lines.tol
            used[weights.argmax()] = True
            found = terms(dict(zip(lines.names, values[:, used], strict=True)))
            table = np.zeros((1 + len(found), owners.size))
            table[0], table[1:, used] = weights, found * weights[used]
        return np.add.reduceat(table, starts, axis=1)
