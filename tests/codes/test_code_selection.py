"""Choosing models, and what `length` and `select` refuse."""

import pickle

import numpy as np
import pytest
from code_oracles import CASES, name
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from cmix import codes, datasets
from cmix.codes import BIC, NML, Bayes, Prequential, TwoPart, length, select

POISSON, GEOMETRIC = RIVALS = codes.Poisson(), codes.Geometric()
SOURCES = stats.poisson(4), stats.nbinom(1, 0.2)

# The chance of the wrong choice at n = 5, 10, 20 and 30, for each source, from 1e6 runs of an
# independent implementation.
ERRORS = {
    Bayes(4): [[0.092921, 0.038037, 0.007244, 0.001489], [0.14645, 0.057042, 0.010549, 0.002154]],
    BIC(): [[0.052523, 0.022796, 0.004486, 0.00093], [0.2936545, 0.114412, 0.022292, 0.004856]],
    NML((0, 10), asymptotic=True): [
        [0.088934, 0.035167, 0.006569, 0.001284],
        [0.219577, 0.088187, 0.017517, 0.003844],
    ],
    NML((0, 100), asymptotic=True): [
        [0.161693, 0.059312, 0.010428, 0.002035],
        [0.135412, 0.059675, 0.012618, 0.002775],
    ],
    NML((0, 1000), asymptotic=True): [
        [0.305805, 0.107492, 0.018194, 0.003444],
        [0.066994, 0.03502, 0.008097, 0.00186],
    ],
    TwoPart(): [[0.109098, 0.042608, 0.00783, 0.001505], [0.205077, 0.080891, 0.016081, 0.003529]],
    Bayes(): [[0.10137, 0.04008, 0.007387, 0.001466], [0.227517, 0.087689, 0.017306, 0.003751]],
    Bayes(asymptotic=True): [
        [0.099581, 0.039771, 0.007363, 0.001463],
        [0.229602, 0.088257, 0.017341, 0.003756],
    ],
    Prequential(): [
        [0.522974, 0.279416, 0.077447, 0.020918],
        [0.090215, 0.02811, 0.004522, 0.000921],
    ],
    Prequential(skip=1): [
        [0.29693, 0.158898, 0.040939, 0.010184],
        [0.128775, 0.041875, 0.006928, 0.001359],
    ],
}


def rest(x, model, *code):
    return length(x, model, *code) - length(x[:1], model, *code)


@pytest.mark.parametrize("truth", [0, 1])
def test_poisson_against_geometric(truth):
    runs = 100_000
    x = SOURCES[truth].rvs((runs, 30), random_state=truth)
    for code, errors in ERRORS.items():
        for size, expected in zip([5, 10, 20, 30], errors[truth], strict=True):
            lengths = select(x[:, :size], RIVALS, code, axis=1).lengths
            lead = lengths[:, truth] - lengths[:, 1 - truth]
            found = np.where(abs(lead) < 1e-9, 0.5, lead > 0).mean()
            error = np.sqrt(expected * (1 - expected) * (1 / runs + 1e-6))
            assert abs(found - expected) < 4 * error, (code, size)


def test_published_data():
    assert select(datasets.alpha_decays(), RIVALS).best == POISSON
    assert select(datasets.insurance_claims(), RIVALS).best == GEOMETRIC


@pytest.mark.parametrize("code", [Bayes(), NML((0, 3)), TwoPart(), BIC()], ids=name)
@pytest.mark.parametrize("dtype", [int, float, np.int16])
@pytest.mark.parametrize(("size", "mean"), [(2, 3), (8, 0.2), (9, 25), (21, 3)])
def test_many_short_rows_equal_few(code, dtype, size, mean):
    models = [POISSON, codes.Binomial(6), codes.NegativeBinomial(3)]
    x = np.random.default_rng(0).poisson(mean, (6000, size)).astype(dtype)
    x[1, 1], x[2, 0], x[3, -1] = 5000, np.nan if dtype is float else 128, 32
    whole = select(x, models, code, axis=1)
    parts = [select(part, models, code, axis=1) for part in np.split(x, 20)]
    assert_allclose(whole.lengths, np.concatenate([part.lengths for part in parts]), rtol=1e-12)
    assert_array_equal(whole.index, np.concatenate([part.index for part in parts]))
    assert whole.best.tolist() == [models[i] for i in whole.lengths.argmin(axis=1)]


