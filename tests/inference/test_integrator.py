"""The integrator and the maximiser, on likelihoods whose answers are known in closed form."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate as quadrature
from scipy import special, stats

from cmix._errors import ConvergenceError
from cmix._inference.continuous.marginals import Marginal, marginal_quantiles
from cmix._inference.continuous.mixture import integrate
from cmix._inference.continuous.node_reduction import reduce_nodes
from cmix._inference.continuous.plugin import maximise
from cmix._priors import Choice, Multiples, interpret
from cmix._priors.continuous import Beta, BetaPrime, Cauchy, HalfCauchy

TOL = 1e-4


class Model:
    """A log likelihood given as a function of the parameters."""

    batch = 1

    def __init__(self, function, guesses=(), ceiling=np.inf):
        self.function, self.guesses, self.ceiling, self.evaluations = function, guesses, ceiling, 0

    def __call__(self, members):
        with np.errstate(all="ignore"):
            values = self.function(**members)
        self.evaluations += values.size
        return values[None]

    def bound(self, box):
        return np.array([self.ceiling])

    def probe(self, members):
        means = np.tanh([column / 10 for column in members.values()])
        return means, np.full_like(means, 1e-4)

    def modes(self):
        return self.guesses


def priors_of(**laws):
    return {name: interpret(name, law) for name, law in laws.items()}


def check(model, priors, log_evidence, **laws):
    """Integrates, and compares the evidence and each named parameter's mean and sd."""
    found = integrate(model, priors, TOL)
    members = {name: column[0] for name, column in found.members.items()}
    assert found.quadrature_error <= TOL
    assert abs(special.logsumexp(found.log_prior + model(members)) - log_evidence) <= TOL
    for name, (mean, sd) in laws.items():
        errors = (members[name] - mean) / sd
        assert abs(errors @ found.weights[0]) <= TOL
        assert abs(np.sqrt(errors**2 @ found.weights[0]) - 1) <= TOL
    return found


def mean_sd(law):
    return law.mean(), law.std()


def binomial(successes, failures):
    return lambda p: special.xlogy(successes, p) + special.xlog1py(failures, -p)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.floats(0.1, 5),
    st.floats(0.1, 5),
    st.sampled_from([0, 1, 7, 300, 10**6]),
    st.sampled_from([0, 2, 40, 10**5]),
)
def test_beta_posteriors_with_singular_ends(a, b, successes, failures):
    evidence = special.betaln(a + successes, b + failures) - special.betaln(a, b)
    posterior = stats.beta(a + successes, b + failures)
    check(Model(binomial(successes, failures)), {"p": Beta(a, b)}, evidence, p=mean_sd(posterior))


@pytest.mark.parametrize("size", [0, 3, 10_000])
def test_four_parameters_coupled_by_stick_breaking(size):
    counts = size * np.array([1, 0, 2, 5, 1])
    rest = counts[::-1].cumsum()[::-1][1:]

    def log_likelihood(a, b, c, d):
        return sum(binomial(*n)(p) for *n, p in zip(counts, rest, (a, b, c, d), strict=False))

    pairs = dict(zip("abcd", zip(counts + 0.5, rest + 1, strict=False), strict=True))
    evidence = sum(special.betaln(*pair) - special.betaln(0.5, 1) for pair in pairs.values())
    laws = {name: mean_sd(stats.beta(*pair)) for name, pair in pairs.items()}
    check(Model(log_likelihood), dict.fromkeys("abcd", Beta(0.5, 1)), evidence, **laws)


@pytest.mark.parametrize("guessed", [False, True])
@pytest.mark.parametrize(
    ("centre", "sd", "law"),
    [
        (3e-150, 1e-151, stats.uniform(0, 1e-149)),
        (3e150, 1e149, stats.uniform(0, 1e151)),
        (1e9 + 0.25, 0.01, stats.uniform(1e9 - 1, 2)),
        (0.3, 0.01, stats.uniform(-1e12, 4e12)),
        (5.0, 0.01, stats.uniform(0, 1e30)),
        (-7.0, 1e-3, stats.norm(3e11, 1e15)),
    ],
)
def test_any_scale_and_offset(centre, sd, law, guessed):
    model = Model(lambda m: stats.norm.logpdf(m, centre, sd), [{"m": centre + sd}] * guessed)
    check(model, priors_of(m=law), law.logpdf(centre), m=(centre, sd))
    assert abs(maximise(model, priors_of(m=law))["m"] - centre) <= 1e-4 * sd


