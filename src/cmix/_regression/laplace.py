"""A normal approximation to the coefficients and the levels, given the other parameters.

Newton's method uses differences over √3 posterior standard deviations of each predictor. Those are
the three-point Gauss–Hermite averages of the derivatives, so it ends near the posterior's mean
rather than at its mode, and a kink does no harm. In normal noise one step is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from cmix._regression.model import Sample
from cmix._regression.rules import average, hermite
from cmix._typing import Array, Named

_STENCIL = math.sqrt(3) * np.array([[-1.0], [0.0], [1.0]])
_MOST_STEPS = 200
_REACH = 2.0  # of one step, in the predictor's units
_SMALL = 0.3  # a spread over which the third derivative gives the average of the first
_STEADY = 0.05  # a spread so small that its small changes among members do not matter
_COLUMNS = 2**11  # of the design at a time, which stay in the cache
_FLAT = 1e-9  # the share of the priors' precision that a plug-in keeps


class Laplace(NamedTuple):
    """For each of K members.

    Attributes:
        coefficients: (K, p), their means.
        root: (K, p, p), the symmetric root of their covariance.
        levels: (K, G), the levels' means at those coefficients.
        widths: (K, G), their standard deviations given the coefficients.
        slopes: (K, p, G), how they follow the coefficients.
        spreads: (K, T), the predictors' standard deviations.
        log_evidence: (K,), by Laplace's approximation.
    """

    coefficients: Array
    root: Array
    levels: Array
    widths: Array
    slopes: Array
    spreads: Array
    log_evidence: Array

    def take(self, members: slice) -> "Laplace":
        return Laplace(*(field[members] for field in self))


def approximate(
    sample: Sample,
    members: Named,
    coefficients: Array,
    start: Laplace | None = None,
    frozen: bool = False,
    plugin: bool = False,
) -> Laplace:
    """Starts from `coefficients`, (K, p), which stay as they are if `frozen`.

    A `start` lends its levels and spreads. With `plugin`, the coefficients have no prior and no
    uncertainty.
    """
    model, design, count = sample.model, sample.design, len(coefficients)
    scale, unit, grouped = model.group_scale(members), model.scaling.unit, model.family.grouped
    precisions = model.precisions * (_FLAT if plugin else 1)
    levels = np.zeros((count, sample.starts.size)) + (0 if start is None else start.levels)
    spreads = np.full((1, 1), unit / 10) if start is None else start.spreads
    root = np.zeros((count, len(design), len(design)))
    damping, level_damping = _Damping(), _Damping()
    steady = start is not None and not grouped and spreads.max() < _STEADY * unit
    for _ in range(_MOST_STEPS):
        predictor = sample.fixed(members, coefficients[:, None])
        if grouped:
            predictor += sample.each(scale * levels)[:, None]
        height, first, weights = derivatives(sample, members, predictor, spreads)
        height -= ((coefficients**2) @ precisions + (levels**2).sum(axis=1)) / 2

        # The levels are eliminated, in a form in which huge weights do not cancel.
        total, pull = sample.totals(weights), sample.totals(first)
        stiffness = 1 + scale**2 * total
        means = np.zeros((count, len(design), 1))
        if grouped:
            means = sample.totals(weights[:, None] * design) / np.fmax(total, 1e-300)[:, None]
        slopes = -means * (scale * total / stiffness)[:, None]
        own = (scale * pull - levels) / stiffness
        step, gain, log_volume = 0 * coefficients, np.zeros(count), np.zeros(count)
        variances = sample.each(scale**2 / stiffness)
        if not frozen:
            within = design - sample.each(means) if grouped else design[None]
            curvature = _products(within, weights) + np.diag(precisions)
            curvature += (means * (total / stiffness)[:, None]) @ means.mT
            gradient = within @ first[..., None]
            gradient += means @ ((pull + scale * total * levels) / stiffness)[..., None]
            gradient = gradient[..., 0] - precisions * coefficients
            root, log_volume = _inverse_root(curvature, precisions)
            standard = (root @ gradient[..., None])[..., 0]
            step, gain = (root @ standard[..., None])[..., 0], (standard**2).sum(axis=1) / 2
        if model.gaussian:
            coefficients, levels = (
                coefficients + step,
                levels + own + (step[:, None] @ slopes)[:, 0],
            )
            break

        moves, wanted = np.zeros(count), spreads
        if not frozen:
            if grouped:  # the levels' response is included
                within += sample.each(means / stiffness[:, None])
            moves = abs(step[:, None] @ within).max(axis=(1, 2)) / unit
        if steady and start is not None:
            steady = np.allclose(root.diagonal(0, 1, 2), start.root.diagonal(0, 1, 2), 0.1, 0)
        if not steady:
            if not (frozen or plugin):
                variances = variances + leverages(root, within)
            least = 1e-4 / np.fmax(weights.mean(axis=1, keepdims=True), unit**-2.0)
            wanted = np.sqrt(np.clip(variances, least, np.fmax(unit**2, least)))
        # A step's error is about its size in standard deviations times its size in the predictor.
        settled = (gain < 1e-3) | ((gain < 50) & (gain * moves < 3e-3))
        level_gain = own**2 * stiffness
        settled &= level_gain.max(axis=1) < 0.05
        ratios = np.ones(1) if steady else wanted / spreads
        if not steady:
            settled &= abs(wanted**2 - spreads**2).max(axis=1) < 0.02 * unit**2
        step *= (damping(step, axis=1) / np.fmax(moves / _REACH, 1)[:, None]) if step.size else 0
        own *= level_damping(own) / np.fmax(abs(scale * own) / (_REACH * unit), 1)
        coefficients, levels = coefficients + step, levels + own + (step[:, None] @ slopes)[:, 0]
        height += gain + level_gain.sum(axis=1) / 2
        if settled.all() and ratios.min() > 0.5:
            spreads = wanted
            break
        spreads = np.where(ratios > 1, spreads * ratios**0.7, np.fmax(wanted, spreads / 30))
    if model.gaussian and not frozen:
        predictor = sample.fixed(members, coefficients[:, None])
        predictor += sample.each(scale * levels)[:, None]
        height = sample.log_likelihood(members, predictor).sum(axis=(1, 2))
        height -= ((coefficients**2) @ precisions + (levels**2).sum(axis=1)) / 2
    log_evidence = height - np.log(stiffness).sum(axis=1) / 2 + (0 if plugin else log_volume)
    spreads = np.broadcast_to(spreads, (count, spreads.shape[1]))
    return Laplace(coefficients, root, levels, stiffness**-0.5, slopes, spreads, log_evidence)


def marginal_likelihoods(sample: Sample, members: Named, centres: Array, sds: Array) -> Array:
    """Each row's likelihood, averaged over normal laws of its predictor. All are (K, J, T)."""
    shape = np.broadcast_shapes(centres.shape, sds.shape)
    members = {name: values.repeat(shape[1]) for name, values in members.items()}
    centres, sds = (np.broadcast_to(a, shape).reshape(-1, 1, shape[2]) for a in (centres, sds))
    level, spreads, damping = 0 * centres, sds, _Damping()
    unit, gaussian = sample.model.scaling.unit, sample.model.gaussian
    for _ in range(1 if gaussian else 30):
        steps = spreads[:, 0].clip(1e-4 * unit, unit)
        _, first, weights = derivatives(sample, members, centres + sds * level, steps)
        widths = (1 + sds**2 * weights[:, None]) ** -0.5
        step, spreads = (sds * first[:, None] - level) * widths**2, sds * widths
        level += step if gaussian else step * damping(step) / np.fmax(abs(sds * step) / unit, 1)
        if not (abs(step) > 0.1 * widths).any():
            break
    nodes, shares = (column[:, None] for column in hermite(1 if gaussian else 15))
    levels = level + widths * nodes
    logs = sample.log_likelihood(members, centres + sds * levels) + (nodes**2 - levels**2) / 2
    return (widths * average(np.exp(logs), shares[None])).reshape(shape)