def test_all_lengths_cover_the_same_outcomes():
    x = [2, 0, 1, 2, 2]
    models = [POISSON, codes.Binomial(2), codes.Categorical(3)]
    chosen = select(x, models)
    assert chosen.uncoded == 1
    assert_allclose(chosen.lengths, [length(x, m) - length(x[:1], m) for m in models])
    assert_allclose(select(x, models[1:]).lengths, [length(x, m) for m in models[1:]])
    prior = Bayes(stats.gamma(2))
    expected = [length(x, POISSON, prior) - length(x[:1], POISSON, prior), rest(x, GEOMETRIC)]
    assert_allclose(select(x, RIVALS, [prior, Bayes()]).lengths, expected)


def test_codes_that_cannot_be_given_an_outcome_compete_on_all():
    x, two = [2, 0, 1, 7], [NML((0, 9)), Bayes()]
    chosen = select(x, RIVALS, two)
    assert chosen.uncoded == 0
    assert_allclose(chosen.lengths, [length(x, m, c) for m, c in zip(RIVALS, two, strict=True)])


@pytest.mark.parametrize(
    "code", [Bayes(), Prequential(), Prequential(n0=3, skip=2), TwoPart(), BIC()], ids=name
)
@pytest.mark.parametrize("first", [None, 0])
def test_the_choice_does_not_depend_on_the_unit(code, first):
    x = np.random.default_rng(0).gamma(2, size=(30, 15)) + 0.01
    x[:, 0] = x[:, 0] if first is None else first

    def leads(unit):
        models = [codes.Exponential(), codes.NormalVariance(0), codes.NormalMean(2 * unit**2)]
        models += [codes.Gamma(2), codes.Pareto(0.01 * unit)] if first is None else []
        lengths = select(x * unit, models, code, axis=1).lengths
        return lengths - lengths[:, :1]

    for unit in 2.0**-30, 24, 1e9:
        assert_allclose(leads(unit), leads(1), rtol=1e-9, atol=1e-9)


def test_a_model_that_lacks_an_outcome_loses():
    chosen = select([5, 1, 0, 1], [codes.Bernoulli(), codes.Categorical(3), POISSON])
    assert chosen.best == POISSON
    assert np.isinf(chosen.lengths[:2]).all()
    chosen = select(
        [[0, -1.5], [0.5, 2]], [POISSON, codes.Exponential(), codes.NormalMean(1)], axis=1
    )
    assert_array_equal(np.isinf(chosen.lengths), [[True, True, False], [True, False, False]])


def test_a_prior_that_rules_out_the_first_outcome_loses():
    assert select([1, 2], RIVALS, [Bayes(0), Bayes()]).lengths[0] == np.inf


@pytest.mark.parametrize("code", [Bayes(), Bayes(asymptotic=True)], ids=name)
def test_all_compete_when_the_first_outcome_leaves_a_prior_improper(code):
    models = [codes.Exponential(), codes.NormalVariance(1), codes.Pareto(1), codes.NormalMean(1)]
    given = [[0, 1, np.nan, 3, 0], [1, 1, 2, 5, 9], [4, 0, 1, 2, 2], [0, -2, 1, 3, 1]]
    moved = [[3, 0, 1, np.nan, 0], [2, 1, 1, 5, 9], [4, 0, 1, 2, 2], [0, -2, 1, 3, 1]]
    expected = [
        [np.inf if model.outcomes.low > np.nanmin(x) else rest(x, model, code) for model in models]
        for x in moved
    ]
    assert_allclose(select(given, models, code, axis=1).lengths, expected, rtol=1e-12)


def test_the_moved_start_does_not_depend_on_memory_order():
    x, models = np.array([[0.0, 2], [5, 1]]), [codes.Exponential()]
    # Given 2, the other three have density 3! · 2 / 8⁴.
    assert_allclose(select(np.asfortranarray(x), models).lengths, -np.log(12 / 8**4))


def test_labelled_data():
    frame = pytest.importorskip("pandas").DataFrame({"a": [4, 4, None, 5], "b": [1, 0, 9, 0]})
    found = length(frame, POISSON, axis=0)
    assert found.to_dict() == {name: length(frame[name].dropna(), POISSON) for name in frame}
    assert select(frame, RIVALS, axis=0).best.tolist() == [POISSON, GEOMETRIC]
    with pytest.raises(ValueError, match=r"slice \[1\] \(.*'b'\) of x"):
        select(frame, [codes.Binomial(5)], axis=0)


def test_tables():
    assert repr(select([3, 5, 4, 4], [GEOMETRIC, POISSON], BIC())).splitlines() == [
        "model        code   length  excess",
        "Geometric()  BIC()  10.701   3.253",
        "Poisson()    BIC()   7.448   0.000  best",
        "Lengths are in nats.",
    ]
    lines = repr(select([[4, 4, 4], [0, 9, 0], [5, 5, 5]], RIVALS, axis=1)).splitlines()
    assert [line.split()[-1] for line in lines] == ["chosen", "2", "1", "outcome."]