@pytest.mark.parametrize(
    ("law", "kink"), [(stats.triang(0.3, -2, 5), -0.5), (stats.laplace(0.4, 0.3), 0.4)]
)
def test_priors_with_kinks(law, kink):
    def moment(power):
        return quadrature.quad(
            lambda m: m**power * law.pdf(m) * stats.norm.pdf(m), -9, 9, points=[-2, kink, 3]
        )[0]

    total, first, second = map(moment, range(3))
    model = Model(lambda m, p: stats.norm.logpdf(m) + binomial(3, 4)(p))
    evidence = np.log(total) + special.betaln(4, 5)
    m = first / total, np.sqrt(second / total - (first / total) ** 2)
    check(model, priors_of(m=law, p=Beta(1, 1)), evidence, m=m)


BROKEN = {"bins": stats.rv_histogram(([1, 0, 4, 2, 0, 0, 3], np.arange(-3.5, 4)), density=True)()}
if hasattr(stats, "Mixture"):
    BROKEN |= {
        "gap": stats.Mixture([stats.Uniform(a=-3, b=-1), stats.Uniform(a=0.5, b=2)]),
        "overlap": stats.Mixture([stats.Uniform(a=-3, b=1), stats.Uniform(a=0.5, b=2)]),
        "needle": stats.Mixture([stats.Normal(mu=0, sigma=1), stats.Uniform(a=0.5, b=0.5001)]),
    }
BREAKS = np.union1d(np.arange(-9, 9.1, 0.5), [0.5001])


@pytest.mark.parametrize(("centre", "sd"), [(0, 1), (0.4, 0.05), (-0.3, 0.04)])
@pytest.mark.parametrize("name", BROKEN)
def test_priors_with_gaps_and_jumps(name, centre, sd):
    line, widths = np.polynomial.legendre.leggauss(80)
    halves = np.diff(BREAKS)[:, None] / 2
    m = BREAKS[:-1, None] + halves * (1 + line)
    masses = halves * widths * BROKEN[name].pdf(m) * stats.norm.pdf(m, centre, sd)
    mean = np.average(m, weights=masses)
    moments = mean, np.sqrt(np.average((m - mean) ** 2, weights=masses))
    model = Model(lambda m, p: stats.norm.logpdf(m, centre, sd) + binomial(3, 4)(p))
    priors = priors_of(m=BROKEN[name], p=Beta(1, 1))
    found = check(model, priors, np.log(masses.sum()) + special.betaln(4, 5), m=moments)
    assert (BROKEN[name].pdf(found.members["m"]) > 0).all()
    (median,) = marginal_quantiles(model, priors, found, "m", [0.5], TOL)
    below = sum(
        quadrature.quad(
            lambda m: BROKEN[name].pdf(m) * stats.norm.pdf(m, centre, sd), *ends, epsabs=0
        )[0]
        for ends in pairwise([*BREAKS[median > BREAKS], median])
        if abs(ends[1] - centre) < 30 * sd
    )
    assert abs(below / masses.sum() - 0.5) <= TOL


def test_the_maximum_stays_out_of_a_gap():
    law = stats.rv_histogram(([1, 0, 4], [0, 1, 2, 3]), density=True)()
    for centre, nearest in [(1.2, 1), (1.7, 2), (2.5, 2.5)]:
        found = maximise(Model(lambda m, c=centre: -((m - c) ** 2)), priors_of(m=law))
        assert found["m"] == pytest.approx(nearest, abs=1e-6)


PLATEAUS = {
    "none": lambda s: 0 * s,
    "beside a narrow mode": lambda s: np.logaddexp(-20, -50 * np.log(s) ** 2),
    "high": lambda s: -10 * (1 - 1 / s) ** 2,
    "low": lambda s: -18 * (1 - 1 / s) ** 2,
}


