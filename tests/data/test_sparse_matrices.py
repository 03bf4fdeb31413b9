"""scipy.sparse readings give what their dense form does."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import cmix
from cmix._data import sparse as blocks

RATES = cmix.GammaPoisson(cmix.Choice([0.5, 3]), cmix.Choice([0.1, 0.5]))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("exposure", [(), (400,), (6, 1), (6, 400)], ids=str)
@pytest.mark.parametrize("family", [RATES, None], ids=["named", "default"])
def test_fits_match(family, exposure, axis, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 900)
    rng = np.random.default_rng(0)
    y, data = rng.poisson(0.1, (6, 400)), {"exposure": rng.uniform(0.5, 2, exposure)}
    wanted = cmix.denoise(y, family, axis=axis, **data)
    matrix = sparse.coo_array(y)
    fit = cmix.fit(matrix, family, axis=axis, **data)
    near = {"rtol": 1e-9 if family else 2e-2}
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        assert_allclose(each.denoise(matrix, **data), wanted, **near)
    twice = cmix.fit(y, family, axis=axis, frequency=2, **data).denoise(y, **data)
    assert_allclose(fit.update(matrix, **data).denoise(y, **data), twice, **near)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.dok_array])
def test_results_are_plain_arrays(kind):
    y = np.array([[0, 2, 0], [1, 0, 0]])
    for family in (RATES, cmix.paper.example3()):
        for found in (cmix.denoise(kind(y), family), cmix.infer(kind(y), family).mean()):
            assert type(found) is np.ndarray
            assert_allclose(found, cmix.denoise(y, family))


@pytest.mark.parametrize(("axis", "exposure"), [(None, ()), (1, ()), (1, (4000,))], ids=str)
def test_a_fit_never_holds_the_dense_matrix(axis, exposure):
    rng = np.random.default_rng(0)
    cells = rng.integers(1000, size=8000), rng.integers(4000, size=8000)
    y, exposure = sparse.coo_array((np.ones(8000), cells)), rng.uniform(0.5, 2, exposure)
    tracemalloc.start()
    fit = cmix.fit(y, RATES, axis=axis, exposure=exposure)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000 * 4000 / 2 and "4,000,000 positions" in repr(fit)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_estimates_need_little_more_memory_than_their_own(axis):
    rng = np.random.default_rng(0)
    cells = rng.integers(2000, size=8000), rng.integers(2000, size=8000)
    y = sparse.coo_array((np.ones(8000), cells))
    tracemalloc.start()
    means = cmix.infer(y, RATES, axis=axis).mean()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * means.nbytes
    assert_allclose(means, cmix.denoise(y.toarray(), RATES, axis=axis))


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("frequency", [{}, {"frequency": np.arange(7) % 3}], ids=["", "frequency"])
def test_every_result_matches(axis, frequency, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 16)
    rng = np.random.default_rng(0)
    y, se = rng.normal(0, 3, (5, 7)) * (rng.random((5, 7)) < 0.4), rng.uniform(0.5, 2, 7)
    y[2, 4] = np.nan
    family = cmix.NormalMeans(noise=1, mean=0, scale=3, sparsity=cmix.Choice([0.2, 0.9]))
    law, dense = (
        cmix.infer(each, family, axis=axis, se=se, **frequency) for each in (sparse.csr_array(y), y)
    )
    questions = [
        lambda law: law.table(),
        lambda law: law.interval(),
        lambda law: law.cdf(np.array([0, 1.0])[:, None, None]),
        lambda law: law.ppf(np.linspace(0.1, 0.9, 7)),
        lambda law: law.discoveries(0.3),
        lambda law: law.sample(2, rng=0),
        lambda law: pickle.loads(pickle.dumps(law)).mean(),
        lambda law: law.fit.predictive(sparse.csc_array(y), se=se),
    ]
    for ask in questions:
        assert_allclose(ask(law), ask(dense), atol=1e-12)
    if not frequency:  # blocks take their draws in another order; this is five standard errors
        ours, theirs = (each.probability_best(draws=31_250) for each in (law, dense))
        assert_allclose(ours, theirs, atol=0.02)
    out = np.empty(y.shape)
    cmix.denoise(sparse.csr_array(y), family, axis=axis, se=se, out=out, **frequency)
    assert_allclose(out, dense.mean(), atol=1e-12)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_bad_reading_is_named_by_its_place(axis, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 8)
    y = sparse.lil_array((5, 7))
    y[3, 6] = -1
    with pytest.raises(ValueError, match=r"y\[3, 6\] is -1"):
        cmix.fit(y, RATES, axis=axis)
    y[3, 6] = 900
    with pytest.warns(cmix.MisfitWarning, match=r"y\[3, 6\] is 900"):
        cmix.fit(y, RATES, axis=axis)
    with pytest.raises(ValueError, match=r"y\[3, 6\] is 900.* no member"):
        cmix.fit(y, cmix.PoissonBackground(0, 0), axis=axis)
