"""Rules of doubling size for a posterior of any shape. Lattices, iterated rules and boxes vie."""

import copy
import heapq
import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from cmix._core.quadrature import distances
from cmix._errors import ConvergenceError
from cmix._inference.continuous.accuracy import (
    Nodes,
    QuadratureRule,
    assess,
    influences,
    resample,
    worth_keeping,
)
from cmix._inference.continuous.boxes import Witnesses, box_rules
from cmix._inference.continuous.iterated import Iterated, iterated_rules
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.proposals import Draw, Proposal
from cmix._inference.continuous.spikes import stretch_spikes
from cmix._inference.continuous.target import Target
from cmix._inference.members import MAX_MEMBERS, Likelihood
from cmix._priors import Continuous, Prior
from cmix._typing import Array

_FIRST_LEVEL = {1: 7, 2: 8, 3: 10, 4: 12}
_ITERATED_LEVELS = range(10, 17)
_UNTRIED = 1.0  # the error, with its handicap, at which lattices give way to iterated rules
_BEFORE_BOXES = {2: (1, 4), 3: (4, 6)}  # the fewest and the most lattices that fail first
_HOPELESS = 150  # times tol: an error at which the fewest do
_BOXES_LEVEL = {2: 14, 3: 17}  # boxes' errors fall late and fast, so they get a long turn
_NEARLY = 10  # times tol: an error at which lattices go on instead
_PILOTS = 5  # further lattices of the first size, while the map is poor
_WITNESSES = 1000  # nodes of each rule
_HANDICAP = 3  # for each doubling of its size
_LONG = 20  # a prior's `variance_depth`; steering by a shorter tail only distorts the map
_HANGING = 0.1  # a share of a standard deviation that no tol, however loose, waits for
_SPARE = 0.1  # times tol: a half that agrees so well serves alone, and halves all later work
_FAR = 1e3  # a squared distance, in X's posterior standard deviations
_LIGHT = 1e-3  # times tol: the most mass that the lightest nodes hold together


def without_long_tails(likelihood: Likelihood, priors: Mapping[str, Prior]) -> Likelihood:
    """The same likelihood, for an integral that will not be asked for its parameters' moments.

    Under a heavy-tailed prior those are the last to settle, and may take eight times the nodes.
    """
    heavy = [name for name, p in priors.items() if isinstance(p, Continuous) and p.heavy_tailed()]
    return without_moments(likelihood, heavy)


def without_moments(likelihood: Likelihood, names: Iterable[str]) -> Likelihood:
    """The same likelihood, for lattices that do not wait for these parameters' moments."""
    likelihood = copy.copy(likelihood)
    vars(likelihood)["unruly"] = (*getattr(likelihood, "unruly", ()), *names)
    return likelihood


def integrate_lattices(target: Target, modes: Modes, tol: float) -> QuadratureRule:
    """A rule for one cell of any shape, and its error."""
    axes, (stretched, bumps) = len(modes.points), stretch_spikes(target, modes)
    levels = range(_FIRST_LEVEL[axes], MAX_MEMBERS.bit_length())
    proposal = Proposal(stretched, bumps, tol)
    unruly = np.isin(list(target.transform.priors), getattr(target.likelihood, "unruly", ()))
    seen: list[Witnesses] = []
    entrants = [_attempts(stretched, proposal, levels, tol, unruly, seen)]
    # No kind of rule is best for all shapes, so the one that has done most for its size goes on.
    queue, least = [(0.0, 0, 0)], math.inf
    if axes == 2 and (len(modes.cells) == 1 or stretched is target):
        queue.append((_UNTRIED, -1, 0))  # the iterated rules, which are dear to set up
    boxes, (first, last) = axes in _BEFORE_BOXES, _BEFORE_BOXES.get(axes, (0, 0))
    while queue:
        priority, place, turns = heapq.heappop(queue)
        if place < 0:
            for rules in iterated_rules(target, modes, tol):
                heapq.heappush(queue, (priority, len(entrants), _ITERATED_LEVELS[0] - levels[0]))
                entrants.append(_attempts(target, rules, _ITERATED_LEVELS, tol, rules.unruly, []))
        elif attempt := next(entrants[place], None):
            nodes, error = attempt
            if nodes:
                return nodes, error
            least = min(least, error)
            hopeless = error > _HOPELESS * tol and turns + 1 >= first
            if place == 0 and boxes and (hopeless or turns + 1 == last):
                level, boxes = _BOXES_LEVEL[axes], False
                entry = _NEARLY * tol * _HANDICAP**turns, len(entrants), level - levels[0] - 1
                heapq.heappush(queue, entry)
                entrants.append(box_rules(stretched, bumps, tol, seen, 2**level))
            heapq.heappush(queue, (min(error, 1) * _HANDICAP**turns, place, turns + 1))
    raise ConvergenceError(
        f"the integral over {', '.join(target.transform.priors)} reached an error of {least:.3g}, "
        f"not {tol:.1g}, within {MAX_MEMBERS} members; raise tol, fix a parameter or narrow its "
        "prior"
    )