@pytest.mark.parametrize("others", [0, 1, 2])
@pytest.mark.parametrize("plateau", PLATEAUS)
@pytest.mark.parametrize("law", [stats.lognorm(2), stats.lomax(3)], ids=["lognorm", "lomax"])
def test_a_variance_that_lies_far_from_the_mass(law, plateau, others):
    s = np.exp(np.arange(-30, 80, 0.01))
    log_masses = law.logpdf(s) + np.log(0.01 * s) + PLATEAUS[plateau](s)
    weights = special.softmax(log_masses)
    moments = weights @ s, np.sqrt(weights @ (s - weights @ s) ** 2)
    model = Model(
        lambda s, **rest: PLATEAUS[plateau](s) + sum(map(binomial(300, 400), rest.values()))
    )
    evidence = special.logsumexp(log_masses) + others * special.betaln(301, 401)
    check(model, priors_of(s=law) | dict.fromkeys("pq"[:others], Beta(1, 1)), evidence, s=moments)


def test_funnel():
    model = Model(lambda v, m: stats.norm.logpdf(m, 0, np.exp(v / 2)))
    priors = priors_of(v=stats.norm(0, 2), m=stats.uniform(-1e6, 2e6))
    check(model, priors, -np.log(2e6), v=(0, 2), m=(0, np.e))


@pytest.mark.parametrize("size", [10, 1000, 10**6])
def test_ridge_where_only_a_sum_is_seen(size):
    """With gamma priors of one rate, the sum and the share are independent, gamma and beta."""
    model = Model(lambda a, b: size * (4 * np.log((a + b) / 4) - (a + b - 4)))
    total, share = stats.gamma(3 + 4 * size, scale=1 / (1 + size)), stats.beta(1, 2)
    evidence = 4 * size * (1 - np.log(4)) + special.gammaln(3 + 4 * size) - np.log(2)
    evidence -= (3 + 4 * size) * np.log(1 + size)
    mean = total.mean() * share.mean()
    a = mean, np.sqrt(total.moment(2) * share.moment(2) - mean**2)
    check(model, priors_of(a=stats.gamma(1), b=stats.gamma(2)), evidence, a=a)


@pytest.mark.parametrize(
    ("centres", "sds", "guessed"),
    [
        ([(0, 0), (0.7, 0.2), (-1.1, 0)], [(1, 1), (1e-6, 0.8), (1e-3, 1)], True),
        ([(-2, -2), (3, 1)], [(0.01, 0.02), (0.03, 0.01)], False),
    ],
    ids=["spikes", "separate modes"],
)
def test_several_modes(centres, sds, guessed):
    centres, sds = np.array(centres), np.array(sds)

    def log_likelihood(a, b):
        parts = stats.norm.logpdf(np.c_[a, b][:, None], centres, sds).sum(axis=2)
        return special.logsumexp(parts, axis=1)

    model = Model(log_likelihood, [{"a": a} for a, _ in centres] * guessed)
    a = centres[:, 0].mean(), np.sqrt(centres[:, 0].var() + np.mean(sds[:, 0] ** 2))
    box = stats.uniform(-10, 20)
    check(model, priors_of(a=box, b=box), np.log(len(sds) / 400), a=a)


def test_prior_in_conflict_with_the_readings():
    model = Model(lambda m: stats.norm.logpdf(60, m))
    evidence = stats.norm.logpdf(60, 0, np.sqrt(2))
    check(model, priors_of(m=stats.norm()), evidence, m=(30, np.sqrt(0.5)))


def test_a_nearly_normal_posterior_takes_few_evaluations():
    model = Model(lambda p, q: binomial(4e5, 6e5)(p) + binomial(1e5, 9e5)(q), [{"p": 0.5}])
    integrate(model, {"p": Beta(1, 1), "q": Beta(1, 1)}, TOL)
    assert model.evaluations < 500  # of which the profiles take 300


