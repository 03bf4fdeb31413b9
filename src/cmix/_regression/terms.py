"""X's law as a sum over members and the nodes of a predictor; and how few terms will do."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cmix import pieces
from cmix._decision.averaging import Need
from cmix._decision.laws import Blend
from cmix._inference.continuous import reduce_nodes
from cmix._regression.links import IDENTITY, LOG, Link
from cmix._regression.model import Sample
from cmix._regression.posterior import Members
from cmix._regression.predictors import Levels
from cmix._regression.rules import average, hermite, lattice, smoothed
from cmix._typing import Array, Real
from cmix.pieces import Piece

_SIZES = (1, 3, 5, 7, 9, 13, 19)  # of a predictor's rule
_DENSITY, _LATTICES = 45, (65, 257)  # nodes for each sd of a wide law; the fewest and the most
_MARKS = np.array([-1.9, -0.7, 0.0, 0.8, 2.0])  # where cdfs are compared, in standard deviations
_WIDE_MARKS = np.sinh(np.linspace(-4.5, 4.5, 25)) * 0.3  # on the link's scale, far into both tails


class Terms(NamedTuple):
    """What a law is summed over.

    If `merged`, the members share one piece for each node. If `normal`, the coefficients have
    normal laws.
    """

    members: Members
    size: int
    merged: bool = False
    normal: bool = False


def conditional(members: Members, asked: Sample, predictors: Array) -> list[Piece]:
    """X's law given predictors of shape (K, J, R)."""
    model = asked.model
    return model.family.compound.conditional(
        *model.arguments(members.values, asked.rows, predictors)
    )


def member_laws(members: Members, levels: Levels, size: int, need: Need) -> list[Piece]:
    """Each member's law of X, in pieces that broadcast to (K, J, R)."""
    asked, link = levels.asked, levels.model.link
    mean, sd, nodes, weights = levels.predictors(members, size)

    def moments(predictors: Array) -> tuple[Array, Array]:
        return _moments(conditional(members, asked, predictors))

    if levels.model.gaussian:  # X's mean is linear in the predictor
        (centre, variance), moved = moments(mean), moments(mean + sd)[0]
        return [link.matched(centre, variance + (moved - centre) ** 2)]
    laws = conditional(members, asked, mean + sd * nodes)
    if need is Need.MEANS:
        return _weighted(laws, weights)
    centres, variances = _moments(laws)
    if (
        levels.unseen
        and link is not IDENTITY
        and (wide := _wide(link, centres, variances, weights))
    ):
        spread, own = wide
        count = int(np.clip(_DENSITY * spread, *_LATTICES))
        nodes, weights, added = lattice(nodes, weights, own, count, levels.tol)
        laws = conditional(members, asked, mean + sd * nodes)
    else:
        between = average((centres - average(centres, weights)) ** 2, weights)
        own = np.nan_to_num(average(variances, weights) / between, nan=math.inf)
        own = np.where(sd > 0, own, math.inf) if nodes.shape[1] > 1 else np.zeros(1)
        nodes, weights, added = smoothed(nodes, weights, own, -sd * link.bend(mean), levels.tol)
    if not np.any(added):
        return _weighted(laws, weights)
    # Where the terms are too narrow, each becomes an average over a normal kernel.
    offsets, shares = hermite(3)
    each = [moments(mean + sd * (nodes + added * offset)) for offset in offsets]
    widened = link.matched(*_mixed(shares, each))
    if [*map(type, laws)] == [type(widened)]:
        return _weighted([widened], weights)
    return _weighted(laws, weights * (added == 0)) + _weighted([widened], weights * (added > 0))


def _wide(
    link: Link, centres: Array, variances: Array, weights: Array
) -> tuple[float, Array] | None:
    """On the link's scale, the greatest sd between terms, and their own variance in such units.

    None if that sd is so small that gamma or beta kernels can fill the gaps between the terms.
    """
    places = np.nan_to_num(link.forward(centres)).clip(-700, 700)
    between = average((places - average(places, weights)) ** 2, weights)
    if not between.max() > 1:
        return None
    slopes = centres if link is LOG else centres * (1 - centres)
    precisions = np.nan_to_num(1 / np.log1p(variances / slopes**2), nan=0, posinf=1e100)
    return between.max() ** 0.5, 1 / (average(precisions, weights) * between)


def law_of(terms: Terms, levels: Levels, need: Need) -> Blend:
    """X's law at each of the rows that `levels` was asked about."""
    members, rows = terms.members, levels.asked.size
    levels = levels.normal() if terms.normal else levels
    laws = _weighted(member_laws(members, levels, terms.size, need), members.weights[:, None, None])
    shape = np.broadcast_shapes(
        (1, 1, rows), *(np.shape(f) for p in laws for f in (p.mean(), p.weight))
    )
    if terms.merged:
        (centres, variances), weights = _moments(laws), sum(piece.weight for piece in laws)
        total = np.sum(weights + 0 * centres, axis=0, keepdims=True)
        shares = np.nan_to_num(weights / total, nan=1 / len(centres))
        centre = (shares * centres).sum(axis=0, keepdims=True)
        variance = (shares * (variances + (centres - centre) ** 2)).sum(axis=0, keepdims=True)
        laws, shape = _weighted([levels.model.link.matched(centre, variance)], total), total.shape
    flat = [p.map(lambda f: np.broadcast_to(f, shape).reshape(1, -1, rows)) for p in laws]
    return Blend(flat, np.ones((1, shape[0] * shape[1])), rows, levels.tol)


