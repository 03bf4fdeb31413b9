"""Weighing and deciding, for callers who have a model of their own."""

import numpy as np
from numpy.typing import ArrayLike

from cmix._core.actions import least_mixed_risk
from cmix._core.weights import normalise
from cmix._data.containers import as_numbers
from cmix._data.layout import first_place
from cmix._typing import Array

__all__ = ["bayes_actions", "posterior_weights"]


def posterior_weights(log_likelihood: ArrayLike, log_prior: ArrayLike) -> tuple[Array, Array]:
    """Bayes' rule over finitely many members, without underflow.

    A matrix of float32, float64, integers or booleans is read in place, whatever its strides, if it
    is aligned and in native byte order.

    Args:
        log_likelihood: Shape (..., members). −inf rules a member out.
        log_prior: Shape (members,), or any that broadcasts against `log_likelihood`. It is used
            as given, so a prior that does not sum to 1 shifts the evidence.

    Returns:
        The weights, of shape (..., members), and the log evidence, of shape (...).

    Raises:
        ValueError: If a value is NaN or +inf, or if no member is possible.
    """
    likelihood, prior = (
        as_numbers("log_likelihood", log_likelihood),
        _floats("log_prior", log_prior),
    )
    if likelihood.ndim == 0 or likelihood.shape[-1] == 0:
        raise ValueError(
            f"log_likelihood has shape {likelihood.shape}; give it a last axis of members"
        )
    rows, shared_prior = likelihood, prior
    if prior.shape != likelihood.shape[-1:]:
        rows = _add(likelihood, prior)
        shared_prior = np.zeros(rows.shape[-1])
    weights = np.empty(rows.shape) if rows is likelihood else rows
    evidence = np.empty(rows.shape[:-1])
    table = evidence.size, rows.shape[-1]
    normalise(rows.reshape(table), weights.reshape(table), evidence.reshape(-1), shared_prior)
    # Any bad value spoils its row's evidence, so good input costs no pass of its own.
    if not (finite := np.isfinite(evidence)).all():
        for name, values in ("log_likelihood", likelihood), ("log_prior", prior):
            _require(values < np.inf, name, values, "use a finite number, or -inf for impossible")
        _require(
            finite,
            "log_evidence",
            evidence,
            "some member needs a finite sum of log_likelihood and log_prior",
        )
    return weights, evidence[()]


def bayes_actions(weights: ArrayLike, conditionals: ArrayLike, loss: ArrayLike) -> Array:
    """At each position, the estimate of least risk under a mixture of members.

    The risk of `e` at `t` is Σ_k Σ_x weights[k] · conditionals[k, t, x] · loss[e, x]. Risks within
    a relative 1e-12 tie, and ties go to the first estimate. C-contiguous float32 and float64
    conditionals are read in place, and neither their mixture nor the risks are held.

    Args:
        weights: Shape (members,). They need not sum to 1. A member of weight 0 is ignored,
            whatever its conditionals hold.
        conditionals: Shape (members, positions, letters): each member's law of the clean value.
        loss: Shape (estimates, letters). An infinite loss counts only where its letter is possible.

    Returns:
        Indices of rows of `loss`, of shape (positions,) and dtype intp.

    Raises:
        ValueError: If the shapes disagree, a weight or probability is negative or not finite, no
            weight is positive, or a loss is NaN or −inf.
    """
    weights, loss = _floats("weights", weights), _floats("loss", loss)
    conditionals = as_numbers("conditionals", conditionals)
    conditionals = np.asarray(conditionals, "f" if conditionals.dtype == "f" else float, "C")
    if (
        conditionals.ndim != 3
        or weights.shape != conditionals.shape[:1]
        or loss.shape[1:] != conditionals.shape[2:]
        or loss.size == 0
    ):
        raise ValueError(
            f"weights, conditionals and loss have shapes {weights.shape}, {conditionals.shape} and "
            f"{loss.shape}; use (members,), (members, positions, letters) and (estimates, letters),"
            " with at least one estimate and one letter"
        )
    actions = np.empty(conditionals.shape[1], np.intp)
    if least_mixed_risk(weights, conditionals, loss, actions):
        return actions
    _require(_is_mass(weights), "weights", weights, "use a finite number from 0 up")
    if not weights.any():
        raise ValueError("weights has no positive entry; give some member a weight above 0")
    _require(loss > -np.inf, "loss", loss, "use a finite number, or inf to forbid the estimate")
    valid = _is_mass(conditionals) | (weights == 0)[:, None, None]
    _require(valid, "conditionals", conditionals, "use a probability")
    raise ValueError("weights times conditionals overflows; scale the weights to sum to 1")


def _floats(name: str, values: ArrayLike) -> Array:
    return np.asarray(as_numbers(name, values), float, "C")


def _add(likelihood: Array, prior: Array) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.add(likelihood, prior, order="C", dtype=float)
    except ValueError:
        raise ValueError(
            f"log_prior has shape {prior.shape} and log_likelihood {likelihood.shape}; "
            "give one prior value for each member, along the last axis"
        ) from None


def _is_mass(values: Array) -> Array:
    return (values >= 0) & (values < np.inf)


def _require(valid: Array, name: str, values: Array, mend: str) -> None:
    if not valid.all():
        place, index = first_place(name, ~valid)
        raise ValueError(f"{place} is {values[index]}; {mend}")
