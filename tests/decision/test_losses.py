"""Ties, the dtypes of estimates, and losses on laws with several modes."""

import numpy as np
import pytest
from cases import at, each_case
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import Choice, Pinball, TruncatedAbsolute

TIED_LOSSES = ["absolute", "zero_one", TruncatedAbsolute(1), lambda a, x: abs(a - x)]


@pytest.mark.parametrize("loss", [*TIED_LOSSES, TruncatedAbsolute(1e9)], ids=range(5))
def test_ties_go_to_the_smallest_estimate(loss):
    odd = np.array([1, 3, 63, 65, 255, 301, 4001])
    assert_array_equal(cmix.denoise(odd, cmix.PoissonBackground(0.3, 0.1 + 0.2), loss), odd // 2)
    symmetric = cmix.PoissonBackground(cmix.Multiples(1), cmix.Multiples(1))
    assert cmix.denoise(1, symmetric, loss) == 0
    assert_array_equal(cmix.denoise([0, 1, 1], cmix.paper.example1(), loss), 0)
    levels = cmix.Levels([3, -3], noise=1, probabilities=[0.5, 0.5])
    assert cmix.denoise(0.0, levels, loss) == -3


def test_ties_between_rows_go_to_the_first_and_rows_may_outnumber_letters():
    family = cmix.Finite([[[0.45, 0.1 / 3, 0.05], [0.05, 0.1 / 3, 0.45 - 0.2 / 3]]])
    assert cmix.denoise([0, 1, 2], family, [[0, 1], [1, 0], [0.5, 0.5]]).tolist() == [0, 0, 1]
    assert cmix.denoise([0, 1, 2], family, [[0, 1], [1, 0], [0.3, 0.3]]).tolist() == [0, 2, 1]
    assert cmix.denoise([0, 1, 2], family, [[0, np.inf], [9, 0]]).tolist() == [1, 1, 1]


def test_a_quantile_on_a_step_takes_its_lower_end():
    tenths = cmix.fit(0, cmix.Finite([np.full((10, 1), 0.1)])).posterior(0)
    assert_array_equal(tenths.ppf(np.arange(1, 10) / 10), np.arange(9))
    atoms = cmix.NormalMeans(noise=1, mean=Choice([1, -1]), scale=0)
    assert cmix.denoise(0, atoms, "absolute") == -1
    assert cmix.denoise(0, atoms, TruncatedAbsolute(0.5)) == -1
    assert cmix.denoise(0, atoms, TruncatedAbsolute(50)) == -1


def test_ties_between_members_go_to_the_first():
    for signals in ([1, 2], [2, 1]):
        family = cmix.PoissonBackground(Choice(signals, [1, 9]), Choice([1, 2]))
        assert cmix.fit([3, 3], family, method="plugin").members["signal"] == signals[0]
    y = [0, 1, 1]
    assert cmix.denoise(y, cmix.paper.example1(), method="plugin").tolist() == y
    lattice = cmix.PoissonBackground(cmix.Multiples(0.1), cmix.Multiples(0.1))
    assert cmix.fit([1, 0], lattice, method="plugin").members["signal"] == 0.1


@each_case()
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64, np.float32, float])
def test_dtypes_do_not_depend_on_the_values(case, dtype):
    _, y, data = case.draw(6)
    y = np.abs(y).astype(dtype)
    for loss in ["squared", "absolute", Pinball(0.9), *["zero_one"] * case.discrete_x]:
        dtypes = {
            cmix.denoise(some, case.family, loss, **at(data, slice(len(some)))).dtype
            for some in (y, 0 * y, y[:0])
        }
        (found,) = dtypes
        if loss == "squared" or not case.discrete_x:
            assert found == np.dtype(float)
        elif case.counts and y.dtype.kind != "f":
            assert found == dtype


def test_estimates_widen_where_the_readings_dtype_may_not_hold_them():
    table = np.zeros((300, 2))
    table[[0, 299], [0, 1]] = 0.5
    for dtype in (bool, np.uint8):
        assert cmix.denoise(np.array([0, 1], dtype), cmix.Finite([table])).tolist() == [0, 299]
        loss = 1 - np.eye(300)[:, [0, 299]]
        family = cmix.Finite([np.eye(2) / 2])
        assert cmix.denoise(np.array([0, 1], dtype), family, loss).tolist() == [0, 299]
    assert cmix.denoise(np.array([True, False]), family).dtype == bool
    y = np.array([0, 2**25 + 4], np.float32)
    assert cmix.denoise(y, cmix.PoissonBackground(1, 3), "absolute")[1] == 2**23 + 1
    y = np.array([0, 2**26 + 8], np.float32)
    assert cmix.denoise(y, cmix.PoissonBackground(5, 3), "absolute")[1] == 5 * 2**23 + 5


@each_case(lambda case: not case.discrete_x)
@pytest.mark.parametrize("limit", [0.05, 0.7, 1e3])
def test_truncated_loss_on_continuous_laws(case, limit):
    _, y, data = case.draw(2, seed=4)
    estimates = cmix.denoise(y, case.family, TruncatedAbsolute(limit), **data)
    for law, best in zip(case.reference(y, data).laws, estimates, strict=True):

        def risk(a, law=law):
            return law.integral(lambda x: np.minimum(abs(x - a), limit), [a - limit, a, a + limit])

        rivals = [*law.values, best - 1e-3, best + 1e-3]
        rivals += list(law.mean() + law.std() * np.array([-1, -0.5, 0]))
        assert risk(best) <= min(map(risk, rivals)) + 1e-10


