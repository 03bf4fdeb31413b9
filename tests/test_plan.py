"""The chosen plan must give what the plain one gives, on both sides of every threshold."""

import numpy as np
import pytest
from scipy import special, stats

import cmix
from cmix import UNKNOWN
from cmix._decision.averaging import Members
from cmix._mixture.interface import Inference
from cmix._mixture.rule import Rule
from cmix._plan import PLAIN, Plan, Thresholds, planning
from cmix.domains import REALS, Column
from cmix.pieces import Normal

TOL, LIMITS = 1e-4, Thresholds()


class Shifted(cmix.NormalMeans):
    """One more column, and formulas of its own."""

    columns = {**cmix.NormalMeans(noise=1).columns, "shift": Column(REALS, 0.0)}

    def log_likelihood(self, theta, rows):
        return stats.norm.logpdf(rows.y, theta.mean + rows.shift, np.hypot(theta.scale, rows.se))

    def conditional(self, theta, rows):
        kept, centre = theta.scale**2 / (theta.scale**2 + rows.se**2), theta.mean + rows.shift
        return [Normal(centre + kept * (rows.y - centre), np.sqrt(kept) * rows.se)]


class Renamed(cmix.NormalMeans):
    """A subclass that changes nothing."""


def draw(case, size):
    rng = np.random.default_rng(size)
    se, trials = rng.uniform(0.5, 2, size), rng.integers(1, 30, size)
    x = rng.standard_t(4, size)
    y, sparse = x + rng.normal(0, se), 3 * x * (rng.random(size) < 0.3) + rng.normal(0, se)
    return {
        "one se": (y, cmix.NormalMeans(noise=1), {}),
        "sparse": (sparse, cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN), {"se": se}),
        "sparse, one se": (sparse, Renamed(noise=1, mean=0, sparsity=UNKNOWN), {}),
        "rates": (rng.poisson(se * np.exp(x / 3) * 9), cmix.GammaPoisson(), {"exposure": se}),
        "shares": (rng.binomial(trials, special.expit(x)), cmix.BetaBinomial(), {"trials": trials}),
        "shifted": (y + se, Shifted(noise=1), {"shift": se}),
        "shifted, with se": (y + trials, Shifted(noise=1), {"shift": trials, "se": se}),
    }[case]


def both(call):
    chosen = call()
    with planning(PLAIN):
        return chosen, call()


SIZES = sorted(
    int(limit) + side
    for limit in {LIMITS.reduced, LIMITS.compressed, LIMITS.interpolated, LIMITS.binned}
    for side in (0, 1)
)
CASES = ["one se", "sparse", "sparse, one se", "rates", "shares", "shifted", "shifted, with se"]


@pytest.mark.parametrize("size", [int(LIMITS.paired) - 1, *SIZES])
@pytest.mark.parametrize("case", CASES)
def test_the_mixture(case, size):
    y, family, columns = draw(case, size)
    some = slice(None, None, 1 + size // 40)
    fit, plain = both(lambda: cmix.fit(y, family, **columns))
    law, exact = fit.posterior(y, **columns), plain.posterior(y, **columns)
    assert (abs(law.mean() - exact.mean()) <= TOL * exact.std()).all()
    assert fit.log_evidence == pytest.approx(plain.log_evidence, abs=TOL)
    few = plain.posterior(y[some], **{name: column[some] for name, column in columns.items()})
    if case != "shares":  # whose quantiles are slow, and covered with its tallied pairs
        low = law.ppf(0.05)[some]
        assert (few.cdf(low + TOL * few.std()) >= 0.05 - TOL).all()
        assert (few.cdf(low - TOL * few.std()) <= 0.05 + TOL).all()


@pytest.mark.parametrize("size", [LIMITS.compressed, LIMITS.binned, LIMITS.closed_form])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("case", ["one se", "rates", "shifted"])
def test_the_plug_in(case, size, side):
    y, family, columns = draw(case, int(size) + side)
    fit, plain = both(lambda: cmix.fit(y, family, method="plugin", **columns))
    exact = plain.posterior(y, **columns)
    assert (abs(fit.denoise(y, **columns) - exact.mean()) <= TOL * exact.std()).all()


@pytest.mark.parametrize("side", [0, 1])
def test_slices_in_batches(side):
    y, family, columns = draw("shifted", 3 * (int(LIMITS.batched) + side))
    y, shift = y.reshape(3, -1), columns["shift"].reshape(3, -1)
    fit, plain = both(lambda: cmix.fit(y, family, axis=1, shift=shift))
    assert ("batches" in fit.plan) == (side == 0) and "batches" not in plain.plan
    exact = plain.posterior(y, shift=shift)
    assert (abs(fit.denoise(y, shift=shift) - exact.mean()) <= TOL * exact.std()).all()


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("case", "share"), [("one se", 1), ("sparse", 1 / 8), ("shares", 1 / 8)])
def test_compiled_slices(case, share, side):
    y, family, columns = draw(case, 2 * (int(share * LIMITS.compiled) + side))
    y, columns = y.reshape(2, -1), {name: c.reshape(2, -1) for name, c in columns.items()}
    fit, plain = both(lambda: cmix.fit(y, family, axis=1, **columns))
    assert ("compiled" in fit.plan) == (side == 0) and "compiled" not in plain.plan
    exact = plain.posterior(y, **columns)
    assert (abs(fit.denoise(y, **columns) - exact.mean()) <= TOL * exact.std()).all()


