"""Cython finds cmix's declarations on sys.path. There is nothing to include or to link."""

from Cython.Build import cythonize
from setuptools import setup

setup(ext_modules=cythonize("detector.pyx", build_dir="build"), py_modules=[])
