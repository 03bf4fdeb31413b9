"""Members made to measure for one question about some rows, where priors are continuous.

Step 2 checks its nodes on the means at a few of the fitted rows. Other rows, and cdfs and
predictions, may need more. An atom at a continuous parameter needs that parameter's own cdf, which
no number of nodes gives well.
"""

import warnings
from functools import partial
from typing import Protocol

import numpy as np

from cmix._data.summaries import CLEAN, Summary
from cmix._decision.averaging import Members, Need
from cmix._decision.laws.random_atom import Curves, MovingAtom, split_atom
from cmix._errors import ConvergenceError
from cmix._inference import integrator
from cmix._inference.members import Likelihood, Probe, Weights
from cmix._lazy import once
from cmix._mixture.mode_search import stratified_sample
from cmix._mixture.refinement.error_scales import ErrorScale, Values, least_unit
from cmix._mixture.refinement.test_functions import Probes, among, heaviest, row_count, telling_rows
from cmix._typing import Array, Named
from cmix.families.base import Family

_ROWS, _SAMPLED = 256, 4096  # rows that stand for a query's; and the most that are all looked at
_FEW = 512  # members; of more, a sample shows how much a test function varies
_SLACK = 0.25  # times tol: where a quantile's search takes its last step
_SPREAD_ROWS, _SENSITIVE_ROWS, _MOVED_ROWS, _CDFS = 6, 24, 24, 60
_TAIL_ROWS = 12  # where only two tails are checked
_POINTS = 6, 12  # the fewest and the most at which a row's cdf is checked
_SPANNED = 512  # fitted rows, among which step 2's own test functions leave no gap
_SLIGHT, _NEARLY_QUADRATIC = 0.05, 0.005  # in X's standard deviations
_WORST = np.array([0, 1, 2, 4, 8, 16])  # ranks of the rows whose cdfs are checked too
_TYPICAL = 48  # members
_NEAR_MISS = 10
_RARE = 100  # one over the share of the members that explain a reading


class SpannedLikelihood(Likelihood, Protocol):
    @property
    def typical_rows(self) -> Named:
        """Rows that span the readings."""


