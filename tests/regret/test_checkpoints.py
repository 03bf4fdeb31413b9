"""A checkpoint gives the numbers of the study that is asked for, or none."""

import json
import lzma
import pickle
import shutil
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from fixtures import questions, users_code
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cmix
from cmix import _studies, regret

pytestmark = pytest.mark.filterwarnings("ignore:.*too few runs")

DATA = Path(__file__).parents[1] / "fixtures"
OLD = pickle.loads(lzma.decompress((DATA / "format_0.pickle.xz").read_bytes()))["studies"]
STUDIES = questions.studies()
COUNTS = cmix.paper.example3()
RATES = COUNTS.given(signal=2, background=(2 / 3) ** 0.5)
DENSE = cmix.NormalMeans(noise=1)
CHANGED = r"another study: the same seed now gives other numbers.*regret.read_checkpoint"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.json"


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", OLD)
def test_a_finished_study_of_the_release_returns_its_curve(name, path):
    path.write_bytes(OLD[name]["finished"])
    for curve in regret.read_checkpoint(path), *(STUDIES[name](checkpoint=path) for _ in range(2)):
        assert_array_equal([curve.mean, curve.stderr], [OLD[name]["mean"], OLD[name]["stderr"]])


@pytest.mark.parametrize("name", sorted(OLD.keys() - {"default priors"}))
def test_an_unfinished_study_of_the_release_resumes(name, path):
    path.write_bytes(OLD[name]["unfinished"])
    done = regret.read_checkpoint(path).runs
    curve = STUDIES[name](checkpoint=path)
    assert (done < curve.runs).all()
    assert_allclose(curve.mean, OLD[name]["mean"], rtol=1e-4)


def test_runs_under_the_releases_default_priors_are_not_pooled_with_todays(path):
    stored, study = OLD["default priors"], STUDIES["default priors"]
    path.write_bytes(stored["unfinished"])
    with pytest.raises(ValueError, match=CHANGED):
        study(checkpoint=path)
    assert path.read_bytes() == stored["unfinished"]
    assert regret.read_checkpoint(path).runs == 12
    path.write_bytes(stored["finished"])
    for old in study(checkpoint=path), pickle.loads(stored["curve"]):
        with pytest.raises(ValueError, match=r"curves\[0\] is of another estimator.*0.1.0"):
            regret.merge([old, study(rng=5, runs=2)])


def test_runs_of_an_unchanged_estimator_are_pooled_with_the_releases():
    old = pickle.loads(OLD["counts"]["curve"])
    assert (regret.merge([old, STUDIES["counts"](rng=5, runs=10)]).runs == 40_010).all()


def test_a_long_study_of_the_release_resumes_without_repeating_its_runs(path, monkeypatch):
    monkeypatch.setattr(_studies.runner, "_FEW_BLOCKS", 1)
    path.write_bytes(OLD["counts"]["unfinished"])
    firsts, run_block = [], _studies.runner._run_block
    monkeypatch.setattr(
        _studies.runner, "_run_block", lambda *call: firsts.append(call[-1]) or run_block(*call)
    )
    assert_allclose(STUDIES["counts"](checkpoint=path).mean, OLD["counts"]["mean"], rtol=1e-9)
    size = json.loads(path.read_text())["study"]["block_runs"]
    assert size not in firsts and 2 * size in firsts


def test_a_change_of_default_priors_keeps_finished_studies_and_pools_nothing(path, monkeypatch):
    study = partial(regret.simulate, DENSE, DENSE.given(mean=0, scale=1), 8, runs=8)
    finished, pickled = study(checkpoint=path), pickle.dumps(study(rng=1, runs=2))
    others = {"mean": stats.norm(), "scale": stats.lognorm(1)}
    monkeypatch.setattr(cmix.NormalMeans, "default_priors", lambda *_: others)
    assert_array_equal(study(checkpoint=path).mean, finished.mean)
    new = study(rng=2, runs=2)
    assert regret.merge([study(checkpoint=path), pickle.loads(pickled)]).runs == 10
    for old in study(checkpoint=path), pickle.loads(pickled), regret.read_checkpoint(path):
        with pytest.raises(ValueError, match=r"another estimator.*other numbers"):
            regret.merge([old, new])


