"""Fits and posteriors that version 0.1.0 pickled, with the answers that it gave for them."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

PATH = Path(__file__).parent / "data" / "fits_0.1.0.pickle.xz"
STORED = pickle.loads(lzma.decompress(PATH.read_bytes()))


@pytest.mark.parametrize("name", STORED)
def test_a_stored_fit_opens_and_gives_its_answers(name):
    stored = STORED[name]
    fit, data = stored["fit"], stored["data"]
    columns = {key: column for key, column in data.items() if key != "y"}
    # Each version is within 1e-4 posterior standard deviations of the truth.
    error = 2e-4 * stored["posterior"].std().max()
    for posterior in stored["posterior"], fit.posterior(**data):
        assert_allclose(posterior.mean(), stored["mean"], rtol=1e-12)
        assert_allclose(posterior.ppf(0.5), stored["median"], rtol=0, atol=error)
    updated = fit.update(data["y"], **columns)
    assert_allclose(updated.posterior(**data).mean(), stored["updated"], rtol=0, atol=error)
    assert type(fit.family).__name__ in repr(fit)
    for parameter in fit.family.free:
        low, high = fit.parameter(parameter).interval(0.9)
        assert np.all(low <= high)
