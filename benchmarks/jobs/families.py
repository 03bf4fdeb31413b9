"""Families with continuous priors, under each method and loss.

From T = 1e5 the aim is twice the faster peer; below that, NumPy's time. From T = 1e5 the plug-in
is the peer of the mixture too, since the two agree to about the mixture's accuracy.
"""

from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import cmix
from benchmarks.family_peers import methods, models
from benchmarks.harness import Job
from cmix import UNKNOWN

SECONDS = 0.02
SIZES = {1000: "1e3", 100_000: "1e5", 10_000_000: "1e7"}
METHODS = ("mixture", "plugin")
COLUMNS = {
    "se": lambda rng, size: rng.uniform(0.5, 2, size),
    "exposure": lambda rng, size: rng.uniform(1, 9, size),
    "trials": lambda rng, size: rng.poisson(30, size),
}


class Case(NamedTuple):
    name: str
    family: cmix.Family
    truth: dict[str, Any]
    column: str | None
    model: Any
    limit: float = 0.5  # of the truncated loss

    def draw(self, size):
        """The readings, the keywords that go with them, and both as the peers take them."""
        rng = np.random.default_rng(20270104)
        keywords = {self.column: COLUMNS[self.column](rng, size)} if self.column else {}
        y = self.family.given(**self.truth).sample(size, rng, **keywords)[1]
        return y, keywords, (y, *keywords.values())

    def losses(self):
        """Each loss by name, with the statistic that a peer takes for it."""
        losses = {
            "squared": ("squared", attrgetter("mean")),
            "absolute": ("absolute", methodcaller("ppf", 0.5)),
            "pinball": (cmix.Pinball(0.8), methodcaller("ppf", 0.8)),
            "truncated": (
                cmix.TruncatedAbsolute(self.limit),
                methodcaller("truncated", self.limit),
            ),
        }
        if self.family.alphabet is not None:
            losses["zero_one"] = "zero_one", methodcaller("ppf", 0.5)
            losses["array"] = [[0, 3], [1, 0]], lambda law: law.share > 0.25
            losses["callable"] = (lambda a, x: 3 * (a < x) + (a > x)), methodcaller("ppf", 0.75)
        return losses


EVERYDAY = [
    Case(
        "NormalMeans", cmix.NormalMeans(noise=1), {"mean": 1, "scale": 2}, "se", models.NormalMeans
    ),
    Case(
        "sparse NormalMeans",
        cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN),
        {"scale": 3, "sparsity": 0.7},
        "se",
        models.SparseMeans,
    ),
    Case("GammaPoisson", cmix.GammaPoisson(), {"shape": 3, "mean": 2}, "exposure", models.Rates),
    Case(
        "BetaBinomial",
        cmix.BetaBinomial(),
        {"mean": 0.3, "concentration": 20},
        "trials",
        models.Proportions,
        limit=0.1,
    ),
    Case(
        "Levels",
        cmix.Levels([-1, 1], noise=UNKNOWN),
        {"noise": 1, "probabilities": [0.3, 0.7]},
        None,
        models.Levels,
    ),
    Case(
        "Custom",
        cmix.Custom(
            lambda p: [1 - p.share, p.share],
            lambda x, p: stats.logistic(x, p.width),
            [0, 3],
            share=stats.uniform(),
            width=stats.expon(),
        ),
        {"share": 0.3, "width": 0.8},
        None,
        models.Logistic,
    ),
]
SHIFTED = Case(
    "sparse NormalMeans with unknown mean",
    cmix.NormalMeans(noise=1, sparsity=UNKNOWN),
    {"mean": 1, "scale": 3, "sparsity": 0.7},
    "se",
    models.ShiftedSparseMeans,
)
REPLICATES = Case(
    "NormalMeans with 3 replicates",
    cmix.NormalMeans(noise=UNKNOWN, replicates=3),
    {"noise": 2, "mean": 1, "scale": 2},
    None,
    models.Replicates,
)
BACKGROUND = Case(
    "GammaPoisson with a background",
    cmix.GammaPoisson(background=0.5),
    {"shape": 3, "mean": 2},
    "exposure",
    models.RatesInBackground,
)
FOUR_UNKNOWNS = Case(
    "GammaPoisson with 4 unknowns",
    cmix.GammaPoisson(sparsity=UNKNOWN, background=UNKNOWN),
    {"shape": 3, "mean": 2, "sparsity": 0.3, "background": 0.5},
    "exposure",
    None,
)


def close(share):
    """The mean distance is at most this share of the answers' spread. A few decisions may flip."""

    def agree(ours, theirs):
        distance = np.mean(np.abs(np.subtract(ours, theirs, dtype=float))) / np.std(ours)
        assert distance <= share, distance

    return agree


def same_moments(ours, theirs):
    """Random draws can agree only in law."""
    for axis in (0, None):
        ratio = ours.var(axis=axis).mean() / theirs.var(axis=axis).mean()
        assert abs(ratio - 1) < 0.02, ratio
    assert abs(ours.mean() - theirs.mean()) < 0.01 * ours.std()


