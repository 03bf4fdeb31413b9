"""Bad input is refused with the argument, the first bad position and the mend."""

import re

import numpy as np
import pytest
from cases import BY_NAME, TABLES, each_case, each_method, erasure_table
from scipy import stats

import cmix
from cmix import Choice, Multiples

POISSON = cmix.paper.example3()


def assert_refused(case, y, data, error, message):
    """Every entry point refuses the data, and leaves `out` alone."""
    x, good, good_data = case.draw((2, 3))
    fit, out = cmix.fit(good, case.family, **good_data), np.full((2, 3), 7.0)
    calls = [
        lambda: cmix.denoise(y, case.family, out=out, **data),
        lambda: cmix.denoise(y, case.family, method="plugin", axis=0, out=out, **data),
        lambda: cmix.fit(y, case.continuous or case.truth, **data),
        lambda: fit.denoise(y, out=out, **data),
        lambda: fit.posterior(y, **data),
        lambda: fit.predictive(y, **data),
        lambda: fit.update(y, **data),
        lambda: fit.self_information(x, y, **data),
    ]
    for call in calls:
        with pytest.raises(error, match=message):
            call()
    assert (out == 7).all()


def spoilt(array, value):
    """`array` with `value` at [1, 0] and at [1, 2]."""
    array = array.astype(type(value))
    array[1, ::2] = value
    return array


@each_case()
def test_readings_outside_their_domain(case):
    _, y, data = case.draw((2, 3))
    domain = case.family.columns["y"].domain
    values = [np.inf, -np.inf]
    if case.counts:
        values += [-1, -1.0, 0.5, 1e-300, 2**53 + 1, 2.0**53 + 2, np.uint64(2**63 + 1)]
        values += [int(domain.high) + 1]
    for value in values:
        message = r"^y\[1, 0(, 0)?\] is .*; each must be " + re.escape(domain.noun)
        assert_refused(case, spoilt(y, value), data, ValueError, message)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.float32, float])
@pytest.mark.parametrize("place", [0, 8191, 70_000, 100_002])
def test_one_negative_count_among_many(dtype, place):
    y = np.ones(100_003, dtype)
    y[place] = -1
    with pytest.raises(ValueError, match=rf"y\[{place}\] is -1"):
        cmix.denoise(y, POISSON, "absolute", out=y)
    assert y.sum() == y.size - 2


@pytest.mark.parametrize(
    "y",
    [
        [1, 2**53 + 1],
        [1, 2**70],
        [None, 2**53 + 2],
        np.ma.masked_array([1, 2**53 + 2], [True, False]),
    ],
    ids=["2^53 + 1", "2^70", "beside None", "beside a mask"],
)
def test_counts_above_the_limit(y):
    with pytest.raises(ValueError, match=r"y\[1\] is"):
        cmix.denoise(y, cmix.PoissonBackground(1, 1))


@each_case()
def test_readings_that_are_not_numbers(case):
    _, y, data = case.draw((2, 3))
    for bad, message in [
        (y.astype(str), r"y\[0, 0.*text"),
        (y.astype(bytes), r"y\[0, 0.*text"),
        (y + 1j * (np.indices(y.shape)[0] == 1), r"y\[1, 0.*complex"),
        (np.where(np.indices(y.shape)[0], "a", y.astype(object)), r"y\[1, 0.*'a'"),
        (y.astype(int).astype("M8[s]"), "datetime"),
        ({1, 2}, "^y is"),
        ((value for value in (1, 2)), "^y is"),
    ]:
        assert_refused(case, bad, data, TypeError, message)
    assert_refused(case, [[1, 1], [1]], data, ValueError, "y has rows of unequal length")
    assert_refused(case, y, data | {"colour": 1}, TypeError, "colour= is unknown")


@each_case(lambda case: case.columns)
def test_bad_per_position_data(case):
    _, y, data = case.draw((2, 3))
    ((name, column),) = data.items()
    for value in {"se": [-1.0], "exposure": [-1.0, np.inf], "trials": [-1, 20.5, np.inf]}[name]:
        bad = {name: spoilt(column, value)}
        assert_refused(case, y, bad, ValueError, rf"^{name}\[1, 0.*each must be")
        assert_refused(case, y, {name: value}, ValueError, rf"^{name} is .*each must be")
        with pytest.raises(ValueError, match=rf"^{name}\[1, 0"):
            case.truth.sample((2, 3), **bad)
    for shape in [(4,), (5, *y.shape)]:
        assert_refused(case, y, {name: np.full(shape, 20)}, ValueError, f"{name} has shape")
    assert_refused(case, y, {name: "1"}, TypeError, f"{name} is text")
    with pytest.raises(TypeError, match=f"was given {name}="):
        cmix.fit(y, case.family, **data).denoise(y)