def _attempts(
    target: Target,
    proposal: Proposal | Iterated,
    levels: range,
    tol: float,
    unruly: Array,
    seen: list[Witnesses],
) -> Iterator[tuple[Nodes | None, float]]:
    """Each rule's error; and its nodes if it agrees with the one before and with its own half.

    The parameters that are `unruly` are known to have no variance. `seen` holds the last rule.
    """
    before: Array | None = None
    history = [math.inf]
    axes, heavy = len(target.transform.axes), target.heavy_tailed()[:, 0]
    long = ~heavy & [prior.variance_depth > _LONG for prior in target.transform.priors.values()]
    exempt = np.array(False)
    for level in levels:
        pilots = _PILOTS if level == levels[0] and isinstance(proposal, Proposal) else 0
        draw, nodes, kept = _piloted(target, proposal, level, tol, pilots)
        if len(kept) > MAX_MEMBERS:
            break
        if not len(kept):
            continue
        top = nodes.log_mass.max()
        mass = np.exp(nodes.log_mass - top)
        weighty = mass > _LIGHT * tol * mass.mean()
        masses = np.array([mass, 2 * mass * draw.even[kept], mass * weighty])
        yardsticks = before
        if before is not None:
            yardsticks = np.where(exempt[:, None] & [False, True], np.inf, before)
        rules, leverage = assess(target, nodes.values, masses, top[None], yardsticks=yardsticks)
        whole, half, core = rules
        # Under a heavy-tailed prior, a variance that hangs on the lightest nodes does not exist,
        # or only just, and then a few rules are all that it gets. X's gets no more under any.
        doubtful = np.r_[heavy, np.ones(whole.shape[1] - axes - 1), 0]
        hanging = doubtful * distances(whole, core)[0]
        exempt = exempt | (heavy.any() & (hanging > min(300 * tol, _HANGING)))
        exempt[:axes] |= unruly
        if before is not None:
            errors = np.maximum(distances(whole, before), distances(whole, half))[0]
            if level > levels[0] + 3:
                exempt |= (hanging > tol) | _ruled_by_tails(heavy, errors, leverage.max())
            error = errors.max(where=~exempt, initial=0)
            if error <= tol:
                if distances(whole, half)[0].max(where=~exempt, initial=0) < _SPARE * tol:
                    doubled = np.where(draw.even[kept], math.log(2), -np.inf)
                    nodes = Nodes(nodes.values, nodes.log_prior + doubled, nodes.log_mass + doubled)
                    mass = masses[1]
                influence = influences(
                    nodes.values, mass[None], whole, leverage, exempt[None, :axes]
                )
                kept = worth_keeping(influence, np.array([tol]))[0].nonzero()[0]
                yield nodes.take(kept), error
                return
            yield None, error
            history.append(float(np.median(errors[~exempt])))
        if before is not None:  # the map must reach the nodes that variances hang on
            mass = influences(nodes.values, mass[None], whole, leverage, ~long[None])[0]
        before, some = whole, resample(mass**0.5, _WITNESSES)[0]
        heights = (nodes.log_mass - draw.log_volumes[kept])[some]
        seen[:] = [
            Witnesses(draw.points[:, kept[some]], heights, nodes.log_mass[some], whole[0], exempt)
        ]
        proposal.refit(draw.points[:, kept], mass * draw.claims[kept], history)


def _piloted(
    target: Target, proposal: Proposal | Iterated, level: int, tol: float, pilots: int
) -> tuple[Draw, Nodes, Array]:
    """A draw and its `_weigh`. A map learns about as much from a small rule as from a large one."""
    draw = proposal.draw(level)
    nodes, kept = _weigh(target, draw, tol)
    mass = np.exp(nodes.log_mass - nodes.log_mass.max(initial=-np.inf))
    if not (pilots and mass.sum() ** 2 < draw.even.size / 3 ** len(draw.points) * (mass**2).sum()):
        return draw, nodes, kept
    proposal.refit(draw.points[:, kept], mass * draw.claims[kept], [math.inf] * 2)
    return _piloted(target, proposal, level, tol, pilots - 1)


def _ruled_by_tails(heavy_priors: Array, errors: Array, leverage: float) -> Array:
    """The parameters whose prior has no variance, and whose moments alone are far from settled."""
    heavy = np.zeros(len(errors), bool)
    heavy[: len(heavy_priors)] = heavy_priors
    probes = slice(len(heavy_priors), -1)
    # With next to no readings X inherits such tails. Otherwise no member puts it far out.
    if heavy.any() and leverage > _FAR:
        heavy[probes] = errors[probes] > max(1000 * errors[-1], 0.01)
    return heavy & (errors > 30 * errors[~heavy].max())


def _weigh(target: Target, draw: Draw, tol: float) -> tuple[Nodes, Array]:
    """The nodes that matter, and their places in the draw."""
    values, log_prior = target.place(draw.points)
    log_mass = target.weigh(values, log_prior) + draw.log_volumes
    kept = np.flatnonzero(log_mass > log_mass.max() + 2 * math.log(tol) - 40)
    return Nodes(values, log_prior + draw.log_volumes, log_mass).take(kept), kept
