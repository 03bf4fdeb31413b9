"""Slow answers for sources with memory: every path of a chain, and a walk's whole covariance."""

import itertools

import numpy as np
from scipy import special


def all_paths(chances, switch, time=None):
    """Every path and its joint probability with the readings. `chances[t, s]` is P(y_t | s)."""
    length, size = chances.shape
    move = np.where(np.eye(size), 1 - switch, switch / (size - 1))
    paths = np.array(list(itertools.product(range(size), repeat=length)))
    joint = chances[np.arange(length), paths].prod(axis=1) / size
    for t, steps in enumerate(np.ones(length - 1, int) if time is None else np.diff(time)):
        joint *= np.linalg.matrix_power(move, steps)[paths[:, t], paths[:, t + 1]]
    return paths, joint


def enumerated(chances, switch, time=None):
    """ln P(y), and the probabilities of the states, (T, S)."""
    paths, joint = all_paths(chances, switch, time)
    masses = np.stack([joint @ (paths == s) for s in range(chances.shape[1])], axis=1)
    return np.log(joint.sum()), masses / joint.sum()


def two_states(chances, switch):
    """ln P(y) and P(state 1), by plain recursions. `chances` is (T, 2, members)."""
    forward, totals = np.empty_like(chances), np.empty_like(chances[:, 0])
    state = np.full_like(chances[0], 0.5)
    for t, chance in enumerate(chances):
        state = ((1 - switch) * state + switch * state[::-1]) * chance
        totals[t] = state.sum(axis=0)
        forward[t] = state = state / totals[t]
    state = np.ones_like(state)
    for t in reversed(range(len(chances))):
        forward[t] *= state
        state = state * chances[t] / totals[t]
        state = (1 - switch) * state + switch * state[::-1]
    return np.log(totals).sum(axis=0), forward[:, 1]


def dense_walk(y, step, errors, time, order):
    """ln P(y | the first `order` readings), and X's mean and covariance, by universal kriging."""
    time, seen = np.asarray(time, float) - time[0], ~np.isnan(y)
    early, late = np.minimum.outer(time, time), np.maximum.outer(time, time)
    prior = step**2 * (early if order == 1 else early**2 * (late - early / 3) / 2)
    trend = np.vander(time, order)
    noise = np.diag(np.broadcast_to(errors, y.shape)[seen] ** 2)
    system = np.block(
        [[prior[seen][:, seen] + noise, trend[seen]], [trend[seen].T, np.zeros((order, order))]]
    )
    cross, right = np.hstack([prior[:, seen], trend]), np.append(y[seen], np.zeros(order))
    solved = np.linalg.solve(system, right)
    deviance = right @ solved + np.linalg.slogdet(system)[1]
    deviance += (seen.sum() - order) * np.log(2 * np.pi)
    first_step = np.diff(np.unique(time[seen]))[0] if order == 2 else 1
    covariance = prior - cross @ np.linalg.solve(system, cross.T)
    return np.log(first_step) - deviance / 2, cross @ solved, covariance


def grid(priors, sizes):
    """Members and their log prior masses, by Gauss-Legendre rules in the priors' quantiles."""
    axes = []
    for prior, size in zip(priors, sizes, strict=True):
        nodes, weights = np.polynomial.legendre.leggauss(size)
        angles = (nodes + 1) * np.pi / 2  # crowds both tails
        levels, masses = (1 - np.cos(angles)) / 2, weights * np.sin(angles) * np.pi / 4
        axes.append((prior.ppf(levels), np.log(masses)))
    values = np.meshgrid(*(values for values, _ in axes), indexing="ij")
    return [v.ravel() for v in values], sum(np.ix_(*(logs for _, logs in axes))).ravel()


def weighed(log_joint):
    return special.logsumexp(log_joint), special.softmax(log_joint)
