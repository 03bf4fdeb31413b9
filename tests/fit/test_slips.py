"""Messages for the slips that people make in a call."""

import numpy as np
import pytest

import cmix

Y = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    "arguments, keywords, advice",
    [
        ((), {"se": 1, "groups": [0, 0, 1]}, "Did you mean group="),
        ((), {"se": 1, "weights": [1, 2, 1]}, "Did you mean frequency="),
        ((), {"se": 1, "time": [0, 1, 2]}, "sources.Walk"),
        ((np.ones(3),), {}, "se=se"),
        ((cmix.sources.Walk(),), {}, r"Normal\(noise=cmix.UNKNOWN\)"),
    ],
)
def test_the_message_names_the_mend(arguments, keywords, advice):
    with pytest.raises(TypeError, match=advice):
        cmix.denoise(Y, *arguments, **keywords)


def test_denoise_takes_the_accuracy_that_fit_does():
    family = cmix.NormalMeans(noise=1)
    found = cmix.denoise(Y, family, tol=1e-8)
    np.testing.assert_allclose(found, cmix.fit(Y, family, tol=1e-8).denoise(Y), rtol=0, atol=1e-8)
    assert not np.array_equal(found, cmix.denoise(Y, family))
    with pytest.raises(ValueError, match="tol"):
        cmix.denoise(Y, family, tol=2)
