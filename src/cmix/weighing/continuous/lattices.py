"""Lattice rules of doubling size, each carried onto the posterior by maps fitted to the last."""

import math

import numpy as np

from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.weighing.continuous.accuracy import Moments, Nodes, moments
from cmix.weighing.continuous.humps import Draw, Humps
from cmix.weighing.continuous.peaks import Peaks
from cmix.weighing.continuous.target import Target
from cmix.weighing.members import MAX_MEMBERS

_FIRST_LEVEL = {1: 7, 2: 8, 3: 10, 4: 12}
_LIGHT = 1e-3  # times tol: the most mass that the lightest nodes hold together


def integrate_humps(target: Target, peaks: Peaks, tol: float) -> tuple[Nodes, float]:
    """The first rule that agrees with the one before and with its own half, and its error."""
    cell, first = peaks.cells[0], _FIRST_LEVEL[len(peaks.points)]
    humps = Humps(target, peaks, tol)
    before: Moments | None = None
    history = [math.inf]
    error, exempt = math.inf, np.array(False)
    for level in range(first, MAX_MEMBERS.bit_length()):
        draw = humps.draw(level)
        nodes, kept = _weigh(target, cell, draw, tol)
        if len(kept) > MAX_MEMBERS:
            break
        if not len(kept):
            continue
        top = nodes.log_mass.max()
        mass = np.exp(nodes.log_mass - top)
        heavy = mass > _LIGHT * tol * mass.mean()
        masses = np.array([mass, 2 * mass * draw.even[kept], mass * heavy])
        members = target.members(nodes.values, cell)
        whole, half, core = moments(target.probe, members, nodes.values, masses, top)
        if before is not None:
            errors = np.maximum(whole.distance(before), whole.distance(half))
            # A variance that hangs on the lightest nodes does not exist, or only just, and then
            # a few rules are all that it gets.
            exempt = exempt | (whole.distance(core) > 300 * tol)
            if level > first + 3:
                exempt |= (whole.distance(core) > tol) | _ruled_by_tails(target, errors)
            error = errors.max(where=~exempt, initial=0)
            if error <= tol:
                return nodes, error
            history.append(float(np.median(errors[~exempt])))
        before = whole
        humps.refit(nodes.points, mass * draw.claims[kept], history)
    raise ConvergenceError(
        f"the integral over {', '.join(target.chart.priors)} reached an error of {error:.3g}, not "
        f"{tol:.1g}, within {MAX_MEMBERS} members; raise tol, fix a parameter or narrow its prior"
    )


def _ruled_by_tails(target: Target, errors: Array) -> Array:
    """The parameters whose prior has no variance, and whose moments alone are far from settled."""
    heavy = np.zeros(len(errors), bool)
    for axis, prior in enumerate(target.chart.priors.values()):
        low, inner_low, inner_high, high = prior.ppf([1e-8, 1e-4, 1 - 1e-4, 1 - 1e-8])
        heavy[axis] = high - low > 90 * (inner_high - inner_low)
    probes = slice(len(target.chart.axes), -1)
    # With next to no readings X inherits such tails.
    heavy[probes] = heavy.any() & (errors[probes] > max(1000 * errors[-1], 0.01))
    return heavy & (errors > 30 * errors[~heavy].max())


def _weigh(target: Target, cell: int, draw: Draw, tol: float) -> tuple[Nodes, Array]:
    """The nodes that matter, and their places in the draw."""
    values = target.chart.values(draw.points)
    log_prior = target.log_prior(draw.points, values, cell)
    log_mass = target.log_posterior(draw.points, cell, values, log_prior) + draw.log_volumes
    kept = np.flatnonzero(log_mass > log_mass.max() + 2 * math.log(tol) - 12)
    return Nodes(draw.points, values, log_prior + draw.log_volumes, log_mass).take(kept), kept