@pytest.mark.parametrize(
    "law", [Choice([1, 2, 5, 9], [4, 3, 2, 1]), Multiples(0.1), stats.poisson(3)]
)
def test_discrete_and_continuous_priors_mix(law):
    model = Model(lambda n, m: stats.norm.logpdf(7.5, n + m, 0.5), ceiling=0)
    priors = priors_of(n=law, m=stats.norm())
    values, log_weights, _ = priors["n"].window(300)
    log_masses = log_weights + stats.norm.logpdf(7.5, values, np.sqrt(1.25))
    weights = special.softmax(log_masses)
    mean, sd = weights @ values, np.sqrt(np.cov(values, aweights=weights, ddof=0))
    m = 0.8 * (7.5 - mean), np.hypot(0.8 * sd, np.sqrt(0.2))
    found = check(model, priors, special.logsumexp(log_masses), n=(mean, sd), m=m)
    assert np.max(found.dropped_mass) <= 1e-12


def test_a_parameter_without_a_mean_does_not_stop_the_rest():
    model = Model(lambda s: -np.log1p(1 / s))
    check(model, {"s": BetaPrime(1)}, np.log(0.5))


def test_nan_is_not_zero():
    model = Model(lambda m: np.where(m > 1, np.nan, -(m**2)))
    with pytest.raises(ValueError, match="likelihood is NaN at m="):
        integrate(model, {"m": Cauchy(0, 1)}, TOL)


def test_a_formula_may_fail_far_beyond_the_posterior():
    model = Model(lambda s: np.where(s > 1e9, np.nan, -50 * np.log(s) ** 2), [{"s": 1.0}])
    assert maximise(model, {"s": HalfCauchy(1)})["s"] == pytest.approx(1)
    check(model, priors_of(s=stats.lognorm(1)), -np.log(101) / 2)


def test_rounding_far_out_on_a_plateau_makes_no_mode():
    y = np.array([0, 1, 1, 2, 7, 3, 0, 5])[:, None]

    def negative_binomial(shape):
        ways = special.gammaln(y + shape) - special.gammaln(shape)
        return (ways + shape * np.log(shape) - (y + shape) * np.log(shape + 2.375)).sum(axis=0)

    shapes = np.linspace(0.5, 3, 2501)
    found = maximise(Model(negative_binomial, [{"shape": 1.0}]), {"shape": BetaPrime(1)})
    assert found["shape"] == pytest.approx(shapes[negative_binomial(shapes).argmax()], abs=1e-3)


def test_an_accuracy_out_of_reach_raises(monkeypatch):
    monkeypatch.setattr("cmix._inference.continuous.lattices.MAX_MEMBERS", 2**12)
    model = Model(lambda m: np.sin(1e7 * m))
    with pytest.raises(ConvergenceError, match="the integral over m reached an error of"):
        integrate(model, {"m": Beta(1, 1)}, TOL)


@pytest.mark.parametrize(("successes", "failures"), [(0, 3), (20, 50), (10**5, 10**6)])
def test_marginal_quantiles(successes, failures):
    model = Model(lambda p, m: binomial(successes, failures)(p) + stats.norm.logpdf(m, 3 * p))
    priors = priors_of(p=Beta(0.5, 1), m=stats.uniform(-50, 100))
    levels = np.array([0, 0.001, 0.025, 0.5, 0.975, 1])
    found = marginal_quantiles(model, priors, integrate(model, priors, TOL), "p", levels, TOL)
    posterior = stats.beta(successes + 0.5, failures + 1)
    np.testing.assert_allclose(posterior.cdf(found), levels, rtol=0, atol=TOL)


@pytest.mark.parametrize("spike", [0, 1e-3])
def test_a_bell_takes_few_slices_unless_it_hides_a_spike(spike):
    bell, narrow = stats.norm(0, 0.01), stats.norm(0.0042, 1e-5)
    model = Model(
        lambda m, n: np.log((1 - spike) * bell.pdf(m) + spike * narrow.pdf(m)) + bell.logpdf(n - m),
        guesses=[{"m": 0.0, "n": 0.0}, {"m": 0.0042, "n": 0.0042}],
    )
    priors = {"m": Cauchy(0, 100), "n": Cauchy(0, 100)}
    marginal = Marginal(model, priors, integrate(model, priors, TOL), "m")
    model.evaluations = 0
    knots, (cdf, tilted) = marginal.cumulative(TOL, lambda at: np.exp(10 * at["m"])[None])
    m = marginal.values(knots)
    assert abs(cdf - (1 - spike) * bell.cdf(m) - spike * narrow.cdf(m)).max() <= TOL
    exact = (1 - spike) * np.exp(0.005) * bell.cdf(m - 1e-3) + spike * np.exp(0.042) * narrow.cdf(m)
    assert abs(tilted - exact).max() <= TOL
    assert spike or model.evaluations < 500


