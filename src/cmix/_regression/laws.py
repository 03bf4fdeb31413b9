"""Step 3 of a regression: X's law at each row, as a mixture over members and predictors."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from cmix import pieces
from cmix._data.summaries import CLEAN, scattered
from cmix._decision.averaging import Need, Statistic
from cmix._decision.laws import Blend
from cmix._lazy import once
from cmix._regression.family import POSITION
from cmix._regression.laplace import derivatives, leverages, marginal_likelihoods
from cmix._regression.links import IDENTITY
from cmix._regression.model import Sample
from cmix._regression.posterior import BLOCK, Weighed
from cmix._regression.predictors import Levels
from cmix._regression.rules import average, smoothed
from cmix._regression.tabulated import tabulated
from cmix._regression.terms import Terms, conditional, fewest, law_of, reduced
from cmix._typing import Array, Generator, Named

WIDE = 1.0  # a variance of logs or logits, beyond which a law's shape shows through a reading

_FEW_TERMS = 2**15  # cost less than the search for fewer
_PROBES = 20
_KEPT = 2**22  # terms of the last query's laws


class Cavities(NamedTuple):
    """Each row's predictor as the other rows see it: three cumulants, and if its group is new."""

    mean: Array
    variance: Array
    third: Array
    new: Array


class Laws:
    """The laws at the `rows` of one query. Rows in groups that the fit never saw form new ones."""

    weights = np.ones((1, 1))

    def __init__(
        self, fitted: Sample, weighed: Weighed, rows: Named, need: Need, tol: float
    ) -> None:
        self.model, self.weighed, self.tol = fitted.model, weighed, tol
        self.rows, self.need, self.fitted = rows, need, fitted
        size = max(column.size for column in rows.values())
        self.asked, self.order = Sample.of(self.model, rows, np.ones(size))
        self._kept: list[tuple[slice, Blend]] = []
        self._cavities: tuple[Array, Cavities] | None = None
        self._samplers: dict[int, Callable[[int, Generator], Array]] = {}

    def take(self, sets: Array | slice) -> Self:
        return self

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        results = np.empty((1, self.order.size))
        for part, law in self._kept or self._laws():
            where = self.order[part]
            clean = [np.broadcast_to(rows[CLEAN], results.shape)[:, where]] if CLEAN in rows else []
            results[:, where] = statistic(law, *clean)
        return results

    def predictive(self, rows: Named) -> Array:
        results, members = np.zeros((1, self.order.size)), self.weighed.members
        normal = len(self.weighed.points) == 1 and not self.model.family.grouped
        size = 1 if self.model.gaussian or normal else 13
        for part, levels in self._blocks(15 * size, self._data(learn=False)):
            asked = levels.asked if self.model.conjugate else tabulated(levels.asked, self.tol)
            step = max(1, BLOCK // (15 * size * asked.size))
            for start in range(0, members.weights.size, step):
                some = members.take(slice(start, start + step))
                mean, sd, nodes, weights = levels.predictors(some, size)
                added = np.ones(1)
                if size > 1:
                    nodes, weights, added = smoothed(nodes, weights, 0.0, 0.0, self.tol)
                terms = marginal_likelihoods(asked, some.values, mean + sd * nodes, sd * added)
                results[0, self.order[part]] += some.weights @ average(terms, weights)[:, 0]
        return results

    def cavities(self, fitted: Array) -> Cavities:
        """A row's likelihood is divided out if it was `fitted`, or shares a new group."""
        asked, unused = self.asked, self._new
        if self.need is not Need.PREDICTIONS and unused.any():
            unused = unused & _is_alone(asked, self._data())
        own = np.broadcast_to(fitted, (1, asked.size))[0, self.order] | (self._new & ~unused)
        if self._cavities and np.array_equal(own, self._cavities[0]):
            return self._cavities[1]
        members, results = self.weighed.members, np.empty((3, 1, asked.size))
        if asked.size * members.weights.size * len(self.weighed.points) > _FEW_TERMS:
            members = self._terms.members
        least = 1e-8 if self.model.gaussian else 0.05  # of the precision, that the others keep
        for part, levels in self._blocks(5 * members.weights.size, self._data(~unused)):
            mean, sd, nodes, shares = levels.predictors(members, 1 if self.model.gaussian else 5)
            steps = sd[:, 0].clip(1e-4 * self.model.scaling.unit, self.model.scaling.unit)
            _, slope, weights = derivatives(levels.asked, members.values, mean, steps)
            variance = sd[:, 0] ** 2 / np.fmax(1 - own[part] * weights * sd[:, 0] ** 2, least)
            means = mean[:, 0] - own[part] * variance * slope
            skewness = average(nodes * nodes * nodes, shares)[:, 0]
            results[:, 0, self.order[part]] = _mixed(members.weights, means, variance, skewness)
        if self.model.family.grouped and self.model.link is not IDENTITY:
            wide = np.flatnonzero(own & (results[1, 0, self.order] > WIDE))
            self._restore_priors(results, wide)
        new = np.empty((1, asked.size), bool)
        new[0, self.order] = self._new
        self._cavities = own, Cavities._make([*results, new])
        return self._cavities[1]

    def _restore_priors(self, cumulants: Array, rows: Array) -> None:
        """Dividing a skewed likelihood out is rough, but a row alone in its group leaves the prior.

        That is so unless the coefficients, which the row has moved, add much to its variance.
        """
        if not rows.size or not (rows := rows[_is_alone(self.asked.take(rows), self.fitted)]).size:
            return
        members = self.weighed.members.as_normal(self.weighed.points)
        squares = self.model.group_scale(members.values) ** 2
        for some in np.array_split(rows, 1 + rows.size * members.weights.size // BLOCK):
            asked = self.asked.take(some)
            means = asked.fixed(members.values, members.coefficients[:, None])[:, 0]
            added = leverages(members.root, asked.design)
            slight = members.weights @ (added - squares / 4) < 0
            found = _mixed(members.weights, means, squares + added, 0.0)
            cumulants[:, 0, self.order[some[slight]]] = found[:, slight]

    def draw(self, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, rows), with joint draws."""
        levels, members, step = self._whole, self._terms.members, 1 + BLOCK // out.shape[1]
        chosen = rng.choice(members.weights.size, len(out), p=members.weights)
        for k in np.unique(chosen):
            member, draws = members.take(slice(k, k + 1)), np.flatnonzero(chosen == k)
            self._samplers[k] = sampler = self._samplers.get(k) or levels.sampler(member)
            for some in np.split(draws, range(step, draws.size, step)):
                predictors = sampler(some.size, rng)
                laws = conditional(member, self.asked, predictors)
                out[np.ix_(some, self.order)] = pieces.draw(laws, predictors.shape, rng)[0]

    @once
    def _whole(self) -> Levels:
        return self._levels(self.asked, self._data())

    def _laws(self) -> Iterator[tuple[slice, Blend]]:
        terms, found = self._terms, []
        width = terms.size * (1 if terms.merged else terms.members.weights.size)
        for part, levels in self._blocks(terms.size * terms.members.weights.size, self._data()):
            found.append((part, law_of(terms, levels, self.need)))
            yield found[-1] if width * self.asked.size <= _KEPT else found.pop()
        self._kept = found

    @once
    def _new(self) -> Array:
        codes = self.fitted.codes
        return codes.take(codes.searchsorted(self.asked.codes), mode="clip") != self.asked.codes

    @once
    def _unseen(self) -> bool:
        silent = {"exposure": 0, "trials": 0, "se": math.inf}
        rows = self.asked.rows
        blank = any((rows[name] == value).all() for name, value in silent.items() if name in rows)
        return blank or bool(self._new.any())

    def _data(self, learn: Array | bool = True) -> Sample:
        """The fitted rows, and those of new groups, which count only if they are to `learn`."""
        fitted, asked = self.fitted, self.asked
        if not (new := np.flatnonzero(self._new)).size:
            return fitted
        places = np.broadcast_to(self.rows[POSITION][0], self.order.shape)[self.order[new]]
        distinct = new[np.unique(places, return_index=True)[1]]
        counts = np.broadcast_to(learn, asked.size)[distinct].astype(float)
        return fitted.joined(asked.take(distinct), counts)

    def _levels(self, asked: Sample, data: Sample) -> Levels:
        return Levels(asked, data, self.weighed, self.tol, self._unseen)

    def _blocks(self, terms: int, data: Sample) -> Iterator[tuple[slice, Levels]]:
        """Runs of rows. They end with a group if they can, so that none is solved twice."""
        asked, start = self.asked, 0
        step = max(16, BLOCK // max(terms, len(self.weighed.points) // 8))
        ends = np.append(asked.starts, asked.size)
        while start < asked.size:
            end = min(start + step, asked.size)
            if self.model.family.grouped:
                end = min(ends[ends.searchsorted(end)], start + 32 * step)
            yield slice(start, end), self._levels(asked.take(slice(start, end)), data)
            start = end

    @once
    def _terms(self) -> Terms:
        members, points = self.weighed.members, len(self.weighed.points)
        size = 27 if self.tol < 1e-3 or points > 64 else 9  # such a rule shows a skewed law
        whole = Terms(members, 1 if self.model.gaussian else size)
        each = max(whole.size, points // 4) * (1 if self.model.conjugate else 10)
        if self.asked.size * members.weights.size * each <= _FEW_TERMS:
            return whole
        levels = self._levels(self.asked.take(self._probes()), self._data())
        if self.asked.size <= 3 * levels.asked.size:  # a search would cost more than it saved
            return whole._replace(members=reduced(whole, levels, self.need))
        return fewest(whole, levels, self.need)

    def _probes(self) -> Array:
        """Some rows, with those at the ends of each column and of the groups' sizes."""
        asked, fitted = self.asked, self.fitted
        columns = [*asked.rows.values(), np.square(asked.design).sum(axis=0)]
        columns += [asked.rows["y"] / (c + 1e-300) for c in asked.rows.values()]
        if self.model.family.grouped:
            ends = (fitted.codes.searchsorted(asked.codes, side) for side in ("right", "left"))
            columns.append(np.subtract(*ends))
        extremes = [end(column) for column in columns for end in (np.argmin, np.argmax)]
        probes = np.union1d(np.arange(asked.size)[scattered(asked.size, _PROBES)], extremes)
        if not self._unseen:
            return probes
        some = asked.take(probes)  # a curve of a new X's law asks about one row many times
        table = np.vstack(np.broadcast_arrays(some.codes, *some.design, *some.rows.values()))
        return probes[np.sort(np.unique(table, axis=1, return_index=True)[1])]


def _is_alone(asked: Sample, data: Sample) -> Array:
    """Whether each asked row's group has just one reading in the data."""
    counts = np.ones(data.size) if data.counts is None else data.counts
    return np.isin(asked.codes, data.codes[data.starts][data.totals(counts) == 1])


def _mixed(weights: Array, means: Array, variances: Array, skewness: Array | float) -> Array:
    """The first three cumulants, (3, R), of a mixture over the members."""
    gaps = means - (centre := weights @ means)
    cubes = variances * (skewness * np.sqrt(variances) + 3 * gaps) + gaps * gaps * gaps
    return np.array([centre, weights @ (variances + gaps**2), weights @ cubes])
