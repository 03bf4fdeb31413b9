"""check_consistency against enumeration and the closed forms of identifiability."""

import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cmix
from cmix import UNKNOWN, Choice, Multiples, PoissonBackground, check_consistency


def flipped(p, flip):
    return np.array([[1 - p], [p]]) * [[1 - flip, flip], [flip, 1 - flip]]


class Thinned(cmix.Family):
    """A user's family: X ~ Poisson(rate), of which each count is seen with probability `seen`."""

    parameters = {"rate": cmix.domains.POSITIVE, "seen": cmix.domains.PROBABILITIES}
    columns = {"y": cmix.domains.Column(cmix.domains.COUNTS)}

    def log_likelihood(self, theta, rows):
        return stats.poisson.logpmf(rows.y, theta.rate * theta.seen)

    def conditional(self, theta, rows):
        missed = theta.rate * (1 - theta.seen)
        return [cmix.pieces.Point(rows.y + k, stats.poisson.pmf(k, missed)) for k in range(40)]

    def draw(self, theta, size, rng):
        x = rng.poisson(theta.rate, size)
        return x, rng.binomial(x, theta.seen)


def test_the_papers_examples():
    first = check_consistency(cmix.paper.example1())
    assert (first.verdict, bool(first)) == ("no", False)
    assert first.rivals == ({"member": 0}, {"member": 1})
    assert first.readings_needed == math.inf
    assert "(member=0) and (member=1)" in str(first)
    assert pickle.loads(pickle.dumps(first)) == first
    assert check_consistency(cmix.paper.example2())
    assert check_consistency(cmix.paper.example3()).verdict == "yes"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=6, max_size=6).filter(any), min_size=1))
def test_finite_families_match_enumeration_in_whole_numbers(entries):
    counts = np.reshape(entries, (-1, 3, 2))
    broken = any(
        (a.sum(0) * b.sum() == b.sum(0) * a.sum()).all() and (a * b.sum() != b * a.sum()).any()
        for a, b in itertools.combinations(counts, 2)
    )
    tables = counts / counts.sum(axis=(1, 2), keepdims=True)
    report = check_consistency(cmix.Finite(tables))
    assert report.verdict == ("no" if broken else "yes")
    if broken:
        a, b = (tables[rival["member"]] for rival in report.rivals)
        assert np.allclose(a.sum(0), b.sum(0)) and not np.allclose(a, b)


def test_one_pair_is_found_among_many_and_the_closest_is_measured():
    tables = np.random.default_rng(0).dirichlet(np.ones(12), 1500).reshape(-1, 3, 4)
    roots = np.sqrt(tables.sum(axis=1))
    least = -np.log(np.triu(roots @ roots.T, 1).max())
    report = check_consistency(cmix.Finite(tables))
    assert report and report.readings_needed == pytest.approx(math.log(20) / least, rel=1e-6)
    tables[1234] = tables[77, ::-1]
    assert check_consistency(cmix.Finite(tables)).rivals == ({"member": 77}, {"member": 1234})


def test_a_member_listed_twice_is_no_violation():
    assert check_consistency(cmix.Finite([flipped(0.3, 0.1)] * 2 + [flipped(0.6, 0.1)]))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 500), st.integers(1, 500), st.floats(1e-3, 10))
def test_units_in_a_rational_ratio_are_confounded(p, q, unit):
    family = PoissonBackground(Multiples(p * unit), Multiples(q * unit))
    report = check_consistency(family)
    first, second = report.rivals
    assert report.verdict == "no" and family.given(**first) != family.given(**second)
    assert sum(first.values()) == pytest.approx(sum(second.values()), rel=1e-14)
    assert f"{p // math.gcd(p, q)}/{q // math.gcd(p, q)}" in report.reason


@pytest.mark.parametrize("unit", [math.sqrt(2 / 3), math.pi, 1 + 1e-7 * math.e, 1 / math.sqrt(7)])
def test_irrational_units_name_the_closest_plausible_rivals(unit):
    report = check_consistency(PoissonBackground(Multiples(1.0), Multiples(unit)))
    first, second = (sum(rival.values()) for rival in report.rivals)
    steps = np.arange(1, 40)
    assert report and abs(first - second) == pytest.approx(abs(steps[:, None] - steps * unit).min())
    distance = (math.sqrt(first) - math.sqrt(second)) ** 2 / 2
    assert report.readings_needed == pytest.approx(math.log(20) / distance, rel=1e-5)


@pytest.mark.parametrize(
    ("signal", "background", "verdict"),
    [
        (UNKNOWN, 2, "yes"),
        (UNKNOWN, UNKNOWN, "no"),
        (Choice([3]), Multiples(1), "yes"),
        (Choice([1, 2]), Choice([0.5, 1.5]), "no"),
        (Choice([1, 2]), Choice([0.5, 1.4]), "yes"),
        (Choice([0.25, 0.6, 7.25]), Multiples(0.5), "no"),
        (Multiples(0.5), Choice([0.25, 0.6]), "yes"),
        (stats.poisson(3), stats.geom(0.1), "no"),
        (Multiples(1), stats.uniform(0, 0.99), "yes"),
        (stats.uniform(5, 1.001), Multiples(1), "no"),
        (stats.uniform(0, 1e-3), stats.expon(), "no"),
    ],
)
def test_other_priors_on_a_sum(signal, background, verdict):
    family = PoissonBackground(signal, background)
    report = check_consistency(family)
    assert report.verdict == verdict
    if verdict == "no":
        first, second = (family.given(**rival) for rival in report.rivals)
        assert first.signal != second.signal
        assert first.signal + first.background == pytest.approx(second.signal + second.background)


