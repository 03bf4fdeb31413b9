"""Plain formulas for the log-densities of scipy's commonest laws.

scipy's `logpdf` spends most of its time on masks and copies.
"""

import math
from collections.abc import Callable

import numpy as np

from cmix._lazy import scipy_special
from cmix._typing import Array, Real, ScipyObject


def _norm(y: Array, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    return -0.5 * ((y - loc) / scale) ** 2 - np.log(scale * math.sqrt(math.tau))


def _laplace(y: Array, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    return np.abs(y - loc) / -scale - np.log(2.0 * scale)


def _logistic(y: Array, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    tail = np.abs(y - loc) * (-1 / scale)
    terms = np.asarray(np.exp(tail))  # in place from here, as temporaries fault in fresh pages
    terms += 1
    np.log(terms, out=terms)
    terms *= -2
    terms += tail
    terms -= np.log(scale)
    return terms[()]


def student_t(y: Array, df: Real, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    top = np.log(scipy_special.poch(df / 2, 0.5) / np.sqrt(df * math.pi)) - np.log(scale)
    return np.log1p(((y - loc) / (scale * np.sqrt(df))) ** 2) * (-(df + 1) / 2) + top


def _cauchy(y: Array, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    return student_t(y, 1.0, loc, scale)


def _uniform(y: Array, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    z = (y - loc) / scale
    return np.where((z >= 0) & (z <= 1), 0, math.nan) - np.log(scale)


def _expon(y: Array, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    return np.where(y >= loc, loc - y, math.nan) / scale - np.log(scale)


def _lognorm(y: Array, s: Real, loc: Real = 0.0, scale: Real = 1.0) -> Array:
    log_y = np.log(y - loc)
    return _norm(log_y, np.log(scale), s) - log_y


_FORMULAS: dict[str, Callable[..., Array]] = {
    "norm_gen": _norm,
    "laplace_gen": _laplace,
    "logistic_gen": _logistic,
    "t_gen": student_t,
    "cauchy_gen": _cauchy,
    "uniform_gen": _uniform,
    "expon_gen": _expon,
    "lognorm_gen": _lognorm,
}


@np.errstate(all="ignore")
def logpdf(kind: ScipyObject, y: Real, /, *args: Real, **keywords: Real) -> Array:
    """`kind.logpdf(y, *args, **keywords)`, for one of scipy's named continuous laws."""
    if formula := _FORMULAS.get(type(kind).__name__):
        named = {name: np.asarray(value, float) for name, value in keywords.items()}
        terms = formula(*(np.asarray(value, float) for value in (y, *args)), **named)
        if math.isfinite(terms.sum()):  # else scipy knows the support, the limits and the ranges
            return terms
    return kind.logpdf(y, *args, **keywords)
