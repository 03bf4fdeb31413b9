"""Functions of the members whose averages must be right for a question about some rows."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from cmix import pieces as all_pieces
from cmix._data.summaries import pick
from cmix._decision.averaging import Members, Need
from cmix._decision.laws.random_atom import split_atom
from cmix._inference import integrator
from cmix._mixture.refinement.test_functions import Probes
from cmix._priors import Continuous
from cmix._typing import Array
from cmix.families.base import Family
from cmix.pieces import Piece, Point, scalar_pieces

Values = Mapping[str, Array]  # of K members, for each parameter
Terms = Callable[[Values], Array]  # F functions at K members, as (F, K)

_TYPICAL, _FOR_TAILS = 128, 512  # members that set the units of error; and that place quantiles
_AROUND, _ROUGH = 1.5, 3e-3  # the factor within which a tail is checked; and the slack of that
_POINTS = 10  # at which each row's cdf is checked


def least_unit(family: Family) -> float:
    """Errors count in X's standard deviations, or in these if X is a nearly certain letter."""
    return 0.0 if family.alphabet is None else float(np.ptp(family.alphabet.astype(float))) / 20


class ErrorScale:
    """One sequence's members, seen at `rows` of (P,) columns. Terms are in units of error."""

    def __init__(self, members: Members, rows: Values, least: float | None = None) -> None:
        self.family, self.probes = members.family, Probes(members.family, rows)
        self._members = members
        self.least = least_unit(self.family) if least is None else least
        chosen, self.shares = integrator().resample(members.weights[0], _TYPICAL)
        self.typical = {name: column[0, chosen] for name, column in members.values.items()}

    def terms(self, need: Need, tail: float | None = None) -> Terms:
        """All that a rule must average well to meet a need."""
        if need is Need.PREDICTIONS:
            return self.densities
        probes = self.probes
        points = self.points(4 if tail else _POINTS, tail) if need is Need.CDFS else None

        def terms(members: Values) -> Array:
            pieces = probes.pieces(members)
            offsets, variances = self.moments(members, pieces)
            tables = [offsets, (offsets**2 + variances) / 2]
            if points is not None:
                tables.append(self.cdfs(members, points, pieces))
            elif isinstance(null := pieces[0], Point) and len(pieces) > 1:
                below = sum(piece.weight * piece.cdf(null.at) for piece in scalar_pieces(pieces))
                tables += [probes.table(members, null.weight), probes.table(members, below)]
            return np.concatenate(tables)

        return terms

    def moments(self, members: Values, pieces: list[Piece] | None = None) -> tuple[Array, Array]:
        """X's conditional means and variances, standardised by its posterior ones."""
        (means, variances), (centres, spreads) = self.probes.moments(members, pieces), self._scales
        return (means - centres) / np.sqrt(spreads), variances / spreads

    @cached_property
    def _scales(self) -> tuple[Array, Array]:
        means, variances = self.probes.moments(self.typical)
        centres = np.einsum("pk,k->p", means, self.shares)[:, None]
        spreads = np.einsum("pk,k->p", variances + (means - centres) ** 2, self.shares)[:, None]
        least = self.least / self.probes.unit + 1e-11 * abs(centres)
        return centres, np.maximum(spreads, least**2 + 1e-300)

    def densities(self, members: Values) -> Array:
        """The rows' densities, over about their averages."""
        relative = np.minimum(self._log_densities(members) - self._log_averages, 100)
        return self.probes.table(members, np.exp(relative))

    def _log_densities(self, members: Values) -> Array:
        return self.family.log_likelihood(self.probes.theta(members), self.probes.rows)

    @cached_property
    def _log_averages(self) -> Array:
        logs = self._log_densities(self.typical) + np.log(self.shares)
        return np.logaddexp.reduce(logs, axis=-1, keepdims=True)

    @cached_property
    def place(self) -> str | None:
        """The continuous parameter, if any, on which X has an atom."""
        theta, pieces = self.probes.theta(self.typical), self.probes.pieces(self.typical)
        for name, prior in self.family.priors.items():
            if isinstance(prior, Continuous) and np.any(
                split_atom(pieces, getattr(theta, name))[0]
            ):
                return name
        return None

    def points(self, count: int, tail: float | None = None) -> Array:
        """Values of X at which to check its cdf, (count, P): draws, with a fixed seed.

        Given a `tail`, they lie around the two quantiles that cut it off.
        """
        rng, probes = np.random.default_rng(0), self.probes
        if tail:
            strata = np.arange(count)[:, None] // 2 + rng.random((count, probes.size))
            tails = tail * _AROUND ** (2 * strata / -(-count // 2) - 1)
            tails[1::2] = 1 - tails[1::2]
            chosen, shares = integrator().resample(self._members.weights[0], _FOR_TAILS)
            values = pick(self._members.values, slice(1), chosen)
            some = Members(self.family, values, shares[None], slack=_ROUGH)
            law = some.law(
                {name: row[..., 0] for name, row in vars(probes.rows).items()}, probes.size
            )
            return np.vstack([law.quantile(q[None]) for q in tails.clip(1e-12, 1 - 1e-12)])
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        members = {name: column[chosen] for name, column in self.typical.items()}
        rest = self._rest(members, probes.pieces(members)) or [Point(0.0)]
        return probes.table(members, all_pieces.draw(rest, (1, probes.size, count), rng)).T

    def cdfs(self, members: Values, points: Array, pieces: list[Piece] | None = None) -> Array:
        """As (count · P, K), with 0 where a member does not allow a row."""
        cdfs = np.zeros((*points.shape, len(next(iter(members.values())))))
        for piece in self._rest(members, pieces or self.probes.pieces(members)):
            cdfs += piece.weight * piece.cdf(points[..., None])
        cdfs[~np.isfinite(cdfs)] = 0
        return cdfs.reshape(points.size, -1)

    def _rest(self, members: Values, pieces: list[Piece]) -> list[Piece]:
        if self.place is None:
            return scalar_pieces(pieces)
        return split_atom(pieces, members[self.place][None, None])[1]
