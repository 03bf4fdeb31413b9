"""Exact sums over finite priors, and certified truncations of countably infinite ones."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from cmix._core.weights import normalise
from cmix._errors import ConvergenceError, Crowded, Impossible
from cmix._extremes import least
from cmix._inference.members import DROPPED_MASS, MAX_MEMBERS, Likelihood, Weights
from cmix._priors import Discrete, Prior
from cmix._priors.discrete import Window
from cmix._typing import Array

_FIRST_REACH = 48


def check_size(names: Iterable[str], members: float) -> None:
    """Refuses priors that have too many members between them."""
    if members > MAX_MEMBERS:
        raise ConvergenceError(
            f"the priors on {', '.join(names)} need {members:.0f} members, more than the limit of "
            f"{MAX_MEMBERS}; use fewer values, or continuous priors"
        )


def product(windows: Mapping[str, Window]) -> tuple[dict[str, Array], Array]:
    """All combinations of the windows' values, the first name slowest, and their log priors."""
    if len(windows) == 1:
        ((name, window),) = windows.items()
        return {name: window.values}, window.log_weights
    sizes = [window.values.size for window in windows.values()]
    check_size(windows, math.prod(sizes))
    places = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    members, log_prior = {}, np.zeros(math.prod(sizes))
    for (name, window), place in zip(windows.items(), places, strict=True):
        members[name] = window.values[place]
        log_prior += window.log_weights[place]
    return members, log_prior


def scored(likelihood: Likelihood, members: Mapping[str, Array], size: int) -> Array:
    """The log-likelihoods of `size` members, unless the batch is too large to hold them."""
    if likelihood.batch > 1 and likelihood.batch * size > MAX_MEMBERS:
        raise Crowded
    return likelihood(members)


def sum_windows(likelihood: Likelihood, windows: Mapping[str, Window]) -> tuple[Weights, Array]:
    """The posterior on the windows' members, and the log of each sequence's evidence from them."""
    members, log_prior = product(windows)
    weights = scored(likelihood, members, log_prior.size) + log_prior
    log_evidence = np.empty(len(weights))
    normalise(weights, weights, log_evidence)
    shared = {name: values[None] for name, values in members.items()}
    return Weights(shared, weights, log_prior[None]), log_evidence


def truncate(
    likelihood: Likelihood,
    priors: Mapping[str, Prior],
    weigh_windows: Callable[[dict[str, Window]], tuple[Weights, Array]],
    tol: float = DROPPED_MASS,
) -> Weights:
    """Widens a window on each discrete prior until what they leave out is certainly under `tol`.

    `weigh_windows` returns the posterior within the windows, and the (B,) log evidence there.
    """
    discrete = {name: prior for name, prior in priors.items() if isinstance(prior, Discrete)}
    reach = dict.fromkeys(discrete, _FIRST_REACH)
    windows = {name: prior.window(_FIRST_REACH) for name, prior in discrete.items()}
    log_evidence = np.array([-math.inf])
    settled = False
    while True:
        bounds = _tail_bounds(likelihood, priors, windows)
        if not settled:
            earlier, (weights, log_evidence) = log_evidence, weigh_windows(windows)
        if not bounds:
            refuse_impossible(log_evidence, weights.members)
            return weights
        odds = {
            name: np.exp(np.nan_to_num(b - log_evidence, nan=-np.inf)) for name, b in bounds.items()
        }
        # A tenth of tol keeps truncation from deciding what are exact ties.
        short = [name for name in odds if odds[name].max() > 0.1 * tol / len(odds)]
        if not short and settled:
            settled = False
            continue
        if not short:
            refuse_impossible(log_evidence, weights.members)
            return weights._replace(dropped_mass=1.01 * sum(odds.values()))
        # Once widening adds no evidence, the bounds alone say how far to go, or to give up.
        settled = bool(np.all(log_evidence - earlier < 0.01))
        for name in short:
            reach[name] *= 2
        wider = {}
        if math.prod(reach[name] for name in bounds) <= MAX_MEMBERS:
            wider = {name: discrete[name].window(reach[name]) for name in short}
        if all(window.tails == windows[name].tails for name, window in wider.items()):
            refuse_impossible(log_evidence, weights.members)
            raise ConvergenceError(
                f"{MAX_MEMBERS} members do not certify that the prior on {short[0]} drops under "
                f"{tol:g} of the posterior: its tail is too heavy or has underflowed, or the "
                "readings lie far from it; use cmix.Choice, or a prior nearer to the readings"
            )
        windows = windows | wider


def _tail_bounds(
    likelihood: Likelihood, priors: Mapping[str, Prior], windows: Mapping[str, Window]
) -> dict[str, Array]:
    """For each parameter with a tail, a bound on the log of the evidence that lies there."""
    bounds: dict[str, Array] = {}
    for name, window in windows.items():
        for tail in window.tails:
            box = {other: (prior.low, prior.high) for other, prior in priors.items()}
            bound = likelihood.bound(box | {name: (tail.low, tail.high)})
            if np.isposinf(bound).any():
                raise ConvergenceError(
                    f"the prior on {name} has infinitely many values, and this family knows no "
                    "bound on its likelihood to certify a truncation; use cmix.Choice, or a "
                    "continuous prior"
                )
            bounds[name] = np.logaddexp(bounds.get(name, -math.inf), bound + tail.log_mass)
    return bounds


def refuse_impossible(log_evidence: Array, members: Mapping[str, Array]) -> None:
    """Raises if some sequence has probability 0 under all the members."""
    if least(log_evidence) == -math.inf:
        raise Impossible(
            "no single member of the family allows all of y; check y, or widen the family",
            {name: values[0] for name, values in members.items()},
            int(log_evidence.argmin()),
        )
