"""Seeded properties that tie the entry points to one another."""

import numpy as np
from cases import CASES, assert_same, at, every_result
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cmix

quick = settings(derandomize=True, max_examples=80, deadline=None, database=None)
seeds = st.integers(0, 2**32)
methods = st.sampled_from(["mixture", "plugin"])
any_case = st.sampled_from(range(len(CASES))).map(CASES.__getitem__)


@quick
@given(any_case, methods, st.integers(1, 60), seeds)
def test_permuting_the_positions_permutes_the_results(case, method, length, seed):
    _, y, data = case.draw(length, seed)
    order = np.random.default_rng(seed).permutation(length)
    found = every_result(case.family, y[order], at(data, order), method)
    assert_same(found, every_result(case.family, y, data, method), lambda result: result[order])


@quick
@given(
    any_case, methods, st.lists(st.integers(0, 40), min_size=2, max_size=4), st.booleans(), seeds
)
def test_pieces_given_to_update_equal_the_whole(case, method, lengths, batched, seed):
    _, y, data = case.draw((3, sum(lengths)), seed)
    options = {"method": method, "axis": 1 if batched else None}
    first, *others = (
        np.s_[:, end - n : end] for n, end in zip(lengths, np.cumsum(lengths), strict=True)
    )
    fit = cmix.fit(y[first], case.family, **options, **at(data, first))
    for piece in others:
        fit = fit.update(y[piece], **at(data, piece))
    whole = cmix.fit(y, case.family, **options, **data)
    evidence = "log_evidence" if method == "mixture" else "log_likelihood"
    assert_allclose(getattr(fit, evidence), getattr(whole, evidence), rtol=1e-11, atol=1e-11)
    estimates = [each.denoise(y, "squared", **data) for each in (fit, whole)]
    assert_allclose(*estimates, rtol=1e-9, atol=1e-13)


@quick
@given(any_case, methods, st.integers(1, 50), st.integers(1, 50), seeds)
def test_a_batch_equals_a_loop(case, method, slices, length, seed):
    rng = np.random.default_rng(seed)
    _, y, data = case.draw((slices, length), seed)
    copies = rng.integers(0, slices, slices)  # equal slices share their work
    y, data = np.where(rng.random(y.shape) < seed % 3 / 10, np.nan, y)[copies], at(data, copies)
    found = every_result(case.family, y, data, method, axis=1)
    b = rng.integers(slices)
    assert_same(at(found, b), every_result(case.family, y[b], at(data, b), method))


@quick
@given(st.integers(-140, 140), st.floats(-1e3, 1e3), st.sampled_from([0, 0.5]), seeds)
def test_a_change_of_units_changes_nothing_else(exponent, shift, sparsity, seed):
    rng = np.random.default_rng(seed)
    y, se = rng.normal(0, 2, 9), rng.uniform(0.2, 3, 9)

    def estimates(unit, origin):
        means, scales = cmix.Choice(origin + unit * np.arange(3)), cmix.Multiples(unit)
        family = cmix.NormalMeans(noise=1, mean=means, scale=scales, sparsity=sparsity)
        readings = origin + unit * y
        posterior = cmix.fit(readings, family, se=unit * se).posterior(readings, se=unit * se)
        return (np.array([posterior.mean(), posterior.ppf(0.3)]) - origin) / unit

    unit = 10.0**exponent
    assert_allclose(estimates(unit, shift * unit), estimates(1.0, 0.0), atol=1e-8)


@quick
@given(any_case, st.integers(1, 30), seeds)
def test_a_one_member_mixture_is_the_oracle(case, length, seed):
    _, y, data = case.draw(length, seed)
    oracle = every_result(case.truth, y, data)
    assert_same(every_result(case.truth, y, data, "plugin"), oracle)
    one = case.family._with({name: cmix.Choice([v]) for name, v in case.true_values.items()})
    assert_same(every_result(one, y, data), oracle)


@quick
@given(
    st.lists(st.integers(0, 400), min_size=1, max_size=6),
    st.lists(st.floats(0.01, 300), min_size=1, max_size=5),
    st.floats(0.3, 40),
    st.floats(0.01, 0.99),
)
def test_no_count_has_less_risk_than_the_estimate(y, signals, limit, q):
    family = cmix.PoissonBackground(cmix.Choice(signals), cmix.Multiples(30))
    fit, x = cmix.fit(y[:1], family), np.arange(max(y) + 1)
    pmf = fit.posterior(y).pmf(x[:, None])
    for loss, formula in [
        ("zero_one", np.not_equal),
        (cmix.TruncatedAbsolute(limit),) * 2,
        (cmix.Pinball(q),) * 2,
        (lambda a, x: np.sqrt(abs(a - x)),) * 2,
    ]:
        risks = formula(x[:, None], x) @ pmf
        chosen = risks[fit.denoise(y, loss), np.arange(len(y))]
        assert np.all(chosen <= risks.min(axis=0) * (1 + 1e-10) + 1e-14)
