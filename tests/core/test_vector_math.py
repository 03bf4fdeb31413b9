"""exp, log and log1p against mpmath, through a formula added as the driver's docstring says."""

import textwrap

import mpmath
import numpy as np
import pytest
from extensions import PACKAGE, build
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp

from cmix._core import elementwise

PROBE = """
from cmix._core.vector_math cimport vector_log, vector_log1p
"""
FORMULA = """
cdef extern from *:
    "CMIX_VECTORISE({name}_block)"
    void {name}_block_vectorised(void*, Py_ssize_t, int) noexcept nogil

cdef void {name}_block "{name}_block"(void* data, Py_ssize_t n, int _thread) noexcept nogil:
    cdef Block b = (<Block*>data)[0]
    cdef Py_ssize_t i
    for i in range(n):
        b.out[i] = {value}

def {name}(*arguments):
    return evaluate({name}_block_vectorised, arguments, 1)
"""
VALUES = {name: f"vector_{name}(b.arguments[0][i])" for name in ("exp", "log", "log1p")} | {
    "digits": " + ".join(f"{10**j} * b.arguments[{j}][i]" for j in range(6))
}
SETUP = f"""
import sys
from Cython.Build import cythonize
from setuptools import Extension, setup

flags = [] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
core = {str(PACKAGE / "_core")!r}
probe = Extension("probe", ["probe.pyx"], include_dirs=[core], extra_compile_args=flags)
setup(ext_modules=cythonize([probe], compiler_directives={{"cdivision": True}}))
"""


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    lines = elementwise.__doc__.splitlines()
    recipe = textwrap.dedent("\n".join(line for line in lines if line.startswith("    ")))
    formulas = [FORMULA.format(name=name, value=value) for name, value in VALUES.items()]
    (folder / "probe.pyx").write_text(recipe + PROBE + "".join(formulas))
    (folder / "setup.py").write_text(SETUP)
    return build(folder, "probe")


def arguments(name):
    rng = np.random.default_rng(0)
    any_size, small = 2 ** rng.uniform(-1074, 1024, 2000), 2 ** rng.uniform(-60, 0, 1000)
    return {
        "exp": np.r_[rng.uniform(-745, 709.78, 3000), rng.normal(size=3000), small, -small],
        "log": np.r_[any_size, rng.uniform(0.3, 3, 4000), 1 + small, 1 - small],
        "log1p": np.r_[any_size, rng.uniform(-1, 2, 4000), small, -small, small[small > 1e-15] - 1],
    }[name]


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_the_error_is_about_one_ulp(probe, name):
    x = arguments(name)
    y = getattr(probe, name)(x)
    with mpmath.workdps(40):
        errors = [
            abs(mpmath.mpf(value) - getattr(mpmath, name)(at)) / ulp
            for at, value, ulp in zip(x, y, np.spacing(abs(y)), strict=True)
        ]
    assert all(error < 1.1 for error in errors)


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_edge_values_are_numpys(probe, name):
    limits = np.finfo(float)
    x = np.array([0, 5e-324, limits.tiny, 1, 709.78, 709.79, 745.13, 745.14, limits.max, np.inf])
    x = np.r_[x, -x, np.nan]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    result = getattr(probe, name)(x)
    ordinary = np.isfinite(expected) & (expected != 0)
    assert_array_max_ulp(result[ordinary], expected[ordinary], 1)
    assert_array_equal(result[~ordinary], expected[~ordinary])
    assert_array_equal(result == 0, expected == 0)
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


def test_the_recipe_in_the_docstring(probe):
    assert_allclose(probe.decay([[1], [2]], [3, 4]), np.exp([[-3, -4], [-6, -8]]), rtol=1e-15)


def test_a_formula_takes_up_to_six_arguments(probe):
    digits = np.ix_(*[np.arange(size) for size in (2, 3, 4, 5, 6, 7)])
    assert_array_equal(probe.digits(*digits), sum(10**j * digits[j] for j in range(6)))
    with pytest.raises(ValueError, match="at most 6"):
        probe.digits(*digits, 0)
