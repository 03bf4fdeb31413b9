"""The path for one short array must give what the general path gives."""

import numpy as np
import pytest

import cmix
from cmix import shortcut
from cmix.losses import as_loss

rng = np.random.default_rng(8)
FAMILIES = {
    "poisson": (cmix.paper.example3(), rng.poisson(30, 300)),
    "scipy prior": (cmix.PoissonBackground(cmix.Choice([0, 2]), 1), rng.poisson(3, 1100)),
    "letters": (
        cmix.Finite(rng.dirichlet(np.ones(12), 5).reshape(5, 3, 4)),
        rng.choice([1, 3], 70),
    ),
    "flipping": (cmix.paper.example2(), rng.choice(2, 101)),
}


@pytest.mark.parametrize("case", FAMILIES)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("loss", ["squared", "absolute", "zero_one", cmix.TruncatedAbsolute(2)])
def test_it_equals_the_general_path(case, dtype, method, loss):
    family, y = FAMILIES[case]
    y = y.astype(dtype)
    with np.errstate(all="ignore"):
        found = shortcut.denoised(y, family, as_loss(loss, family), method)
    wanted = cmix.denoise(y, family, loss, method=method, axis=0)
    np.testing.assert_allclose(found, wanted, rtol=1e-13, strict=True)