def jobs():
    for case in [*EVERYDAY, REPLICATES]:
        yield from plug_in_rows(case, 100_000, METHODS, case.losses())
    yield from plug_in_rows(SHIFTED, 100_000, METHODS, SHIFTED.losses(), share=3e-3)
    yield from plug_in_rows(BACKGROUND, 1000, ["plugin"], BACKGROUND.losses())
    for case in EVERYDAY:
        yield from plug_in_rows(case, 1000, ["plugin"], ["truncated"])
        yield hermite_row(case)
    for case in EVERYDAY:
        yield from posterior_rows(case)
    for case in EVERYDAY:
        yield slices_row(case, 100)
    yield slices_row(EVERYDAY[0], 2000)
    yield from rows_beside_the_mean(BACKGROUND, 100_000, ["absolute", "truncated"])
    yield from rows_beside_the_mean(FOUR_UNKNOWNS, 30, ["absolute"])
    for case in EVERYDAY[2:5]:
        yield from plug_in_rows(case, 10_000_000, ["mixture"], ["absolute"])


def plug_in_rows(case, size, ways, losses, share=3e-4):
    y, keywords, columns = case.draw(size)
    for method in ways:
        for name in losses:
            loss, statistic = case.losses()[name]
            peer = partial(methods.plug_in, case.model, statistic, columns)
            others = {"NumPy plug-in": peer}
            if size > 1000 and case is not REPLICATES:
                others["Numba plug-in"] = partial(peer, compiled=True)
            yield Job(
                f"{case.name}, T = {SIZES[size]}, {method}, {name}",
                partial(cmix.denoise, y, case.family, loss, method=method, **keywords),
                others,
                target=("best", 2 if size > 1000 else 1),
                agree=close(share),
            )


def hermite_row(case):
    y, keywords, columns = case.draw(1000)
    return Job(
        f"{case.name}, T = 1e3, mixture, absolute",
        partial(cmix.denoise, y, case.family, "absolute", **keywords),
        {
            "NumPy Gauss–Hermite": lambda: methods.median_of_members(
                *methods.hermite(case.model, columns)
            )
        },
        target=("best", 1),
        agree=close(1e-3),
    )


def posterior_rows(case):
    """Both sides have fitted beforehand."""
    y, keywords, columns = case.draw(100_000)
    posterior = cmix.fit(y, case.family, **keywords).posterior(y, **keywords)
    theta, rng = case.model.fit(*columns, False), np.random.default_rng(0)

    def row(name, ours, theirs, agree):
        name = f"{case.name}, T = 1e5, Posterior.{name}"
        return Job(name, ours, {"NumPy plug-in": theirs}, target=("best", 2), agree=agree)

    statistics = [
        ("mean", posterior.mean, attrgetter("mean")),
        ("std", posterior.std, methodcaller("std")),
        ("cdf", partial(posterior.cdf, 0.4), methodcaller("cdf", 0.4)),
        ("sf", partial(posterior.sf, 0.4), lambda law: 1 - law.cdf(0.4)),
        ("ppf", partial(posterior.ppf, 0.9), methodcaller("ppf", 0.9)),
        ("interval", posterior.interval, lambda law: (law.ppf(0.025), law.ppf(0.975))),
    ]
    if case.family.alphabet is not None:
        top = case.family.alphabet[1]
        statistics.append(("pmf", partial(posterior.pmf, top), methodcaller("pmf", top)))
    if case.model is models.SparseMeans:
        statistics += [
            ("null_probability", posterior.null_probability, methodcaller("null_probability")),
            ("lfsr", posterior.lfsr, methodcaller("lfsr")),
            ("discoveries", posterior.discoveries, methodcaller("discoveries", 0.05)),
        ]
    for name, ours, statistic in statistics:
        theirs = partial(methods.at_optimum, case.model, theta, statistic, columns)
        yield row(name, ours, theirs, close(1e-3))
    yield row(
        "sample(10)",
        partial(posterior.sample, 10, rng),
        lambda: case.model.law(*theta, *columns).draw((10, y.size), rng),
        same_moments,
    )


def slices_row(case, slices):
    y, keywords, columns = case.draw((slices, 20))
    return Job(
        f"{case.name}, {slices:,} slices of 20, squared",
        partial(cmix.denoise, y, case.family, axis=1, **keywords),
        {"NumPy grid": partial(methods.means_of_slices, case.model, columns)},
        target=("best", 2 if y.size >= 100_000 else 1),
        agree=close(3e-4),
    )


def rows_beside_the_mean(case, size, losses):
    """No plain peer is practical, so the limit is cmix's own posterior mean, with its fit."""
    y, keywords, _ = case.draw(size)
    call = partial(cmix.denoise, y, case.family, **keywords)
    for name in losses:
        yield Job(
            f"{case.name}, T = {SIZES.get(size, size)}, mixture, {name}",
            partial(call, case.losses()[name][0]),
            limits={"the mean": call},
            target=("the mean", 0.2),
        )
