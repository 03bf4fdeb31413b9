"""Look-ups of bytes, which vector shuffles do in blocks, against NumPy's indexing."""

import numpy as np
import pytest

from cmix._core.gather import gather


@pytest.mark.parametrize("length", [0, 31, 256, 8192, 70_001])
@pytest.mark.parametrize("span", [1, 15, 16, 17, 100, 252])
def test_bytes_take_their_slices_rule_and_gaps_its_last_entry(length, span):
    rng, low = np.random.default_rng(span), 3
    counts = rng.integers(low, low + span, (2, length), np.uint8)
    counts[:, ::11] = 255
    rules = rng.integers(1, 256, (2, span + 1), np.uint8)
    rules[:, -1] = 0
    out = np.empty_like(counts)
    gather(counts, low, rules, None, out)
    wanted = np.take_along_axis(rules, np.minimum(counts - low, span).astype(int), axis=1)
    np.testing.assert_array_equal(out, wanted)