@pytest.mark.parametrize(
    ("family", "columns", "verdict"),
    [
        (cmix.NormalMeans(noise=1, sparsity=UNKNOWN), {}, "yes"),
        (cmix.NormalMeans(noise=1, mean=0, scale=1), {}, "yes"),
        (cmix.NormalMeans(noise=UNKNOWN), {"se": [2, 2, np.inf, np.nan]}, "no"),
        (cmix.NormalMeans(noise=UNKNOWN), {"se": [1] * 999 + [2]}, "yes"),
        (cmix.NormalMeans(noise=UNKNOWN), {"se": [1e-9, 2e-9]}, "yes"),
        (cmix.NormalMeans(noise=UNKNOWN), {"se": 1e-9}, "no"),
        (cmix.NormalMeans(noise=UNKNOWN, replicates=2), {}, "yes"),
        (cmix.NormalMeans(noise=UNKNOWN, replicates=1), {}, "no"),
        (cmix.NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN), {}, "yes"),
        (cmix.NormalMeans(noise=Choice([3, 4]), scale=Choice([3, 4]), mean=0), {}, "no"),
        (cmix.NormalMeans(noise=Choice([3, 4]), scale=Choice([3, 4.1]), mean=0), {}, "yes"),
        (cmix.NormalMeans(noise=Choice([1, 2]), mean=0), {}, "no"),
        (cmix.BetaBinomial(), {"trials": 1}, "no"),
        (cmix.BetaBinomial(), {"trials": [1, 2]}, "yes"),
        (cmix.GammaPoisson(sparsity=UNKNOWN, background=UNKNOWN), {}, "yes"),
        (cmix.GammaPoisson(), {"exposure": 0}, "no"),
        (cmix.Levels([0, 1, 2], noise=UNKNOWN), {}, "yes"),
        (cmix.Levels([0, 1], noise=1, probabilities=Choice([[0.5, 0.5], [0.2, 0.8]])), {}, "yes"),
        (cmix.Finite.from_function(flipped, p=stats.uniform(), flip=0.1), {}, "yes"),
        (cmix.Finite.from_function(flipped, p=stats.uniform(), flip=0.5), {}, "no"),
        (cmix.Finite.from_function(flipped, p=stats.uniform(), flip=Choice([0.1, 0.2])), {}, "no"),
        (Thinned(rate=stats.gamma(2), seen=0.5), {}, "yes"),
        (Thinned(rate=Multiples(1), seen=Choice([0.25, 0.5])), {}, "no"),
        (Thinned(rate=Multiples(1e-3), seen=0.5), {}, "undecided"),
    ],
)
def test_verdicts(family, columns, verdict):
    assert check_consistency(family, **columns).verdict == verdict


def test_the_direction_is_the_one_that_keeps_the_readings_law():
    narrow = {"scale": stats.uniform(3, 1e-4), "noise": stats.uniform(1, 1e-4)}
    direction = check_consistency(cmix.NormalMeans(**narrow), se=2).direction
    assert direction == pytest.approx({"noise": 3 / 4, "scale": -1}, rel=1e-3)
    report = check_consistency(Thinned(rate=stats.uniform(4, 1e-4), seen=stats.uniform(0.5, 1e-4)))
    assert report.direction == pytest.approx({"rate": 1, "seen": -0.5 / 4}, rel=1e-3)


def test_a_parameter_that_changes_nothing_is_no_violation():
    def joint(a, b):
        return flipped(a * b, 0.1)

    assert check_consistency(
        cmix.Finite.from_function(joint, a=stats.beta(2, 2), b=stats.uniform())
    )


def test_switched_labels_are_found_though_the_information_is_regular():
    def family(gain):
        def channel(x, p):
            return stats.norm(x * p.gain)

        return cmix.Custom(lambda p: [1 - p.q, p.q], channel, [-1, 1], q=stats.uniform(), gain=gain)

    first, second = check_consistency(family(stats.norm())).rivals
    assert second == pytest.approx({"q": 1 - first["q"], "gain": -first["gain"]})
    assert check_consistency(family(stats.halfnorm()))


def test_a_family_may_name_its_own_rivals():
    class Knowing(Thinned):
        def rivals(self, summary):
            return [({"rate": 1.0, "seen": 0.5}, {"rate": 2.0, "seen": self.seen.low})]

    assert check_consistency(Knowing(rate=Multiples(1), seen=Choice([0.25, 0.5]))).verdict == "no"
    assert check_consistency(Knowing(rate=Multiples(1), seen=Choice([0.2501, 0.5])))


def test_bad_input():
    with pytest.raises(TypeError, match="call it with its parameters"):
        check_consistency(cmix.BetaBinomial)
    with pytest.raises(TypeError, match="trials"):
        check_consistency(cmix.BetaBinomial())
    with pytest.raises(ValueError, match=r"se\[1\] is -1"):
        check_consistency(cmix.NormalMeans(noise=1), se=[1, -1])
    with pytest.raises(ValueError, match="se must have a finite value"):
        check_consistency(cmix.NormalMeans(noise=1), se=np.inf)