def many_modes(seed):
    """A fit with no readings, whose law of X is the prior: narrow humps and atoms all over."""
    rng = np.random.default_rng(seed)
    size = rng.choice([2, 5, 30])
    means = Choice(rng.uniform(-10, 10, size), rng.uniform(0.7, 1, size))
    scales = Choice(rng.choice([0.02, 0.3, 2], 2, replace=False))
    family = cmix.NormalMeans(noise=1, mean=means, scale=scales, sparsity=0.2 * (seed % 2))
    return cmix.fit([], family), rng.choice([0.1, 0.5, 3])


@pytest.mark.parametrize("seed", range(40))
def test_losses_on_laws_with_many_modes(seed):
    fit, limit = many_modes(seed)
    means, scales, null = fit.members["mean"], fit.members["scale"], fit.family.sparsity

    def shortfall(a):
        z = (a[:, None] - means) / scales
        slab = scales * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
        return ((1 - null) * slab + null * np.maximum(a[:, None] - means, 0)) @ fit.weights

    def cdf(a):
        return ((1 - null) * stats.norm.cdf(a, means, scales) + null * (means <= a)) @ fit.weights

    best = fit.denoise(0.0, TruncatedAbsolute(limit), se=np.inf)
    tried = np.r_[best, means, np.linspace(-11, 11, 700)]
    risks = 2 * shortfall(tried) - shortfall(tried + limit) - shortfall(tried - limit)
    assert risks[0] <= risks.min() + 1e-11
    for q in (0.03, 0.4, 0.8):
        quantile = fit.denoise(0.0, Pinball(q), se=np.inf)
        assert cdf(quantile - 1e-8) < q <= cdf(quantile) + 1e-10


@pytest.mark.parametrize("limit", [1e-3, 0.04])
@pytest.mark.parametrize(("a", "b"), [(0.15, 0.4), (0.4, 0.15), (0.9, 30), (1.3, 9), (50, 0.2)])
def test_truncated_loss_on_laws_piled_at_an_end(a, b, limit):
    family = cmix.BetaBinomial(a / (a + b), a + b)
    best = cmix.denoise(0, family, TruncatedAbsolute(limit), trials=0)

    def shortfall(x):
        return x * stats.beta.cdf(x, a, b) - a / (a + b) * stats.beta.cdf(x, a + 1, b)

    near = np.geomspace(1e-7, 0.5, 500)
    tried = np.r_[best, near, 1 - near]
    risks = 2 * shortfall(tried) - shortfall(tried + limit) - shortfall(tried - limit)
    assert risks[0] <= risks.min() + 1e-12


def test_a_loss_may_be_called():
    assert_allclose(Pinball(0.9)(np.uint8([1, 5]), np.uint8(3)), [1.8, 0.2])
    assert_allclose(TruncatedAbsolute(3)(np.uint8([1, 9]), np.uint8(3)), [2, 3])


@pytest.mark.parametrize("limit", [1e-5, 1e-7, 1e-300])
def test_a_tiny_limit_gives_the_mode_of_a_density(limit):
    y = np.array([0, 3, 11])
    estimates = cmix.denoise(y, cmix.GammaPoisson(3, 4), cmix.TruncatedAbsolute(limit))
    np.testing.assert_allclose(estimates, (2 + y) / 1.75, atol=5e-5)


def test_many_binomial_draws_follow_their_laws():
    trials, share = np.array([0, 1, 7, 8, 15]), np.array([[0.0], [0.3], [0.9], [1.0]])
    draws = cmix.pieces.Binomial(trials, share).draw((20_000, 4, 5), np.random.default_rng(3))
    for x in range(-1, 16):
        wanted = stats.binom.cdf(x, trials, share)
        error = np.abs((draws <= x).mean(axis=0) - wanted)
        assert (
            error <= 4.5 * np.sqrt(wanted * (1 - wanted) / 20_000) + 1e-4 * (wanted % 1 > 0)
        ).all()


def test_truncated_loss_finds_a_narrow_peak_of_an_unknown_null():
    """Precise readings may be the null itself, so its posterior has a spike at each."""
    rng, limit = np.random.default_rng(0), 0.01
    y, se = rng.normal(0, 3, (12, 1)), 10 ** rng.uniform(-2, 1, (12, 1))
    family = cmix.NormalMeans(noise=1, mean=stats.uniform(-8, 16), scale=3, sparsity=0.6)
    best = cmix.denoise(y[:, 0], family, TruncatedAbsolute(limit), se=se[:, 0])

    x = np.linspace(-8, 8, 16_001)  # both the null and X
    null, slab = 0.6 * stats.norm.pdf(y, x, se), 0.4 * stats.norm.pdf(y, x, np.hypot(se, 3))
    weights = (null + slab).prod(axis=0) / (null + slab)  # of the other readings
    prior = stats.norm.pdf(x[::100, None], x, 3)
    spread = [np.interp(x, x[::100], prior @ own * 1e-3) for own in weights]
    densities = (0.6 * weights + 0.4 * np.array(spread)) * stats.norm.pdf(y, x, se)
    for estimate, density in zip(best, densities, strict=True):
        gains = np.convolve(density, np.bartlett(21), "same")
        assert np.interp(estimate, x, gains) > 0.98 * gains.max()
