"""What the method under study makes of whole sequences, `y[run, position]`."""

import numpy as np

from cmix._data.containers import as_numbers
from cmix._data.layout import first_place
from cmix._decision.losses import Matrix
from cmix._fit.calls import denoise, fit, infer
from cmix._fit.engines import with_members
from cmix._fit.fitted import Fit
from cmix._fit.posterior import Posterior
from cmix._priors.scipy_laws import ScipyLaw
from cmix._stored.laws import is_law
from cmix._studies import interruptible
from cmix._typing import Array
from cmix.domains import letters
from cmix.regret.modes import at_modes
from cmix.regret.problem import Problem

ROUNDING = 1e-12  # nats per position; a smaller regret is noise


def fitted(problem: Problem, y: Array) -> Fit:
    """Each run's fit, by a method that has a name."""
    family, columns = problem.family, problem.columns(problem.family, y.shape[1])
    if problem.method != "map":
        return fit(y, family, method=problem.method, axis=1, **columns)
    whole = fit(y, family, axis=1, **columns)
    modes = list(at_modes(with_members(family, whole._mixtures, "posterior mode")))
    return Fit(
        whole._declared, "plugin", None, 1, (len(y),), whole._required, whole._summary, modes
    )


def estimates(problem: Problem, y: Array) -> Array:
    """The estimate at each position."""
    if callable(problem.method):
        runs = interruptible(y)
        return np.stack([_checked(_called(problem, one), len(one), problem.loss) for one in runs])
    columns = problem.columns(problem.family, y.shape[1])
    if problem.method == "map":
        return fitted(problem, y).denoise(y, problem.loss, **columns)
    return denoise(y, problem.family, problem.loss, method=problem.method, axis=1, **columns)


def log_loss(problem: Problem, x: Array, y: Array) -> Array:
    """Each run's regret in −ln Q(x_t | y), and the oracle's loss, per position, as (2, runs).

    A value at which the truth has an atom is scored by its mass, and any other by its density.
    """
    oracle = infer(y, problem.truth, axis=1, **problem.columns(problem.truth, y.shape[1]))
    atoms = oracle.pmf(x) > 0
    least = -_log_probability(oracle, x, atoms)
    if (rounded := x[~np.isfinite(least)]).size:
        raise ValueError(
            f"truth drew a clean value that rounds to {rounded[0]:g}, where its density is lost, "
            "so the log-loss cannot be scored; give a truth less crowded there, or another loss"
        )
    if callable(problem.method):
        runs = interruptible(zip(y, x, atoms, strict=True))
        losses = -np.stack([_log_probability(_called(problem, one), *at) for one, *at in runs])
    else:
        law = fitted(problem, y).posterior(y, **problem.columns(problem.family, y.shape[1]))
        losses = -_log_probability(law, x, atoms)
    regrets = (losses - least).mean(axis=1)
    return np.array([np.where(abs(regrets) < ROUNDING, 0, regrets), least.mean(axis=1)])


def _log_probability(law: object, x: Array, atoms: Array) -> Array:
    """ln of the mass at `atoms`, and elsewhere of the density."""
    if isinstance(law, Posterior):
        mass = law.pmf(x) if atoms.any() else 0
        density = 0 if atoms.all() else law._at(lambda law, x: law.pdf(x), x)
        return np.log(np.where(atoms, mass, density))
    logs = np.empty(x.shape)
    for name, where in ("logpmf", atoms), ("logpdf", ~atoms):
        if not where.any():
            continue
        if is_law(law) and ScipyLaw(law).discrete != (name == "logpmf"):
            logs[where] = -np.inf  # a density has no atoms, and a pmf nothing between its own
            continue
        if not hasattr(law, name):
            raise TypeError(
                f'under loss="log_loss", method(y) must return the law of X at each position: a '
                f"cmix.Posterior, or a scipy.stats distribution with {name}, not "
                f"{type(law).__name__}"
            )
        found = np.asarray(getattr(law, name)(x))
        if found.shape != x.shape or np.isnan(found[where]).any():
            raise ValueError(
                f"method(y).{name}(x) must give a number for each of the {len(x)} positions; check "
                "the shapes and values of the law's parameters"
            )
        logs[where] = found[where]
    return logs


def _called(problem: Problem, y: Array) -> object:
    """What a callable method returns for one sequence. It may change its arguments."""
    data = {}
    for name in problem.named_data:
        column = problem.per_position[name]
        data[name] = np.broadcast_to(column[: len(y)] if column.ndim else column, y.shape).copy()
    return problem.method(y.copy(), **data, **problem.named_loss)


def _checked(returned: object, length: int, loss: object) -> Array:
    values = as_numbers("method(y)", returned)
    if values.shape != (length,):
        raise ValueError(
            f"method(y) has shape {values.shape}; return one estimate for each of the "
            f"{length} positions"
        )
    bad, wanted = ~np.isfinite(values), "finite estimates"
    if isinstance(loss, Matrix):
        bad |= letters(len(loss.matrix)).excludes(1.0 * values)
        wanted = f"the index of a row of loss, from 0 to {len(loss.matrix) - 1}"
    if bad.any():
        place, index = first_place("method(y)", bad)
        raise ValueError(f"{place} is {values[index]}; return {wanted}")
    return values
