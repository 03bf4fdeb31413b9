"""Each limit of size in docs/limits.md: a job past it is refused, and one near it is right."""

import tracemalloc

import numpy as np
import pytest
from cases import erasure_table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import Choice, ConvergenceError, domains, pieces

EXAMPLE3 = cmix.paper.example3()
HALVES = cmix.PoissonBackground(1, 1)


def distance(estimate, x):
    return abs(estimate - x)


def grid(signals, backgrounds):
    return cmix.PoissonBackground(Choice(1 + np.arange(signals)), Choice(np.arange(backgrounds)))


class TwoShares(cmix.Family):
    """X is a quarter or three quarters of the count, on average: a law of several pieces."""

    parameters = {}
    columns = {"y": domains.Column(domains.COUNTS)}

    def log_likelihood(self, theta, rows):
        return stats.geom.logpmf(rows.y + 1, 1e-3)

    def conditional(self, theta, rows):
        return [pieces.Binomial(rows.y, 0.25, 0.4), pieces.Binomial(rows.y, 0.75, 0.6)]


def with_parameters(**priors):
    return cmix.Finite.from_function(lambda **_: [[0.5, 0.5]], **priors)


PAST = {
    "count": (lambda: cmix.denoise(2**53 + 1, HALVES), r"2\^53"),
    "members": (lambda: cmix.fit(1, grid(2049, 2048)), "4196352 members"),
    "multiples": (lambda: cmix.fit(10**9, EXAMPLE3), "larger units"),
    "multiples, plug-in": (lambda: cmix.fit(10**9, EXAMPLE3, method="plugin"), "larger units"),
    "long finite prior": (
        lambda: cmix.fit(1, cmix.GammaPoisson(stats.randint(1, 10**12), 1), method="plugin"),
        "shape need 999999999999 members",
    ),
    "far from the prior": (
        lambda: cmix.fit(10**5, cmix.PoissonBackground(stats.geom(0.5), stats.geom(0.5))),
        "nearer to the readings",
    ),
    "cells": (
        lambda: cmix.fit(1, with_parameters(a=stats.norm(), b=Choice(range(2**16 + 1)))),
        "limit is 65536",
    ),
    "continuous": (
        lambda: cmix.fit(1, with_parameters(**dict.fromkeys("abcde", stats.norm()))),
        "limit is 4",
    ),
    "levels": (lambda: cmix.Levels(range(5), noise=1), "at most 4"),
    "spread": (lambda: cmix.denoise(10**14, HALVES, "zero_one"), "more than 33554432 values"),
    "callable": (lambda: cmix.denoise(10**12, HALVES, distance), "more than 4096 values"),
    "pieces": (lambda: cmix.denoise(4096, TwoShares(), "zero_one"), "more than 4096 values"),
    "splits": (lambda: cmix.fit(10**15, cmix.GammaPoisson(2, 5e14, 0, 5e14)), "32768 ways"),
}


@pytest.mark.parametrize("name", PAST)
def test_a_job_past_a_limit_is_refused(name):
    call, message = PAST[name]
    with pytest.raises((ConvergenceError, ValueError), match=message):
        call()


def test_a_hopeless_tail_is_refused_without_weighing_it():
    calls = []

    def joint(n):
        calls.append(n)
        return erasure_table(1 / n, 0.2)

    with pytest.raises(ConvergenceError, match="too heavy"):
        cmix.fit([0, 1], cmix.Finite.from_function(joint, n=stats.yulesimon(1)))
    assert len(calls) < 10_000


def test_jobs_near_the_limits():
    assert cmix.denoise(7, grid(2048, 2048)) == pytest.approx(7 * 0.56, rel=0.1)
    assert cmix.denoise(10**6, EXAMPLE3) == pytest.approx(10**6, rel=1e-4)
    assert cmix.denoise(120_000, HALVES, distance) == 60_000
    assert cmix.denoise(400, TwoShares(), "zero_one") == 300
    family = cmix.GammaPoisson(2, 1e6, 0, 2e6)
    assert cmix.denoise(3_000_000, family) == pytest.approx(1e6, rel=1e-5)


def test_a_batch_with_too_many_members_is_split():
    family = grid(300, 300)
    y = 10 + np.arange(60)[:, None] * [1, 2]
    fit = cmix.fit(y, family, axis=1)
    for b in (0, 29, 30, 59):
        assert_allclose(fit.denoise(y)[b], cmix.denoise(y[b], family), rtol=1e-12)


def test_a_huge_count_needs_no_array_as_long_as_itself():
    y = np.r_[np.ones(1000, int), 10**9]
    tracemalloc.start()
    estimates = cmix.denoise(y, HALVES, "absolute")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimates[-1] == 5 * 10**8
    assert peak < 50e6


@pytest.mark.slow
@pytest.mark.parametrize("axis", [None, 1])
def test_an_array_of_more_than_2_to_the_31_bytes(axis):
    y = np.full((3, 2**31 // 3 + 1000), 4, np.uint8)
    y[-1, -3:] = [0, 8, 200]
    fit = cmix.fit(y, cmix.PoissonBackground(Choice([1, 9]), 3), axis=axis)
    ends = stats.poisson.logpmf([4, 0, 8, 200], 4)
    log_likelihood = (y.size - 3) * ends[0] + ends[1:].sum()
    assert np.sum(fit.log_evidence + np.log(2)) == pytest.approx(log_likelihood, rel=1e-12)
    fit.denoise(y, "absolute", out=y)
    assert_array_equal(y[-1, -3:], [0, 2, 50])
    assert y.reshape(-1)[:-3].min() == y.reshape(-1)[:-3].max() == 1
