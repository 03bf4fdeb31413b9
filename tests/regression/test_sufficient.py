"""The few rows that stand for many with equal errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cmix
from cmix._regression import tabulated


@pytest.mark.parametrize("method", ["mixture", "plugin"])
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("names", ["group", "covariates", "group covariates offset frequency"])
def test_they_give_the_fit_of_all_the_rows(monkeypatch, method, spread, names):
    rng = np.random.default_rng(0)
    group = np.r_[rng.integers(0, 8, 4000), 8, 9, 9]
    columns = rng.normal(5, 2, (group.size, 2))
    data = {"group": group, "covariates": columns, "offset": rng.normal(size=group.size)}
    data["frequency"] = rng.integers(1, 4, group.size)
    data = {name: data[name] for name in names.split()}
    y = spread * rng.normal(size=10)[group] + columns @ [0.3, 0] + rng.normal(0, 2, group.size)
    sufficient, sizes = tabulated.sufficient, []

    def counted(sample):
        sizes.append(sufficient(sample).size)
        return sufficient(sample)

    laws = []
    for reduce in counted, lambda sample: sample:
        monkeypatch.setattr(tabulated, "sufficient", reduce)
        laws.append(cmix.infer(y, cmix.sources.Normal(), se=1, method=method, **data))
    assert sizes[0] < 100
    assert_allclose(laws[0].mean(), laws[1].mean(), atol=2e-4)
    assert_allclose(laws[0].std(), laws[1].std(), rtol=2e-4)
    name = "log_evidence" if method == "mixture" else "log_likelihood"
    assert_allclose(*(getattr(law.fit, name) for law in laws), atol=2e-3)
