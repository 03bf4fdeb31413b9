"""A pair's integrals, and the members and readings that need none since they pin X to one value."""

import math

import numpy as np

from cmix import pieces
from cmix._typing import Array, Real, Rows, Theta
from cmix.families.pairs.base import Pair
from cmix.families.pairs.integration.factors import Factor, Transform
from cmix.families.pairs.integration.integral import Integral
from cmix.families.pairs.integration.modes import Modes, ModeSearch
from cmix.families.pairs.integration.piece import Integrated, Laws
from cmix.families.protocol import is_built_in
from cmix.pieces import Piece

_NARROW = 2**11  # roundings of its centre: a law any narrower is a point
_NEGLIGIBLE = 1e-30  # the same, as a share of the width of all that it meets


def factors(pair: Pair, theta: Theta, rows: Rows) -> tuple[Factor, Factor]:
    """The source's densities and the channel's likelihoods."""
    source, channel = pair.source, pair.channel
    of_source, of_channel = pair.split(theta)
    own = {name: getattr(of_channel, name) for name in channel.parameters}
    columns = {name: column for name, column in vars(rows).items() if name in channel.columns}
    return (
        Factor(source.log_density, {name: getattr(of_source, name) for name in source.parameters}),
        Factor(lambda both, x: channel.log_likelihood(both, both, x), own | columns),
    )


