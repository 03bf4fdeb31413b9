"""The runner of Monte Carlo studies: pooling, executors, checkpoints and curves."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cmix
from cmix import _studies, regret
from cmix._optional import require

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.json"


def uniform(rng, runs):
    return rng.random((2, runs)) * [[1], [10]], 7.0


def run(block=uniform, **changes):
    study = {"description": {"quantity": "uniform"}, "lengths": [1, 10], "runs": 450}
    return _studies.run(block, **{**study, "block_runs": 100, **changes})


def assert_same(a, b):
    for name in ("lengths", "mean", "stderr", "envelope", "runs"):
        assert_array_equal(getattr(a, name), getattr(b, name))


def recording(seen, offset=0.0):
    def block(rng, runs):
        values = offset + uniform(rng, runs)[0]
        if rng.bit_generator.seed_seq.entropy:  # which is 0 for the reference runs
            seen.append(values)
        return values

    return block


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(2, 300), st.integers(1, 100), st.sampled_from([0.0, -0.5, 1e6]))
def test_pooled_blocks_equal_the_statistics_of_all_runs(runs, block_runs, offset):
    seen = []
    curve = run(recording(seen, offset), runs=runs, block_runs=block_runs)
    values = np.hstack(seen)
    assert np.unique(values).size == 2 * runs
    assert_allclose(curve.mean, values.mean(axis=1), rtol=1e-13, atol=1e-14)
    assert_allclose(curve.stderr, values.std(axis=1, ddof=1) / runs**0.5, rtol=1e-8)
    assert_allclose(curve.effective_runs, abs(values).sum(1) ** 2 / (values**2).sum(1))
    assert_array_equal(curve.total, curve.mean * [1, 10])


def test_one_run_or_an_infinite_value_has_an_infinite_error():
    assert_array_equal(run(runs=1).stderr, np.inf)
    curve = run(lambda rng, runs: np.where(rng.random((2, runs)) < 0.01, np.inf, 1))
    assert_array_equal([curve.mean, curve.stderr], np.inf)


def test_threads_and_processes_give_the_same_bits():
    with cmix.threads(1):
        expected = run()
    with cmix.threads(3):
        assert_same(run(), expected)
    with ThreadPoolExecutor(2) as pool:
        assert_same(run(executor=pool), expected)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        sent = run(lambda rng, runs: (rng.random((2, runs)) * [[1], [10]], 7.0), executor=pool)
    assert_same(sent, expected)
    assert (run(rng=1).mean != expected.mean).all()
    assert_same(run(rng=np.random.default_rng(0)), expected)


def test_a_long_study_has_few_blocks_pending():
    class Counting(ThreadPoolExecutor):
        submitted = 0

        def submit(self, *call):
            self.submitted += 1
            if self.submitted == _studies.execution.MAX_PENDING:
                gate.set()
            return super().submit(*call)

    def failing(rng, runs):
        gate.wait(30)
        raise ZeroDivisionError

    gate = threading.Event()
    with Counting(1) as pool, pytest.raises(ZeroDivisionError):
        run(failing, runs=10**15, executor=pool)
    assert pool.submitted == _studies.execution.MAX_PENDING


def test_ctrl_c_stops_the_caller_and_the_threads():
    first, stopped = threading.Lock(), threading.Event()

    def endless(rng, runs):
        if first.acquire(blocking=False):
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            for _ in _studies.interruptible(range(3000)):
                time.sleep(0.01)
        except CancelledError:
            stopped.set()
            raise

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
            run(endless, executor=pool)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert stopped.is_set()


@pytest.mark.parametrize("rng", [0, None])
def test_an_interrupted_study_resumes(tmp_path, rng):
    path, calls, seen = tmp_path / "study.json", itertools.count(), []

    def interrupted(rng, runs):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return recording(seen)(rng, runs)

    with cmix.threads(1):
        with pytest.raises(KeyboardInterrupt):
            run(interrupted, rng=rng, checkpoint=path)
        assert json.loads(path.read_text())["done"] == 300
        resumed = run(interrupted, rng=rng, checkpoint=path)
    assert_array_equal(seen.pop(3), seen[0])  # the one block that was run again
    assert np.hstack(seen).shape == (2, 450)
    assert_allclose(resumed.mean, np.hstack(seen).mean(axis=1))
    assert_same(run(None, rng=rng, checkpoint=path), resumed)
    assert rng is None or (resumed.mean == run().mean).all()
    assert os.listdir(tmp_path) == ["study.json"]


KILLED = """
import itertools, os, signal, sys
from cmix import _studies, regret
_studies.runner.SAVE_EVERY, calls = 0, itertools.count()
def block(rng, runs):
    if next(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return rng.random((2, runs)) * [[1], [10]], 7.0
_studies.run(block, {"quantity": "uniform"}, [1, 10], 450, block_runs=100, checkpoint=sys.argv[1])
"""


def test_a_killed_study_resumes(tmp_path):
    path = tmp_path / "study.json"
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    child = subprocess.run([sys.executable, "-c", KILLED, path], env=environment)
    assert child.returncode == -signal.SIGKILL
    assert json.loads(path.read_text())["done"] == 200
    assert_same(run(checkpoint=path), run())


def test_a_version_1_checkpoint_resumes(tmp_path):
    resumed = run(checkpoint=shutil.copy(FIXTURE, tmp_path))
    assert_allclose([resumed.mean, resumed.stderr], [run().mean, run().stderr], rtol=1e-14)


@pytest.mark.parametrize(
    ("damage", "changes", "message"),
    [
        (lambda text: b"", {}, "damaged"),
        (lambda text: text[:200], {}, "damaged"),
        (lambda text: b"\x80\x04\xff", {}, "damaged"),
        (lambda text: b"[1]", {}, "no checkpoint"),
        (lambda text: text.replace(b'"done": 200', b'"done": 300'), {}, "checksum"),
        (lambda text: text.replace(b'"version": 1', b'"version": 3'), {}, "3.*upgrade"),
        (bytes, {"block": recording([], 1e-4)}, "other numbers.*read_checkpoint"),
        (bytes, {"rng": 1}, "another study: it has seed"),
        (bytes, {"runs": 500}, "another study: it has runs = 450, not 500"),
        (bytes, {"lengths": [1, 11]}, "another study: it has lengths"),
        (bytes, {"description": {"quantity": "other"}}, "it has quantity = uniform, not other"),
    ],
)
def test_a_wrong_checkpoint_is_refused_and_left_alone(tmp_path, damage, changes, message):
    path, text = tmp_path / "study.json", damage(FIXTURE.read_bytes())
    path.write_bytes(text)
    with pytest.raises(ValueError, match=message):
        run(checkpoint=path, **changes)
    assert path.read_bytes() == text
    assert os.listdir(tmp_path) == ["study.json"]


def test_a_checkpoint_that_cannot_be_written_fails_before_any_work(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"study.json. has no folder"):
        run(None, checkpoint=tmp_path / "missing" / "study.json")


def test_merge_pools_the_runs():
    seen = []
    parts = [
        run(recording(seen), rng=seed, runs=runs) for seed, runs in [(1, 50), (2, 320), (3, 7)]
    ]
    merged, values = _studies.merge([_studies.merge(parts[:2]), parts[2]]), np.hstack(seen)
    assert_allclose(merged.mean, values.mean(axis=1))
    assert_allclose(merged.stderr, values.std(axis=1, ddof=1) / 377**0.5)
    assert_array_equal(merged.runs, [377, 377])
    assert_same(regret.merge(merged), merged)
    for other, message in [
        (parts[1], "repeats"),
        (run(lengths=[1, 2]), "other lengths"),
        (run(description={}), "another study"),
        (_studies.Curve.exact(merged.lengths, 1.0, {}), "not a simulated curve"),
    ]:
        with pytest.raises(ValueError, match=message):
            _studies.merge([merged, other])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"lengths": [1, 2.5]}, ValueError, r"lengths\[1\] is 2.5"),
        ({"lengths": [0, 1]}, ValueError, r"lengths\[0\] is 0"),
        ({"lengths": [1, np.nan]}, ValueError, r"lengths\[1\] is nan"),
        ({"lengths": []}, ValueError, "lengths must be"),
        ({"lengths": [1]}, ValueError, "block must return"),
        ({"runs": 0}, ValueError, "runs must be"),
        ({"runs": "9"}, ValueError, "runs must be"),
        ({"executor": ThreadPoolExecutor}, TypeError, "executor must be"),
        ({"rng": -1}, ValueError, "rng must be"),
        ({"rng": 1.5}, TypeError, "rng must be"),
        ({"checkpoint": True}, TypeError, "checkpoint must be a path"),
        ({"checkpoint": FIXTURE.parent}, IsADirectoryError, "name a file"),
        ({"executor": 2}, TypeError, "executor must be"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        run(**changes)


def test_progress_shows_only_when_wanted_or_on_a_terminal(capsys):
    run()
    assert capsys.readouterr().err == ""
    run(progress=True)
    assert "450/450" in capsys.readouterr().err


def test_a_curve_prints_and_plots():
    exact = _studies.Curve.exact(np.array([1000, 10]), [0.25, 0.5], {"quantity": "cost"})
    assert repr(exact).splitlines() == [
        "length  mean  stderr  total   runs",
        " 1,000  0.25       0    250  exact",
        "    10   0.5       0      5  exact",
    ]
    ax = require("matplotlib.figure", "plot").Figure().subplots()
    assert exact.plot(ax, total=True) is ax
    assert ax.lines[0].get_xydata().tolist() == [[10, 5], [1000, 250]]
    curve = run()
    bars = curve.plot(ax).containers[0][2][0].get_segments()
    assert_allclose(np.ptp(np.array(bars)[..., 1], axis=1), 4 * curve.stderr)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_infinite_value_is_left_out_of_a_plot():
    from matplotlib.figure import Figure

    curve = run(lambda rng, runs: np.ones((2, runs)) * [[1], [np.inf]])
    assert_array_equal(
        curve.plot(Figure().subplots()).lines[0].get_ydata().astype(float), [1, np.nan]
    )


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        run().plot()
