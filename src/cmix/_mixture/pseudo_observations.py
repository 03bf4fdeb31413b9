"""Step 2 on many distinct rows, through a few weighted pseudo-observations."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cmix._binning.compression import Compression
from cmix._binning.coordinates import BinCoordinates
from cmix._binning.derived import derived
from cmix._binning.strata import Stratified, strata
from cmix._data.summaries import CLEAN, Summary, scattered
from cmix._decision.averaging import Members
from cmix._errors import ConvergenceError
from cmix._inference import integrator
from cmix._inference.members import Guesses, Weights
from cmix._lazy import once
from cmix._mixture.interface import columns_read
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.mode_search import find_modes
from cmix._mixture.refinement.error_scales import least_unit
from cmix._mixture.refinement.test_functions import heaviest, row_count
from cmix._mixture.row_terms import FEWEST, VariedRows
from cmix._plan import Plan
from cmix._priors import typical_value
from cmix._typing import Array, Named
from cmix._weights import normalised
from cmix.families.base import Family
from cmix.families.protocol import is_built_in

Values = dict[str, Array]  # of some members, for each parameter
Weigh = Callable[[SummaryLikelihood], Weights]
Weighed = tuple[SummaryLikelihood, Weights]

_SAMPLE = 2048  # readings that a family sees to choose its coordinates
_ATTEMPTS = 5
_ASTRAY = 1.0  # an error of the log-likelihood that may have made the mode itself
_PATIENCE, _CALL = 2048, 32  # in members: before the first look, and the overhead of a call
_TILT = 0.1  # the rms change of log weights that leaves nodes as good as they were


class _Astray(Exception):
    """The likeliest member so far lies where the pseudo-observations are wrong."""


class _Watched(SummaryLikelihood):
    """A likelihood that, whenever its work has doubled, asks if it is `astray` at its best member.

    A wide posterior reaches far from the members that bins were made for, and an integral could
    spend all its time on a false mode there. Later integrals cannot start again with other bins,
    so once it has `settled`, the real rows weigh any members that are falsely likelier than all.
    """

    astray: Callable[[Values], bool] | None = None
    best: Values
    _real: Summary | None = None
    _top, _work, patience = -math.inf, 0, _PATIENCE

    @once
    def row_terms(self) -> VariedRows | None:
        many = self.reduced.counts.size > FEWEST and self.reduced.formula is None
        return VariedRows(self.family, self.reduced) if many else None

    def __call__(self, members: Named) -> Array:
        result = super().__call__(members)
        if self.astray and result.size:
            if result.item(top := result.argmax()) > self._top:
                self._top = result.item(top)
                self.best = {name: row.take([top], mode="clip") for name, row in members.items()}
            self._work += result.size + _CALL
            if self._work > self.patience and self._top > -math.inf:
                self.patience = 2 * self._work
                if self.astray(self.best):
                    raise _Astray
        if self._real and (high := np.flatnonzero(result[0] > self._ceiling)).size:
            highest = high[[result[0, high].argmax()]]
            if not abs(self._by_real_rows(members, highest) - result[0, highest]) <= _ASTRAY:
                result[0, high] = self._by_real_rows(members, high)
        return result

    def settled(self, posterior: Weights, real: Summary) -> "_Watched":
        """Itself, now known to be right where this posterior has its weight."""
        self._rivals = heaviest(posterior, True)
        self._heights = self(self._rivals)[0]
        self._ceiling, self._real = self._heights.max() + _ASTRAY, real
        return self

    def _by_real_rows(self, members: Named, which: Array) -> Array:
        """Their log-likelihood, which agrees with this one at the heaviest member."""
        assert self._real
        some = {
            name: np.append(at[0], members[name].take(which, mode="clip"))[None]
            for name, at in self._rivals.items()
        }
        found = total_log_likelihood(self.family, self._real, some)[0]
        return np.asarray(found[1:] - found[0] + self._heights[0])


class PseudoObservations:
    """Weighs one sequence's `rows`, which are its `readings` as the family reduced them.

    Attributes:
        plan: The one given, until `weighed` has made it say what was done.
        coordinates: Those of the last bins.
    """

    def __init__(
        self, family: Family, rows: Summary, readings: Summary, plan: Plan, tol: float
    ) -> None:
        self.family, self.rows, self.readings = family, rows, readings
        self.plan, self.tol = plan, tol
        self.coordinates: BinCoordinates | None = None

    def weighed(self, weigh: Weigh) -> Weighed:
        """By the family's sufficient statistics, or else in bins, or else by the rows."""
        statistics = self._statistics()
        if statistics is None and (found := self._in_bins(weigh)):
            return found
        self.plan = self.plan._replace(compression="statistics" if statistics else "none")
        likelihood = self._likelihood(statistics or self.rows)
        return likelihood, weigh(likelihood)

    def likelihood_near(self, posterior: Weights) -> SummaryLikelihood:
        """A likelihood that is right where a posterior, found before, has its weight."""
        rows = self._statistics()
        if rows is None and (bins := self._bins(heaviest(posterior, True))):
            return self._likelihood(bins.summary()).settled(posterior, self.rows)
        return self._likelihood(rows or self.rows)

    @once
    def _modes(self) -> Guesses:
        """Sought on real rows, since bins have false modes far from where they were made."""
        return find_modes(self.family, self.readings, self.plan.maximises)

    def _as_members(self, guesses: Guesses) -> Values:
        return {
            name: np.array(
                [g[name] if name in g else typical_value(prior) for g in guesses or [{}]]
            )
            for name, prior in self.family.priors.items()
        }

    def _likelihood(self, rows: Summary) -> _Watched:
        scans = not rows.signed and rows.counts.size <= self.plan.limits.scanned
        return _Watched(self.family, rows, self.readings, () if scans else self._modes)

    def _statistics(self) -> Summary | None:
        """They hold only for the formulas that they were made for, and then for every member."""
        if not is_built_in(self.family):
            return None
        coordinates = _own_coordinates(self.family, self.readings, self._as_members(()))
        if coordinates is None or coordinates.statistics is None:
            return None
        covered = coordinates.covers(columns_read(self.family, self.readings.rows))
        return coordinates.statistics(self.readings, self.tol) if covered else None

    def _bins(self, members: Values) -> Compression | Stratified | None:
        """Bins that are fine enough near these members, if the plan and the columns allow any."""
        if self.plan.compression != "bins":
            return None
        if self.family.noise_law and (parts := strata(self.rows.rows)):
            *each, rest = (Summary(rows, self.rows.counts[:, places]) for places, rows in parts)
            found = [self._bins_of(part, members, self.tol / len(each) ** 0.5) for part in each]
            return Stratified([*filter(None, found)], rest) if all(found) else None
        bins = self._bins_of(self.rows, members, self.tol)
        self.coordinates = bins.coordinates if bins else None
        return bins

    def _bins_of(self, rows: Summary, members: Values, tol: float) -> Compression | None:
        coordinates = coordinates_near(self.family, self.readings, members, rows.rows)
        if coordinates is None or not coordinates.covers(columns_read(self.family, rows.rows)):
            return None
        return Compression(coordinates, rows, tol, partial(self._terms, members))

    def _in_bins(self, weigh: Weigh) -> Weighed | None:
        """Weighs pseudo-observations until their posterior confirms that they were enough."""
        bins = self._bins(self._as_members(self._modes[:1]))
        for attempt in range(_ATTEMPTS):
            if bins is None or not bins.trusted.any():
                break
            likelihood = self._likelihood(bins.summary())
            posterior = self._try(weigh, likelihood)
            members = heaviest(posterior, True) if posterior else likelihood.best
            error = bins.error(terms := partial(self._terms, members)) if posterior else math.inf
            if posterior and error <= self.tol:
                return likelihood.settled(posterior, self.rows), posterior
            # If finer cells do not help, the coordinates may be the trouble.
            if attempt % 2 or not error <= _ASTRAY or not bins.adapt(terms):
                bins = self._bins(members)
            if bins and posterior and error <= _ASTRAY and posterior.weights.size > 1:
                better = self._likelihood(bins.summary())
                if corrected := _reweighed(posterior, better, self.tol):
                    return better.settled(corrected, self.rows), corrected
        return None

    def _try(self, weigh: Weigh, likelihood: _Watched) -> Weights | None:
        """The pseudo-observations' posterior, unless they led the integral astray."""
        rows, likelihood.best = likelihood.reduced, self._as_members(self._modes[:1])
        likelihood.astray = astray = partial(self._astray, rows)
        likelihood.patience = max(_PATIENCE, 16 * self.rows.counts.size // rows.counts.size)
        try:
            return weigh(likelihood)
        except _Astray:
            return None
        except ConvergenceError:
            if astray(likelihood.best):
                return None
            raise
        finally:
            likelihood.astray = None

    def _astray(self, rows: Summary, member: Values) -> bool:
        """Whether the real rows disagree with these on how a member compares with the best mode."""
        mode = self._as_members(self._modes[:1])
        both = {name: np.append(member[name], at)[None] for name, at in mode.items()}
        real, found = (total_log_likelihood(self.family, r, both)[0] for r in (self.rows, rows))
        errors = np.where(real == found, 0, real - found)
        return not abs(errors[0] - errors[1]) <= _ASTRAY

    def _terms(self, members: Values, rows: Named) -> Array:
        """Each row's log-likelihood under a typical member and those that rival it, (M, R).

        The other modes follow, scaled so that their heights need be right only to about a nat.
        """
        count, others = len(next(iter(members.values()))), self._as_members(self._modes)
        extra = len(self._modes) if len(self._modes) > 1 else 0
        values = {name: np.append(at, others[name][:extra])[None] for name, at in members.items()}
        some = Members(self.family, values, np.ones((1, count + extra)))
        terms = self.family.log_likelihood(*some.arguments(rows))
        terms = np.broadcast_to(terms, (1, count + extra, row_count(rows)))[0]
        if not extra:
            return terms
        first = terms[:1]
        rivals = terms[1:count] if count > 1 else first * (1 + self.rows.size.item() ** -0.5)
        return np.vstack([first, rivals, first + 3 * self.tol * (terms[count:] - first)])


def _reweighed(posterior: Weights, likelihood: SummaryLikelihood, tol: float) -> Weights | None:
    """The same members under a better likelihood, unless that moves the posterior off them."""
    old = posterior.weights
    used = old[0] > 0
    members = {name: values[0, used] for name, values in posterior.members.items()}
    log_masses = np.full(old.shape, -np.inf)
    log_prior = posterior.log_prior[0, used]
    log_masses[:, used] = log_prior + integrator().log_likelihoods(
        likelihood, members, log_prior, tol
    )
    weights = normalised(log_masses, 1)[0]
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


def _own_coordinates(family: Family, readings: Summary, members: Values) -> BinCoordinates | None:
    theta = family.complete({name: values[0] for name, values in members.items()})
    y = readings.column("y")
    return family.bin_coordinates(theta, y[scattered(y.size, _SAMPLE)]) if y.size else None


def coordinates_near(
    family: Family, readings: Summary, members: Values, rows: Named, derive: bool = True
) -> BinCoordinates | None:
    """Coordinates for some rows, near the first of these members: the family's own, or derived."""
    own = _own_coordinates(family, readings, members)
    if CLEAN in rows or (own and own.covers(columns_read(family, rows))):
        return own  # X's atoms may lie anywhere, so none are derived for its values
    return derived(family.columns, rows, partial(_formulas, family, members)) if derive else None