class Products:
    """The formulas of a continuous X, at each element of the broadcast of `theta` and `rows`."""

    def __init__(self, pair: Pair, theta: Theta, rows: Rows, moments: bool) -> None:
        density, likelihood = factors(pair, theta, rows)
        self.pair, self.density, self.likelihood = pair, density, likelihood
        self.transform = transform = Transform(pair.source.support)
        of_members = self._of_members()
        members, readings = of_members.modes, self._of_readings(rows)
        self.readings = readings

        def narrow(own: Modes, other: Modes) -> Array:
            beside = _NEGLIGIBLE * other.width.min(initial=1e300, where=other.width > 0)
            least = _NARROW * transform.rounding(own.centre)
            return own.width <= np.fmax(least, beside if beside < 1e260 else 0)

        self.is_point = narrow(members, readings) | np.isnan(members.width)
        if not is_built_in(pair.source) and (some := np.flatnonzero(self.is_point)).size:
            # A pole is narrow too, but holds next to none of the mass.
            centre = members.centre[some]
            least = np.maximum(members.width[some], _NARROW * transform.rounding(centre) + 1e-300)
            top, beside = of_members.heights(some, centre + [[0], [64]] * least)
            poles = (top + np.log(least) < -4) & (np.abs(top - beside) < 16)
            self.is_point[some[poles]], members.width[some[poles]] = False, least[poles]
        self.is_exact = np.zeros(likelihood.size, bool)
        self.is_exact |= likelihood.flat(pair.channel.is_exact(pair.split(theta)[1], rows)) > 0
        if not pair.channel.columns["y"].domain.whole:
            at_reading = np.isclose(transform.backward(readings.centre), self._y, 1e-9, 1e-290)
            self.is_exact |= narrow(readings, members) & at_reading
        self.points = (
            self._centres if self._centres is not None else transform.backward(members.centre)
        )
        members.width[self.is_point] = 0
        readings.width[readings.width == 0] = math.nan
        readings.width[self.is_exact] = 0
        self.integral = Integral(density, likelihood, transform, (members, readings), moments)

    @property
    def _y(self) -> Array:
        return self.likelihood.arguments["y"]

    @property
    def _centres(self) -> Array | None:
        centre = self.pair.source.centre
        return self.density.arguments[centre] if centre else None

    def _of_members(self) -> ModeSearch:
        source, transform, centres = self.pair.source, self.transform, self._centres
        search = ModeSearch(self.density, transform, is_density=True)
        left = search.all
        # A source's parameters are often its place and its width, which is quickly checked.
        places: list[Array] = []
        widths: list[Array] = []
        for name, domain in source.parameters.items():
            if name != source.centre:
                own = np.broadcast_to(self.density.arguments[name], left.shape)
                (widths if domain.low >= 0 else places).append(own)
        if centres is not None:
            guess = np.broadcast_to(transform.forward(centres), left.shape)
            left = left[(transform.ends[0] <= guess) & (guess <= transform.ends[1])]
            if widths:
                left = search.try_at(left, guess[left], widths[0][left])
            left = search.try_at(left, guess[left])
        elif places and widths and transform.identity:
            left = search.try_at(left, places[0], widths[0])
        if is_built_in(source):  # all that is left is a point
            return search
        if (left := search.scan(left)).size:  # the density may be 0 but on a short stretch
            drawn = source.draw(self.density.taken(left), (2, left.size), np.random.default_rng(0))
            first, second = transform.forward(np.asarray(drawn, float))
            search.try_at(left, first)
            # With no density there either, it is a point, or else no law at all.
            lost = np.isnan(search.modes.width[left]) & ~np.isclose(first, second, 1e-12, 1e-290)
            search.modes.width[left[lost]] = math.inf
        search.mark_others()
        return search

    def _of_readings(self, rows: Rows) -> Modes:
        transform, likelihood, channel = self.transform, self.likelihood, self.pair.channel
        estimate, error = map(likelihood.flat, channel.rough(rows) or self._guess(rows))
        margin = np.minimum(error, (transform.high / 2 - transform.low / 2) / 2) / 2
        estimate = np.clip(estimate, transform.low + margin, transform.high - margin)
        centre = np.nan_to_num(transform.forward(estimate), posinf=0, neginf=0)
        width = np.where(error < math.inf, error / transform.slope(estimate), math.inf)
        search = ModeSearch(likelihood, transform, is_density=False)
        left = search.try_at(search.all, centre, width)
        search.scan(search.try_at(left, search.modes.centre[left]))
        if not is_built_in(channel):
            search.mark_others()
        return search.modes

    def _guess(self, rows: Rows) -> tuple[Real, Real]:
        """In place of `rough`: as if any other column were an error, or else an exposure."""
        columns = self.pair.channel.columns
        other = next((getattr(rows, name, 1.0) for name in columns if name != "y"), 1.0)
        if not columns["y"].domain.whole:
            return rows.y, np.abs(other)
        events = np.abs(rows.y + 0.5)
        return events / other, np.sqrt(events) / np.abs(other)

    def _special(self) -> tuple[Array, Array, Array]:
        """Where X has only one value; that value; and the log-likelihood there."""
        density, likelihood, support = self.density, self.likelihood, self.pair.source.support
        members = np.arange(density.size).reshape(density.shape)
        rows = np.arange(likelihood.size).reshape(likelihood.shape)
        points = np.broadcast_to(self.points, density.size)[members]
        y = np.broadcast_to(self._y, likelihood.size)[rows]
        is_point, is_exact = self.is_point[members], self.is_exact[rows]
        of_exact = np.where(support.excludes(y), -math.inf, density(members, np.asarray(y)))
        read = is_exact & (~is_point | np.isfinite(of_exact))
        found = np.where(read, of_exact, likelihood(rows, np.asarray(points)))
        found = np.where(np.isnan(found), -math.inf, found)
        return is_point | is_exact, np.where(read, y, points), found

    def log_likelihood(self) -> Array:
        found = self.integral.result(0)
        if self.is_point.any() or self.is_exact.any():
            special, _, own = self._special()
            return np.where(special, own, found)
        return found

    def conditional(self) -> list[Piece]:
        allowed = self.integral.result(0) > -math.inf
        weight = 1.0 if allowed.all() else 1.0 * allowed
        spread = Integrated(Laws(self.integral), np.asarray(self.integral.tiles.places), weight)
        if not (self.is_point.any() or self.is_exact.any()):
            return [spread]
        special, at, own = self._special()
        # A `Point` would be taken for a null.
        return [
            spread,
            pieces.Normal(at, np.zeros(special.shape), 1.0 * (special & (own > -math.inf))),
        ]