def module_with(monkeypatch, source):
    module = ModuleType("elsewhere")
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, "elsewhere", module)
    return module


@pytest.mark.parametrize("part", ["method", "loss", "family"])
def test_a_change_in_another_module_is_caught(part, path, monkeypatch):
    def study(factor, **options):
        module = module_with(monkeypatch, f"def scaled(v): return {factor} * v")

        def joint(flip):
            return users_code.flipped_bit(module.scaled(flip))

        bits = cmix.Finite.from_function(joint, flip=cmix.Choice([0.2, 0.7]))
        arguments = {
            "method": (COUNTS, RATES, 5, "squared", lambda y: module.scaled(y)),
            "loss": (COUNTS, RATES, 5, lambda a, x: module.scaled(abs(a - x))),
            "family": (bits, bits.given(flip=0.2), 5),
        }[part]
        return regret.simulate(*arguments, runs=50, **options)

    first = study(0.5, checkpoint=path)
    stored = path.read_bytes()
    assert_array_equal(study(0.5 + 1e-12, checkpoint=path).mean, first.mean)
    with pytest.raises(ValueError, match=CHANGED):
        study(0.51, checkpoint=path)
    assert path.read_bytes() == stored
    assert regret.merge([again(first), study(0.5, rng=1)]).runs == 100
    with pytest.raises(ValueError, match="another estimator"):
        regret.merge([again(first), study(0.51, rng=1)])


@pytest.mark.skipif(not hasattr(stats, "Normal"), reason="SciPy has no new-style laws")
def test_a_change_of_a_new_style_law_in_a_closure_is_caught(path):
    def study(law):
        def method(y):
            return y * law.cdf(y)

        return regret.simulate(COUNTS, RATES, 5, method=method, runs=20, checkpoint=path)

    study(stats.Normal(mu=1, sigma=2))
    with pytest.raises(ValueError, match="another study"):
        study(stats.Normal(mu=2, sigma=2))


def test_a_method_with_draws_of_its_own_is_pooled_by_its_description():
    rng = np.random.default_rng(0)
    study = partial(regret.simulate, COUNTS, RATES, 5, method=lambda y: y * rng.random(), runs=9)
    assert regret.merge([again(study(rng=0)), study(rng=1)]).runs == 18


def test_the_earliest_files_open(tmp_path):
    def ramp_study(top, **options):
        family = cmix.NormalMeans(noise=1, mean=0, scale=users_code.Ramp(a=0, b=top))
        return regret.simulate(family, family.given(scale=1), [12], runs=40, rng=4, **options)

    path = shutil.copy(DATA / "regret_ramp_0.1.0.json", tmp_path)
    with pytest.raises(ValueError, match="another study"):
        ramp_study(3, checkpoint=path)
    assert_allclose(ramp_study(2, checkpoint=path).mean, ramp_study(2).mean, rtol=1e-4)
    with pytest.raises(ValueError, match=r"another study.*priors"):
        ramp_study(3, checkpoint=path)
    for name, family, truth, runs in [
        ("counts", COUNTS, RATES, 2000),
        ("normal", DENSE, DENSE.given(mean=0, scale=1.5), 20),
    ]:
        path = shutil.copy(DATA / f"regret_{name}_0.1.0.json", tmp_path)
        curve = regret.simulate(family, truth, [12], runs=runs, rng=4, checkpoint=path)
        assert curve.mean == float.fromhex(json.loads(Path(path).read_text())["mean"][0])


def test_a_checkpoint_without_runs_has_no_curve(path):
    with pytest.raises(ZeroDivisionError):
        regret.simulate(COUNTS, RATES, 5, method=lambda y: 1 / 0, checkpoint=path)
    with pytest.raises(ValueError, match="no runs yet"):
        regret.read_checkpoint(path)
