"""Estimated standard errors and measured backgrounds, against ashr and the same calls without."""

from functools import partial

import numpy as np

import cmix
from benchmarks import ashr
from benchmarks.harness import Job, close, within
from benchmarks.noise_quality import moderated

T, GENES, DF = 1_000_000, 20_000, 4


def with_intervals_and_signs(y, se):
    law = cmix.infer(y, se=se, df=DF)
    return law.mean(), law.interval(0.95), law.lfsr()


def beats(raw):
    def agree(ours, x):
        assert np.linalg.norm(ours - x) < np.linalg.norm(raw - x)

    return agree


def jobs():
    rng = np.random.default_rng(0)
    x, sd = rng.normal(0, 3, T) * (rng.random(T) < 0.2), np.sqrt(4 / rng.chisquare(4, T))
    y, se = rng.normal(x, sd), sd * np.sqrt(rng.chisquare(DF, T) / DF)
    with ashr.session(y[:GENES], moderated(se[:GENES], DF)[0]) as r:
        yield Job(
            "20,000 genes with `df=4`, to intervals and `lfsr`",
            partial(with_intervals_and_signs, y[:GENES], se[:GENES]),
            {"ashr on moderated errors": partial(r, "signs")},
            20,
            lambda ours, theirs: close(0.3)(ours[0], theirs),
        )
    for name, family in ("the default call", None), ("`NormalMeans`", cmix.NormalMeans(noise=1)):
        call, plain = partial(cmix.denoise, y, family, se=se, df=DF), {"se": sd}
        peers = {"without `df`": partial(cmix.denoise, y, family, **plain)}
        yield Job(f"`df`, {name}, T = 1e6", call, peers, within(5), beats(y), x.copy, (y, se))

    x, b = rng.gamma(1, 2, T), rng.gamma(4, 3, T)
    on, off = rng.poisson(x + 0.3 * b), rng.poisson(b)
    for name, family in ("the default call", None), ("`GammaPoisson`", cmix.GammaPoisson()):
        call = partial(cmix.denoise, on, family, off=off, alpha=0.3)
        peers = {"without `off`": partial(cmix.denoise, on, family, exposure=1)}
        agree = beats(on - 0.3 * off)
        yield Job(f"`off`, {name}, T = 1e6", call, peers, within(5), agree, x.copy, (on, off))
