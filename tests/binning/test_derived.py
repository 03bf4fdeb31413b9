"""A family that gives only its formulas and domains is binned, and gets the rows' own answer."""

import numpy as np
import pytest
from scipy import special, stats

import cmix
from cmix._plan import PLAIN, planning
from cmix.domains import (
    COUNTS,
    NON_NEGATIVE,
    NON_NEGATIVE_OR_INFINITE,
    POSITIVE,
    PROBABILITIES,
    REALS,
    Column,
    Domain,
)
from cmix.pieces import Normal

T, TOL = 20_000, 1e-4
rng = np.random.default_rng(3)
se, trials = rng.uniform(0.5, 2, T), rng.integers(0, 400, T)
on = rng.random(T) < 0.4
real = 2 * on + rng.normal(0, se)
wide = rng.lognormal(0, 1.5, T)
some = rng.random(T) < 0.1


def two_states(log_density, **columns):
    """X is about 0 or about 1, and `log_density(rows, state)` is that of the reading."""

    class TwoStates(cmix.Family):
        parameters = {"share": PROBABILITIES}

        def joint(self, theta, rows):
            return np.log1p(-theta.share) + log_density(rows, 0), np.log(theta.share) + log_density(
                rows, 1
            )

        def log_likelihood(self, theta, rows):
            return np.logaddexp(*self.joint(theta, rows))

        def conditional(self, theta, rows):
            off, on = self.joint(theta, rows)
            return [
                Normal(0.0, 0.2, special.expit(off - on)),
                Normal(1.0, 0.2, special.expit(on - off)),
            ]

    TwoStates.columns = {n: c if isinstance(c, Column) else Column(c) for n, c in columns.items()}
    return TwoStates(share=stats.uniform())


def normal(rows, state):
    return -0.5 * ((rows.y - 2 * state) / rows.se) ** 2


def singled_out(value):
    return lambda rows, state: np.where(rows.y == value, -3.0 * state, normal(rows, state))


def counted(rows, state):
    return special.xlogy(rows.y, 60 + 20 * state) - (60 + 20 * state) * rows.se


def binomial(rows, state):
    return rows.y * np.log(0.3 + state / 20) + (rows.trials - rows.y) * np.log(0.7 - state / 20)


counts = rng.poisson(se * (60 + 20 * on))
REAL = {"y": REALS, "se": POSITIVE}
BINNED = {
    "real": (real, normal, REAL, {"se": se}),
    "constant column": (real, normal, REAL, {"se": 1.3}),
    "errors over decades": (2 * on + rng.normal(0, wide), normal, REAL, {"se": wide}),
    "far from 0": (
        1e8 + real,
        lambda rows, state: -0.5 * ((rows.y - 1e8 - 2 * state) / rows.se) ** 2,
        {"y": POSITIVE, "se": POSITIVE},
        {"se": se},
    ),
    "blind rows": (
        real,
        normal,
        {"y": REALS, "se": NON_NEGATIVE_OR_INFINITE},
        {"se": np.where(some, np.inf, se)},
    ),
    "kinks": (real, lambda r, state: -abs(r.y - 2 * state) / r.se, REAL, {"se": se}),
    "a real column": (
        real + se - 1,
        lambda r, state: -0.5 * (r.y - r.shift - 2 * state) ** 2,
        {"y": REALS, "shift": REALS},
        {"shift": se - 1},
    ),
    "positive, with zeros": (
        rng.exponential(se * (1 + 3 * on)) * ~some,
        lambda r, s: np.where(r.y > 0, -r.y / r.se / (1 + 3 * s) - np.log(1 + 3 * s), -0.1 * s),
        {"y": NON_NEGATIVE, "se": POSITIVE},
        {"se": se},
    ),
    "proportions": (
        rng.beta(1 + 2 * on, 2),
        lambda r, state: 2 * state * np.log(r.y) + np.log(2 + 10 * state),
        {"y": PROBABILITIES},
        {},
    ),
    "counts": (counts, counted, {"y": COUNTS, "se": POSITIVE}, {"se": se}),
    "signed counts": (
        np.rint(5 * real),
        lambda r, state: -0.5 * ((r.y / 5 - 2 * state) / r.se) ** 2,
        {"y": Domain(-(2**53), 2**53, "a whole number", True), "se": POSITIVE},
        {"se": se},
    ),
    "trials": (
        rng.binomial(trials, 0.3 + on / 20),
        binomial,
        {"y": COUNTS, "trials": Column(COUNTS, ceiling=np.asarray)},
        {"trials": trials},
    ),
    "a mass at 0": (np.where(some, 0, real), singled_out(0), REAL, {"se": se}),
    "one reading of 0": (np.r_[real[:7], 0, real[8:]], singled_out(0), REAL, {"se": se}),
    "a limit of detection": (np.maximum(real, -0.77), singled_out(-0.77), REAL, {"se": se}),
    "a heaped count": (
        np.where(some, 101, counts),
        lambda rows, state: counted(rows, state) + 2.0 * state * (rows.y == 101),
        {"y": COUNTS, "se": POSITIVE},
        {"se": se},
    ),
}
UNBINNED = {
    "an index": (
        real + trials % 3,
        lambda r, state: -0.5 * (r.y - np.arange(3)[r.site.astype(int)] - 2 * state) ** 2,
        {"y": REALS, "site": COUNTS},
        {"site": trials % 3},
    ),
    "two columns": (
        real + trials,
        lambda r, state: -0.5 * ((r.y - r.shift - 2 * state) / r.se) ** 2,
        REAL | {"shift": REALS},
        {"se": se, "shift": trials},
    ),
    "a limit for each row": (
        np.maximum(real, se - 2),
        lambda r, s: np.where(r.y == r.limit, -3.0 * s, -0.5 * (r.y - 2 * s) ** 2),
        {"y": REALS, "limit": REALS},
        {"limit": se - 2},
    ),
}


@pytest.mark.parametrize("case", BINNED | UNBINNED)
def test_results_equal_those_of_the_rows_themselves(case):
    y, log_density, domains, columns = (BINNED | UNBINNED)[case]
    family = two_states(log_density, **domains)
    fit = cmix.fit(y, family, **columns)
    with planning(PLAIN):
        plain = cmix.fit(y, family, **columns)
    exact = plain.posterior(y, **columns)
    assert (abs(fit.denoise(y, **columns) - exact.mean()) <= TOL * exact.std()).all()
    found, wanted = fit.parameter("share"), plain.parameter("share")
    assert abs(found.mean() - wanted.mean()) <= TOL * wanted.std()
    assert ("binned" in fit.plan) == (case in BINNED)


def test_the_formulas_see_far_fewer_terms_than_there_are_readings():
    terms = []

    def watched(rows, state):
        terms.append(np.size(rows.y))
        return normal(rows, state)

    y, errors = np.tile(real, 50) + rng.normal(0, 1e-3, 50 * T), np.tile(se, 50)
    cmix.denoise(y, two_states(watched, **REAL), se=errors)
    assert max(terms) < y.size / 20 and sum(terms) / 2 < y.size / 2
