"""Before step 2: a noise law's posterior, given the data that measure the noise, as a few nodes."""

import math
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar, cast

import numpy as np

from cmix._data.summaries import Summary
from cmix._inference.members import Weights
from cmix._mixture.background_components import components
from cmix._priors import Choice, Continuous, typical_value
from cmix._typing import Array
from cmix.channels._noise_law import Learnt, WithNoiseLaw
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.families.noise_laws import FirstStage, first_stage
from cmix.families.pairs.numerical import Numerical
from cmix.families.pairs.sparse import WithNull

TOL = 1e-3
# Up to so many positions, the Gauss nodes along the law's shape and along its size.
_NODES = {1000: (3, 3), 5000: (2, 2), math.inf: (1, 1)}
_AVERAGED_NODES = {500: (4, 4), math.inf: (1, 1)}
_SHAPE_NODES = {500: (2, 2), math.inf: (1, 1)}  # of replicates, whose law's size is `noise`
_FEW_OTHERS = 2  # unknowns; with more, an integral over them at each node takes seconds
_NEGLIGIBLE = 1e-12
_LARGE_SHAPE = 4.0  # beyond this, a law's spread matters more than its shape's logarithm


class Weighed(Protocol):
    """What is needed of step 2's result."""

    family: Family
    posterior: Weights

    @property
    def log_evidence(self) -> Array: ...


Weigh = Callable[[Family, Summary, str, float], Weighed]
Laws = TypeVar("Laws")


def learn_noise(
    laws: Laws, summary: Summary, method: str, weigh: Weigh, averaged: bool = False
) -> Laws:
    """A channel or a family with nodes in place of its noise law's priors, for one sequence.

    A channel that is `averaged` gives each position the average law, and so has no unknowns.
    """
    if not isinstance(laws, WithNoiseLaw) or laws.learnt or not laws.noise_law:
        return laws
    stage = first_stage(laws, summary)
    family = stage.family.resolved(stage.readings) if stage.family.unknown else stage.family
    others = laws.priors.keys() - laws.noise_law
    if not stage.counted_again and not family.countable:  # then the nodes are approximate anyway
        averaged |= len(others) > _FEW_OTHERS or (bool(others) and _integrates(laws))
    scale = 0.0
    if not family.priors or not stage.readings.counts.size:
        nodes = {name: np.array([typical_value(p)], float) for name, p in family.priors.items()}
        weights = np.ones(1)
    else:
        weighed = weigh(family, stage.readings, method, TOL)
        rules = _SHAPE_NODES if stage.counted_again else _AVERAGED_NODES if averaged else _NODES
        nodes, weights = _nodes(weighed, stage, rules)
        if stage.counted_again:
            scale = _likeliest(weighed, "variance_scale")
        if stage.counted_again and method == "mixture" and nodes:
            weights = _as_prior(weighed, stage, nodes, weights, weigh)
    mixed = False
    if stage.may_mix and (found := components(stage.readings, nodes["shape"][0], nodes["mean"][0])):
        nodes["shape"], nodes["mean"], weights = found
        averaged = mixed = True
    # One node is as good as known, unless its weight counts or nothing else makes it a member.
    averaged |= weights.size == 1 and bool(others) and not stage.counted_again
    averaged |= len(others) == len(laws.priors)
    values, departures = {}, (stage.trend, stage.growth, mixed, scale)
    for name, own in stage.names.items():
        prior = family._parts[own][own]
        at = nodes.get(own, np.full(weights.size, family.known.get(own), float))
        values[name] = Learnt(prior, at, weights, stage.least, averaged, *departures)
    return laws._with(values)


def _likeliest(weighed: Weighed, name: str) -> float:
    members, weights, *_ = weighed.posterior
    known = weighed.family.known
    return float(known[name] if name in known else members[name][0, weights[0].argmax()])


def _integrates(laws: WithNoiseLaw) -> bool:
    """Whether each member costs an integral over X at each row."""
    pair = laws._pair if isinstance(laws, Compound) else None
    return isinstance(pair.slab if isinstance(pair, WithNull) else pair, Numerical)


def stage_of(name: str, laws: Family, summary: Summary) -> tuple[Family, Summary, str]:
    """The family and the readings that give one parameter of a noise law, and its name there."""
    stage = first_stage(cast(WithNoiseLaw, laws), summary)
    return stage.family, stage.readings, stage.names[name]


