"""Members made to measure for one question about some rows, where priors are continuous.

The fitted nodes are accurate for means. Many rows are served faster by fewer of them. A cdf needs
more where X's conditional law is narrow, and an atom at a continuous parameter needs that
parameter's own cdf, which no number of nodes gives well.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from cmix import pieces as all_pieces
from cmix._typing import Array
from cmix.averaging import Members, Need
from cmix.laws.smear import Curves, MovingAtom, split_atom
from cmix.likelihood import SummaryLikelihood
from cmix.pieces import Piece, Point, scalar_pieces
from cmix.priors import Continuous
from cmix.probes import Probes, telling_rows
from cmix.weighing import integrator
from cmix.weighing.members import Weights

Values = Mapping[str, Array]

_MANY_ROWS, _MANY_TERMS = 128, 2**15
_THINNED_ROWS = 48
_TYPICAL = 128  # members that set the units of error
_FEW = 512  # members; with more, the posterior is too wide for cdfs to vary little
_CHECKED_ROWS, _CHECKED_POINTS = 6, 10


class Tailor:
    """Adapts one sequence's posterior to the rows that `rows`, of (P,) columns, stand for."""

    def __init__(
        self, likelihood: SummaryLikelihood, posterior: Weights, tol: float, rows: Values
    ) -> None:
        self.likelihood, self.posterior, self.tol, self.rows = likelihood, posterior, tol, rows
        self.family = likelihood.family
        self.probes = self._some_rows(_THINNED_ROWS)
        chosen, self.shares = integrator().resample(posterior.weights[0], _TYPICAL)
        self.typical = {name: column[0, chosen] for name, column in posterior.members.items()}

    def members(self, need: Need, rows: int) -> Members:
        """The members, thinned if that pays on so many rows."""
        posterior, atom = self.posterior, None
        if need is Need.CDFS:
            posterior, atom = self._refined(), self._moving_atom()
        # Thinning is checked at a few rows, and would miss a kink that moves between them.
        if self.family.smooth and rows > _MANY_ROWS and rows * posterior.weights.size > _MANY_TERMS:
            posterior = integrator().thin(
                self._terms(need), posterior, self.tol / (1 + (need is Need.CDFS))
            )
        return Members(self.family, posterior.members, posterior.weights, atom)

    def _some_rows(self, count: int) -> Probes:
        """An even number of them, since thinning holds back the odd terms."""
        rows = telling_rows(self.family, [{n: row[None] for n, row in self.rows.items()}], count)
        odd = len(rows["y"]) % 2
        return Probes(self.family, {name: np.append(row, row[:odd]) for name, row in rows.items()})

    def _terms(self, need: Need) -> Any:
        """The functions to keep the averages of, in units of error."""
        probes = self.probes
        if need is Need.PREDICTIONS:

            def log_densities(members: Values) -> Array:
                return self.family.log_likelihood(probes.theta(members), probes.rows)

            tops = probes.table(self.typical, log_densities(self.typical)).max(axis=1)[:, None]
            return lambda members: probes.table(members, np.exp(log_densities(members) - tops))
        means, variances = probes.moments(self.typical)
        centres = np.einsum("pk,k->p", means, self.shares)[:, None]
        spreads = np.einsum("pk,k->p", variances + (means - centres) ** 2, self.shares)[:, None]
        spreads = np.maximum(spreads, (1e-11 * centres) ** 2 + 1e-300)
        points = self._points(probes, _CHECKED_POINTS) if need is Need.CDFS else None

        def terms(members: Values) -> Array:
            pieces = probes.pieces(members)
            means, variances = probes.moments(members, pieces)
            offsets = means - centres
            tables = [offsets / np.sqrt(spreads), (offsets**2 + variances) / (2 * spreads)]
            if points is not None:
                tables.append(self._cdfs(probes, members, pieces, points))
            elif isinstance(null := pieces[0], Point) and len(pieces) > 1:
                below = sum(piece.weight * piece.cdf(null.at) for piece in scalar_pieces(pieces))
                tables += [probes.table(members, null.weight), probes.table(members, below)]
            return np.concatenate(tables)

        return terms

    @cached_property
    def _place(self) -> str | None:
        """The continuous parameter, if any, on which X has an atom."""
        theta, pieces = self.probes.theta(self.typical), self.probes.pieces(self.typical)
        for name, prior in self.family.priors.items():
            if isinstance(prior, Continuous) and np.any(
                split_atom(pieces, getattr(theta, name))[0]
            ):
                return name
        return None

    def _rest(self, members: Values, pieces: list[Piece]) -> list[Piece]:
        if self._place is None:
            return scalar_pieces(pieces)
        return split_atom(pieces, members[self._place][None, None])[1]

    def _points(self, probes: Probes, count: int) -> Array:
        """Values of X at which to check its cdf, (count, P): draws, with a fixed seed."""
        rng = np.random.default_rng(0)
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        members = {name: column[chosen] for name, column in self.typical.items()}
        rest = self._rest(members, probes.pieces(members)) or [Point(0.0)]
        return probes.table(members, all_pieces.draw(rest, (1, probes.size, count), rng)).T

    def _cdfs(self, probes: Probes, members: Values, pieces: list[Piece], points: Array) -> Array:
        """As (count · P, K), with 0 where a member does not allow a row."""
        cdfs = np.zeros((*points.shape, len(next(iter(members.values())))))
        for piece in self._rest(members, pieces):
            cdfs += piece.weight * piece.cdf(points[..., None])
        cdfs[~np.isfinite(cdfs)] = 0
        return cdfs.reshape(points.size, -1)

    def _refined(self) -> Weights:
        """The posterior integrated again, until the cdfs too have settled."""
        if self.family.alphabet is not None:  # then they are as smooth as the means
            return self.posterior
        probes = self._some_rows(_CHECKED_ROWS)
        points = self._points(probes, _CHECKED_ROWS * _CHECKED_POINTS // probes.size)

        def probe(members: Values) -> tuple[Array, Array]:
            cdfs = self._cdfs(probes, members, probes.pieces(members), points)
            return cdfs, np.ones_like(cdfs)

        if (mass := self.posterior.weights[0]).size <= _FEW:
            # Cdfs that vary little among the members are nearly linear in X's moments.
            cdfs = probe({name: column[0] for name, column in self.posterior.members.items()})[0]
            offsets = 2.5 * (cdfs - np.einsum("fk,k->f", cdfs, mass)[:, None])
            if np.einsum("fk,k->f", np.minimum(offsets**2, 1) ** 4, mass).max() <= self.tol:
                return self.posterior
        return integrator().integrate(self.likelihood, self.family.priors, self.tol, probe)

    def _moving_atom(self) -> MovingAtom | None:
        if (name := self._place) is None:
            return None
        chosen, root = integrator().wide_sample(self.posterior.weights[0])
        members = {key: column[0, chosen] for key, column in self.posterior.members.items()}
        sample = _masses(Probes(self.family, self.rows), name, members)
        rows, few = integrator().skeleton(sample, root, self.tol * sample.max())
        probes = Probes(self.family, {key: row[rows] for key, row in self.rows.items()})
        marginal = integrator().Marginal(self.likelihood, self.family.priors, self.posterior, name)
        z, cdfs = marginal.cumulative(self.tol / 2, partial(_masses, probes, name))
        knots, first = np.unique(marginal.values(z), return_index=True)
        heights = np.linalg.lstsq(sample[np.ix_(rows, few)], cdfs[1:, first])[0]
        skeleton = {key: column[None, few] for key, column in members.items()}
        return MovingAtom(name, skeleton, Curves(knots, heights))


def _masses(probes: Probes, name: str, members: Values) -> Array:
    """The mass of X's atom at the parameter `name`."""
    return probes.table(members, split_atom(probes.pieces(members), members[name][None, None])[0])
