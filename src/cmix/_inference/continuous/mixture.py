"""The posterior on finitely many nodes, where some priors are continuous."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from cmix._inference.continuous.accuracy import Nodes, QuadratureRule
from cmix._inference.continuous.grids import integrate_grids
from cmix._inference.continuous.hermite import integrate_normal
from cmix._inference.continuous.lattices import integrate_lattices
from cmix._inference.continuous.modes import Modes
from cmix._inference.continuous.partition import divide
from cmix._inference.continuous.remote import remote_modes
from cmix._inference.continuous.row_reduction import RowReduction
from cmix._inference.continuous.search import search, search_each
from cmix._inference.continuous.target import Target
from cmix._inference.countable import truncate
from cmix._inference.members import Guesses, Likelihood, Probe, Sequences, Weights
from cmix._priors import Continuous, Prior
from cmix._priors.discrete import Window
from cmix._typing import Array
from cmix._weights import normalised

_SPIKY = 12  # modes: more rest on single rows, for which no others can stand in
_NEGLIGIBLE = 1e-4  # times tol²: a share of the posterior, by Laplace's approximation


def integrate(
    likelihood: Likelihood,
    priors: Mapping[str, Prior],
    tol: float,
    probe: Probe | None = None,
    starts: Guesses = (),
) -> Weights:
    """The posterior of one sequence, to within `tol` at the likelihood's probe or at another.

    Given `starts`, modes are sought from those alone.

    Raises:
        ConvergenceError: If that takes more than MAX_MEMBERS nodes.
    """
    continuous = {name: p for name, p in priors.items() if isinstance(p, Continuous)}
    return truncate(
        likelihood, priors, partial(_integrate_windows, likelihood, continuous, tol, probe, starts)
    )


@np.errstate(all="ignore")
def integrate_each(
    sequences: Sequences,
    priors: Sequence[Mapping[str, Continuous]],
    guesses: Sequence[Guesses],
    tol: float,
) -> dict[int, Weights]:
    """What `integrate` would give, for those of many sequences that product rules can serve.

    Their priors differ only in their formulas.
    """
    target, modes = search_each(sequences, priors, guesses)
    tops = modes.highest()
    modes = modes.take((tops.resolved().all(axis=1) & (tops.heights > -np.inf))[modes.cells])
    if not modes.cells.size:
        return {}
    found = _posteriors(target, modes, np.arange(target.cells), tol, lattices=False)
    return {sequence: weights for sequence, (weights, _) in found.items()}


@np.errstate(all="ignore")
def _integrate_windows(
    likelihood: Likelihood,
    priors: Mapping[str, Continuous],
    tol: float,
    probe: Probe | None,
    starts: Guesses,
    windows: Mapping[str, Window],
) -> tuple[Weights, Array]:
    """The posterior given finitely many values of the discrete parameters, and its log evidence."""
    target, modes = search(likelihood, priors, windows, starts=starts)
    if modes.heights.max() == -np.inf:
        none = np.zeros((1, len(modes.cells)))
        return Weights(modes.members(target), none, none), np.array([-np.inf])
    target.member_probe = probe or target.member_probe
    owners = np.zeros(target.cells, np.intp)
    if len(modes.cells) <= _SPIKY * target.cells and (
        reduction := RowReduction.of(likelihood, tol)
    ):
        reduced = copy.copy(target)
        reduced.reduction = reduction
        posterior, evidence = found = _posteriors(reduced, modes, owners, tol, lattices=True)[0]
        members = {name: row[0] for name, row in posterior.members.items()}
        weights = posterior.weights[0]
        if reduction.held(members, weights, np.log(weights) - posterior.log_prior[0] + evidence):
            return found
    return _posteriors(target, modes, owners, tol, lattices=True)[0]


def _posteriors(
    target: Target, modes: Modes, owners: Array, tol: float, lattices: bool
) -> dict[int, tuple[Weights, Array]]:
    """Each sequence's posterior and log evidence. `owners` says whose each cell is.

    Without `lattices`, a sequence that needs one is left out.
    """
    log_masses, own = modes.log_masses(), owners[modes.cells]
    shares = np.exp(log_masses + _least_by(own, -log_masses)[own])
    shares /= np.bincount(own, shares)[own]
    if not (matter := shares > _NEGLIGIBLE * tol**2).all():
        modes, shares, own = modes.take(matter), shares[matter], own[matter]
    floors = _least_by(own, _least_log_priors(target, modes))
    target.least_log_prior[:] = floors.take(owners, mode="clip")
    tols = np.full(target.cells, tol)
    if len(own) > 1 and np.bincount(own).max() > 1:
        target, modes, origins = divide(target, modes)
        owners = owners[origins]
        # By Cauchy and Schwarz, errors may grow as one over the roots of the shares.
        by_cell = np.bincount(modes.cells, shares, target.cells)
        tols = tol / np.sqrt(np.bincount(owners, by_cell > 0)[owners] * by_cell)
        tols = tols.clip(tol, max(tol, 0.03))
    remote = None if target.transform.defaults else remote_modes(target, modes, tols)
    rules = _product_rules(target, modes, remote, tols)
    modes = modes if remote is None else modes.joined(remote)
    cells: dict[int, list[int]] = {}
    for cell in sorted(set(modes.cells.tolist())):
        cells.setdefault(int(owners[cell]), []).append(cell)
        if lattices and cell not in rules:
            alone = target.only(cell), modes.take(modes.cells == cell)
            rules[cell] = integrate_lattices(*alone, tols[cell])
    return {
        sequence: _posterior(target, {cell: rules[cell] for cell in some})
        for sequence, some in cells.items()
        if all(cell in rules for cell in some)
    }


def _least_by(groups: Array, values: Array) -> Array:
    least = np.full(groups.max() + 1, np.inf)
    np.minimum.at(least, groups, values)
    return least


def _least_log_priors(target: Target, modes: Modes) -> Array:
    """Far less than the prior mass under each mode; most so where the prior is low, and steep."""
    at_modes = target.place(modes.points, modes.cells)[1]
    at_modes += np.minimum(at_modes, 0) + target.cell_log_prior[modes.cells]
    priors = target.transform.priors.values()
    depth = max([40, *(prior.variance_depth for prior in priors if not prior.heavy_tailed())])
    return at_modes + modes.log_volumes - depth - 5


def _product_rules(
    target: Target, modes: Modes, remote: Modes | None, tols: Array
) -> dict[int, QuadratureRule]:
    """For the cells that have one mode each, as far as these rules succeed."""
    left = np.bincount(modes.cells, minlength=target.cells) == 1
    normal = left.copy()
    if remote is not None:
        normal[remote.cells] = False
    rules: dict[int, QuadratureRule] = {}
    for method, wanted in ((integrate_normal, normal), (integrate_grids, left)):
        if (chosen := wanted[modes.cells]).any():
            rules |= method(target, modes if chosen.all() else modes.take(chosen), tols)
            left[list(rules)] = False
    return rules


def _posterior(target: Target, rules: Mapping[int, QuadratureRule]) -> tuple[Weights, Array]:
    """The cells' rules as one, and its log evidence."""
    parts, errors = zip(*rules.values(), strict=True)
    nodes, cells, error = Nodes.join(parts), np.array(list(rules)), errors[0]
    weights, log_evidence = normalised(nodes.log_mass)
    if len(parts) > 1:
        sizes = [len(part.log_mass) for part in parts]
        cells, error = cells.repeat(sizes), (weights * np.repeat(errors, sizes)).sum()
    batch = {name: column[None] for name, column in target.members(nodes.values, cells).items()}
    posterior = Weights(batch, weights[None], nodes.log_prior[None], 0.0, float(error))
    return posterior, np.array([log_evidence])