@pytest.mark.parametrize(
    "value", [case[0] for case in CASES] + [*ERRORS, Bayes(stats.gamma(2))], ids=name
)
def test_models_and_codes_are_values(value):
    assert (
        pickle.loads(pickle.dumps(value))
        == value
        == eval(repr(value), {**vars(codes), "stats": stats})
    )
    with pytest.raises(AttributeError):
        value.x0 = 2


@pytest.mark.parametrize("size", [4, 9000])
@pytest.mark.parametrize("code", [Prequential(skip=3), Bayes(), BIC()], ids=name)
@pytest.mark.parametrize(
    ("model", "bad"),
    [
        (POISSON, -1),
        (POISSON, 0.5),
        (POISSON, np.inf),
        (GEOMETRIC, 2**60),
        (codes.Bernoulli(), 2),
        (codes.Categorical(3), 3),
        (codes.Categorical(300), np.int8(-1)),
        (codes.Categorical(3), 1.5),
        (codes.Gamma(2), 0),
        (codes.Exponential(), -0.1),
        (codes.Pareto(0.9), 0.5),
        (codes.NormalMean(1), -np.inf),
    ],
    ids=name,
)
def test_outcomes_outside_the_support(model, bad, code, size):
    x = np.ones(size, type(bad))
    x[1] = bad
    with pytest.raises(ValueError, match=r"x\[1\] is .*; each must be"):
        length(x, model, code)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: length([1], POISSON, NML()), "normaliser is infinite; give mean_range"),
        (lambda: length([1], codes.Exponential(), NML((0, 5))), "0 < low"),
        (lambda: length([1], codes.Bernoulli(), NML((0, 5))), "keep it inside"),
        (lambda: length([1], codes.Categorical(3), NML((0, 1))), "leave out mean_range"),
        (lambda: length([1], codes.Bernoulli(), Prequential(x0=1)), "strictly between 0 and 1"),
        (lambda: length([1], codes.Categorical(3), Prequential(x0=1)), "3 positive probabilities"),
        (lambda: length([1], codes.Categorical(3), Bayes(stats.beta(1, 1))), "dirichlet"),
        (lambda: length([1], POISSON, Bayes(stats.norm())), "stays inside"),
        (lambda: select([0, 0], [codes.Exponential(), codes.NormalMean(1)]), "every outcome is 0"),
        (lambda: length([1e-170, 2e-170], codes.NormalVariance(0)), "too near it for floats"),
        (lambda: length([1], POISSON, Bayes(4, asymptotic=True)), "density"),
        (lambda: length([0], POISSON, Bayes(stats.gamma(2), asymptotic=True)), "Laplace"),
        (lambda: length([0, 1], codes.Exponential()), "first outcome is 0"),
        (lambda: length([2, 2], codes.Pareto(2), TwoPart()), "every outcome is 2"),
        (lambda: length([[1, 2], [0, 0]], codes.NormalVariance(0), BIC(), 1), r"slice \[1\] of x"),
        (lambda: length([1e200], codes.NormalVariance(0), Prequential()), "rescale"),
        (lambda: length([0], codes.Exponential(), Bayes(stats.expon())), "unbounded"),
        (lambda: length([1], GEOMETRIC, NML((0, 1e300))), "counts end"),
        (lambda: select([-1], RIVALS), "impossible under every model"),
        (lambda: select([1], []), "models holds 0"),
        (lambda: select([1], RIVALS, [BIC()]), "one for each"),
        (lambda: select([1, 2], RIVALS, [BIC(), Prequential(skip=1)]), "cannot be compared"),
        (lambda: select([1, 2], RIVALS, [Bayes(), Prequential(skip=2)]), "cannot be compared"),
        (lambda: select([1, 2], [POISSON, codes.Exponential()]), "probability .* density"),
        (lambda: codes.Binomial(2.5), "trials must be a whole number"),
        (lambda: codes.Gamma(0), "shape must be"),
        (lambda: Prequential(n0=0), "n0 must be"),
        (lambda: NML((2, 1)), "smaller"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: length([1], codes.Poisson), "not a model; call it"),
        (lambda: length([1], POISSON, "bayes"), "not a code"),
        (lambda: length(["a"], POISSON), r"x\[0\] is text"),
        (lambda: select([1], POISSON), "list of models"),
        (lambda: NML(10), "pair"),
    ],
)
def test_wrong_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()