def fewest(whole: Terms, levels: Levels, need: Need) -> Terms:
    """The fewest terms that give the whole's results, to within `tol`, at some telling rows."""
    members, tol = reduced(whole, levels, need), levels.tol
    law = law_of(largest := whole._replace(members=members), levels, need)
    mean, sd = law.mean(), np.fmax(law.std(), 1e-9 * abs(law.mean()) + 1e-300)

    marks = _marks(need, levels, mean, sd, law.pieces, 1.0)

    def results(law: Blend) -> Array:
        cdfs = [law.cdf(x) for x in marks]
        return np.array([(law.mean() - mean) / sd, law.std() / sd, *cdfs])

    wanted = results(law)

    def holds(terms: Terms) -> bool:
        return not (abs(results(law_of(terms, levels, need)) - wanted) > tol / 2).any()

    sizes = [size for size in _SIZES if levels.nodes <= size < whole.size]
    if len(levels.points) > 1 and holds(cheaper := largest._replace(normal=True)):
        largest = cheaper
    terms = next(filter(holds, (largest._replace(size=size) for size in sizes)), largest)
    heaviest = members.take(np.array([members.weights.argmax()]))._replace(weights=np.ones(1))
    options = [terms._replace(members=heaviest)]
    options += [terms._replace(merged=True)] * (need is not Need.MEANS)
    return next(filter(holds, options), terms)


def reduced(whole: Terms, levels: Levels, need: Need) -> Members:
    """A few of the members, reweighted. Rough laws vary among them as the accurate ones do."""
    members, count = whole.members, whole.members.weights.size
    if count <= 8:
        return members
    laws = member_laws(members, levels.normal(5), min(whole.size, 5), need)
    if need is not Need.MEANS and _decades(levels, laws, members.weights[:, None, None]):
        laws = member_laws(members, levels, whole.size, need)  # rough ones would be staircases
    centres, variances = _moments(laws)
    weights = sum(piece.weight for piece in laws) + 0 * centres
    mean = np.tensordot(members.weights, average(centres, weights), 1)
    squares = average(variances + (centres - mean) ** 2, weights)
    sd = np.fmax(np.tensordot(members.weights, squares, 1) ** 0.5, 1e-9 * abs(mean) + 1e-300)
    features = [(average(centres, weights) - mean) / sd, squares / sd**2 / 2]
    parts = pieces.scalar_pieces(laws)
    for x in _marks(need, levels, mean, sd, laws, members.weights[:, None, None]):
        features.append(sum(average(p.cdf(x) + 0 * centres, p.weight + 0 * centres) for p in parts))
    table = np.nan_to_num(np.hstack(features)).reshape(count, -1).T
    rules = reduce_nodes(
        lambda m: table[:, m["k"]], {"k": np.arange(count)}, members.weights, levels.tol / 2
    )
    wanted = table @ members.weights
    rules = [
        rule for rule in rules if abs(table[:, rule[0]] @ rule[1] - wanted).max() < levels.tol / 4
    ]
    if not rules:
        return members
    kept, shares = min(rules, key=lambda rule: rule[0].size)
    return members.take(kept)._replace(weights=shares)


def _marks(
    need: Need, levels: Levels, mean: Array, sd: Array, laws: list[Piece], weights: Real
) -> list[Array]:
    """Where to compare the cdfs of a mixture of `laws`, whose members have these `weights`."""
    if need is Need.MEANS:
        return []
    link = levels.model.link
    marks = [mean + sd * mark for mark in _MARKS]
    if found := _decades(levels, laws, weights):
        marks += [link.inverse(found[0] + found[1] * mark) for mark in _WIDE_MARKS]
    return marks


def _decades(levels: Levels, laws: list[Piece], weights: Real) -> tuple[Array, Array] | None:
    """The mean and sd of the terms' centres on the link's scale, if they span decades.

    X's own mean and sd then say nothing of where its mass is.
    """
    if (link := levels.model.link) is IDENTITY or not levels.unseen:
        return None

    def total(terms: Array) -> Array:
        return terms.sum(axis=(0, 1))[None]

    def moments(values: list[Array]) -> tuple[Array, Array]:
        terms = [(piece.weight * weights, v) for piece, v in zip(laws, values, strict=True)]
        mean = np.asarray(sum(total(share * v) for share, v in terms))
        return mean, np.sqrt(sum(total(share * (v - mean) ** 2) for share, v in terms))

    centres = [np.nan_to_num(piece.mean()) for piece in laws]
    mean, sd = moments(centres)
    centre, spread = moments([np.nan_to_num(link.forward(c)).clip(-700, 700) for c in centres])
    return (centre, spread) if np.any((spread > 0.5) | (sd > 2 * mean)) else None


def _weighted(laws: list[Piece], weights: Array) -> list[Piece]:
    for piece in laws:
        piece.weight = piece.weight * weights
    return laws


def _moments(laws: list[Piece]) -> tuple[Array, Array]:
    """The mean and the variance of a law in pieces, whatever their total weight."""
    if len(laws) == 1:
        return np.asarray(laws[0].mean()), np.square(laws[0].std())
    total = sum(piece.weight for piece in laws)
    shares = [np.nan_to_num(piece.weight / total, nan=1 / len(laws)) for piece in laws]
    return _mixed(shares, [(np.nan_to_num(p.mean()), np.nan_to_num(p.std()) ** 2) for p in laws])


def _mixed(shares: Iterable[Real], moments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """The mean and the variance of a mixture, from those of its parts."""
    parts = [*zip(shares, moments, strict=True)]
    mean = np.asarray(sum(share * centre for share, (centre, _) in parts))
    return mean, np.asarray(sum(share * (v + (c - mean) ** 2) for share, (c, v) in parts))
