"""Kernels that read whole registers give right results at the ends of short arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cmix import codes
from cmix._core.gather import gather


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
@pytest.mark.parametrize("entries", [2, 7, 32])
def test_each_slice_is_looked_up_in_its_own_short_rule(dtype, entries):
    rng = np.random.default_rng(0)
    rules, which = rng.integers(999, size=(70, entries)).astype(dtype), rng.integers(70, size=200)
    counts, out = rng.integers(entries, size=(200, 50)), np.empty((200, 50), dtype)
    gather(counts, 0, rules, which, out)
    assert_array_equal(out, rules[which[:, None], counts])


@pytest.mark.parametrize("length", [2, 7, 8, 9])
@pytest.mark.parametrize("step", [1, -1, 2])
def test_short_sequences_have_the_lengths_that_they_have_alone(length, step):
    x = np.random.default_rng(0).integers(1, 9, (4001, length))[::step]
    found, some = codes.length(x, codes.Poisson(), axis=1), np.r_[:40, -40:0]
    assert_allclose(found[some], [codes.length(row, codes.Poisson()) for row in x[some]])