class Refinement:
    """One sequence's members for each query, from the `posterior` given the `fitted` rows."""

    def __init__(
        self,
        family: Family,
        fitted: Named,
        posterior: Weights,
        likelihood: SpannedLikelihood,
        tol: float,
    ) -> None:
        self.family, self.fitted, self.posterior = family, fitted, posterior
        self.likelihood, self.tol = likelihood, tol
        self._last: dict[Need, tuple[object, Members]] = {}  # an interval, for one, asks twice

    def __call__(self, rows: Named, need: Need, tail: float | None = None) -> Members:
        family, rows = self.family, {name: row for name, row in rows.items() if name != CLEAN}
        new = not among(rows, self.fitted, family.columns["y"].domain.whole)
        means = not new and (
            need is Need.MEANS or (need is Need.CDFS and family.alphabet is not None)
        )
        if means:
            return self._for_fitted_means
        sources: list[Named] = [rows]
        if row_count(rows) > _SAMPLED:  # the fitted bins have rows like the rare ones
            same = all(column is self.fitted.get(name) for name, column in rows.items())
            sources = [self.likelihood.typical_rows, *([] if same else sources)]
        some, moved = telling_rows(family, sources, _ROWS), self._most_moved(sources[-1])
        some = {name: np.append(column, moved[name]) for name, column in some.items()}
        key, last = (new, tail, *(row.tobytes() for row in some.values())), self._last.get(need)
        if last is None or last[0] != key:
            last = self._last[need] = key, _AtRows(self, some, moved, tail).members(need, new)
        return last[1]

    def _most_moved(self, rows: Named, fitted: bool = False) -> dict[str, Array]:
        """The rows at which X's law differs most between members, as (P,) columns.

        They are often rare, as an outlier is, so that a sample would miss them.
        """
        family, size = self.family, row_count(rows)
        whole = Summary(dict(rows), np.broadcast_to(1.0, (1, size)))
        if size > _SAMPLED:
            whole = stratified_sample(whole, family.columns, _SAMPLED // 8, 8)
        members = heaviest(self.posterior, True)
        moved = _moved(family, {name: whole.column(name) for name in rows}, members)
        if fitted or not moved["y"].size:
            return moved
        # A precise new reading may answer only to a narrow range of members, between those.
        rare = stratified_sample(whole, family.columns, _ROWS // 2, 8)
        typical = integrator().resample(self.posterior.weights[0], _TYPICAL)[0]
        members = {
            n: np.append(members[n], at[0, typical]) for n, at in self.posterior.members.items()
        }
        return _moved(family, {n: np.append(moved[n], rare.column(n)) for n in rows}, members)

    @once
    def _for_fitted_means(self) -> Members:
        """Refined if some fitted row follows the parameters less smoothly than step 2's few did."""
        if row_count(self.fitted) <= _SPANNED:
            return Members.of(self.family, self.posterior)
        fitted = Members(self.family, self.posterior.members, self.posterior.weights)
        rows = self.fitted if row_count(self.fitted) <= _SAMPLED else self.likelihood.typical_rows
        rows = self._most_moved(rows, fitted=True)
        if rows["y"].size:
            scale = ErrorScale(fitted, rows)
            chosen, root = integrator().wide_sample(fitted.weights[0])
            nodes = {name: column[0, chosen] for name, column in fitted.values.items()}
            ours = _beyond_quadratic(scale.moments, nodes, root**2)
            if ours > _NEARLY_QUADRATIC and ours > 2 * _beyond_quadratic(
                self.likelihood.probe, nodes, root**2
            ):
                probe = partial(_joined, [scale.moments, self.likelihood.probe])
                return Members.of(self.family, _AtRows(self, rows, rows).integrated(probe, False))
        return Members.of(self.family, self.posterior)


class _AtRows:
    """Adapts the posterior to the rows that `rows`, of (P,) columns, stand for."""

    def __init__(
        self, whole: Refinement, rows: Values, moved: Values, tail: float | None = None
    ) -> None:
        self.tail = tail
        self.family, self.likelihood, self.tol = whole.family, whole.likelihood, whole.tol
        self.posterior, self.rows, self.moved = whole.posterior, rows, moved
        self.fitted = Members(self.family, self.posterior.members, self.posterior.weights)

    @once
    def scale(self) -> ErrorScale:
        """At a few of the rows, and of those that the members move most. Only cdfs need it."""
        rows, moved = self._spread(self.rows, _TAIL_ROWS if self.tail else _SPREAD_ROWS), self.moved
        if len(self.rows["y"]) > len(rows["y"]) + len(moved["y"]):
            rows = {
                name: np.append(row, moved[name][_WORST[moved[name].size > _WORST]])
                for name, row in rows.items()
            }
        scale = ErrorScale(self.fitted, rows)
        if scale.place is None:  # those few may all be outliers, at which an atom has no mass
            some = {name: at[None] for name, at in heaviest(self.posterior, True).items()}
            alike = Members(self.family, some, np.ones_like(next(iter(some.values())), float))
            scale.place = ErrorScale(alike, self.rows).place
        return scale

    def members(self, need: Need, new: bool) -> Members:
        """The members for a need. The rows are `new` if they are unlike the fitted ones."""
        probes, atom = [], None
        if need is Need.CDFS and self.family.alphabet is None:  # else they are as smooth as means
            probes, atom = self._for_cdfs(), self._moving_atom()
        if new or need is Need.PREDICTIONS:
            probes += self._for_sensitive_rows(need)
        posterior = self.posterior
        if probes and new:  # a rule coarser than the fitted one may agree with its half by chance
            probes.append(self.likelihood.probe)
        if probes:
            posterior = self.integrated(partial(_joined, probes), new)
        return Members(self.family, posterior.members, posterior.weights, atom, _SLACK * self.tol)

    def integrated(self, probe: Probe, new: bool) -> Weights:
        likelihood = integrator().without_long_tails(self.likelihood, self.family.priors)
        integrate = partial(integrator().integrate, likelihood, self.family.priors)
        try:
            return integrate(self.tol, probe)
        except ConvergenceError:
            if not new:
                raise
        posterior = integrate(_NEAR_MISS * self.tol, probe)
        warnings.warn(
            f"at readings so unlike the fitted ones, the error is {posterior.quadrature_error:.1g} "
            f"rather than tol={self.tol:g}; fit them too, with update()",
            stacklevel=2,
        )
        return posterior

    def _for_cdfs(self) -> list[Probe]:
        size = self.scale.probes.size
        count = (
            2 * np.clip(_TAIL_ROWS // size, 1, 4) if self.tail else np.clip(_CDFS // size, *_POINTS)
        )
        points = self.scale.points(int(count), self.tail)

        def probe(members: Values) -> tuple[Array, Array]:
            cdfs = self.scale.cdfs(members, points)
            # So few functions agree by chance more often, so they must agree twice as well.
            return cdfs * (2 if self.tail else 1), np.ones_like(cdfs)

        return [] if self._steady(probe) else [probe]

    def _for_sensitive_rows(self, need: Need) -> list[Probe]:
        rows = self.rows
        if need is Need.PREDICTIONS:  # an integral would chase readings that few members explain
            some, shares = integrator().wide_sample(self.posterior.weights[0])
            densities = ErrorScale(self.fitted, rows).densities(self._nodes(some))
            first, second = (np.einsum("fk,k->f", densities**n, shares**2) for n in (1, 2))
            usual = (second <= _RARE * first**2) & (first < _RARE)
            if not usual.any():
                return []
            rows = {name: row[usual] for name, row in rows.items()}
        if len(rows["y"]) > _SPREAD_ROWS + _SENSITIVE_ROWS:
            every = ErrorScale(self.fitted, rows)
            swings = _swings(_probe(every, need)(every.typical)[0], every.shares)
            worst, spread = np.argsort(-swings, kind="stable")[:_SENSITIVE_ROWS], self._spread(rows)
            rows = {name: np.append(row, rows[name][worst]) for name, row in spread.items()}
            if need is not Need.PREDICTIONS:
                rows = {name: np.append(row, self.moved[name]) for name, row in rows.items()}
        probe = _probe(ErrorScale(self.fitted, rows), need)
        return [] if self._steady(probe) else [probe]

    def _spread(self, rows: Values, count: int = _SPREAD_ROWS) -> Values:
        return telling_rows(self.family, [{n: row[None] for n, row in rows.items()}], count)

    def _nodes(self, chosen: Array | slice) -> Values:
        return {name: column[0, chosen] for name, column in self.posterior.members.items()}

    def _steady(self, probe: Probe) -> bool:
        """Whether it varies so little among the members that the fitted nodes will do."""
        weights = self.posterior.weights[0]
        for count in (_TYPICAL, _FEW) if weights.size > _FEW else (_FEW,):  # most fail at once
            chosen, root = integrator().wide_sample(weights, count)
            if not _swings(probe(self._nodes(chosen))[0], root**2).max() <= self.tol:
                return False
        return True

    def _moving_atom(self) -> MovingAtom | None:
        if (name := self.scale.place) is None:
            return None
        chosen, root = integrator().wide_sample(self.posterior.weights[0])
        members = self._nodes(chosen)
        sample = _masses(Probes(self.family, self.rows), name, members)
        rows, few = integrator().skeleton(sample, root, self.tol * sample.max())
        if not rows:  # as at outliers, the atom has no mass to speak of
            return None
        probes = Probes(self.family, {key: row[rows] for key, row in self.rows.items()})
        marginal = integrator().Marginal(self.likelihood, self.family.priors, self.posterior, name)
        z, cdfs = marginal.cumulative(self.tol / 2, partial(_masses, probes, name))
        knots, first = np.unique(marginal.values(z), return_index=True)
        heights = np.linalg.lstsq(sample[np.ix_(rows, few)], cdfs[1:, first])[0]
        skeleton = {key: column[None, few] for key, column in members.items()}
        return MovingAtom(name, skeleton, Curves(knots, heights))


def _moved(family: Family, rows: Values, members: Values) -> dict[str, Array]:
    """Of (P,) rows, a few that the members move, each as unlike those before it as may be."""
    probes = Probes(family, rows)
    means, variances = probes.moments(members)
    sds, least = np.sqrt(variances), least_unit(family) / probes.unit + 1e-11 * abs(means[:, :1])
    means -= means[:, :1]
    unit = np.maximum(np.sqrt((variances + means**2).mean(axis=1, keepdims=True)), least)
    moves = np.nan_to_num(np.hstack([means, sds - sds[:, :1]]) / unit)
    moved = np.flatnonzero(abs(moves).max(axis=1) > _SLIGHT)
    if moved.size > _MOVED_ROWS:
        spanning = integrator().skeleton(moves[moved], np.ones(1), _SLIGHT)[0]
        moved = moved[spanning[:_MOVED_ROWS]]
    return {name: column[moved] for name, column in rows.items()}


def _beyond_quadratic(probe: Probe, nodes: Values, weights: Array) -> float:
    """The most that a quadratic in the parameters leaves of a standardised moment of X, as rms."""
    means, variances = probe(nodes)
    means = means - np.einsum("pk,k->p", means, weights)[:, None]
    spreads = np.einsum("pk,k->p", means**2 + variances, weights)[:, None] + 1e-300
    terms = np.vstack([means / np.sqrt(spreads), variances / spreads / 2]) * np.sqrt(weights)
    table = np.array([*nodes.values()], float)
    table -= np.einsum("pk,k->p", table, weights)[:, None]
    table = np.vstack([np.ones(len(weights)), table / (abs(table).max(axis=1)[:, None] + 1e-300)])
    first, second = np.triu_indices(len(table))
    basis = np.linalg.qr((table[first] * table[second] * np.sqrt(weights)).T)[0]
    fitted = np.einsum("pj,kj->pk", np.einsum("pk,kj->pj", terms, basis), basis)
    return float(np.linalg.norm(terms - fitted, axis=1).max())


def _masses(probes: Probes, name: str, members: Values) -> Array:
    """The mass of X's atom at the parameter `name`."""
    return probes.table(members, split_atom(probes.pieces(members), members[name][None, None])[0])


def _probe(scale: ErrorScale, need: Need) -> Probe:
    def densities(members: Values) -> tuple[Array, Array]:
        found = scale.densities(members)
        return found, np.ones_like(found)

    return densities if need is Need.PREDICTIONS else scale.moments


def _swings(values: Array, weights: Array) -> Array:
    """For each row of values, about the size of the terms that a rule for means leaves out."""
    offsets = 2.5 * (values - np.einsum("fk,k->f", values, weights)[:, None])
    return np.einsum("fk,k->f", np.minimum(offsets**2, 1) ** 4, weights)


def _joined(probes: list[Probe], members: Values) -> tuple[Array, Array]:
    means, variances = zip(*(probe(members) for probe in probes), strict=True)
    return np.concatenate(means), np.concatenate(variances)