@pytest.mark.parametrize(
    "size", [LIMITS.table, LIMITS.table + 1, LIMITS.one_pass - 1, LIMITS.one_pass]
)
def test_one_array_of_counts(size):
    y = np.resize(np.random.default_rng(0).poisson(2, 10_007), size).astype(np.int32)
    family = cmix.PoissonBackground(cmix.Choice([1, 2]), 1)
    np.testing.assert_array_equal(*both(lambda: cmix.denoise(y, family, "absolute")))


@pytest.mark.parametrize(
    ("case", "size", "start"),
    [
        ("one se", 4096, "compiled quadrature;"),
        ("one se", 4097, "quadrature on sufficient statistics;"),
        ("shares", 512, "compiled quadrature;"),
        ("shares", 513, "quadrature"),
        ("sparse", 4096, "quadrature;"),
        ("sparse", 4097, "quadrature on binned rows;"),
        ("sparse, one se", 513, "quadrature on binned rows;"),
        ("shifted", 4097, "quadrature on binned rows;"),
        ("shifted, with se", 4097, "quadrature;"),
    ],
)
def test_a_fit_says_what_ran(case, size, start):
    y, family, columns = draw(case, size)
    fit, plain = both(lambda: cmix.fit(y, family, **columns))
    assert fit.plan.startswith(start) and "\n" not in fit.plan
    assert plain.plan == "quadrature; estimates are computed at each distinct row"


def test_step_3_needs_no_members_and_no_evidence():
    class Shrunk:
        """An engine that knows X's law at a row, and no more."""

        weights, which, accuracy = np.ones((1, 50)), None, TOL
        plan, family = (
            Plan("by hand", LIMITS, smooth=True),
            cmix.NormalMeans(noise=1, mean=0, scale=2),
        )
        rows_seen = 0

        def refine(self, query):
            return self

        def bin_coordinates(self, query):
            return self.family.bin_coordinates(self.family.complete({}), query.rows["y"][0, :99])

        def evaluate(self, statistic, rows):
            self.rows_seen += rows["y"].size
            return Members(self.family, {}, np.ones((1, 1))).evaluate(statistic, rows)

    engine: Inference = Shrunk()
    y = np.random.default_rng(0).normal(0, 2, (1, 50_000))
    rule = Rule.of_law(engine, lambda law: law.mean(), "mean")
    np.testing.assert_allclose(rule.on_shared({"y": y, "se": np.ones((1, 1))}), 0.8 * y, atol=TOL)
    assert engine.rows_seen < y.size / 10


@pytest.mark.parametrize("side", [0, 1])
def test_statistics_that_are_searched_for_modes_or_not(side):
    rng = np.random.default_rng(side)
    trials = np.resize(np.arange(int(LIMITS.scanned) + side), 1500)
    y = rng.binomial(trials, rng.beta(2, 5, trials.size))
    fit, plain = both(lambda: cmix.fit(y, cmix.BetaBinomial(), trials=trials))
    exact = plain.posterior(y, trials=trials)
    assert "sufficient statistics" in fit.plan
    assert (abs(fit.denoise(y, trials=trials) - exact.mean()) <= TOL * exact.std()).all()
