"""Maximum likelihood by L-BFGS. Each score gives the mean log-likelihood and its slopes."""

import math
from functools import cache

import numba
import numpy as np
from scipy import optimize


def normal(a, b, y, se):
    precision, error = 1 / (se * se + math.exp(2 * b)), y - a
    square = error * error * precision
    value = 0.5 * np.mean(np.log(precision) - square)
    return value, np.mean(error * precision), math.exp(2 * b) * np.mean((square - 1) * precision)


def shifted(a, b, at, y, se):
    null, var, error = 1 / (1 + math.exp(-a)), math.exp(b), y - at
    narrow, wide = 1 / (se * se), 1 / (se * se + var)
    total = null * np.exp(0.5 * error * error * (wide - narrow)) * np.sqrt(narrow / wide) + 1 - null
    slab, square = (1 - null) / total, error * error * wide
    value = np.mean(np.log(total * np.sqrt(wide)) - 0.5 * square)
    pull = np.mean(error * (narrow + slab * (wide - narrow)))
    return value, 1 - null - np.mean(slab), 0.5 * var * np.mean(slab * (square - 1) * wide), pull


def levels(a, b, y):
    precision, square = math.exp(-2 * b), np.mean(y * y) + 1
    tilt = a / 2 + y * precision
    fall = np.exp(-2 * np.abs(tilt))
    sign = np.sign(tilt) * (1 - fall) / (1 + fall)
    value = np.mean(np.abs(tilt) + np.log1p(fall)) - math.log(math.cosh(a / 2))
    slope = precision * (square - 2 * np.mean(sign * y)) - 1
    return value - b - 0.5 * precision * square, (np.mean(sign) - math.tanh(a / 2)) / 2, slope


def logistic(a, b, y):
    share, z = 1 / (1 + math.exp(-a)), y * math.exp(-b)
    gap = 3 * math.exp(-b)
    fall = np.exp(-z)
    near, far = 1 / (1 + fall), 1 / (1 + fall * math.exp(gap))
    low, high = (1 - share) * near * near * fall, share * math.exp(gap) * far * far * fall
    high_share = high / (low + high)
    slope = (1 - high_share) * z * (2 * near - 1) + high_share * (z - gap) * (2 * far - 1)
    return np.mean(np.log(low + high)) - b, np.mean(high_share) - share, np.mean(slope) - 1


@cache
def _compiled(score):
    return numba.njit(parallel=True, fastmath=True)(score)


def climb(score, start, columns, compiled):
    score = _compiled(score) if compiled else score

    def objective(theta):
        value, *slopes = score(*theta, *columns)
        return -value, -np.array(slopes)

    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x