def default_tol(family: Family) -> float | None:
    """Beside the error of a few Gauss nodes, a finer integral over the rest would be wasted."""
    learnt = family.learnt.values() if isinstance(family, WithNoiseLaw) else ()
    rough = any(isinstance(each.prior, Continuous) for each in learnt)
    return TOL if rough and not family.countable else None


def _nodes(
    weighed: Weighed, stage: FirstStage, rules: Mapping[float, tuple[int, int]]
) -> tuple[dict[str, Array], Array]:
    """Every likely value of discrete parameters, each with a Gauss rule along the others."""
    priors, (members, weights, *_) = weighed.family.priors, weighed.posterior
    sizes = next(sizes for most, sizes in rules.items() if stage.readings.size.item() <= most)
    names = [name for name in stage.names.values() if name in priors]
    if not names:
        return {}, np.ones(1)
    used = weights[0] > _NEGLIGIBLE
    points, weights = np.array([members[name][0, used] for name in names], float), weights[0, used]
    smooth = np.array([isinstance(priors[name], Continuous) for name in names])
    is_shape = np.array([name == next(iter(stage.names.values())) for name in names])
    counts = np.where(is_shape, *sizes)[smooth] if smooth.all() and len(names) > 1 else None
    counts = np.array([sum(sizes) - 1]) if counts is None else counts
    groups = np.unique(points[~smooth], axis=1, return_inverse=True)[1].ravel()
    found, masses = [], []
    for group in np.unique(groups):
        own, mass = points[:, groups == group], weights[groups == group]
        shares, some = np.ones(1), own[:, :1]
        if smooth.any() and mass.size > 1:
            shapes = is_shape[smooth, None]
            inner = own[smooth].clip(1e-306, 1e306)
            line = np.where(shapes, np.log1p(_LARGE_SHAPE / inner), np.log(inner))
            line, shares = _product_rule(line, mass / mass.sum(), counts)
            some = some.repeat(shares.size, axis=1)
            back = np.where(shapes, _LARGE_SHAPE / np.expm1(line), np.exp(line))
            some[smooth] = back.clip(inner.min(axis=1)[:, None], inner.max(axis=1)[:, None])
        found.append(some)
        masses.append(shares * mass.sum())
    weights = np.concatenate(masses)
    order = np.argsort(-weights, kind="stable")
    nodes = np.hstack(found)[:, order]
    return dict(zip(names, nodes, strict=True)), weights[order] / weights.sum()


def _product_rule(points: Array, weights: Array, counts: Array) -> tuple[Array, Array]:
    """Gauss rules for the first coordinate, and for the second about its regression on that."""
    first, masses = _gauss_rule(points[0], weights, counts[0])
    if len(points) == 1:
        return first[None], masses
    centre = weights @ points[0]
    offsets = points[0] - centre
    slope = (weights * offsets) @ (points[1] - weights @ points[1]) / (weights @ offsets**2 + 1e-30)
    second, shares = _gauss_rule(points[1] - slope * offsets, weights, counts[1])
    nodes = first.repeat(second.size), np.add.outer(slope * (first - centre), second).ravel()
    return np.array(nodes), np.outer(masses, shares).ravel()


def _gauss_rule(points: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """At most so many nodes with the moments of the weighted points (Golub and Welsch 1969)."""
    mean = weights @ points
    offsets, vector, previous = points - mean, np.sqrt(weights), np.zeros(weights.size)
    diagonal, beside = [0.0], [0.0]
    for _ in range(count - 1):
        following = (offsets - diagonal[-1]) * vector - beside[-1] * previous
        if (length := math.sqrt(following @ following)) < 1e-9:
            break
        previous, vector = vector, following / length
        beside.append(length)
        diagonal.append(offsets @ vector**2)
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:], -1))
    return mean + nodes, vectors[0] ** 2


def _as_prior(
    weighed: Weighed, stage: FirstStage, nodes: dict[str, Array], weights: Array, weigh: Weigh
) -> Array:
    """The weights that the stage's readings turn into these, at the same evidence."""
    ((name, values),) = nodes.items()
    again = weigh(weighed.family._with({name: Choice(values)}), stage.readings, "mixture", TOL)
    members, masses, *_ = again.posterior
    shares = values.size * ((members[name][0] == values[:, None]) @ masses[0])
    ratio = np.exp(weighed.log_evidence - again.log_evidence).item()
    return np.minimum(weights * ratio / shares, 1)