def derivatives(
    sample: Sample, members: Named, predictor: Array, spreads: Array
) -> tuple[Array, Array, Array]:
    """The total log-likelihood; and each row's slope, and its curvature if that is downwards."""
    if sample.model.gaussian:
        theta, rows = sample.model.arguments(members, sample.rows, predictor)
        variances = theta.scale**2 + np.nan_to_num(theta.noise * rows.se, nan=math.inf) ** 2
        weights = 1 / np.fmax(variances, (1e-12 * sample.model.scaling.unit) ** 2)
        weights = weights * (1.0 if sample.counts is None else sample.counts)
        weights = np.broadcast_to(weights, predictor.shape)[:, 0]
        return np.zeros(len(predictor)), weights * (rows.y - predictor[:, 0]), weights
    if sample.model.negative_binomial and sample.rows and spreads.max() < _SMALL:
        shape, y = sample.model.value("shape", members).clip(1e-100, 1e100), sample.rows["y"]
        mean = sample.model.centre(predictor[:, 0]) * sample.rows["exposure"]
        share = mean / (shape + mean)
        pull = (shape + y) * share
        weights = pull * (1 - share)
        first = y - pull - weights * (0.5 - share) * spreads**2
        height = sample.log_likelihood(members, predictor).sum(axis=(1, 2))
        if sample.counts is None:
            return height, first, weights
        return height, first * sample.counts, weights * sample.counts
    terms = sample.log_likelihood(members, predictor + spreads[:, None] * _STENCIL)
    below, middle, above = terms.swapaxes(0, 1)
    first = (above - below) / (2 * math.sqrt(3) * spreads)
    return middle.sum(axis=1), first, np.fmax((2 * middle - above - below) / (3 * spreads**2), 0)


def _products(design: Array, weights: Array) -> Array:
    """Xᵀ W X for each member."""
    total = np.zeros((len(weights), design.shape[1], design.shape[1]))
    for start in range(0, design.shape[2], _COLUMNS):
        some = np.s_[..., start : start + _COLUMNS]
        total += (design[some] * weights[:, None][some]) @ design[some].mT
    return total


def leverages(root: Array, design: Array) -> Array:
    """The variance of each row's predictor, for coefficients with this root of their covariance."""
    variances = np.empty((len(root), design.shape[-1]))
    for start in range(0, design.shape[-1], _COLUMNS):
        loadings = root @ design[..., start : start + _COLUMNS]
        variances[:, start : start + _COLUMNS] = np.einsum("kpt,kpt->kt", loadings, loadings)
    return variances


def _inverse_root(curvature: Array, precisions: Array) -> tuple[Array, Array]:
    """The covariance's symmetric root, and the log of its volume over the prior's."""
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature))
    values = np.fmax(values, precisions.min(initial=math.inf))
    root = (vectors / np.sqrt(values)[:, None]) @ vectors.mT
    return root, (np.log(precisions).sum() - np.log(values).sum(axis=1)) / 2


class _Damping:
    """Shortens steps that swing back and forth."""

    def __init__(self) -> None:
        self.last: Array | float = 0.0
        self.factor: Array | float = 1.0

    def __call__(self, step: Array, axis: int | tuple[()] = ()) -> Array:
        back = (step * self.last + np.square(self.last) / 2).sum(axis=axis, keepdims=True) < 0
        self.last, self.factor = step.copy(), np.fmin(self.factor * np.where(back, 0.4, 1.3), 1)
        return self.factor
