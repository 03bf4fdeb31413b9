"""Encoding a column of many categories, timed against scikit-learn's own encoder."""

from functools import partial

import numpy as np
from sklearn.preprocessing import TargetEncoder

from benchmarks.harness import Job, close
from cmix.sklearn import ShrinkageEncoder


def jobs():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 10_000, (1_000_000, 1))
    shares = rng.beta(3, 7, 10_000)[X[:, 0]]
    targets = {"binary": rng.random(shares.size) < shares, "real": rng.normal(shares, 0.5)}
    for name, y in targets.items():
        yield Job(
            f"`ShrinkageEncoder`, 1e6 rows, 1e4 categories, {name} target",
            partial(ShrinkageEncoder().fit_transform, X, y),
            {"TargetEncoder": partial(TargetEncoder().fit_transform, X, y)},
            target=1,
            agree=close(0.05),  # the folds differ
        )
