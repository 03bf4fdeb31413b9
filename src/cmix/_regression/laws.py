"""Step 3 of a regression: X's law at each row, as a mixture over members and predictors."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from cmix import pieces
from cmix._data.summaries import CLEAN, scattered
from cmix._decision.averaging import Need, Statistic
from cmix._decision.laws import Blend
from cmix._lazy import once
from cmix._regression.family import POSITION
from cmix._regression.laplace import derivatives, marginal_likelihoods
from cmix._regression.model import Sample
from cmix._regression.posterior import BLOCK, Weighed
from cmix._regression.predictors import Levels
from cmix._regression.rules import average, smoothed
from cmix._regression.tabulated import tabulated
from cmix._regression.terms import Terms, conditional, fewest, law_of, reduced
from cmix._typing import Array, Generator, Named

_FEW_TERMS = 2**15  # cost less than the search for fewer
_PROBES = 20
_KEPT = 2**22  # terms of the last query's laws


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
        self._cavities: list[Array] = []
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

    def cavities(self, fitted: Array) -> tuple[Array, Array]:
        """The mean and variance of each predictor, (1, R), as the other rows see it.

        A row's own likelihood is divided out, if it was `fitted` or has formed a new group.
        """
        learn, asked = self.need is not Need.PREDICTIONS, self.asked
        own = np.broadcast_to(fitted, (1, asked.size))[0, self.order] | (self._new & learn)
        if self._cavities and np.array_equal(own, self._cavities[0]):
            return self._cavities[1], self._cavities[2]
        members, results = self.weighed.members, np.empty((2, 1, asked.size))
        if asked.size * members.weights.size * len(self.weighed.points) > _FEW_TERMS:
            members = self._terms.members
        least = 1e-8 if self.model.gaussian else 0.05  # of the precision, that the others keep
        for part, levels in self._blocks(5 * members.weights.size, self._data(learn)):
            mean, sd, *_ = levels.predictors(members, 1 if self.model.gaussian else 5)
            steps = sd[:, 0].clip(1e-4 * self.model.scaling.unit, self.model.scaling.unit)
            _, slope, weights = derivatives(levels.asked, members.values, mean, steps)
            variance = sd[:, 0] ** 2 / np.fmax(1 - own[part] * weights * sd[:, 0] ** 2, least)
            means = mean[:, 0] - own[part] * variance * slope
            centre = members.weights @ means
            results[:, 0, self.order[part]] = (
                centre,
                members.weights @ (variance + (means - centre) ** 2),
            )
        self._cavities = [own, *results]
        return results[0], results[1]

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

    def _data(self, learn: bool = True) -> Sample:
        """The fitted rows, and those of new groups, which count only if they are to `learn`."""
        fitted, asked = self.fitted, self.asked
        if not (new := np.flatnonzero(self._new)).size:
            return fitted
        places = np.broadcast_to(self.rows[POSITION][0], self.order.shape)[self.order[new]]
        extra = asked.take(new[np.unique(places, return_index=True)[1]])
        return fitted.joined(extra, np.full(extra.size, float(learn)))

    def _levels(self, asked: Sample, data: Sample) -> Levels:
        return Levels(asked, data, self.weighed, self.tol)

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
        return np.union1d(np.arange(asked.size)[scattered(asked.size, _PROBES)], extremes)
