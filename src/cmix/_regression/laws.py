"""Step 3 of a regression: X's law at each row, as a mixture over members and predictors."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from cmix import pieces
from cmix._data.summaries import CLEAN, scattered
from cmix._decision.averaging import Need, Statistic
from cmix._decision.laws import Blend
from cmix._inference.continuous import reduce_nodes
from cmix._lazy import once
from cmix._regression.family import POSITION
from cmix._regression.laplace import marginal_likelihoods
from cmix._regression.model import Sample
from cmix._regression.posterior import BLOCK, Members, Weighed
from cmix._regression.predictors import Levels, Predictors
from cmix._regression.rules import average, hermite, smoothed
from cmix._typing import Array, Generator, Named
from cmix.pieces import Piece

_SIZES = (1, 3, 5, 7, 9, 13, 19, 27)  # of a predictor's rule
_FEW_TERMS = 2**15  # cost less than the search for fewer
_PROBES = 20
_KEPT = 2**22  # terms of the last query's laws
_MARKS = np.array([-1.9, -0.7, 0.0, 0.8, 2.0])  # where cdfs are compared, in standard deviations


class Terms(NamedTuple):
    """What a law is summed over. If `merged`, the members share one piece for each node."""

    members: Members
    size: int
    merged: bool = False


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
        self._terms: Terms | None = None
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
        size = 1 if self.model.gaussian else 13
        for part, levels in self._blocks(size, self._data(learn=False)):
            for some in self._batches(members, levels, size):
                mean, sd, nodes, weights = levels.predictors(some, size)
                added = np.ones(1)
                if not self.model.gaussian:
                    nodes, added = smoothed(nodes, weights, 0.0, 0.0, self.tol)
                for node, weight in zip(nodes.swapaxes(0, 1), weights.swapaxes(0, 1), strict=True):
                    kernel = mean + sd * node[:, None], sd * added
                    terms = marginal_likelihoods(levels.asked, some.values, *kernel)[:, 0]
                    results[0, self.order[part]] += some.weights @ (weight * terms)
        return results

    def draw(self, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, rows), with joint draws."""
        levels, members, step = self._whole, self._cheapest().members, 1 + BLOCK // out.shape[1]
        chosen = rng.choice(members.weights.size, len(out), p=members.weights)
        for k in np.unique(chosen):
            member, draws = members.take(slice(k, k + 1)), np.flatnonzero(chosen == k)
            self._samplers[k] = sampler = self._samplers.get(k) or levels.sampler(member)
            for some in np.split(draws, range(step, draws.size, step)):
                predictors = sampler(some.size, rng)
                laws = self._conditional(member, self.asked, predictors)
                out[np.ix_(some, self.order)] = pieces.draw(laws, predictors.shape, rng)[0]

    @once
    def _whole(self) -> Levels:
        return self._levels(self.asked, self._data())

    def _laws(self) -> Iterator[tuple[slice, Blend]]:
        terms, found = self._cheapest(), []
        width = terms.size * (1 if terms.merged else terms.members.weights.size)
        for part, levels in self._blocks(terms.size * terms.members.weights.size, self._data()):
            found.append((part, self._law(terms, levels)))
            yield found[-1] if width * self.asked.size <= _KEPT else found.pop()
        self._kept = found

    def _data(self, learn: bool = True) -> Sample:
        """The fitted rows, and those of new groups, which count only if they are to `learn`."""
        fitted, asked = self.fitted, self.asked
        new = np.flatnonzero(~np.isin(asked.codes, fitted.codes[fitted.starts]))
        if not (self.model.family.grouped and new.size):
            return fitted
        places = np.broadcast_to(self.rows[POSITION][0], self.order.shape)[self.order[new]]
        extra = asked.take(new[np.unique(places, return_index=True)[1]])
        return fitted.joined(extra, np.full(extra.size, float(learn)))

    def _levels(self, asked: Sample, data: Sample) -> Levels:
        return Levels(asked, data, self.weighed.points, self.weighed.nodes)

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

    def _batches(self, members: Members, levels: Levels, size: int) -> Iterator[Members]:
        rows = max(levels.asked.size, levels.data.size * size if levels.data else 0)
        step = max(1, 2 * BLOCK // (rows * max(self.weighed.points.shape)))
        return (members.take(slice(k, k + step)) for k in range(0, members.weights.size, step))

    def _conditional(self, members: Members, asked: Sample, predictors: Array) -> list[Piece]:
        arguments = self.model.arguments(members.values, asked.rows, predictors)
        return self.model.family.compound.conditional(*arguments)

    def _pieces(self, members: Members, levels: Levels, size: int) -> list[Piece]:
        """Each member's law of X, in pieces that broadcast to (K, J, R)."""
        asked, link = levels.asked, self.model.link
        parts = [levels.predictors(some, size) for some in self._batches(members, levels, size)]
        mean, sd, nodes, weights = _joined(parts)

        def moments(predictors: Array) -> tuple[Array, Array]:
            return _moments(self._conditional(members, asked, predictors))

        if self.model.gaussian:  # X's mean is linear in the predictor
            (centre, variance), moved = moments(mean), moments(mean + sd)[0]
            return [link.matched(centre, variance + (moved - centre) ** 2)]
        laws = self._conditional(members, asked, mean + sd * nodes)
        if self.need is Need.MEANS:
            return _weighted(laws, weights)
        centres, variances = _moments(laws)
        between = average((centres - average(centres, weights)) ** 2, weights)
        own = np.nan_to_num(average(variances, weights) / between, nan=math.inf)
        own = np.where(sd > 0, own, math.inf) if nodes.shape[1] > 1 else 0.0
        nodes, added = smoothed(nodes, weights, own, -sd * link.bend(mean), self.tol)
        if not np.any(added):
            return _weighted(laws, weights)
        # Where the terms are too narrow, each becomes an average over a normal kernel.
        offsets, shares = hermite(3)
        each = [moments(mean + sd * (nodes + added * offset)) for offset in offsets]
        centres = sum(share * centre for share, (centre, _) in zip(shares, each, strict=True))
        variances = sum(
            w * (v + (c - centres) ** 2) for w, (c, v) in zip(shares, each, strict=True)
        )
        widened = link.matched(centres, variances)
        if [*map(type, laws)] == [type(widened)]:
            return _weighted([widened], weights)
        return _weighted(laws, weights * (added == 0)) + _weighted([widened], weights * (added > 0))

    def _law(self, terms: Terms, levels: Levels) -> Blend:
        members, rows = terms.members, levels.asked.size
        laws = _weighted(self._pieces(members, levels, terms.size), members.weights[:, None, None])
        shape = np.broadcast_shapes((1, 1, rows), *(np.shape(f) for p in laws for f in _fields(p)))
        if terms.merged:
            (centres, variances), weights = _moments(laws), sum(piece.weight for piece in laws)
            total = np.sum(weights + 0 * centres, axis=0, keepdims=True)
            shares = np.nan_to_num(weights / total, nan=1 / len(centres))
            centre = (shares * centres).sum(axis=0, keepdims=True)
            variance = (shares * (variances + (centres - centre) ** 2)).sum(axis=0, keepdims=True)
            laws, shape = _weighted([self.model.link.matched(centre, variance)], total), total.shape
        flat = [p.map(lambda f: np.broadcast_to(f, shape).reshape(1, -1, rows)) for p in laws]
        return Blend(flat, np.ones((1, shape[0] * shape[1])), rows)

    def _cheapest(self) -> Terms:
        """The fewest terms that give the whole's results at some telling rows."""
        members, tol = self.weighed.members, self.tol
        largest = 1 if self.model.gaussian else 27 if tol < 1e-3 else 9
        if self._terms or self.asked.size * members.weights.size * largest <= _FEW_TERMS:
            return self._terms or Terms(members, largest)
        levels = self._levels(self.asked.take(self._probes()), self._data())
        laws = self._pieces(members, levels, largest)
        centres, variances = _moments(laws)
        weights = np.broadcast_to(sum(piece.weight for piece in laws), centres.shape)
        mean = np.tensordot(members.weights, average(centres, weights), 1)
        squares = average(variances + (centres - mean) ** 2, weights)
        sd = np.sqrt(np.tensordot(members.weights, squares, 1))
        sd = np.fmax(sd, 1e-9 * abs(mean) + 1e-300)
        marks = mean + sd * _MARKS[: 5 * (self.need is not Need.MEANS), None]
        features = [(average(centres, weights) - mean) / sd, squares / sd**2 / 2]
        parts = pieces.scalar_pieces(laws)
        features += [
            sum(average(p.cdf(x) + 0 * centres, p.weight + 0 * centres) for p in parts)
            for x in marks
        ]
        table = np.nan_to_num(np.hstack(features)).reshape(members.weights.size, -1).T
        wanted = table @ members.weights
        if members.weights.size > 8:
            index = {"index": np.arange(members.weights.size)}
            rules = reduce_nodes(lambda m: table[:, m["index"]], index, members.weights, tol)
            rules = [r for r in rules if abs(table[:, r[0]] @ r[1] - wanted).max() < tol / 3]
            if rules:
                kept, shares = min(rules, key=lambda rule: rule[0].size)
                members = members.take(kept)._replace(weights=shares)

        def holds(terms: Terms) -> bool:
            law = self._law(terms, levels)
            found = [
                (law.mean() - mean) / sd,
                (law.std() ** 2 + (law.mean() - mean) ** 2) / sd**2 / 2,
            ]
            found += [law.cdf(x[None]) for x in marks]
            return not (abs(np.ravel(found) - wanted) > tol * 0.7).any()

        heaviest = members.take(members.weights.argmax(keepdims=True))._replace(weights=np.ones(1))
        sizes = [size for size in _SIZES if self.weighed.nodes <= size < largest]
        terms = next(
            filter(holds, (Terms(members, size) for size in sizes)), Terms(members, largest)
        )
        options = [terms._replace(members=heaviest)] + [terms._replace(merged=True)] * marks.shape[
            0
        ]
        self._terms = next(filter(holds, options[:2]), terms)
        return self._terms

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


def _fields(piece: Piece) -> list[Array]:
    found: list[Array] = []
    piece.map(lambda field: found.append(field) or field)
    return found


def _joined(parts: list[Predictors]) -> Predictors:
    if len(parts) == 1:
        return parts[0]
    counts = [len(part.mean) for part in parts]
    return Predictors(
        *(
            np.concatenate(
                [np.broadcast_to(a, (k, *a.shape[1:])) for a, k in zip(field, counts, strict=True)]
            )
            for field in zip(*parts, strict=True)
        )
    )


def _weighted(laws: list[Piece], weights: Array) -> list[Piece]:
    for piece in laws:
        piece.weight = piece.weight * weights
    return laws


def _moments(laws: list[Piece]) -> tuple[Array, Array]:
    """The mean and the variance of a law in pieces, whatever their total weight."""
    if len(laws) == 1:
        return laws[0].mean(), np.square(laws[0].std())
    total = sum(piece.weight for piece in laws)
    shares = [np.nan_to_num(piece.weight / total, nan=1 / len(laws)) for piece in laws]
    means = [np.nan_to_num(piece.mean()) for piece in laws]
    mean = sum(share * each for share, each in zip(shares, means, strict=True))
    terms = (
        np.nan_to_num(p.std()) ** 2 + (m - mean) ** 2 for p, m in zip(laws, means, strict=True)
    )
    return mean, sum(share * term for share, term in zip(shares, terms, strict=True))
