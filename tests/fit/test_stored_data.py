"""Fits and checkpoints that version 0.1.0 stored, with the answers that it gave for them."""

import lzma
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cmix

DATA = Path(__file__).parents[1] / "fixtures"
STORED = pickle.loads(lzma.decompress((DATA / "fits_0.1.0.pickle.xz").read_bytes()))
STUDIES = {
    "counts": (cmix.paper.example3(), {"signal": 2, "background": (2 / 3) ** 0.5}, 2000),
    "normal": (cmix.NormalMeans(noise=1), {"mean": 0, "scale": 1.5}, 20),
}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_fit_opens_and_gives_its_answers(name):
    stored = STORED[name]
    fit, data = stored["fit"], stored["data"]
    columns = {key: column for key, column in data.items() if key != "y"}
    # Each version is within 1e-4 posterior standard deviations of the truth.
    error = 2e-4 * stored["posterior"].std().max()
    for posterior in stored["posterior"], fit.posterior(**data):
        # The first slice's readings were fitted, so they get exactly the stored members.
        assert_allclose(*(np.atleast_2d(m)[0] for m in (posterior.mean(), stored["mean"])), 1e-12)
        assert_allclose(posterior.mean(), stored["mean"], rtol=0, atol=error)
        assert_allclose(posterior.ppf(0.5), stored["median"], rtol=0, atol=error)
    updated = fit.update(data["y"], **columns)
    assert_allclose(updated.posterior(**data).mean(), stored["updated"], rtol=0, atol=error)
    assert type(fit.family).__name__ in repr(fit)
    for parameter in fit.family.free:
        low, high = fit.parameter(parameter).interval(0.9)
        assert np.all(low <= high)


def study(name, **options):
    family, truth, runs = STUDIES[name]
    return cmix.regret.simulate(family, family.given(**truth), [12], runs=runs, rng=4, **options)


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_study_resumes_and_its_seed_means_the_same_runs(name, tmp_path):
    checkpoint = shutil.copy(DATA / f"regret_{name}_0.1.0.json", tmp_path)
    assert_allclose(study(name, checkpoint=checkpoint).mean, study(name).mean, rtol=1e-4)


class Ramp(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * x / self.b**2

    def _ppf(self, q):
        return self.b * np.sqrt(q)


def ramp_study(top, **options):
    family = cmix.NormalMeans(noise=1, mean=0, scale=Ramp(a=0, b=top))
    return cmix.regret.simulate(family, family.given(scale=1), [12], runs=40, rng=4, **options)


def test_a_study_under_an_unnamed_prior_resumes(tmp_path):
    checkpoint = shutil.copy(DATA / "regret_ramp_0.1.0.json", tmp_path)
    assert_allclose(ramp_study(2, checkpoint=checkpoint).mean, ramp_study(2).mean, rtol=1e-4)


def test_unnamed_priors_are_told_apart(tmp_path):
    ramp_study(2, checkpoint=tmp_path / "study.json")
    with pytest.raises(ValueError, match=r"belongs to another study.*priors"):
        ramp_study(3, checkpoint=tmp_path / "study.json")
    first, same, other = (
        cmix.NormalMeans(noise=1, mean=stats.rv_histogram((counts, [0, 1, 2])))
        for counts in ([1, 2], [1, 2], [2, 1])
    )
    assert first == same != other
