"""Step 2 on many distinct rows, through a few that stand in for them."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from cmix._binning.compression import Compression
from cmix._binning.coordinates import BinCoordinates
from cmix._binning.derived import derived
from cmix._data.moments import sample_of
from cmix._data.summaries import CLEAN, Summary, scattered
from cmix._decision.averaging import Members
from cmix._errors import ConvergenceError
from cmix._inference.members import Weights
from cmix._mixture.interface import columns_read
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.refinement.error_scales import least_unit
from cmix._mixture.refinement.test_functions import heaviest, row_count
from cmix._plan import Plan
from cmix._priors import typical_value
from cmix._typing import Array, Named
from cmix.families.base import Family
from cmix.families.protocol import is_built_in

Values = dict[str, Array]  # of some members, for each parameter
Weigh = Callable[[SummaryLikelihood, float | None], Weights]  # to within a tolerance
Weighed = tuple[SummaryLikelihood, Weights]

_PILOT_ROWS, _PILOT_TOL = 512, 0.05
_CHART_SAMPLE = 2048
_ATTEMPTS = 5
_ASTRAY = 1.0  # an error of the log-likelihood that may have made the peak itself
_PATIENCE, _CALL = 2048, 32  # in members: before the first look, and the overhead of a call
_TILT = 0.1  # the rms change of log weights that leaves nodes as good as they were


class _Astray(Exception):
    """The likeliest member so far lies where the stand-ins are wrong."""


class _Watched(SummaryLikelihood):
    """A likelihood that, whenever its work has doubled, asks if it is `astray` at its best member.

    Far from the members that they were made for, stand-ins have false peaks, on which a search
    could spend all its time.
    """

    hints: Sequence[Mapping[str, float]] = ()
    astray: Callable[[Values], bool] | None = None
    best: Values | None = None
    _top, _work, patience = -math.inf, 0, _PATIENCE

    def modes(self) -> Sequence[Mapping[str, float]]:
        return self.hints

    def __call__(self, members: Mapping[str, Array]) -> Array:
        result = super().__call__(members)
        if self.astray and result.size:
            if result.item(top := result.argmax()) > self._top:
                self._top = result.item(top)
                self.best = {name: row.take([top], mode="clip") for name, row in members.items()}
            self._work += result.size + _CALL
            if self._work > self.patience:
                self.patience = 2 * self._work
                if self.best and self.astray(self.best):
                    raise _Astray
        return result


class PseudoObservations:
    """Weighs one sequence's `rows`, which are its `readings` as the family reduced them."""

    def __init__(
        self, family: Family, rows: Summary, readings: Summary, plan: Plan, tol: float
    ) -> None:
        self.family, self.rows, self.readings = family, rows, readings
        self.plan, self.tol, self.allowance = plan, tol, tol
        self.hints, self.piloted = family.modes(readings), False
        guess = next(iter(self.hints), {})
        self.guess = {
            name: np.array([guess[name] if name in guess else typical_value(prior)])
            for name, prior in family.priors.items()
        }

    def weighed(self, weigh: Weigh) -> Weighed:
        """By the family's sufficient statistics, or else in bins, or else by the rows."""
        self.weigh = weigh
        rows, coordinates = self._route(self.guess)
        if coordinates and (found := self._on_mesh(coordinates, self.plan.engine == "quadrature")):
            return found
        self.plan = self.plan._replace(compression="none" if rows is self.rows else "statistics")
        likelihood = self._likelihood(rows)
        return likelihood, weigh(likelihood, self.tol)

    def likelihood_near(self, posterior: Weights) -> SummaryLikelihood:
        """A likelihood that is right where a posterior, found before, has its weight."""
        members = heaviest(posterior, True)
        rows, coordinates = self._route(members)
        return self._likelihood(self._near(coordinates, members).summary() if coordinates else rows)

    def _route(self, members: Values) -> tuple[Summary, BinCoordinates | None]:
        """The fewest rows that serve all members; and coordinates, if bins should replace those."""
        coordinates = coordinates_near(self.family, self.readings, members, self.rows.rows)
        if coordinates is None or not coordinates.covers(columns_read(self.family, self.rows.rows)):
            return self.rows, None
        if coordinates.statistics and (own := coordinates.statistics(self.readings, self.tol)):
            return own, None
        return self.rows, coordinates if self.plan.compression == "bins" else None

    def _likelihood(self, rows: Summary) -> _Watched:
        likelihood = _Watched(self.family, rows, self.readings)
        likelihood.hints = self.hints
        return likelihood

    def _on_mesh(self, coordinates: BinCoordinates, rough: bool) -> Weighed | None:
        """Weighs stand-ins until their posterior confirms that they were enough."""
        compression = Compression(coordinates, self.rows, self.allowance)
        if not compression.adapt(partial(self._terms, self.guess), most_levels=2):
            compression = self._afresh(coordinates, self.guess)
        rough = rough and coordinates.kinds != ("count", "count")  # which have no rough nodes
        for attempt in range(_ATTEMPTS):
            likelihood, posterior = self._try(compression, rough)
            members = heaviest(posterior, True) if posterior else likelihood.best or self.guess
            error = compression.error(partial(self._terms, members))
            if posterior and error <= self.allowance and not rough:
                return likelihood, posterior
            if not (posterior and error <= _ASTRAY):
                compression = self._afresh(coordinates, members)
            else:
                # If finer cells do not help, the coordinates may be the trouble.
                terms = partial(self._terms, members)
                if error > self.allowance and (attempt % 2 or not compression.adapt(terms)):
                    compression = self._near(coordinates, members)
                better = self._likelihood(compression.summary())
                if posterior.weights.size > 1 and (corrected := _reweighed(posterior, better)):
                    return better, corrected
            rough = False
        return None

    def _try(self, compression: Compression, rough: bool) -> tuple[_Watched, Weights | None]:
        """The stand-ins' likelihood, and their posterior unless they led the search astray."""

        rows = compression.summary(rough)
        likelihood, astray = self._likelihood(rows), partial(self._astray, rows)
        likelihood.astray = astray
        likelihood.patience = max(_PATIENCE, 16 * self.rows.counts.size // rows.counts.size)
        try:
            return likelihood, self.weigh(likelihood, self.tol)
        except _Astray:
            return likelihood, None
        except ConvergenceError:
            if rough or astray(likelihood.best or self.guess):
                return likelihood, None
            raise
        finally:
            likelihood.astray = None

    def _astray(self, stand_ins: Summary, member: Values) -> bool:
        """Whether the rows themselves disagree on how this member compares with the guess."""
        both = {name: np.append(member[name], at[0])[None] for name, at in self.guess.items()}
        real, found = (
            total_log_likelihood(self.family, r, both)[0] for r in (self.rows, stand_ins)
        )
        errors = np.where(real == found, 0, real - found)
        return not abs(errors[0] - errors[1]) <= _ASTRAY

    def _afresh(self, coordinates: BinCoordinates, members: Values) -> Compression:
        """Stand-ins near these members; or, the first time, near a fit of some rows.

        Those rows are real, and so make no false peak.
        """
        if not self.piloted:
            self.piloted = True
            some = self.family.reduce(sample_of(self.readings, _PILOT_ROWS))
            with suppress(ConvergenceError):  # all the rows may yet be easier
                members = heaviest(self.weigh(self._likelihood(some), _PILOT_TOL))
                self.hints = [{name: at.item() for name, at in members.items()}, *self.hints]
        return self._near(coordinates, members)

    def _near(self, coordinates: BinCoordinates, members: Values) -> Compression:
        self.guess = members
        coordinates = (
            coordinates_near(self.family, self.readings, members, self.rows.rows) or coordinates
        )
        compression = Compression(coordinates, self.rows, self.allowance)
        compression.adapt(partial(self._terms, members))
        return compression

    def _terms(self, members: Values, rows: Mapping[str, Array]) -> Array:
        size = len(next(iter(members.values())))
        some = Members(
            self.family, {name: v[None] for name, v in members.items()}, np.ones((1, size))
        )
        terms = self.family.log_likelihood(*some.arguments(rows))
        shape = 1, size, max(column.size for column in rows.values())
        return (terms if np.shape(terms) == shape else np.broadcast_to(terms, shape))[0]


def _reweighed(posterior: Weights, likelihood: SummaryLikelihood) -> Weights | None:
    """The same members under a better likelihood, unless that moves the posterior off them."""
    old = posterior.weights
    used = old[0] > 0
    members = {name: values[0, used] for name, values in posterior.members.items()}
    log_masses = np.full(old.shape, -np.inf)
    log_masses[:, used] = posterior.log_prior[:, used] + likelihood(members)
    weights = np.exp(log_masses - log_masses.max())
    weights /= weights.sum()
    if not ((weights - old)[0, used] ** 2 / old[0, used]).sum() <= _TILT**2:
        return None
    return posterior._replace(weights=weights)


def _formulas(family: Family, members: Values, rows: Named) -> tuple[Array, Array]:
    """The first member's log-likelihood and mean of X, (2, R); and their units of error."""
    first = Members(family, {name: v[None, :1] for name, v in members.items()}, np.ones((1, 1)))
    size = row_count(rows)
    law, terms = first.law(rows, size), family.log_likelihood(*first.arguments(rows))
    sds = np.maximum(law.std(), least_unit(family) + 1e-300)
    found = np.vstack([np.broadcast_to(terms, (1, 1, size))[0], law.mean()])
    return found, np.vstack([np.ones(size), sds])


def coordinates_near(
    family: Family, readings: Summary, members: Values, rows: Named
) -> BinCoordinates | None:
    """The family's coordinates of one sequence's rows, near the first of these members."""
    theta = family.complete({name: values[0] for name, values in members.items()})
    y = readings.column("y")
    sample = y[scattered(y.size, _CHART_SAMPLE)]
    coordinates = family.bin_coordinates(theta, sample) if sample.size else None
    if CLEAN in rows:  # atoms of X may lie anywhere
        return coordinates
    if coordinates is None:
        return derived(family.columns, rows, partial(_formulas, family, members))
    # Sufficient statistics hold only for the formulas that they were made for.
    return coordinates if is_built_in(family) else coordinates._replace(statistics=None)
