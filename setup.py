"""Compiles the kernels. Everything else about the package is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("src/cmix/_core")
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")
# Apple's compiler has no OpenMP, and two copies of libomp in one process crash there.
OPENMP = os.environ.get("CMIX_OPENMP", "0" if sys.platform == "darwin" else "1") == "1"

if sysconfig.get_platform().startswith("win"):
    compile_flags, link_flags = ["/O2"] + ["/openmp"] * OPENMP, []
else:
    link_flags = ["-fopenmp"] * OPENMP
    compile_flags = ["-O3", "-fno-math-errno", "-fno-trapping-math", *link_flags]
    if "CFLAGS" not in os.environ:
        compile_flags.append("-g0")  # Python's own flags ask for debugging symbols
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    if b"clang" in subprocess.check_output([*compiler, "--version"]):
        # clang's `flatten` goes one call deep, which would leave a task's helpers unvectorised.
        compile_flags += ["-mllvm", "-inline-threshold=20000"]


def extension(name, source):
    return Extension(
        name,
        [source.as_posix()],
        include_dirs=[CORE.as_posix()],
        depends=[header.as_posix() for header in CORE.glob("*.h")],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] * LIMITED_API,
        py_limited_api=LIMITED_API,
        extra_compile_args=compile_flags,
        extra_link_args=link_flags,
    )


# One copy of Cython's memoryview code serves all kernels, which shortens builds and imports.
SHARED = "cmix._core._memoryviews"
extensions = [extension(SHARED, Path("build/_memoryviews.c"))] + [
    extension(".".join(source.with_suffix("").parts[1:]), source)
    for source in sorted(Path("src").rglob("*.pyx"))
]

if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=cythonize(
            extensions,
            build_dir="build",
            nthreads=os.cpu_count(),
            include_path=["src"],
            shared_utility_qualified_name=SHARED,
            compiler_directives={
                "language_level": 3,
                "boundscheck": False,
                "wraparound": False,
                "cdivision": True,
                "initializedcheck": False,
                "freethreading_compatible": True,
            },
        ),
        options={
            # setuptools does not rebuild when flags change, so each setting has its own folder.
            "build": {"build_base": "build" if OPENMP else "build/serial"},
            "build_ext": {"parallel": os.cpu_count()},
            "bdist_wheel": {"py_limited_api": "cp311"} if LIMITED_API else {},
        },
    )