def test_a_marginal_survives_a_rule_whose_evidence_is_slightly_off():
    model, priors = Model(binomial(2, 5)), {"p": Beta(1, 1)}
    rule = integrate(model, priors, TOL)
    rule = rule._replace(log_prior=rule.log_prior + 2.5 * TOL)
    (median,) = marginal_quantiles(model, priors, rule, "p", [0.5], TOL)
    assert stats.beta(3, 6).cdf(median) == pytest.approx(0.5, abs=TOL)


def test_node_reduction_keeps_averages_that_it_was_not_shown():
    model = Model(lambda p, q: binomial(20, 30)(p) + binomial(3, 40)(q))
    full = integrate(model, {"p": Beta(1, 1), "q": Beta(1, 1)}, TOL)
    slopes = np.linspace(-3, 3, 40)[:, None]
    at, mass = {name: values[0] for name, values in full.members.items()}, full.weights[0]
    rules = reduce_nodes(
        lambda at: np.exp(slopes * at["p"] + np.cos(9 * slopes) * at["q"]), at, mass, TOL
    )
    assert len({tuple(kept) for kept, _ in rules}) == 3
    for kept, weights in rules:
        assert kept.size <= mass.size / 4
        assert weights.min() > 0
        product = (at["p"] * at["q"])[kept] @ weights
        assert product == pytest.approx(21 / 52 * 4 / 45, abs=TOL / 4)


@pytest.mark.parametrize(
    ("successes", "failures", "expected"), [(0, 9, 0), (9, 0, 1), (3, 6, pytest.approx(1 / 3))]
)
def test_maximum_on_and_off_the_boundary(successes, failures, expected):
    assert maximise(Model(binomial(successes, failures)), {"p": Beta(9, 9)}) == {"p": expected}


@pytest.mark.parametrize("variance", [0.9, 1.0003, 1.03, 50])
@pytest.mark.parametrize("start", [1e-6, 1, 1e4])
def test_maximum_for_a_weak_signal(variance, start):
    model = Model(lambda s: -5e4 * (np.log1p(s**2) + variance / (1 + s**2)), [{"s": start}])
    found = maximise(model, {"s": HalfCauchy(1)})["s"]
    assert found**2 == pytest.approx(max(variance - 1, 0), rel=1e-4, abs=0)


def test_supremum_at_infinity():
    found = maximise(
        Model(lambda s, p: binomial(2, 6)(p) - 500 / s), {"s": BetaPrime(1), "p": Beta(1, 1)}
    )
    assert 500 / found["s"] < 1e-9
    assert found["p"] == pytest.approx(0.25)


def test_maximum_along_a_curved_valley_and_over_a_choice():
    model = Model(lambda a, b, n: -1e4 * (b - a**2) ** 2 - (a - n) ** 2 - abs(n - 2.0))
    found = maximise(model, {"a": Cauchy(-1, 1), "b": Cauchy(0, 1), "n": Choice([1, 2, 3])})
    assert found == pytest.approx({"a": 2, "b": 4, "n": 2}, abs=1e-3)


@pytest.mark.parametrize(
    "function", [lambda s: -np.log(s), lambda s: np.log(s), lambda s: -np.log(s**4)]
)
def test_unbounded_likelihood_is_refused(function):
    with pytest.raises(ValueError, match="unbounded as s nears"):
        maximise(Model(function), {"s": HalfCauchy(1)})


def test_maximum_over_infinitely_many_values_is_refused():
    with pytest.raises(ValueError, match="infinitely many values of n"):
        maximise(Model(lambda s, n: -s * n), priors_of(s=HalfCauchy(1), n=stats.poisson(3)))