@pytest.mark.parametrize(("name", "column"), [("beta", "trials"), ("sparse_gamma", "exposure")])
def test_counts_that_their_trials_or_exposure_rule_out(name, column):
    y = np.array([[0, 0, 0], [1, 0, 1]])
    for zeros in (0, 0 * y):
        message = rf"y\[1, 0\] is 1(\.0)?, more than {column}=0"
        assert_refused(BY_NAME[name], y, {column: zeros}, ValueError, message)


IMPOSSIBLE = [
    (cmix.PoissonBackground(0, 0), {}),
    (cmix.PoissonBackground(Choice([0]), Choice([0.0])), {}),
    (cmix.Finite([[[0.5, 0], [0.5, 0]], [[0.1, 0], [0.9, 0]]]), {}),
    (cmix.NormalMeans(noise=1, mean=0, scale=0), {"se": 0}),
    (cmix.NormalMeans(noise=0, mean=0, scale=Choice([1, 2]), sparsity=1), {}),
    (cmix.GammaPoisson(1, 0), {}),
    (cmix.GammaPoisson(Choice([1, 2]), 3, sparsity=1), {}),
    (cmix.BetaBinomial(0, Choice([1, 2])), {"trials": 3}),
    (cmix.Levels([0, 2], noise=1, probabilities=[0.5, 0.5]), {"se": 0}),
    (cmix.Levels([0, 2], noise=1), {"se": 0}),
    (cmix.Custom(lambda p: [0.5, 0.5], lambda x, p: stats.uniform(x, 0.5), [0, 2]), {}),
]


@each_method
@pytest.mark.parametrize(("family", "data"), IMPOSSIBLE, ids=range(len(IMPOSSIBLE)))
def test_readings_that_no_member_allows(family, data, method):
    y, out = np.array([[0, 0, 0], [0, 1, 1]]), np.full((2, 3), 7.0)
    fit = cmix.fit(0 * y, family, method=method, **data)
    calls = [
        lambda: cmix.denoise(y, family, method=method, out=out, **data),
        lambda: cmix.denoise(y, family, "absolute", method=method, axis=1, out=out, **data),
        lambda: fit.update(y, **data),
        lambda: fit.self_information(0 * y, y, **data),
    ]
    # For a continuous X, a new reading gets the limit of the laws of members that do allow it.
    if isinstance(family, cmix.NormalMeans | cmix.GammaPoisson | cmix.BetaBinomial):
        assert np.isfinite(fit.denoise(y, **data)).all()
    else:
        calls += [
            lambda: fit.denoise(y, out=out, **data),
            lambda: fit.posterior(y, **data).cdf(1),
            lambda: fit.posterior(y, **data).sample(),
        ]
    for call in calls:
        with pytest.raises(ValueError, match=r"y\[1, 1\] is 1(\.0)?, which no member"):
            call()
    assert (out == 7).all()
    assert fit.predictive(y, **data)[1, 1] == 0


def test_readings_that_no_single_member_allows():
    with pytest.raises(ValueError, match="no single member"):
        cmix.denoise([0, 1], cmix.Finite([[[1, 0]], [[0, 1]]]))


def test_a_letter_that_does_not_occur_may_be_impossible():
    family = cmix.Finite([[[0.5, 0, 0], [0, 0, 0.5]]])
    assert cmix.denoise([0, 2, 2], family).tolist() == [0, 1, 1]


def fit_of(**options):
    return cmix.fit([[1, 2], [3, 4]], POISSON, **options)


def denoise(*arguments, **options):
    return lambda: cmix.denoise([1, 2, 300], POISSON, *arguments, **options)


def posterior():
    return fit_of().posterior([1, 2])


