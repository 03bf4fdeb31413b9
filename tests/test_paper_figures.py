"""The figures show the right numbers."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from cmix import paper


@pytest.fixture(autouse=True)
def without_a_screen():
    pyplot.switch_backend("Agg")
    yield
    pyplot.close("all")


def rows(name, **match):
    table = json.loads((Path(__file__).parent / "fixtures" / f"{name}.json").read_text())["rows"]
    return next(row for row in table if row.items() >= match.items())


def line(ax, label):
    return next(dict(line.get_xydata()) for line in ax.lines if label in line.get_label())


def assert_points_lie_on_lines(ax):
    lines = [line for line in ax.lines if not line.get_label().startswith("_")]
    lines = [line for line in lines if "bound" not in line.get_label()]
    assert len(lines) == len(ax.containers) >= 4
    for exact, (points, _, (bars,)) in zip(lines, ax.containers, strict=True):
        lengths, means = points.get_data()
        two_errors = np.ptp(np.array(bars.get_segments())[..., 1], axis=1) / 2
        misses = abs(means - np.interp(lengths, *exact.get_data()))
        assert (misses <= 2.5 * two_errors + 0.005).all()


def test_figure1():
    left, right = paper.figure1().axes
    for w0 in (0.5, 0.01):
        row = rows("example2", T=10000, w0=w0)
        assert_allclose(1 - line(left, f"= {w0}")[10000], 1 - row["nonflip"], rtol=1e-6)
        assert_allclose(line(right, f"= {w0}")[10000], row["mixture"], rtol=1e-6)
    assert_allclose(line(right, "plug-in")[10000], row["plugin"], rtol=1e-6)
    lengths, bound = np.array([*line(right, "(9)").items()]).T
    assert_allclose([bound[0], bound[-1]], [0, 0.978311], atol=1e-6)
    assert all(np.interp(T, lengths, bound) < r for T, r in line(right, "plug-in").items())
    assert_points_lie_on_lines(left)
    assert_points_lie_on_lines(right)


def test_figure2():
    left, right = paper.figure2().axes
    row, label = rows("example3", n_x=2, T=1), "$n_X$ = 2"
    assert_allclose(line(left, label)[1], row["absolute"], rtol=1e-6)
    assert_allclose(line(right, label)[1], row["self_information_total"], rtol=1e-6)
    assert_points_lie_on_lines(left)
    assert_points_lie_on_lines(right)