BAD_CALLS = [
    (denoise("cubic"), "loss='cubic' is unknown.*squared"),
    (denoise("self_information"), "fit.self_information"),
    (denoise(cmix.Pinball), "call it"),
    (denoise(3), "loss has shape"),
    (denoise(np.eye(3)), "at least 301 columns"),
    (denoise([[0, np.nan]]), r"loss\[0, 1\] is nan"),
    (denoise(np.ones((2, 301)) * 1j), "loss"),
    (denoise(lambda a, x: np.nan * a), r"loss\(0, 0\) is nan"),
    (denoise(lambda a, x: max(a, x)), "np.vectorize"),
    (denoise(method="oracle"), "method='oracle' is unknown.*given"),
    (denoise(axis=1), "axis 1 is out of bounds"),
    (denoise(axis=(0, 0)), "repeated axis"),
    (denoise(axis=0.5), "axis must be"),
    (denoise(out=[0, 0, 0]), "out must be a NumPy array"),
    (denoise(out=np.zeros(2)), "out has shape"),
    (denoise(out=np.zeros(3, int)), "out has dtype"),
    (denoise("absolute", out=np.zeros(3, bool)), "out has dtype bool"),
    (denoise(out=np.broadcast_to(0.0, 3)), "out is read-only"),
    (lambda: cmix.denoise(POISSON, [1]), "give y first"),
    (lambda: cmix.denoise([1], cmix.GammaPoisson), "call it"),
    (lambda: cmix.denoise([1], cmix.BetaBinomial()), "needs trials="),
    (lambda: cmix.denoise([1], cmix.GammaPoisson(1, 1), "zero_one"), "needs a discrete X"),
    (lambda: cmix.denoise([1], cmix.Finite(TABLES), np.eye(2)), "loss has 2 columns"),
    (lambda: cmix.denoise([1, 2], cmix.NormalMeans(noise=cmix.UNKNOWN)), "give noise a number"),
    (lambda: cmix.denoise([1, 2], BY_NAME["replicates"].family), "last axis must hold 3"),
    (lambda: cmix.fit([1], cmix.PoissonBackground(cmix.UNKNOWN, cmix.UNKNOWN)), "both cannot"),
    (lambda: fit_of(tol=0), "tol must be"),
    (lambda: fit_of()[0], "fit with axis="),
    (lambda: fit_of(axis=0).denoise(np.ones((2, 3))), r"fit\[i\]"),
    (lambda: fit_of().parameter("colour"), "one of signal, background"),
    (lambda: fit_of().self_information([1, 2, 3], [1, 2]), "x has shape"),
    (lambda: posterior().ppf(1), "q must be"),
    (lambda: posterior().ppf([0.5, np.nan]), "q must be"),
    (lambda: posterior().interval(95), "level must be"),
    (lambda: posterior().cdf([1, 2, 3]), "x has shape"),
    (lambda: posterior().sample(1.5), "size must be"),
    (lambda: cmix.Pinball(1), "q must be"),
    (lambda: cmix.Pinball("0.5"), "q must be"),
    (lambda: cmix.TruncatedAbsolute(0), "limit must be"),
    (lambda: cmix.Finite([[[0.9, 0.1], [0.1, 0.9]]]), r"tables\[0\] sums to 2"),
    (lambda: cmix.Finite([[[1.1, -0.1]]]), r"tables\[0\]\[0, 1\] is -0.1"),
    (lambda: cmix.Finite([[[np.nan, 1]]]), r"tables\[0\]\[0, 0\] is nan"),
    (lambda: cmix.Finite(TABLES[0]), r"\[table\]"),
    (lambda: cmix.Finite(TABLES, [1, 2]), "give 4 weights"),
    (lambda: cmix.Finite.from_function(erasure_table, one=2, lost=0), r"'one': 2.*is -"),
    (lambda: cmix.PoissonBackground(-1, 1), "signal must be"),
    (lambda: cmix.PoissonBackground(np.nan, 1), "signal must be"),
    (lambda: cmix.PoissonBackground([1, 2], 1), "cmix.Choice"),
    (lambda: cmix.PoissonBackground(1, Choice([1, -1])), "background .* stays inside"),
    (lambda: cmix.PoissonBackground(stats.norm(9), 1), "signal .* stays inside"),
    (lambda: cmix.PoissonBackground(stats.skellam(9, 1), 1), "signal .* stays inside"),
    (lambda: cmix.PoissonBackground(stats.gamma, 1), "call it"),
    (lambda: cmix.PoissonBackground(stats.gamma(-1), 1), "signal .* invalid"),
    (lambda: cmix.BetaBinomial(Multiples(0.1)), "mean .* stays inside"),
    (lambda: cmix.GammaPoisson(stats.poisson(3)), "shape .* stays inside"),
    (lambda: cmix.Levels([1, 1], noise=1), "twice"),
    (lambda: cmix.Levels([0, 1], noise=1, probabilities=[0.5, 0.6]), "sum to 1"),
    (lambda: cmix.NormalMeans(noise=1, replicates=0), "replicates must be"),
    (lambda: Choice([]), "non-empty"),
    (lambda: Choice([1, np.inf]), r"values\[1\] is inf"),
    (lambda: Choice([1, 2], [1, -1]), r"weights\[1\] is -1"),
    (lambda: Multiples(0), "unit must be"),
    (lambda: Multiples(1, 1), "mean_count must be"),
    (lambda: POISSON.given(background=3), "nearest that it allows is 2.449"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[text for _, text in BAD_CALLS])
def test_bad_calls(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("y", [[1, 1000], [np.nan, 2]], ids=["too large", "missing"])
def test_estimates_that_out_cannot_hold(y):
    out = np.full(2, 7, np.int8)
    with pytest.raises((TypeError, ValueError), match="out has dtype int8"):
        cmix.denoise(np.array(y), cmix.Finite([np.eye(1001) / 1001]), out=out)
    assert (out == 7).all()
